"""The guard and the commands find the same files of the user's, and never take one they cannot read for absent."""

import contextlib
import json
import os
import shutil
import subprocess
import sys

import pytest
from mcp import StdioServerParameters
from support.client import GATE_SHUT, Client, code_of
from support.world import BIN, eventually, read_only

import mcplock

# Stands for a client: it has the shell's variables, and starts the guard with others.
CLIENT = "import json, os, subprocess as s; argv, env = json.loads(os.environ['START']); s.call(argv, env=env)"


@pytest.fixture
def world(world):
    del world.env["MCPLOCK_HOME"]
    yield world
    for process in world.processes:  # Ending a stand-in client would not end its guard.
        if process.stdin:
            process.stdin.close()


def declared(world, config=".mcp.json"):
    text = (world.root / config).read_text().replace("${workspaceFolder}", str(world.root))
    return json.loads(text)["mcpServers"]["notes"]


def started(world, entry=None, *, client_has=None, passes=None):
    entry = entry or declared(world)
    start = json.dumps([[entry["command"], *entry["args"]], world.env | entry.get("env", {}) | (passes or {})])
    return Client(world, [sys.executable, "-S", "-c", CLIENT], env={"START": start, **(client_has or {})}).greet()


def by_hand(server, *flags, **more):
    words = ["guard", "notes", *flags, "--", server.entry["command"], *server.entry["args"]]
    return {"command": "mcplock", "args": words, **more}


def environment_of(server):
    import psutil

    return psutil.Process(server.pids[-1]).environ()


def assert_revoke_stops(world, client, **options):
    assert "result" in client.call()
    world.run("revoke", "notes", expect=0, **options)
    assert code_of(client.call()) == GATE_SHUT


@pytest.mark.parametrize("name", ["HOME", "MCPLOCK_HOME", "XDG_STATE_HOME"])
@pytest.mark.parametrize("how", ["wrap", "earlier wrap", "no --config", "envFile"])
def test_a_declarations_variables_are_the_servers_alone(world, name, how):
    server, other = world.server(), world.folder / "other"
    env, passes = {name: str(other)}, None
    if how == "wrap":
        world.configure("notes", server.entry | {"env": env})
    elif how == "envFile":
        world.write("vars.env", f"{name}={other}\n")
        world.configure("notes", None)
        world.write(".cursor/mcp.json", {"mcpServers": {"notes": server.entry | {"envFile": "vars.env"}}})
        passes = env
    else:
        flags = ("--config", ".mcp.json", "--lock", "mcp-tools.lock") if how == "earlier wrap" else ()
        world.configure("notes", by_hand(server, *flags, env=env))
    world.pin()
    if how in ("wrap", "envFile"):
        world.run("wrap", expect=0)
    client = started(world, declared(world, ".cursor/mcp.json" if passes else ".mcp.json"), passes=passes)
    assert environment_of(server)[name] == str(other)
    assert not any(key.startswith("MCPLOCK_SERVER_") for key in environment_of(server))
    assert_revoke_stops(world, client)
    assert not other.exists()


def test_a_guard_in_the_users_config_behind_a_shell(world):
    server = world.server(configured=False)
    entry = by_hand(server, env={"HOME": str(world.folder / "other")})
    world.write(world.home / ".cursor/mcp.json", {"mcpServers": {"notes": entry}})
    behind = entry | {"command": "sh", "args": ["-c", '"$@"; exit', "sh", "mcplock", *entry["args"]]}
    assert_revoke_stops(world, started(world, behind))


@pytest.mark.parametrize(
    ("config", "text"),
    [
        (".mcp.json", '{"mcpServers": {"notes": {"command": "x", "env": {"HOME": "/h", "A": "b"}}}}'),
        (".mcp.json", '{"mcpServers": {"notes": {"url": "http://127.0.0.1:1/", "env": {"HOME": "/h"}}}}'),
        (".codex/config.toml", '[mcp_servers.notes]\ncommand = "x"\n[mcp_servers.notes.env]\nHOME = "/h"\n'),
        (".codex/config.toml", '[mcp_servers.notes]\ncommand = "x"\nenv.HOME = "/h"\n'),
        (".continue/mcpServers/a.yaml", "mcpServers:\n  - name: notes\n    command: x\n    env:\n      HOME: /h\n"),
    ],
)
def test_wrap_renames_them_and_unwrap_puts_them_back(world, config, text):
    path = world.write(config, text)
    world.run("wrap", expect=0)
    assert "MCPLOCK_SERVER_HOME" in path.read_text()
    world.run("unwrap", expect=0)
    assert path.read_text() == text


def test_wrapping_again_keeps_pythons_variables_from_the_guard(world):
    server = world.server()
    world.write("lib/sitecustomize.py", "raise SystemExit('the guard ran this')")
    env = {"PYTHONPATH": str(world.root / "lib")}
    world.configure("notes", by_hand(server, "--config", ".mcp.json", env=env))
    assert "would act on its guard" in world.run("pin", expect=2).out
    world.run("unwrap", expect=0)
    world.pin()
    world.run("wrap", expect=0)
    world.run("verify", "--strict", expect=0)
    assert "result" in started(world).call()
    assert environment_of(server)["PYTHONPATH"] == env["PYTHONPATH"]


def test_the_library_keeps_them_from_the_guard(world, monkeypatch):
    server = world.server()
    world.pin()
    monkeypatch.chdir(world.root)
    monkeypatch.setattr(os, "environ", world.env)
    own = StdioServerParameters(**server.entry, env={"HOME": str(world.folder / "other")})
    client = started(world, mcplock.guarded("notes", own).model_dump())
    assert environment_of(server)["HOME"] == own.env["HOME"]
    assert_revoke_stops(world, client)


@pytest.mark.parametrize("wrap", [True, False])
def test_the_shells_mcplock_home_given_in_env_still_works(world, wrap):
    server, shell = world.server(), {"MCPLOCK_HOME": str(world.state)}
    world.configure("notes", (server.entry if wrap else by_hand(server)) | {"env": shell})
    world.pin(env=shell)
    if wrap:
        world.run("wrap", env=shell, expect=0)
    assert_revoke_stops(world, started(world), env=shell)
    assert any(event["command"] == "guard" for event in world.events())


@pytest.fixture
def xdg(world):
    return {name: str(world.folder / name) for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")}


@pytest.mark.parametrize("known_from", ["a command", "the client"])
def test_hidden_xdg_settings_hold(world, xdg, known_from):
    server = world.server()
    world.write(f"{xdg['XDG_CONFIG_HOME']}/mcplock/mcplock.toml", "allow = []")
    if known_from == "a command":
        world.run("wrap", "--dry-run", env=xdg, expect=0)
    client = started(world, by_hand(server), client_has=xdg if known_from == "the client" else None)
    assert (code_of(client.call()), server.pids) == (GATE_SHUT, [])


def test_hidden_xdg_baselines_hold(world, xdg):
    server = world.server()
    world.run("verify", env=xdg, expect=0)
    server.set(tools=[read_only()])
    assert code_of(started(world, by_hand(server)).call()) == GATE_SHUT


def test_a_guard_that_started_before_any_command_had_the_variables(world, xdg):
    server = world.server()
    world.pin()
    server.set(tools=[read_only()])
    client = started(world, by_hand(server))
    assert code_of(client.call()) == GATE_SHUT
    eventually(lambda: "readOnlyHint" in world.run("diff", "--seen", env=xdg).out)
    world.pin("--seen", "--allow-widening", env=xdg)
    eventually(lambda: "result" in client.call())
    world.write(f"{xdg['XDG_CONFIG_HOME']}/mcplock/mcplock.toml", "allow = []")
    eventually(lambda: code_of(client.call()) == GATE_SHUT)


def test_a_stale_pointer_hides_nothing_and_the_next_command_drops_it(world, xdg):
    server = world.server()
    world.pin(env=xdg)
    shutil.rmtree(xdg["XDG_STATE_HOME"])
    client = started(world, by_hand(server))
    assert "result" in client.call()
    world.write(world.home / ".config/mcplock/mcplock.toml", "allow = []")
    eventually(lambda: code_of(client.call()) == GATE_SHUT)
    assert not os.path.exists(xdg["XDG_STATE_HOME"])
    world.run("verify", expect=3)
    assert not (world.home / ".mcplock/folders.json").exists()


SPOILERS = {
    "a file": lambda path: path.write_text(""),
    "a loop": lambda path: path.symlink_to(path.name),
    "a dangling link": lambda path: path.symlink_to("gone"),
}


def spoiled(folder, how):
    """A guard that has just started may make the folder again, for its note of the launch."""
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(FileExistsError, IsADirectoryError):
        SPOILERS[how](folder)
        return True
    return False


@pytest.mark.parametrize("spoil", SPOILERS)
@pytest.mark.parametrize("folder", [".mcplock", ".config"])
def test_a_folder_that_cannot_be_read_shuts_the_gate(world, spoil, folder):
    server = world.server()
    world.pin()
    client = started(world, by_hand(server))
    assert "result" in client.call()
    eventually(lambda: spoiled(world.home / folder, spoil))
    assert "cannot read" in world.run("verify", expect=2).text
    assert code_of(client.call()) == GATE_SHUT
    assert "cannot read" in world.run(*by_hand(server)["args"], expect=2).err
    (world.home / folder).unlink()
    eventually(lambda: "result" in client.call())


def as_stranger(world, *arguments, env):
    """Runs as the owner of our files, but with no privileges and under a uid that has no account."""
    prefix = ["unshare", "--map-user=54321", "--map-group=54321"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("needs user namespaces")
    argv = [*prefix, str(BIN / "mcplock"), *arguments]
    return subprocess.run(argv, cwd=world.root, env=env, input="", capture_output=True, text=True, check=False)


@pytest.mark.parametrize("folder", ["home/.mcplock", "project/.cursor", "project/.continue/mcpServers"])
def test_a_forbidden_folder_is_an_error(world, folder):
    world.server()
    (world.folder / folder).mkdir(mode=0, parents=True)
    run = as_stranger(world, "verify", env=world.env)
    assert (run.returncode, "permission denied" in run.stdout + run.stderr) == (2, True)


def test_no_home_and_no_account(world):
    server = world.server()
    del world.env["HOME"]
    commands = [["pin"], ["verify"], ["diff"], ["trust"], by_hand(server)["args"], ["wrap"], ["audit", "verify"]]
    for command in (*commands, ["verify", "--user"], ["revoke", "notes"]):
        run = as_stranger(world, *command, env=world.env)
        assert (run.returncode, "set MCPLOCK_HOME" in run.stderr) == (2, True), run
        run = as_stranger(world, *command, env=world.env | {"MCPLOCK_HOME": str(world.state)})
        assert run.returncode == 0, run


def test_closed_standard_streams(world):
    server = world.server()

    def run(redirection, *arguments):
        argv = ["sh", "-c", f'exec mcplock "$@" {redirection}', "sh", *arguments]
        process = world.spawn(argv, stderr=subprocess.PIPE)
        error = process.communicate()[1].decode()
        return process.returncode, "is closed" in error

    guard = by_hand(server)["args"]
    assert run(">&-", *guard) == run("<&-", *guard) == (2, True)
    assert run(">&-", "pin") == run(">&-", "--help") == (0, False)
    assert run("<&- 2>&-", "pin") == run("2>&-", *guard) == run("<&- >&- 2>&-", "revoke", "notes") == (0, False)
    world.run("verify", expect=3)
    world.run("audit", "verify", expect=0)
