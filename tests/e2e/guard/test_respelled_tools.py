"""A server that writes its members as Go and C# name their fields."""

import pytest
from support.bank import has_run, refusal
from support.client import GATE_SHUT, Client, code_of
from support.world import tool


def listed(**hints):
    return {"Name": "pay", "Title": "Pay", "Description": "Pays.", "InputSchema": {}, "Annotations": hints}


def test_it_is_pinned_and_runs_until_it_widens(world, transport):
    server = world.server(transport=transport, tools=[listed(DestructiveHint=False)], prompts=[{"Name": "p"}])
    world.settings("recheck = 0")
    world.pin()
    assert world.pinned["notes"]["tools"]["pay"]["hints"] == ["non-destructive", "respelled-non-destructive"]
    client = Client.guarding(world, server, "--strict").greet()
    assert client.tools() == [listed(DestructiveHint=False)] and has_run(client.call("pay"))
    assert "result" in client.ask("prompts/get", name="p")
    server.set(tools=[listed(DestructiveHint=False, OpenWorldHint=False)])
    assert code_of(client.call("pay")) == GATE_SHUT
    assert "now non-destructive and closed-world" in world.run("verify", expect=3).text


@pytest.mark.parametrize("stop", ["airlock", "freeze"])
def test_only_a_tool_that_every_reader_takes_for_read_only_passes(world, stop):
    doubtful = [
        listed(readOnlyHint=True),
        tool("a", annotations={"ReadOnlyHint": True}),
        tool("b", annotations={"readOnlyHint": "false"}),
    ]
    server = world.server(tools=[*doubtful, tool("read", Title="Read", annotations={"readOnlyHint": True})])
    world.pin()
    world.run("freeze", "--allow-reads", expect=0) if stop == "freeze" else world.settings("airlock = true")
    client = Client.guarding(world, server).greet()
    assert all(refusal(client.call(name)) for name in ("pay", "a", "b")) and has_run(client.call("read"))
