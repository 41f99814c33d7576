"""CI has no secrets, and a placeholder does for a local server."""

import json
import shlex

import pytest
from support.world import tool

KEY = {"API_KEY": "the-key"}
OTHER = [tool("fewer")]


def needing_key(server):
    return {"command": "sh", "args": ["-c", f"printenv API_KEY >/dev/null && exec {command_of(server)}"]}


def command_of(server):
    return shlex.join([server.entry["command"], *server.entry["args"]])


@pytest.mark.parametrize("client", ["claude", "vscode", "codex", "pass-env"])
def test_a_server_that_only_wants_some_value_verifies(world, client):
    entry = needing_key(world.server(configured=False))
    if client == "codex":
        args = json.dumps(entry["args"])
        world.write(".codex/config.toml", f'[mcp_servers.notes]\ncommand = "sh"\nargs = {args}\nenv_vars = ["API_KEY"]')
    elif client == "vscode":
        world.write(".vscode/mcp.json", {"servers": {"notes": entry | {"env": {"API_KEY": "${input:key}"}}}})
    elif client == "claude":
        world.configure("notes", entry | {"env": {"API_KEY": "${API_KEY}"}})
    else:
        world.configure("notes", entry)
        world.settings('[servers.notes]\npass-env = ["API_KEY"]')
    world.pin(env=KEY | {"MCPLOCK_INPUT_KEY": "the-key"})
    assert world.run("verify", "--strict", expect=0).text == "Verified 1 server (1 tool) against mcp-tools.lock\n"


def test_a_list_that_then_differs_says_why_and_replaces_no_pin(world):
    server = world.server(by_variable={"_mcplock_placeholder": OTHER})
    world.configure("notes", server.entry | {"env": {"FLAVOUR": "${API_KEY}"}})
    world.pin(env=KEY)
    pinned = world.pinned
    assert "a placeholder for API_KEY, which may be why" in world.run("verify", "--strict", expect=1).err
    assert "set API_KEY" in world.run("pin", expect=2).out
    assert world.pinned == pinned


def test_a_server_that_refuses_the_placeholder_asks_for_the_variable(world):
    script = f"printenv API_KEY | grep -q the-key && exec {command_of(world.server())}"
    world.configure("notes", {"command": "sh", "args": ["-c", script], "env": {"API_KEY": "${API_KEY}"}})
    world.pin(env=KEY)
    assert "set API_KEY in the environment" in world.run("verify", "--strict", expect=2).out


@pytest.mark.parametrize("place", ["command", "path", "header"])
def test_no_placeholder_says_what_runs_or_where_or_goes_to_a_host(world, place):
    server = world.server(transport="http" if place == "header" else "stdio")
    more = {"command": {"command": "${X}"}, "path": {"env": {"A": "${X_PATH}"}}, "header": {"headers": {"A": "${X}"}}}
    world.configure("notes", server.entry | more[place])
    world.pin(env=dict.fromkeys(("X", "X_PATH"), server.entry.get("command", "x")))
    server.forget()
    assert "is not set" in world.run("verify", "--strict", expect=2).out
    assert not server.received("initialize")


def test_a_first_pin_with_a_placeholder_says_so(world):
    world.configure("notes", world.server().entry | {"env": {"FLAVOUR": "${API_KEY}"}})
    assert "a placeholder for API_KEY" in world.run("init", "--yes", expect=0).err
