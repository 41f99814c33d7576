"""What worked in a real client before `wrap` works after it, behind the guard or left alone."""

import json
import shutil
import sys
import tomllib

import pytest
import tomlkit
from support.world import tool

from clients.drivers import ClaudeCode, Codex, Copilot, GeminiCli, OpenCode, with_copilot
from clients.model import Offered


def only(*drivers):
    return pytest.mark.parametrize("client", drivers, indirect=True, ids=lambda driver: driver.name)


def local(world, name, **more):
    server = world.server(configured=False, tools=[tool(f"read_{name}")], start={"environment": True})
    return server, server.entry | more


def remote(world, name, **script):
    return world.server(configured=False, transport="http", tools=[tool(f"read_{name}")], **script)


def edit(path, change):
    load, dump = (tomllib.loads, tomlkit.dumps) if path.suffix == ".toml" else (json.loads, json.dumps)
    document = load(path.read_text())
    change(document)
    path.write_text(dump(document))


def add(world, client, name, keys, path=None):
    table = {Codex: "mcp_servers", OpenCode: "mcp"}.get(type(client), "mcpServers")
    edit(path or world.root / client.config, lambda top: top.setdefault(table, {}).setdefault(name, {}).update(keys))


def guarded_servers(world):
    return {event["server"] for event in world.events() if (event["command"], event["outcome"]) == ("guard", "pass")}


@with_copilot
def test_remote_servers_a_folder_outside_and_a_path_of_its_own(world, client):
    (outside := world.folder / "outside").mkdir()
    (programs := world.folder / "own-programs").mkdir()
    (programs / "own-python").symlink_to(sys.executable)
    away, away_entry = local(world, "away")
    narrow, narrow_entry = local(world, "narrow", command="own-python", env={"PATH": str(programs)})
    far = remote(world, "far", bearer="Zq1xV9wKp7Lm3")
    client.configure(away=away_entry, narrow=narrow_entry)
    obeys_cwd = not isinstance(client, ClaudeCode | Copilot)
    add(world, client, "away", {"cwd": "../outside"} if obeys_cwd else {})
    oauth, hide = {"clientId": "ours"}, ["read_hidden"]
    far.set(tools=[tool("read_far"), tool("read_hidden")])
    keys = {
        ClaudeCode: {"type": "http", "headers": {"Authorization": "Bearer ${FAR}"}, "oauth": oauth, "timeout": 30000},
        Copilot: {"type": "http", "headers": {"Authorization": "Bearer ${FAR}"}, "tools": ["read_far"]},
        Codex: {
            "bearer_token_env_var": "FAR",
            "scopes": ["read"],
            "oauth": {"client_id": "ours", "callback_port": 8123},
            "tool_timeout_sec": 30,
            "disabled_tools": hide,
        },
        GeminiCli: {
            "type": "http",
            "headers": {"Authorization": "Bearer $FAR"},
            "timeout": 30000,
            "excludeTools": hide,
        },
        OpenCode: {
            "type": "remote",
            "headers": {"Authorization": "Bearer {env:FAR}"},
            "oauth": False,
            "timeout": 30000,
        },
    }[type(client)]
    add(world, client, "far", {"url": far.url, **keys})
    client.env["FAR"] = world.env["FAR"] = "Zq1xV9wKp7Lm3"
    world.pin()
    original = (world.root / client.config).read_bytes()
    world.run("wrap", "--strict", expect=0)
    world.run("verify", "--strict", "--offline", expect=0)
    away.forget()
    narrow.forget()

    client.converse(Offered("read_away"), Offered("read_narrow"), Offered("read_far"))

    assert guarded_servers(world) == {"away", "narrow", "far"}
    assert {start["cwd"] for start in away.logged("cwd")} == {str(outside if obeys_cwd else world.root)}
    assert {start["environment"]["PATH"] for start in narrow.logged("environment")} == {str(programs)}
    assert ("read_hidden" in json.dumps(client.model.turns[-1].body)) == (type(client) in (ClaudeCode, OpenCode))
    world.run("unwrap", expect=0)
    assert (world.root / client.config).read_bytes() == original


@only(ClaudeCode)
def test_claude_code_in_a_sub_project_and_a_header_helper(world, client):
    (_, top), (_, inner) = local(world, "top"), local(world, "inner")
    helped = remote(world, "helped", bearer="from-helper")
    client.configure(top=top)
    world.pin()
    helper = """echo '{"Authorization": "Bearer from-helper"}'"""
    add(world, client, "helped", {**helped.entry, "headersHelper": helper})
    assert "`headersHelper`" in world.run("wrap", "--strict", expect=2).out
    sub = world.write("sub/.mcp.json", {"mcpServers": {"inner": inner}}).parent
    world.write("sub/mcplock.toml", "")
    world.pin(cwd=sub)
    world.run("wrap", "--strict", cwd=sub, expect=0)
    assert (sub / world.lock.name).exists()
    world.root = sub

    client.converse(Offered("read_top"), Offered("read_inner"), Offered("read_helped"))

    assert guarded_servers(world) == {"top", "inner"}


@only(Codex)
def test_codex_keeps_its_config_and_hands_the_guard_its_variables(world, client):
    helped, twice = remote(world, "helped", bearer="from-helper"), remote(world, "twice")
    client.configure()
    helper = """echo '{"Authorization": "Bearer from-helper"}'"""
    users = world.home / ".codex/config.toml"
    add(world, client, "far", {"url": remote(world, "far").url})
    add(world, client, "twice", {"url": twice.url})
    add(world, client, "twice", {"url": twice.url, "disabled_tools": ["other"]}, users)
    world.pin()
    add(world, client, "helped", {"url": helped.url, "http_headers_helper": helper})
    before = users.read_bytes()
    said = world.run("wrap", expect=2).out
    assert ("`http_headers_helper`" in said, "~/.codex/config.toml, whose `disabled_tools`" in said) == (True, True)
    assert "whose `url`" in world.run("wrap", "--user", cwd=world.home, expect=2).out
    assert users.read_bytes() == before

    # A stand-in that notes what Codex gave it, and then is mcplock.
    noted, real = world.folder / "variables", shutil.which("mcplock", path=world.env["PATH"])
    spy = world.write(world.folder / "spy/mcplock", f'#!/bin/sh\nenv > "{noted}"\nexec "{real}" "$@"\n')
    spy.chmod(0o755)
    given = {
        "HTTPS_PROXY": client.model.url,
        "no_proxy": "127.0.0.1",
        "NO_PROXY": "127.0.0.1",
        "XDG_STATE_HOME": str(world.home / "state"),
        "MCPLOCK_CLIENT_ID_FAR": "ours",
    }
    client.env |= {**given, "PATH": f"{spy.parent}:{client.env['PATH']}"}
    client.converse(Offered("read_far"), Offered("read_twice"), Offered("read_helped"))
    assert guarded_servers(world) == {"far"}
    assert {f"{name}={value}" for name, value in given.items()} <= set(noted.read_text().splitlines())


@only(Codex, GeminiCli, OpenCode)
@pytest.mark.parametrize("users_is_wrapped", [False, True])
def test_an_entry_that_wrap_did_not_see_stops_no_client(world, client, users_is_wrapped):
    """A teammate has the server in their own file, or a project that the user checks out later has it."""
    users = ".config/opencode/opencode.json" if isinstance(client, OpenCode) else client.config
    seen, unseen = [world.root / client.config, world.home / users][:: -1 if users_is_wrapped else 1]
    kind = {GeminiCli: {"type": "http"}, OpenCode: {"type": "remote"}}.get(type(client), {})
    entry, flags = {**kind, "url": remote(world, "docs").url}, ["--user"] * users_is_wrapped
    client.configure()
    add(world, client, "docs", entry, seen)
    world.pin(*flags)
    world.run("wrap", *flags, expect=0)
    add(world, client, "docs", entry, unseen)

    client.converse(Offered("read_docs"))

    assert sum(name.endswith("read_docs") for name in client.model.turns[-1].tools) == 1
    assert guarded_servers(world) == ({"docs"} if isinstance(client, Codex) or not users_is_wrapped else set())
    world.run("verify", "--strict", *flags, expect=0)


@only(OpenCode)
def test_opencode_takes_a_wrapped_server_that_the_users_file_has_too(world, client):
    entry = {"type": "remote", "url": remote(world, "twice").url}
    client.configure()
    add(world, client, "twice", entry)
    add(world, client, "twice", entry, world.home / ".config/opencode/opencode.json")
    world.pin()
    world.run("wrap", expect=0)
    client.converse(Offered("read_twice"))
    assert guarded_servers(world) == {"twice"}
