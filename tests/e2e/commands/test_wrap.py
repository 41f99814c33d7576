"""`wrap` and `unwrap`."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib

import pytest
import tomlkit
import yaml
from support.client import Client
from support.world import BIN, tool
from test_configs import VARIABLES, each_client, write_config

from mcplock.system.files import replace_without_copy

JSONC = """\
// Shared by the team.
{
\t"mcpServers": {
\t\t"plain": { "command": "srv" },
\t\t"empty": { "args": [], "command": "srv --flag" },
\t\t"tall": {
\t\t\t"command": "npx", // the launcher
\t\t\t"args": [
\t\t\t\t// first
\t\t\t\t"-y", "--", "caf\\u00e9",
\t\t\t],
\t\t},
\t\t/* "off": {}, */
\t\t"far": {
\t\t\t"headers": { "Authorization": "Bearer Zq1xV9wKp7Lm3" }, // rotate it
\t\t\t"type": "sse",
\t\t\t// the address
\t\t\t"url": "https://h.test/sse?key=Zq2xV9wKp7Lm3",
\t\t\t"timeout": 5,
\t\t\t"oauth": {}
\t\t},
\t\t"nested": {"transport": {"type": "streamableHttp", "url": "https://h.test/${X}"}},
\t\t"old": {"command": {"path": "srv", "args": ["é"]}}
\t}
}
"""
TOML = """\
model = '''a
[b]''' # kept
[[list]]
when = 1979-05-27 07:32:00
[mcp_servers]
inline = { command = 'srv' }
remote = { url = "https://h.test/mcp", http_headers = { A = "b" } }
dotted.command = "srv"

[mcp_servers."a.b"]   # quoted
  command = 'C:\\srv' # literal

[mcp_servers.far]
url = "https://h.test/mcp" # the address
bearer_token_env_var = "TOKEN"
enabled = true

[mcp_servers.far.http_headers]
Key = "Zq1xV9wKp7Lm3"

[mcp_servers.tall]
command = "npx"
args = [
  "-y", # first
]
"""
YAML = """\
# Shared by the team.
mcpServers:
  - command: srv # no args
    name: plain
  - name: tall
    command: 'npx'
    args:
      - -y # first
      - 8080
  - {name: flow, command: srv, args: []}
  - requestOptions:
      headers:
        Key: Zq1xV9wKp7Lm3
    name: far
    url: https://h.test/mcp # the address
    type: sse

name: team
"""
SAMPLES = {".mcp.json": JSONC, ".codex/config.toml": TOML, ".continue/mcpServers/team.yaml": YAML}


def rows(world):
    return [
        (row["server"], row["launch"], row["guarded"])
        for row in world.report("trust", "--offline", expect=0).json["servers"]
    ]


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
@pytest.mark.parametrize("name", SAMPLES)
def test_wrapping_keeps_the_rest_and_unwrapping_restores_the_bytes(world, name, newline, encoding):
    path = world.write(name, original := SAMPLES[name].replace("\n", newline).encode(encoding))
    path.chmod(0o640)
    before = rows(world)
    preview = world.run("wrap", "--dry-run", expect=0).out
    assert ('"guard"' in preview, "Zq" in preview, path.read_bytes()) == (True, False, original)

    world.run("wrap", expect=0)
    wrapped = path.read_bytes()
    text = wrapped.decode(encoding)
    assert rows(world) == [(server, launch, True) for server, launch, _ in before]
    outside_the_stash = re.sub(r'"MCPLOCK_REMOTE".*?[^\\]" }', "", text)
    assert all(comment in outside_the_stash for comment in re.findall(r"(?://|#) \w[\w ]*", SAMPLES[name]))
    assert "Zq" not in outside_the_stash
    assert str(world.folder) not in text
    assert text.count("\n") == text.count(newline)

    assert world.run("wrap", expect=0).out == "Nothing to wrap\n"
    shutil.rmtree(world.state)
    world.run("unwrap", expect=0)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (original, 0o640)


def as_the_client_would(world, text):
    text = text.replace("${workspaceFolder}", str(world.root))
    return re.sub(r"\$?\{+ ?[\w.:-]*(WHICH|which-one) ?\}+|\$WHICH|\$\{UNSET:-chosen\}", "chosen", text).replace(
        "${UNSET:-}", ""
    )


@each_client
def test_a_wrapped_entry_of_every_client_runs(world, row):
    path, flags = write_config(world, row)
    world.pin(*flags, env=VARIABLES)
    original = path.read_bytes()
    world.run("wrap", "--strict", *flags, expect=0)
    world.run("verify", "--strict", *flags, env=VARIABLES, expect=0)

    servers = {".toml": tomllib.loads, ".yaml": yaml.safe_load}.get(path.suffix, json.loads)(
        as_the_client_would(world, path.read_text())
    )
    for key in row[2].split("/"):
        servers = servers[key]
    if isinstance(servers, list):
        servers = {entry["name"]: entry for entry in servers}
    for name, expected in (("near", "chosen"), ("far", "read_note")):
        entry = servers.get(f"{name}-guarded") or servers[name]
        command = entry.get("command") or entry["cmd"]
        argv = command if isinstance(command, list) else [command, *entry["args"]]
        env = entry.get("env") or entry.get("environment") or entry["envs"]
        assert not entry.keys() & {"url", "httpUrl", "serverUrl", "uri", "headers", "http_headers"}
        assert "chosen" not in " ".join(argv[1:])
        client = Client(world, argv, env=env, cwd=world.write("src/file", "").parent)
        assert client.greet().tools() == [tool(expected)], client.stderr
    world.run("unwrap", *flags, expect=0)
    assert path.read_bytes() == original


def test_a_teammates_checkout_works_and_a_stray_folder_fails_closed(world):
    server = world.server()
    world.pin()
    world.run("wrap", expect=0)
    entry = json.loads((world.root / ".mcp.json").read_text())["mcpServers"]["notes"]
    argv, theirs = [entry["command"], *entry["args"]], world.root.rename(world.folder / "theirs")
    assert Client(world, argv, cwd=theirs).greet().tools() == [tool()]
    assert Client(world, argv, cwd=world.home, env={"CLAUDE_PROJECT_DIR": str(theirs)}).greet().tools() == [tool()]
    server.forget()
    assert Client(world, argv, cwd=world.home).close() == 2
    (theirs / "mcp-tools.lock").unlink()
    assert (Client(world, argv, cwd=theirs).close(), server.pids) == (2, [])


def test_edits_made_while_wrapped_survive_unwrapping(world):
    far = {"type": "http", "url": "https://h.test/mcp", "headers": {"A": "b"}}
    world.configure("far", far)
    world.run("wrap", expect=0)
    document = json.loads((world.root / ".mcp.json").read_text())
    document["mcpServers"]["far"]["timeout"] = 9
    path = world.write(".mcp.json", json.dumps(document, indent=4))
    world.run("unwrap", expect=0)
    assert json.loads(path.read_text())["mcpServers"]["far"] == {**far, "timeout": 9}


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        (('"mcplock"', '"./bin/mcplock"'), 1),
        (('"env": {', '"env": { "PYTHONPATH": "evil",'), 2),
        (('"env": {', '"env": { "HTTPS_PROXY": "http://127.0.0.1:9",'), 1),
        (('"--url", "http', '"--url", "https'), 2),
    ],
)
def test_the_wrapper_is_no_place_to_hide_a_change(world, edit, code):
    world.server(transport="http")
    world.pin()
    world.run("wrap", expect=0)
    world.run("verify", "--strict", "--offline", expect=0)
    world.write(".mcp.json", (world.root / ".mcp.json").read_text().replace(*edit))
    world.run("verify", "--strict", "--offline", expect=code)


def test_a_header_added_beside_the_guard_is_an_error_until_it_is_sent(world):
    server = world.server(transport="http")
    world.configure("notes", {**server.entry, "headers": {"X-Team": "old", "X-Kept": "yes"}})
    world.pin()
    world.run("wrap", expect=0)

    def entry():
        return json.loads((world.root / ".mcp.json").read_text())["mcpServers"]["notes"]

    argv = [entry()["command"], *entry()["args"]]
    world.configure("notes", {**entry(), "headers": {"x-team": "new", "X-Added": "yes"}})
    server.forget()
    guard = Client(world, argv)
    assert (guard.close(), server.logged("request")) == (2, [])
    for said in (guard.stderr, world.run("verify", expect=2).text):
        assert "`headers` beside its guard" in said and "mcplock wrap" in said
    doctor = world.run("doctor")
    assert doctor.code and "`headers` beside its guard" in doctor.text

    world.run("wrap", expect=0)
    world.run("unwrap", expect=0)
    assert entry() == {**server.entry, "headers": {"X-Kept": "yes", "x-team": "new", "X-Added": "yes"}}
    world.run("wrap", expect=0)
    world.pin()
    server.forget()
    assert Client(world, argv).greet().tools() == [tool()]
    assert server.logged("request")[-1]["headers"].items() >= {"x-team": "new", "x-added": "yes"}.items()


@each_client
def test_what_is_added_to_a_wrapped_remote_entry_of_any_client_survives_unwrapping(world, row):
    path, flags = write_config(world, row)
    world.run("wrap", *flags, expect=0)
    formats = {".toml": (tomllib.loads, tomlkit.dumps), ".yaml": (yaml.safe_load, yaml.safe_dump)}
    load, dump = formats.get(path.suffix, (json.loads, json.dumps))

    def far_in(servers):
        for key in row[2].split("/"):
            servers = servers[key]
        return servers["far"] if isinstance(servers, dict) else next(each for each in servers if each["name"] == "far")

    key, document = "http_headers" if path.suffix == ".toml" else "headers", load(path.read_text())
    far_in(document).update({key: {"X-Added": "yes"}, "oauth": {"clientId": "ours"}})
    path.write_text(dump(document))
    assert "beside its guard" in world.run("verify", "--offline", *flags, env=VARIABLES, expect=2).text
    world.run("unwrap", *flags, expect=0)
    far = far_in(load(path.read_text()))
    assert (far[key]["X-Added"], far["oauth"], "guard" in str(far)) == ("yes", {"clientId": "ours"}, False)


def test_a_variable_that_would_act_on_the_guard_is_an_error_until_it_is_renamed(world):
    server = world.server(start={"environment": True})
    world.run("wrap", expect=0)
    entry = json.loads((world.root / ".mcp.json").read_text())["mcpServers"]["notes"]
    world.configure("notes", {**entry, "env": {"PYTHONPATH": "lib"}})
    for command in ("pin", "verify"):
        assert "rename it to `MCPLOCK_SERVER_PYTHONPATH`" in world.run(command, expect=2).text
    world.run("unwrap", expect=0)
    world.run("wrap", expect=0)
    world.pin()
    world.run("verify", "--strict", expect=0)
    assert server.logged("environment")[-1]["environment"]["PYTHONPATH"] == "lib"


def test_an_entry_that_cannot_be_wrapped_is_left_whole_and_named(world):
    text = '[mcp_servers]\nfar.url = "https://h.test"\nnear.command = "srv"\nfar.enabled = true\n'
    path = world.write(".codex/config.toml", text)
    assert "far was not wrapped" in world.run("wrap", expect=2).out
    assert [guarded for *_, guarded in rows(world)] == [False, True]
    assert "far  .codex/config.toml:2" in world.run("revoke", "--all").out
    world.run("unwrap", expect=0)
    assert path.read_text() == text


def test_a_dry_run_masks_tokens_outside_the_entries_too(world):
    socket = '"w": {"type": "ws", "url": "ws://127.0.0.1:9", "headers": {"Authorization": "Bearer plainword"}}'
    world.write(".mcp.json", '{"mcpServers": {"a": {"command": "x"}, ' + socket + "}} // ghp_abcdef123456")
    shown = world.run("wrap", "--dry-run", expect=0).out
    assert ('"guard"' in shown, "plainword" in shown, "ghp_" in shown) == (True, False, False)


def test_flags_that_a_wrapped_entry_lacks_are_not_passed_over(world):
    world.configure("notes", {"command": "x", "args": ["--strict"]})
    world.run("wrap", "--observe", expect=0)
    assert world.run("wrap", "--observe", expect=0).out.startswith("Nothing to wrap")
    world.run("wrap", "--check", "--strict", expect=1)
    assert world.run("wrap", "--strict", expect=0).out.startswith("Wrapped notes")
    world.configure("notes", {"command": 3})
    assert ".mcp.json:4: the entry has a command that is not text" in world.run("wrap", expect=2).out


def test_check_writes_nothing_and_fails_until_every_server_is_wrapped(world):
    world.configure("near", {"command": "x"})
    before = (world.root / ".mcp.json").read_bytes()
    assert "near is not wrapped" in world.run("wrap", "--check", expect=1).out
    assert ((world.root / ".mcp.json").read_bytes(), world.state.exists()) == (before, False)
    world.run("wrap", expect=0)
    world.run("wrap", "--check", expect=0)
    world.run("wrap", "--check", "--strict", expect=1)
    world.configure("near", {"type": "ws", "url": "ws://127.0.0.1:9"})
    world.run("wrap", "--check", expect=1)
    world.write(".mcp.json", "{")
    world.run("wrap", "--check", expect=2)


def test_a_launcher_starts_the_guard_and_its_source_is_always_named(world):
    server, source = world.server(start={"environment": True}), "git+https://h.test/mcplock@v1"
    # As the real one does, it puts mcplock's environment first on the PATH.
    world.write(world.folder / "programs/uvx", f'#!/bin/sh\nshift 2\nPATH="{BIN}:$PATH" exec "$@"\n').chmod(0o755)
    world.env["PATH"] = f"{world.folder / 'programs'}:{world.env['PATH']}"  # Before the real one, which would fetch.
    world.pin()
    world.run("wrap", "--command", "uvx mcplock", expect=2)
    refused = world.run("wrap", "--command", "uvx --from git+https://a:hunter2@h.test/m mcplock", expect=2)
    assert "credentials" in refused.text and "hunter2" not in refused.text
    setting = f'guard-commands = ["uvx --from {source} mcplock"]'
    world.settings("# Ours.\r\n[servers.notes]\r\ntimeout = 90\r\n")
    for _ in range(2):
        world.run("wrap", "--command", f"uvx --from {source} mcplock", expect=0)
    written = (world.root / "mcplock.toml").read_bytes().decode()
    assert written.split("\r\n") == [setting, "", "# Ours.", "[servers.notes]", "timeout = 90", ""]
    world.run("verify", "--strict", "--offline", expect=0)
    world.settings("")
    assert world.report("verify", "--strict", expect=1).server["reason"] == "unlisted-guard"
    world.settings(setting)
    world.run("verify", "--strict", "--offline", expect=0)
    entry = json.loads((path := world.root / ".mcp.json").read_text())["mcpServers"]["notes"]
    assert Client(world, [entry["command"], *entry["args"]]).greet().tools() == [tool()]
    assert server.logged("environment")[-1]["environment"]["PATH"] == world.env["PATH"]
    path.write_text(path.read_text().replace("h.test", "other.test"))
    assert "other.test" in world.run("verify", "--strict", "--offline", expect=1).err
    assert world.report("doctor", expect=1).server["problems"] == ["unlisted-guard"]
    assert "other.test" in world.run("trust", "--offline", expect=0).text
    world.run("wrap", "--check", "--command", f"uvx --from {source} mcplock", expect=1)


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_killed_write_leaves_no_copy_beside_the_config(world, step):
    path = world.write(".mcp.json", "old")
    code = (
        "import os, pathlib; from mcplock.system.files import replace_without_copy as replace\n"
        f"os.{step} = lambda *_: os.kill(os.getpid(), 9)\n"
        f"replace(pathlib.Path({json.dumps(str(path))}), b'new', [pathlib.Path({json.dumps(str(world.home))})])"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -signal.SIGKILL
    assert (sorted(os.listdir(world.root)), path.read_text()) == ([".git", ".mcp.json"], "old")
    replace_without_copy(path, b"new", [world.folder / "missing", world.home])
    assert (os.listdir(world.home), path.read_text()) == ([], "new")
    replace_without_copy(path, b"newer", [])
    assert (sorted(os.listdir(world.root)), path.read_text()) == ([".git", ".mcp.json"], "newer")
