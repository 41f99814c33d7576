"""`client.py direct|guarded URL`: an SDK client that uses all that a conformance server offers."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

import mcp
from mcp import types
from mcp.client import oauth
from mcp.extensions.skills.client import SkillsClient, SkillVerificationError

import mcplock

WAY, URL = sys.argv[1:]
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
GIVEN = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
IS_MODERN = os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"] >= "2026"
IS_MACHINE = SCENARIO.startswith("auth/client-credentials")
# The suite expects this client id. Nothing fetches it.
DOCUMENT = "https://conformance-test.local/client-metadata.json"
SAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True, "array": [], "object": {}}
LOGINS = 3


def issuer():
    """What a person would look up, to configure a client that was registered beforehand."""
    origin, _, path = URL.rpartition("/")
    with urllib.request.urlopen(f"{origin}/.well-known/oauth-protected-resource/{path}") as response:
        return json.load(response)["authorization_servers"][0]


def consent(address):
    threading.Thread(target=urllib.request.urlopen, args=(address,), daemon=True).start()


async def fill_in(context, params):
    fields = getattr(params, "requested_schema", {}).get("properties", {})
    content = {name: field.get("default", SAMPLES.get(field.get("type"))) for name, field in fields.items()}
    return types.ElicitResult(action="accept", content=content)


async def sample(context, params):
    return types.CreateMessageResult(role="assistant", model="none", content=types.TextContent(type="text", text="ok"))


async def no_roots(context):
    return types.ListRootsResult(roots=[])


def calls_for(tools):
    if "toolCalls" in GIVEN:
        return [(call["name"], call["arguments"]) for call in GIVEN["toolCalls"]]
    if SCENARIO == "json-schema-2020-12-preservation":
        return [(tools[1].name, {"schema": tools[0].input_schema})]
    if SCENARIO == "json-schema-ref-no-deref":  # Its server only lists.
        return []
    return [(tool.name, arguments_for(tool.input_schema)) for tool in tools]


def arguments_for(schema):
    return {name: SAMPLES.get(schema["properties"][name].get("type")) for name in schema.get("required", ())}


async def load_skills(client):
    """Reads each skill's other files only if its SKILL.md is accepted, which is how the suite tells."""
    skills = SkillsClient(client)
    for skill in (await skills.list_skills()).skills:
        if "no-prefetch" not in SCENARIO:
            with contextlib.suppress(SkillVerificationError, mcp.MCPError):
                for uri in sorted((file.uri for file in skill.resources), key=lambda uri: uri != skill.uri):
                    await skills.read_file(skill, uri)


async def use(server, **options):
    callbacks = {"elicitation_callback": fill_in, "sampling_callback": sample, "list_roots_callback": no_roots}
    async with mcp.Client(server, mode="auto" if IS_MODERN else "legacy", **callbacks, **options) as client:
        if SCENARIO.startswith("sep-2640"):
            await load_skills(client)
            return
        for name, arguments in calls_for((await client.list_tools()).tools):
            await client.call_tool(name, arguments)
        if SCENARIO == "http-standard-headers":
            for resource in (await client.list_resources()).resources:
                await client.read_resource(resource.uri)
            for prompt in (await client.list_prompts()).prompts:
                await client.get_prompt(prompt.name)


def sdk_auth():
    async def sign(audience):
        import time

        import jwt

        name, now = GIVEN["client_id"], int(time.time())
        claims = {"iss": name, "sub": name, "aud": audience, "iat": now, "exp": now + 60, "jti": os.urandom(8).hex()}
        return jwt.encode(claims, GIVEN["private_key_pem"], GIVEN["signing_algorithm"])

    async def open_url(address):
        consent(address)

    known = {key: GIVEN[key] for key in ("client_id", "client_secret") if key in GIVEN}
    if IS_MACHINE:
        signer = sign if "private_key_pem" in GIVEN else None
        return oauth.ClientCredentialsAuth(URL, issuer=issuer(), scopes=(), assertion_provider=signer, **known)
    settings = oauth.ServerSettings(client=oauth.RegisteredClient(issuer=issuer(), **known) if known else None)
    return oauth.BrowserAuth("direct", client_metadata_url=DOCUMENT, server_settings={URL: settings}, open_url=open_url)


def configure():
    entry = {"type": "http", "url": URL}
    if IS_MACHINE:
        parts = {"CLIENT_ID": "client_id", "CLIENT_SECRET": "client_secret", "PRIVATE_KEY": "private_key_pem"}
        os.environ.update({f"MCPLOCK_{part}_SUITE": GIVEN[key] for part, key in parts.items() if key in GIVEN})
        os.environ["MCPLOCK_ISSUER_SUITE"] = issuer()
    elif "client_secret" in GIVEN:
        entry["oauth"] = {"clientId": GIVEN["client_id"], "clientSecret": GIVEN["client_secret"]}
    else:
        os.environ["MCPLOCK_CLIENT_METADATA_URL_SUITE"] = DOCUMENT
    Path(".mcp.json").write_text(json.dumps({"mcpServers": {"suite": entry}}))


def log_in():
    argv = [sys.executable, "-m", "mcplock", "login", "suite", "--no-browser", "--timeout", "20"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as login:
        for line in login.stderr:
            print(line, end="", file=sys.stderr)
            if line.split()[-1].startswith("http://127.0.0.1:"):
                consent(line.split()[-1])
    if login.returncode:
        sys.exit(login.returncode)


def guarded():
    """As a person would, sign in again when the session fails."""
    configure()
    logins = LOGINS if SCENARIO.startswith("auth/") and not IS_MACHINE else 0
    while True:
        if logins:
            log_in()
        try:
            return asyncio.run(use(mcplock.guarded("suite", URL)))
        except* mcp.MCPError:
            if (logins := logins - 1) <= 0:
                raise


if WAY == "guarded":
    guarded()
else:
    asyncio.run(use(URL, auth=sdk_auth() if SCENARIO.startswith("auth/") else None))
