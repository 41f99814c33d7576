"""The installed Chromium, and a tab with a virtual authenticator."""

import shutil

from playwright.sync_api import expect

# No name but `localhost` resolves, so the browser can reach nothing else.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost",
]
expect.set_options(timeout=20_000)


def launch(playwright):
    program = shutil.which("google-chrome") or shutil.which("chromium")
    assert program, "install Chromium or Chrome, as with `apt-get install chromium`"
    return playwright.chromium.launch(executable_path=program, args=[*OFFLINE, "--disable-gpu"])


class Tab:
    def __init__(self, context, link):
        self.page = context.new_page()
        self.errors = []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.expose_function("violated", lambda rule: self.errors.append(rule))
        self.page.add_init_script("addEventListener('securitypolicyviolation', (e) => violated(e.violatedDirective))")
        self.devtools = context.new_cdp_session(self.page)
        self.devtools.send("WebAuthn.enable")
        device = {"protocol": "ctap2", "transport": "internal", "hasResidentKey": True, "hasUserVerification": True}
        options = {"options": device | {"isUserVerified": True}}
        self.authenticator = self.devtools.send("WebAuthn.addVirtualAuthenticator", options)
        self.page.goto(link)

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def hesitate(self, hesitates=True):
        """Leaves each passkey prompt open, or with False confirms it."""
        self.devtools.send("WebAuthn.setAutomaticPresenceSimulation", self.authenticator | {"enabled": not hesitates})

    def create_passkey(self, name):
        self["#tab-signers"].click()
        self["#name"].fill(name)
        self["#name"].press("Enter")

    def enrol(self, name="alice"):
        self.create_passkey(name)
        expect(self["#notice"]).to_contain_text(f"{name} can now approve")
        self["#tab-requests"].click()

    def show(self, request_id):
        self[f'[data-id="{request_id}"]'].click()
        expect(self["#facts"]).to_contain_text(request_id)
        expect(self["#deny"]).to_be_enabled()
