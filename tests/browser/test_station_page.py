"""The station in Chromium, with a virtual authenticator, a real guard and a scripted server."""

import json
import shlex
import shutil
import subprocess

from playwright.sync_api import expect
from support.browser import Tab
from support.people import administer, enrol, enrol_too, person, request_folders, sign_in_place
from support.station import Bank, Station
from support.world import eventually, tool

from mcplock.airlock.payload import MAX_PAYLOAD
from mcplock.airlock.queue import Queue
from mcplock.airlock.request import ApprovalRequest

# Has the page's own code sign, and returns what it would send.
SIGN = """async (challenge) => (await import("/passkeys.js")).sign(challenge, [{}])"""
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'


def stock_verify(world, folder, name, edit=b""):
    argv = ["ssh-keygen", "-Y", "verify", "-f", world.state / "allowed_signers", "-I", name, "-n", "mcplock-approval"]
    message = (folder / "request.json").read_bytes() + edit
    return subprocess.run([*argv, "-s", folder / f"approval-{name}.sig"], input=message, capture_output=True).returncode


def tab_to(tab, selector, key="Tab"):
    for _ in range(20):
        tab.page.keyboard.press(key)
        if tab[selector].evaluate("each => each === document.activeElement"):
            return
    raise AssertionError(f"the keyboard does not reach {selector}")


def test_from_enrolment_to_receipt_by_keyboard(world, tab):
    keyboard = tab.page.keyboard
    expect(tab["#empty"]).to_contain_text("Nobody can approve")
    tab_to(tab, "#start")
    keyboard.press("Enter")
    keyboard.type("alice\n")
    expect(tab["#signer-list"]).to_contain_text("alice")
    tab_to(tab, "#tab-requests", "Shift+Tab")
    keyboard.press("Enter")

    bank = Bank(world)
    request, call = bank.hold("pay", '{"to": "bob", "amount": 12.50}', {"trace": "t1"})
    expect(tab["#call"]).to_have_text("pay on bank")
    expect(tab["#facts"]).to_contain_text("min left")
    expect(tab["#body dd"]).to_have_text(["bob", "12.50", "t1"])
    expect(tab[".description"]).to_contain_text("Pays an invoice.")
    expect(tab["#approve"]).to_be_enabled()
    assert bank.calls == []
    tab_to(tab, "#approve")
    keyboard.press("Enter")
    assert not bank.client.reply(call)["result"].get("isError")
    assert bank.calls == [{"name": "pay", "arguments": {"to": "bob", "amount": 12.5}, "_meta": {"trace": "t1"}}]
    expect(tab["#progress"]).to_contain_text("The call ran")

    tab_to(tab, "#tab-receipts", "Shift+Tab")
    keyboard.press("Enter")
    facts = ["pay on bank", "Ran", f"Signed by alice · {request}", str(world.root)]
    expect(tab[".receipt > summary > *"]).to_contain_text(facts)
    receipt = world.state / "state/airlock/receipts" / request
    assert stock_verify(world, receipt, "alice") == 0
    assert stock_verify(world, receipt, "alice", edit=b" ") != 0
    trusted = world.write("trusted", world.run("signers", "list", "--export", expect=0).out)
    world.run("receipts", "export", request, "--output", "exported", expect=0)
    assert "alice" in world.run("receipts", "verify", "exported", "--signers", trusted, expect=0).out


def test_a_reload_works_and_a_closed_tab_has_a_way_back(tab, station):
    expect(tab["#empty"]).to_be_visible()
    assert tab.page.url == f"{station.origin}/"
    tab.page.reload()
    expect(tab["#empty"]).to_be_visible()
    context = tab.page.context
    tab.page.close()
    other = Tab(context, station.link)
    expect(other["#faults"]).to_contain_text("This link has been used")
    other.page.goto(station.next_link())
    expect(other["#empty"]).to_be_visible()
    assert context.cookies() == []
    station.process.terminate()
    expect(other["#faults"]).to_contain_text("does not answer")


def test_dual_control_with_a_passkey_and_an_ssh_key(world, tab):
    enrol(world, bob := person(world, "bob"))
    tab.create_passkey("alice")
    expect(tab["#pending"]).to_contain_text("Enrol a key for alice")
    expect(tab[".confirm"]).to_be_hidden()
    assert "alice" not in (world.state / "allowed_signers").read_text()
    world.run(*shlex.split(tab[".command"].inner_text())[1:-1], bob.key, expect=0)
    expect(tab["#notice"]).to_contain_text("alice can now approve")

    bank = Bank(world)
    request, call = bank.hold("transfer", {"amount": 5})
    tab.show(request)
    expect(tab["#flags"]).to_contain_text("Needs two people")
    tab["#approve"].click()
    expect(tab["#progress"]).to_have_text("Signed by alice. It needs one more person.")
    tab["#approve"].click()
    expect(tab["#notice"]).to_contain_text("No other signer has a passkey")
    assert bank.calls == []
    sign_in_place(world, request, bob)
    assert not bank.client.reply(call)["result"].get("isError") and len(bank.calls) == 1
    receipt = world.state / "state/airlock/receipts" / request
    assert [stock_verify(world, receipt, name) for name in ("alice", "bob")] == [0, 0]


def test_signatures_that_must_not_count(world, tab, station):
    tab.enrol()
    station.next_link()
    station.connect()
    bank = Bank(world)
    (request, _), (other, _) = bank.hold("pay", {"amount": 1}), bank.hold("pay", {"amount": 2})
    challenge = station.ask(f"/api/request?id={request}").json["challenge"]

    def refusal(assertion, request_id=request):
        return station.ask("/api/approve", {"id": request_id, **assertion}).json["message"]

    assert "not for this request" in refusal(tab.page.evaluate(SIGN, challenge), other)

    tab.show(request)
    tab.devtools.send("WebAuthn.setResponseOverrideBits", tab.authenticator | {"isBadUV": True})
    tab["#approve"].click()
    expect(tab["#notice"]).to_contain_text("without a touch or a check of its owner")
    tab.devtools.send("WebAuthn.setResponseOverrideBits", tab.authenticator)

    # The request on disk is no longer the one that is shown.
    stored = world.state / "state/airlock/requests" / request / "request.json"
    original = stored.read_bytes()
    world.write(stored, ApprovalRequest.decoded(original)._replace(nonce="0").encoded())
    expect(tab["#approve"]).to_be_enabled()
    tab["#approve"].click()
    expect(tab["#notice"]).to_contain_text("not for this request")
    world.write(stored, original)

    tab.page.goto(Station(world).link)
    assert "another page" in refusal(tab.page.evaluate(SIGN, challenge))
    assert bank.calls == [] and not list(world.state.rglob("approval-*"))


def test_a_thaw_needs_a_signer(world, tab, station):
    tab.enrol()
    bank = Bank(world)
    request, call = bank.hold()
    tab.show(request)
    tab["#freeze"].click()
    expect(tab["#progress"]).to_contain_text("voided")
    assert "frozen" in json.dumps(bank.client.reply(call)) and "frozen" in json.dumps(bank.client.call("pay"))
    tab.devtools.send("WebAuthn.setResponseOverrideBits", tab.authenticator | {"isBogusSignature": True})
    tab["#thaw"].click()
    expect(tab["#notice.bad"]).to_be_visible()
    expect(tab["#frozen"]).to_be_visible()
    tab.devtools.send("WebAuthn.setResponseOverrideBits", tab.authenticator)
    with tab.page.expect_request("**/api/confirm") as confirmation:
        tab["#thaw"].click()
    expect(tab["#frozen"]).to_be_hidden()
    bank.hold()

    station.next_link()
    station.connect().ask("/api/freeze", {})
    replayed = confirmation.value.post_data_json
    assert station.ask("/api/confirm", replayed).status == 409
    assert station.ask("/api/confirm", replayed | station.ask("/api/thaw", {}).json).status == 409
    assert station.ask("/api/state").json["frozen"] and bank.calls == []


def test_hostile_text_stays_text(world, tab):
    enrol(world, person(world))
    bank = Bank(world, [tool("<b>pay\u202e", f"{MARKUP}\x1b[2J")])
    members = {"html": MARKUP, "to": "a\u202eb\u200b\0\U000e0041\ud800", "k\u2066": "1", "__proto__": "x"}
    numbers = '"big": 12345678901234567890123, "fine": 0.10000000000000000001, "e": 1E+2}'
    request, call = bank.hold("<b>pay\u202e", f"{json.dumps(members)[:-1]}, {numbers}", {"<i>": "\r"})
    tab.show(request)
    expect(tab["#call"]).to_have_text("<b>pay\\u202e on bank")
    expect(tab["#body dt .text"]).to_have_text(["html", "to", "k\\u2066", "__proto__", "big", "fine", "e", "<i>"])
    escaped = "a\\u202eb\\u200b\\x00\\U000e0041\\ud800"
    exact = ["12345678901234567890123", "0.10000000000000000001", "1E+2"]
    expect(tab["#body dd .text"]).to_have_text([MARKUP, escaped, "1", "x", *exact, "\\r"])
    expect(tab[".description .text"]).to_have_text(f"{MARKUP}\\x1b[2J")
    tab["#body summary"].click()
    expect(tab[".raw-payload .text"]).to_have_text((request_folders(world)[0] / "payload.json").read_text())
    tab["#deny"].click()
    assert bank.client.reply(call)["result"]["isError"] and bank.calls == []
    tab["#tab-receipts"].click()
    expect(tab["#receipt-list"]).to_contain_text("<b>pay\\u202e on bank")
    assert tab["main, #queue"].locator("img, script, b, i").count() == 0
    assert all(each.isprintable() or each == "\n" for each in tab["body"].text_content())


def test_a_hundred_requests_and_the_largest_payloads(world, tab, monkeypatch):
    enrol(world, person(world))
    bank = Bank(world)
    deep = json.loads('{"a":[' * 45 + '"bottom"' + "]}" * 45)
    padding = {"text": "x" * 400_000, "list": [1] * 150_000, "hidden": "a\0" * 49_000, "deep": deep}
    assert 0.99 * MAX_PAYLOAD < len(json.dumps(padding, separators=",:")) < MAX_PAYLOAD
    first, _ = bank.hold("pay", padding | {"to": "mallory"})
    tab.show(first)
    expect(tab["#more"]).to_be_visible()
    shown = tab[".arguments > dl > div > dd"].evaluate_all("all => all.map((each) => each.textContent)")
    assert "x" * 400_000 in shown[0] and shown[1].count("1,") == 149_999 and shown[2].count("a\\u0000") == 49_000
    assert "bottom" in shown[3] and shown[4] == "mallory"
    assert tab["*"].count() < 1000

    monkeypatch.setenv("MCPLOCK_HOME", str(world.state))
    queue = Queue()
    requests = world.state / "state/airlock/requests"
    subject = ApprovalRequest.decoded((requests / first / "request.json").read_bytes()).subject._replace(pinned=False)
    model, _ = queue.hold(subject, {"name": "pay", "arguments": {"n": "1"}}, "")
    for number in range(98):  # Copied, since each `hold` reads the whole queue.
        copy = shutil.copytree(requests / model.id, world.folder / f"{number:012x}")
        (copy / "request.json").write_bytes(model._replace(id=copy.name).encoded())
        copy.rename(requests / copy.name)
    expect(tab["#list li"]).to_have_count(100)
    expect(tab["#facts"]).to_contain_text(first)

    def places():
        return tab["#list button"].evaluate_all("all => all.map((e) => [e.dataset.id, e.getBoundingClientRect().y])")

    before = places()
    queue.deny(first)
    queue.deny(model.id)
    queue.hold(subject, {"name": "pay", "arguments": {}}, "")
    expect(tab["#list .finished"]).to_have_count(2)
    expect(tab["#list li"]).to_have_count(101)
    assert places()[:100] == before
    expect(tab["#facts"]).to_contain_text(first)

    # A press that comes with the change of request is ignored.
    tab.page.evaluate("for (const id of ['next', 'deny']) document.getElementById(id).click()")
    expect(tab["#flags"]).to_contain_text("Not as pinned")
    expect(tab["#deny"]).to_be_enabled()
    assert len(world.events("mcp_call_denied")) == 2
    tab["#deny"].click()
    eventually(lambda: len(world.events("mcp_call_denied")) == 3)
    assert world.events("mcp_call_denied")[-1]["request"] in tab["#facts"].inner_text()
    expect(tab["#list .finished"]).to_have_count(3)
    tab["#clear"].click()
    expect(tab["#list li"]).to_have_count(98)


def test_under_an_administrators_list_a_passkey_is_handed_over(world, browser):
    administer(world, "")
    with browser.new_context() as context:
        tab = Tab(context, Station(world).link)
        tab["#start"].click()
        expect(tab["#enrol-rule"]).to_contain_text("An administrator says who")
        tab.page.keyboard.type("alice\n")
        expect(tab["#handover"]).to_be_visible()
        expect(tab["#pending"]).to_be_hidden()
        world.write(world.folder / "admin/allowed_signers", tab["#line"].text_content())
        expect(tab["#notice"]).to_contain_text("alice can now approve")
        assert tab.errors == [] and not (world.state / "allowed_signers").exists()


def test_a_grant_is_given_for_what_is_shown_and_ended(world, tab):
    tab.enrol()
    enrol_too(world, person(world, "bob"))
    bank = Bank(world)
    request, call = bank.hold("pay", {"script": "if due:\n    pay()"})
    expect(tab["#origin dd"]).to_contain_text([str(world.root), "bare", "scripted.py"])
    expect(tab["#list"]).to_contain_text("in project")
    expect(tab[".arguments dd br"]).to_have_count(1)
    tab["#length"].select_option(label="Any call for 15 min")
    expect(tab["#flags"]).to_contain_text("whatever its payload")

    other, _ = bank.hold("transfer")
    tab.show(other)
    expect(tab["#length"]).to_be_hidden()
    tab.show(request)
    expect(tab["#approve"]).to_have_text("Approve")
    tab["#length"].select_option(label="Any call for 15 min")
    tab.page.get_by_role("button", name="Approve for 15 min").click()
    assert not bank.client.reply(call)["result"].get("isError")
    assert not bank.client.call("pay", to="carol")["result"].get("isError") and len(bank.calls) == 2
    expect(tab["#grant-list"]).to_contain_text("14 min left")

    last = world.events("mcp_call_sent")[-1]["request"]
    trusted = world.write("trusted", world.run("signers", "list", "--export", expect=0).out)
    world.run("receipts", "export", last, "--output", "exported", expect=0)
    assert f"under grant {request}" in world.run("receipts", "verify", "exported", "--signers", trusted, expect=0).out
    argv = ["ssh-keygen", "-Y", "verify", "-f", trusted, "-I", "alice", "-n", "mcplock-grant", "-s", "grant-alice.sig"]
    subprocess.run(
        argv, input=(world.root / "exported/grant.json").read_bytes(), cwd=world.root / "exported", check=True
    )

    tab["#grant-list button"].click()
    expect(tab["#grants"]).to_be_hidden()
    tab.show(bank.hold("pay", {"to": "dave"})[0])
    assert len(bank.calls) == 2


def test_a_freeze_that_allows_reads_can_be_widened(world, tab):
    world.run("freeze", "--allow-reads", expect=0)
    expect(tab["#frozen"]).to_contain_text("Reads go on")
    tab["#freeze"].click()
    expect(tab["#frozen-calls"]).to_have_text("Your guards refuse every call.")
