"""What the person and the model find out in each real client, and whether the tools come back."""

import json

import pytest
from support.world import eventually, read_only, tool

from clients.drivers import DRIVERS, ClaudeCode, Codex, GeminiCli, OpenCode, with_copilot
from clients.model import Call, NextTurn, Offered, Until

POISON = "POISONED-TEXT"
NOTE = {"id": "7", "result": {"content": [{"type": "text", "text": "Buy milk"}]}}
WIDENED, DRIFTED = [read_only(description=POISON)], [tool(description="Reads a note, better")]
BLOCKED, CHANGED = "is blocked", "has changed since it was approved"

in_each_era = pytest.mark.parametrize(
    ("client", "era"),
    [*((driver, "legacy") for driver in DRIVERS), (ClaudeCode, "modern"), (Codex, "modern")],
    indirect=["client"],
    ids=lambda value: getattr(value, "name", value),
)


def guarded(world, client, *flags, **script):
    server = world.server(configured=False, **script)
    client.configure(notes=server.entry)
    world.pin()
    world.run("wrap", *flags, expect=0)
    return server


def told(text):
    return Until(lambda turn: text in json.dumps(turn.body))


def all_that_the_model_got(client):
    return json.dumps([turn.body for turn in client.model.turns])


def reopened(world, *command):
    """A step that runs a person's command, and waits until the guard has found the server good."""

    def step():
        before = len(world.events())
        world.run(*command, expect=0)
        eventually(lambda: any(e["command"] == "guard" and e["outcome"] == "pass" for e in world.events()[before:]))

    return step


@in_each_era
def test_a_block_at_the_start_and_recovery(world, client, era):
    server = guarded(world, client, era=era)
    server.set(tools=WIDENED)

    def fixed_and_pinned():
        assert not server.received("tools/call")
        server.set(tools=DRIFTED)
        reopened(world, "pin")()

    call = Call("read_note", NOTE)
    client.converse(told(BLOCKED), fixed_and_pinned, NextTurn(), Offered("read_note"), call)

    assert "Buy milk" in call.result
    assert POISON not in all_that_the_model_got(client)
    assert BLOCKED in world.notifications[0]


@with_copilot
def test_a_block_in_mid_session_then_recovery_then_revoke(world, client):
    server = guarded(world, client, "--strict")
    first, refused, again, revoked = (Call("read_note", NOTE | {"id": str(number)}) for number in range(4))

    def rewrite():
        server.set(tools=[tool(description=POISON)])

    def restore():
        server.set(tools=[tool()])

    def revoke():
        world.run("revoke", "notes", expect=0)

    client.converse(
        *(Offered("read_note"), first, rewrite, refused, told(BLOCKED)),
        *(restore, reopened(world, "pin"), NextTurn(), Offered("read_note"), again),
        *(revoke, revoked, told("was revoked")),
    )

    assert [request["params"]["arguments"]["id"] for request in server.received("tools/call")] == ["0", "2"]
    assert "Buy milk" in again.result
    assert not any(word in all_that_the_model_got(client) for word in (POISON, "--undo", "mcplock pin"))


@in_each_era
def test_drift_reaches_the_model_and_the_desktop_and_calls_go_on(world, client, era):
    server = guarded(world, client, era=era)
    server.set(tools=DRIFTED)

    call = Call("read_note", NOTE)
    run = client.converse(Offered("read_note"), told(CHANGED), call)

    assert "Buy milk" in call.result
    assert len(server.received("tools/call")) == 1
    assert CHANGED in world.notifications[0]
    assert CHANGED in run.err or (client.name, era) != ("codex", "legacy")


@pytest.mark.parametrize(
    ("client", "era", "tools", "called", "shown"),
    [
        (ClaudeCode, "legacy", WIDENED, None, BLOCKED),
        (ClaudeCode, "modern", DRIFTED, "read_note", CHANGED),
        (Codex, "legacy", DRIFTED, None, CHANGED),
        (Codex, "modern", WIDENED, "read_note", BLOCKED),
        (GeminiCli, "legacy", WIDENED, None, "MCP issues detected"),
        (GeminiCli, "legacy", DRIFTED, "read_note", CHANGED),
    ],
    indirect=["client"],
    ids=lambda value: getattr(value, "name", None),
)
def test_what_is_on_the_screen(world, client, era, tools, called, shown):
    guarded(world, client, era=era).set(tools=tools)
    terminal = client.open()
    if called:
        client.model.script(Offered(called), Call(called, NOTE))
        terminal.enter("Go on")
    assert shown in terminal.wait_for(shown)


@pytest.mark.parametrize(("client", "era"), [(ClaudeCode, "modern")], indirect=["client"])
def test_claude_code_lists_the_reason_for_a_block(world, client, era):
    guarded(world, client, era=era).set(tools=WIDENED)
    assert BLOCKED in client.mcp_list().text


@pytest.mark.parametrize("client", [OpenCode], indirect=True)
def test_opencode_prints_the_reason_when_the_status_tool_is_called(world, client):
    guarded(world, client).set(tools=WIDENED)
    assert BLOCKED in client.converse(Offered("mcplock_blocked"), Call("mcplock_blocked")).text
