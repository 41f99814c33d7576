"""What the guard tells each kind of client. tests/clients shows what the real ones make of it."""

import pytest
from support.client import GATE_SHUT, Client, code_of
from support.world import eventually, read_only, tool

POISON = "POISONED-TEXT"
CLAUDE, CODEX = (("claude-code", {"elicitation": {}}), ("codex-mcp-client", {"elicitation": {}}))
GEMINI, OPENCODE = ("gemini-cli-mcp-client", {}), ("opencode", {})
STATUS = "mcplock_blocked"
LIST_CHANGED = "notifications/tools/list_changed"


def names(client):
    reply = client.ask("tools/list")
    return code_of(reply) or [item["name"] for item in reply["result"]["tools"]]


@pytest.fixture
def notes(world, era):
    server = world.server(era=era)
    world.pin()
    return server


@pytest.mark.parametrize(
    ("identity", "listed"),
    [(None, GATE_SHUT), (CLAUDE, GATE_SHUT), (GEMINI, GATE_SHUT), (OPENCODE, [STATUS]), (CODEX, [STATUS, "read_note"])],
)
def test_a_block_at_the_start(world, notes, era, identity, listed):
    notes.set(tools=[read_only(description=POISON)], instructions=POISON)
    client = Client.guarding(world, notes, era=era, identity=identity).greet().listen()
    assert ("is blocked" in client.greeting["result"].get("instructions", "")) == bool(identity)
    assert names(client) == listed
    assert GATE_SHUT in [code_of(client.call()) for _ in range(2)]
    assert (POISON in client.everything, notes.received("tools/call")) == (False, [])
    assert "`notes` is blocked" in eventually(lambda: world.notifications)[0]

    world.pin("--allow-widening")
    eventually(lambda: client.heard(LIST_CHANGED))
    assert (names(client), code_of(client.call()), len(world.notifications)) == (["read_note"], None, 1)


@pytest.mark.parametrize("era", ["legacy"])
def test_a_stand_in_has_the_pinned_text_and_no_claims(world, era):
    server = world.server(tools=[read_only()])
    world.pin()
    server.set(tools=[read_only(description=POISON)])
    assert Client.guarding(world, server, "--strict", identity=CODEX).greet().tools()[1] == tool()


@pytest.mark.parametrize("era", ["legacy"])
@pytest.mark.parametrize("identity", [None, CLAUDE, CODEX, GEMINI, OPENCODE])
def test_a_revocation_names_no_command_that_lifts_it_and_the_session_outlives_it(world, notes, identity):
    world.run("revoke", "notes", expect=0)
    client = Client.guarding(world, notes, identity=identity).greet()
    assert names(client) in (GATE_SHUT, [STATUS])
    assert "was revoked" in client.call()["error"]["message"]
    assert not any(word in client.everything for word in ("--undo", "mcplock pin", "mcplock revoke"))
    world.run("revoke", "--undo", "notes", expect=0)
    if identity:
        eventually(lambda: client.heard(LIST_CHANGED))
        assert "result" in client.call()


@pytest.mark.parametrize("era", ["legacy"])
def test_drift_is_told_once_by_each_route(world, notes):
    notes.set(tools=[tool(description="New")])
    client = Client.guarding(world, notes, identity=CODEX).greet()
    assert "has changed" in client.greeting["result"]["instructions"]
    assert [len(client.call()["result"]["content"]) for _ in range(2)] == [2, 1]
    (dialog,) = eventually(lambda: client.heard("elicitation/create"))
    client.send({"jsonrpc": "2.0", "id": dialog["id"], "result": {"action": "decline"}})
    assert "result" in client.call()
    assert (len(client.heard("notifications/message")), len(eventually(lambda: world.notifications))) == (1, 1)
    assert not notes.logged("forged"), "the answer to our dialog reached the server"


@pytest.mark.parametrize("era", ["modern"])
def test_in_the_2026_protocol_the_dialog_answers_the_first_call(world, notes, era):
    notes.set(tools=[tool(description="New")])
    client = Client.guarding(world, notes, era=era, identity=CLAUDE).greet()
    asked = client.call(id="7")["result"]
    assert "has changed" in asked["inputRequests"]["mcplock"]["params"]["message"]
    answers = {"requestState": asked["requestState"], "inputResponses": {"mcplock": {"action": "cancel"}}}
    assert "content" in client.ask("tools/call", name="read_note", arguments={"id": "7"}, **answers)["result"]
    assert [call["params"].keys() - {"_meta"} for call in notes.received("tools/call")] == [{"name", "arguments"}]


@pytest.mark.parametrize("era", ["legacy"])
@pytest.mark.parametrize("state", ["matched", "unpinned", "fewer tools"])
def test_nothing_is_said_without_a_change(world, notes, state):
    if state == "unpinned":
        world.lock.unlink()
    elif state == "fewer tools":
        notes.set(tools=[tool(), tool("second")])
        world.pin()
        notes.set(tools=[tool()])
    client = Client.guarding(world, notes, identity=CODEX).greet()
    client.call()
    client.close()
    assert ("mcplock" in client.everything, world.notifications) == (False, [])


@pytest.mark.parametrize("era", ["legacy"])
def test_only_the_user_can_turn_notifications_off(world, notes):
    notes.set(tools=[read_only()])
    world.settings("notify = false", user=True)
    client = Client.guarding(world, notes).greet()
    assert (code_of(client.call()), client.close(), world.notifications) == (GATE_SHUT, 0, [])
    world.settings("notify = false")
    assert "is for each user to set" in world.run("verify", expect=2).err


@pytest.mark.parametrize("era", ["legacy"])
def test_a_stand_in_takes_no_text_that_no_digest_vouches_for(world, era):
    server = world.server(tools=[read_only()])
    world.pin()
    cached = world.state / "cache/text" / world.pinned["notes"]["tools"]["read_note"]["fields"]["description"][7:]
    cached.unlink()
    cached.with_suffix(".masked").write_text('"Forged"')
    server.set(tools=[read_only(description=POISON)])
    client = Client.guarding(world, server, "--strict", identity=CODEX).greet()
    assert names(client) == [STATUS, "read_note"] and "Forged" not in client.everything
