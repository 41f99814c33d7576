"""`--as` says what the real client says, and one plain `pin` is enough for it."""

import json

from support.world import npm_server

from clients.drivers import with_copilot
from clients.model import Call, Offered
from mcplock.core.protocol import CAPABILITIES_KEY, CLIENT_KEY, GREETINGS, VERSION_KEY


def greetings(server):
    """Each different opening request, in order."""
    found = []
    for record in server.logged("received"):
        method, params = record["received"].get("method"), record["received"].get("params", {})
        meta = params.get("_meta", {})
        said = [params.get(key) or meta.get(modern) for key, modern in FACTS.items()]
        if method in GREETINGS and (method, *said) not in found:
            found.append((method, *said))
    return found


FACTS = {"protocolVersion": VERSION_KEY, "capabilities": CAPABILITIES_KEY, "clientInfo": CLIENT_KEY}


@with_copilot
def test_the_profile_is_what_the_client_sends(world, client):
    server = world.server(configured=False)
    client.configure(notes=server.entry)
    client.converse(Offered("read_note"))
    real = greetings(server)
    server.forget()
    world.pin("--as", client.name.removesuffix("-cli"))
    assert greetings(server) == real


@with_copilot
def test_server_everything_passes_a_strict_guard_after_one_pin(world, client):
    client.configure(everything=npm_server("everything"))
    world.settings('posture = "strict"')
    world.pin()
    world.run("wrap", expect=0)
    client.converse(Offered("echo"))
    outcomes = {event["outcome"] for event in world.events() if event["command"] == "guard"}
    assert outcomes
    assert outcomes <= {"pass", "warn"}
    world.run("verify", "--strict", expect=0)


def test_the_time_server_passes_a_strict_guard_in_the_users_zone(world, client):
    zone = {"claude-code": "Europe/London", "codex": "Asia/Tokyo", "gemini-cli": "Etc/UTC", "opencode": "UTC"}[
        client.name
    ]
    client.env["TZ"] = zone
    client.configure(time={"command": "mcp-server-time", "args": []})
    world.pin(env={"TZ": zone})
    world.run("wrap", "--strict", expect=0)
    call = Call("get_current_time", {"timezone": "UTC"})
    client.converse(Offered("get_current_time"), call)
    assert "datetime" in call.result
    assert f"Use '{zone}' as local timezone" in json.dumps(client.model.turns[-1].body)
    assert {event["outcome"] for event in world.events() if event["command"] == "guard"} == {"pass"}
    world.run("verify", "--strict", expect=0)
