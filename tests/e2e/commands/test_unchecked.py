"""Files that declare servers and that no lock covers."""

import json

import pytest

NESTED = "svc/api/.mcp.json"


@pytest.fixture
def hidden(world):
    world.server()
    world.pin()
    server = world.server(configured=False)
    world.write(NESTED, {"mcpServers": {"hidden": server.entry}})
    yield server
    assert not server.pids


def test_an_unchecked_file_warns_and_fails_under_strict(world, hidden):
    assert f"warning: {NESTED} is unchecked: it declares 1 MCP server (hidden)" in world.run("verify", expect=0).out
    report = world.report("verify", "--strict", "--offline", expect=1).json
    assert report["unchecked"] == [{"file": NESTED, "client": "claude-code", "servers": ["hidden"], "outcome": "fail"}]
    strict = ("verify", "--strict", "--offline")
    (result,) = json.loads(world.run(*strict, "--format", "sarif", expect=1).out)["runs"][0]["results"]
    assert (result["ruleId"], result["level"]) == ("mcplock/unchecked", "error")
    assert f"**failed** `{NESTED} is unchecked" in world.run(*strict, "--format", "markdown", expect=1).out
    assert f"::error file={NESTED},line=1" in world.run(*strict, "--format", "github", expect=1).out


def test_it_only_warns_where_the_configs_or_servers_were_chosen(world, hidden):
    for choice in (["notes"], ["--config", ".mcp.json"]):
        assert NESTED in world.run("verify", "--strict", "--offline", *choice, expect=0).out
    world.settings('posture = "strict"')
    assert NESTED in world.pin().err
    assert NESTED in world.run("trust", "--offline", expect=0).err
    world.settings('configs = [".mcp.json"]')
    assert NESTED in world.run("verify", "--strict", "--offline", expect=0).out


def test_exclude_is_the_projects_alone_and_is_named(world, hidden):
    world.settings('exclude = ["svc"]')
    assert world.run("verify", "--strict", "--offline", expect=0).out.endswith("; excluding svc\n")
    world.settings('exclude = ["svc"]', user=True)
    assert "is for a project to set" in world.run("verify", "--offline", expect=2).err


def test_the_hint_gives_a_folder_its_own_lock(world):
    world.server()
    world.pin()
    world.write(NESTED, {"mcpServers": {"inner": world.server(configured=False).entry}})
    world.write("svc/api/mcplock.toml", "")
    world.pin(cwd=world.root / "svc/api")
    assert "[servers.inner" in (world.root / "svc/api/mcp-tools.lock").read_text()
    world.run("verify", "--strict", "--offline", expect=0)
    world.run("verify", "--strict", "--offline", expect=0, cwd=world.root / "svc/api")
