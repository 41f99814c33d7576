"""The command line itself."""

import sys

import pytest
from support.world import BIN, eventually


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["verify", "--nonsense"], "No such option"),
        (["verify", "--strict=yes"], "does not take a value"),
        (["verify", "--format", "xml"], "--format"),
        (["verify", "--jobs", "many"], "--jobs"),
        (["verify", "--jobs", "0"], "at least 1"),
        (["verify", "--timeout", "nan"], "--timeout"),
        (["verify", "nots"], "the servers here are notes"),
        (["verify", "--config", "missing.json"], "cannot read missing.json"),
        (["verify", "--as", "netscape"], "the clients are"),
        (["verify", "--protocol", "1999"], "the revisions are"),
        (["pin", "--variant", "x"], "needs a server id"),
        (["pin", "notes", "--variant", "x"], "no pin to add a variant to"),
        (["pin", "--expect", "x"], "token"),
        (["pin", "--lock", "no/such/folder.lock"], "cannot write"),
        (["diff", "--offline"], "--base"),
        (["login", "notes"], "local command"),
    ],
)
def test_bad_usage(world, arguments, message):
    world.server()
    assert message in world.run(*arguments, expect=2).text


@pytest.mark.quick
def test_a_passing_verify_loads_nothing_heavy(world):
    world.server()
    world.pin()
    imported = world.run("verify", env={"PYTHONPROFILEIMPORTTIME": "1"}, expect=0).err
    names = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
    assert "mcplock.survey" in names
    assert not names & {"mcp", "tomlkit", "rich", "typer", "asyncio", "httpx2", "yaml", "psutil"}


@pytest.mark.parametrize("command", ["pin", "diff", "wrap", "audit verify"])
def test_a_well_formed_command_does_not_load_typer(world, command):
    world.server()
    imported = world.run(*command.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}, expect=0).err
    names = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
    assert names & {"mcplock.cli.quick", "typer", "pydantic"} == {"mcplock.cli.quick"}


def test_completion(world):
    asking = {"_MCPLOCK_COMPLETE": "complete_bash", "COMP_WORDS": "mcplock ver", "COMP_CWORD": "1"}
    assert world.run(env=asking).out.split() == ["verify"]


def test_colour_only_at_a_terminal_and_not_with_no_color(world):
    world.server()
    world.pin()
    assert "\x1b[1;32mVerified" in world.at_terminal("verify").out
    assert "32m" not in world.at_terminal("verify", env={"NO_COLOR": "1"}).out


def test_live_progress_at_a_terminal(world):
    world.server(hold=["tools/list"])
    assert "Reading notes (0 of 1 done)" in world.at_terminal("verify", "--yes", "--timeout", "3").out


def test_a_closed_stdout_keeps_the_verdict_and_a_full_one_is_an_error(world):
    server = world.server()
    world.pin()
    server.forget()
    server.set(instructions="Changed", hold=["tools/list"])
    process = world.start("verify", "--strict")
    process.stdout.close()
    eventually(lambda: server.received("tools/list"))
    server.set(hold=[])
    assert (process.stderr.read(), process.wait()) == (b"", 1)
    assert world.spawn(["sh", "-c", f"exec '{BIN}/mcplock' pin >&-"]).wait() == 0
    if sys.platform == "linux":
        with open("/dev/full", "wb") as full:
            assert "no space left" in world.run("verify", stdout=full, expect=2).err
    world.run("verify", "--strict", expect=0)
