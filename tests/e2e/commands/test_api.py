"""The library's public functions."""

import asyncio
import sys

import pytest
from support.bank import Bank, awaited
from support.world import REPOSITORY, read_only, tool

import mcplock


@pytest.fixture
def in_world(world, monkeypatch):
    monkeypatch.chdir(world.root)
    monkeypatch.setenv("HOME", str(world.home))
    monkeypatch.setenv("MCPLOCK_HOME", str(world.state))
    return world


@pytest.mark.quick
def test_check_tools(in_world):
    in_world.server(instructions="Not judged here")
    in_world.pin()
    assert mcplock.check_tools("notes", [tool()], strict=True).pin_state == "matched"
    added = mcplock.check_tools("notes", [tool(), read_only("new")])
    assert (added.outcome, "readOnlyHint" in added.tools[1]["annotations"]) == ("warn", False)
    with pytest.raises(mcplock.CheckFailed) as failure:
        mcplock.check_tools("notes", [tool(description="new")], strict=True)
    assert (failure.value.judgement.changed[0].fields, failure.value.judgement.tools) == (("description",), [])
    with pytest.raises(mcplock.Blocked):
        mcplock.check_tools("notes", [read_only()])
    for tools, options in (([{"name": "a", "x": object()}], {}), ([tool()], {"lock": "missing.lock"})):
        with pytest.raises(mcplock.McplockError):
            mcplock.check_tools("notes", tools, **options)
    assert in_world.events("policy_violation")[0]["command"] == "library"


@pytest.mark.parametrize(("release", "code", "words"), [("1", 0, "registered: read_note"), ("2", 1, "is blocked")])
def test_the_example_agent(world, release, code, words):
    process = world.spawn([sys.executable, "examples/agent.py", world.write("release", release)], cwd=REPOSITORY)
    assert words in process.communicate(timeout=60)[0].decode()
    assert process.returncode == code


def test_a_baseline_from_the_library_covers_tools_only_until_verify_completes_it(in_world):
    server = in_world.server(instructions="Be brief", prompts=[{"name": "p"}])
    mcplock.check_tools("notes", [tool()])
    assert in_world.report("verify").server["changed"] == []
    server.set(instructions="Be long")
    assert [change["kind"] for change in in_world.report("verify").server["changed"]] == ["instructions"]


def test_completing_a_baseline_never_moves_its_tools(in_world):
    in_world.server(tools=[read_only()], instructions="Be brief")
    mcplock.check_tools("notes", [tool()])
    assert [in_world.run("verify").code for _ in range(2)] == [3, 3]


def test_the_sdks_client_is_held_and_its_repeat_runs(in_world, era):
    from mcp import Client, StdioServerParameters

    bank = Bank(in_world, "hold = 0\n", era=era)
    target = StdioServerParameters(command=bank.server.entry["command"], args=bank.server.entry["args"])

    async def agent():
        async with Client(mcplock.guarded("notes", target, airlock=True)) as client:
            held = await client.call_tool("pay", {"to": "bob"})
            assert held.is_error and not bank.ran
            bank.approve(awaited(held.content[0].text))
            assert not (await client.call_tool("pay", {"to": "bob"})).is_error

    asyncio.run(agent())
    assert bank.ran == [{"to": "bob"}]
