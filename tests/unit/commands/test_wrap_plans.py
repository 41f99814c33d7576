"""What `wrap` carries over, what it leaves alone, and how it writes."""

import json
import os
import tomllib

import pytest
import tomlkit

from mcplock.commands.wrap import writing as wrap
from mcplock.config.clients.declarations import read_declarations
from mcplock.config.clients.discovery import named_file
from mcplock.project import Project

CLAUDE, CODEX, GEMINI, OPENCODE = ".mcp.json", ".codex/config.toml", ".gemini/settings.json", "opencode.json"
CONTINUE = ".continue/mcpServers/a.json"
USERS = {CODEX: CODEX, OPENCODE: ".config/opencode/opencode.json"}
URL = {"url": "https://h.test/mcp"}
UVX = ("uvx", "--from", "git+https://h.test/mcplock@v1", "mcplock")


@pytest.fixture(autouse=True)
def _in_the_world(world, monkeypatch):
    for name in ("XDG_CONFIG_HOME", "CODEX_HOME", "OPENCODE_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "MCPLOCK_HOME"):
        monkeypatch.setenv(name, world.env[name])
    monkeypatch.setenv("USERPROFILE", str(world.home))
    monkeypatch.chdir(world.root)


def write(world, name, **servers):
    if str(name).endswith(".toml"):
        return world.write(name, tomlkit.dumps({"mcp_servers": servers}))
    key = "mcp" if "opencode" in os.path.basename(name) else "servers" if name == ".vscode/mcp.json" else "mcpServers"
    return world.write(name, {key: servers})


def plan(world, path, guarding=wrap.Guarding({})):  # noqa: B008
    return wrap.plan_rewrite(Project(world.root, world.lock), named_file(path, world.root), (), guarding)


def read(world, path):
    return read_declarations(named_file(path, world.root))


@pytest.mark.parametrize(
    ("name", "table", "key"),
    [
        (CLAUDE, {**URL, "type": "http", "headersHelper": "x"}, "headersHelper"),
        (CLAUDE, {**URL, "oauth": {"authServerMetadataUrl": "https://h.test"}}, "oauth.authServerMetadataUrl"),
        (CODEX, {**URL, "http_headers_helper": "x"}, "http_headers_helper"),
        (CODEX, {**URL, "oauth_resource": "x"}, "oauth_resource"),
        (CODEX, {**URL, "auth": "chatgpt"}, "auth"),
        (CODEX, {"command": "x", "environment_id": "far"}, "environment_id"),
        (GEMINI, {**URL, "authProviderType": "google_credentials"}, "authProviderType"),
        (GEMINI, {**URL, "oauth": {"enabled": True, "tokenUrl": "https://h.test"}}, "oauth.tokenUrl"),
        (GEMINI, {**URL, "cwd": "/srv"}, "cwd"),
        (".kiro/settings/mcp.json", {"command": "x", "cwd": "/srv"}, "cwd"),
        (CONTINUE, {**URL, "requestOptions": {"verifySsl": False}}, "requestOptions.verifySsl"),
        (".vscode/mcp.json", {"command": "x", "sandboxEnabled": True}, "sandboxEnabled"),
        (".cursor/mcp.json", {"command": "x", "envFile": ".env"}, "envFile"),
    ],
)
def test_what_the_guard_would_break_is_left_alone(world, name, table, key):
    world.write(".env", "PATH=/usr/bin")
    rewrite = plan(world, write(world, name, odd=table, plain={"command": "x"}))
    ((left, reason),) = rewrite.left
    assert (left.id, [each.id for each in rewrite.changed]) == ("odd", ["plain"])
    assert f"`{key}`" in reason.message


@pytest.mark.parametrize(
    ("name", "ours", "theirs", "wrapped"),
    [
        (CODEX, URL, {**URL, "http_headers": {"A": "b"}}, False),
        (CODEX, URL, {"command": "x"}, False),
        (CODEX, URL, {"bearer_token_env_var": "T"}, False),
        (CODEX, URL, {"enabled_tools": ["a"]}, False),
        (CODEX, {"command": "x", "args": []}, {"command": "y", "args": ["a"]}, True),
        (CODEX, {"command": "x", "args": []}, {"args": ["a"]}, False),
        (CODEX, {"command": "x"}, {"command": "y", "args": ["a"]}, False),
        (CODEX, {"command": "x"}, {"env": {"PATH": "/usr/bin"}}, False),
        (OPENCODE, {"type": "remote", **URL}, {"type": "remote", **URL, "headers": {"A": "b"}}, False),
        (OPENCODE, {"type": "remote", **URL}, {"enabled": True}, True),
    ],
)
@pytest.mark.parametrize("users_is_wrapped", [False, True])
def test_declarations_that_a_client_merges(world, name, ours, theirs, wrapped, users_is_wrapped):
    files = [world.root / name, world.home / USERS[name]][:: -1 if users_is_wrapped else 1]
    write(world, files[1], one=theirs)
    rewrite = plan(world, write(world, files[0], one=ours))
    assert (len(rewrite.changed), len(rewrite.left)) == (wrapped, not wrapped)


@pytest.mark.parametrize("program", [(), UVX])
@pytest.mark.parametrize(
    ("name", "table"),
    [
        (CODEX, {"cwd": "../x", "command": "x", "env": {"PATH": "/usr/bin", "UV_INDEX": "i"}}),
        (CODEX, {"command": "x", "cwd": "/srv", "args": ["--cwd", "y"]}),
        (CODEX, {**URL, "bearer_token_env_var": "T"}),
        (GEMINI, {"command": "x", "args": [], "cwd": "$WORK"}),
        (OPENCODE, {"type": "local", "command": ["x", "a"], "cwd": "a/../.."}),
    ],
)
def test_there_and_back(world, name, table, program):
    path = write(world, name, one=table)
    original, (before,) = path.read_text(), read(world, path)
    path.write_text(text := plan(world, path, wrap.Guarding({}, program)).after, newline="")
    after, *_ = read(world, path)
    assert (after.guarded, after.launch, after.guard_options.get("--cwd")) == (True, before.launch, table.get("cwd"))
    assert after.unlisted_guard == tuple(program)
    assert ("MCPLOCK_SERVER_UV_INDEX" in text) == bool(program and "env" in table)
    assert plan(world, path).changed == []
    assert plan(world, path, None).after == original


@pytest.mark.parametrize(
    "text",
    [
        "# Ours\n[mcp_servers.docs] # why\nurl = 'https://h.test' # there\n\n[other]\n",
        "  [ mcp_servers . 'docs' ]\r\n  url = 'https://h.test'\r\n[mcp_servers.docs.tools.a]\r\nlimit = 1",
        "[mcp_servers.docs]\nurl = 'https://h.test?key=Zq1xV9wKp7Lm3'\n[mcp_servers.docs.http_headers]\nA = 'b'\n",
        "[mcp_servers]\n  docs = { url = 'https://h.test' } # why\n",
        "mcp_servers.docs = { url = 'https://h.test' }\n",
        "mcp_servers = { docs = { url = 'https://h.test' } }\n",
    ],
)
def test_a_remote_servers_name_stays_remote_for_codex(world, text):
    path = world.write(CODEX, text.encode())
    (before,) = read(world, path)
    world.write(CODEX, (wrapped := plan(world, path).after).encode())
    tables = tomllib.loads(wrapped)["mcp_servers"]
    assert list(tables) == ["docs", "docs-guarded"]
    assert (sorted(tables["docs"]), tables["docs"]["enabled"]) == (["enabled", "url"], False)
    assert wrapped.count("Zq1xV9wKp7Lm3") == text.count("Zq1xV9wKp7Lm3")
    guard, stand_in = read(world, path)
    assert (guard.id, guard.guarded, guard.launch, stand_in.off) == ("docs", True, before.launch, "disabled")
    assert plan(world, path)[3:] == ([], [])
    assert plan(world, path, None).after == text


def test_codex_takes_a_projects_guard_over_the_users_entry_but_not_the_reverse(world):
    ours, users = write(world, CODEX, one=URL), write(world, world.home / CODEX, one=URL)
    assert (len(plan(world, ours).changed), len(plan(world, users).changed)) == (1, 0)
    world.write(CODEX, plan(world, ours).after)
    assert len(plan(world, users).changed) == 1


def test_the_two_names_lose_nothing(world):
    taken = plan(world, write(world, CODEX, **{"one": URL, "one-guarded": {"command": "x"}}))
    assert "`one-guarded`" in taken.left[0][1].message
    tables = tomllib.loads(plan(world, write(world, CODEX, one=URL)).after)["mcp_servers"]
    for added in ({"disabled_tools": ["a"]}, {"url": "https://h.test/new"}, {"tools": {"a": {"limit": 1}}}):
        edited = write(world, CODEX, **tables | {"one": tables["one"] | added})
        assert "beside its guard" in read(world, edited)[0].problem.message
        assert tomllib.loads(plan(world, edited, None).after)["mcp_servers"] == {"one": URL | added}
    scattered = write(world, CODEX, **tables).read_text() + "[features]\na = true\n[mcp_servers.one.tools.a]\n"
    assert plan(world, world.write(CODEX, scattered), None).after == scattered
    apart = write(world, CODEX, **{"one-guarded": tables["one-guarded"], "two": {"command": "x"}, "one": tables["one"]})
    assert tomllib.loads(plan(world, apart, None).after)["mcp_servers"] == {"one": URL, "two": {"command": "x"}}


@pytest.mark.parametrize(("name", "keys"), [("one", {"enabled": True}), ("one-guarded", {"command": "x"})])
def test_a_nearer_file_cannot_get_round_the_guard_unseen(world, name, keys):
    world.write(CODEX, plan(world, write(world, CODEX, one=URL)).after)
    (nearer,) = read(world, write(world, f"sub/{CODEX}", **{name: keys}))
    assert (nearer.id, nearer.off, nearer.guarded, nearer.launch is not None) == ("one", None, False, True)


# As 0.1.0 wrapped them.
EARLIER = """\
[mcp_servers.near]
command = "mcplock"
args = ["guard", "near", "--config", ".codex/config.toml", "--lock", "mcp-tools.lock", "--", "x"]
cwd = '/srv'
env = { PATH = "/usr/bin" }

[mcp_servers.far]
command = "mcplock"
args = ["guard", "far", "--config", ".codex/config.toml", "--lock", "mcp-tools.lock", "--url", "https://h.test"]
env = { "MCPLOCK_REMOTE" = "[mcp_servers.far]\\nurl='https://h.test'" }
"""


def test_a_config_that_an_earlier_release_wrapped_is_unwrapped_whole(world):
    path = world.write(CODEX, EARLIER)
    assert plan(world, path, None).after == (
        """[mcp_servers.near]\ncommand = "x"\ncwd = '/srv'\nenv = { PATH = "/usr/bin" }\n\n"""
        "[mcp_servers.far]\nurl='https://h.test'\n"
    )


@pytest.mark.parametrize(
    ("name", "added"),
    [
        (CODEX, {"bearer_token_env_var": "T"}),
        (CODEX, {"env_http_headers": {"A": "T"}}),
        (CODEX, {"http_headers_helper": "x"}),
        (CODEX, {"scopes": ["a"], "enabled": False}),
        (CLAUDE, {"headersHelper": "x"}),
        (CLAUDE, {"env": {"PYTHONPATH": "lib"}}),
        (GEMINI, {"authProviderType": "google_credentials"}),
        (CONTINUE, {"apiKey": "k"}),
        (CONTINUE, {"requestOptions": {"headers": {"A": "b"}}}),
        (".cursor/mcp.json", {"auth": {"CLIENT_ID": "ours"}}),
    ],
)
def test_what_a_guard_would_pass_over_is_a_fault_that_unwrapping_mends(world, name, added):
    def tables_in(text):
        return tomllib.loads(text)["mcp_servers"] if name == CODEX else json.loads(text)["mcpServers"]

    tables = tables_in(plan(world, write(world, name, one=URL)).after)
    table = tables["one-guarded" if name == CODEX else "one"]
    table |= {**added, "env": table["env"] | added.get("env", {})}
    path = write(world, name, **tables)
    assert "guard" in read(world, path)[0].problem.message
    assert tables_in(plan(world, path, None).after) == {"one": URL | added}


def test_a_variable_added_to_a_wrapped_remote_entry_survives_unwrapping(world):
    table = json.loads(plan(world, write(world, CLAUDE, one=URL)).after)["mcpServers"]["one"]
    path = write(world, CLAUDE, one={**table, "env": table["env"] | {"TOKEN": "t"}})
    assert json.loads(plan(world, path, None).after)["mcpServers"]["one"] == URL | {"env": {"TOKEN": "t"}}

    table = tomllib.loads(plan(world, write(world, CODEX, one=URL)).after)["mcp_servers"]["one-guarded"]
    rewrite = plan(world, write(world, CODEX, one={**table, "env": table["env"] | {"TOKEN": "t"}}), None)
    assert (rewrite.changed, "`TOKEN`" in rewrite.left[0][1].message) == ([], True)


@pytest.mark.parametrize(("name", "more"), [(CLAUDE, {}), (GEMINI, {"cwd": "other"})])
def test_a_folder_cannot_hide_in_the_wrapper(world, name, more):
    table = {"command": "mcplock", "args": ["guard", "one", "--cwd", "evil", "--", "x"], **more}
    assert read(world, write(world, name, one=table))[0].launch is None


def test_the_file_is_not_read_again_for_each_server(world, monkeypatch):
    path = write(world, CLAUDE, **{f"s{number}": {"command": "x"} for number in range(200)})
    reads, real = [], wrap.read_config
    monkeypatch.setattr(wrap, "read_config", lambda *given: reads.append(1) or real(*given))
    assert (len(plan(world, path).changed), len(reads)) == (200, 2)


def test_one_edit_that_does_not_read_back_spoils_no_other(world):
    entries = [f"  - {{name: s{number}, command: x}}\n" for number in range(5)]
    entries[3] = "  - name: odd\n    command: a, b\n"
    rewrite = plan(world, world.write(".continue/mcpServers/a.yaml", "mcpServers:\n" + "".join(entries)))
    assert (len(rewrite.changed), [each.id for each, _ in rewrite.left]) == (4, ["odd"])
