"""Setups that are no fault of the user's."""

import json
import os
import socket
import sys

import pytest
from support.world import SCRIPTED, read_only, tool

BINDS = """
import os, socket, sys, time
held = socket.socket()
try:
    held.bind(("127.0.0.1", int(sys.argv[1])))
except OSError:
    open(sys.argv[2], "w").close()
    raise
while not os.path.exists(sys.argv[2]):
    time.sleep(0.01)
held.set_inheritable(True)
os.execv(sys.executable, [sys.executable, *sys.argv[3:]])
"""
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def test_two_servers_that_bind_one_port_are_both_read(world):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    for name in "ab":
        args = ["-S", "-c", BINDS, port, "collided", *world.server(configured=False).entry["args"]]
        world.configure(name, {"command": sys.executable, "args": args})
    assert world.pin().err.count("was read alone") == 1
    assert list(world.pinned) == ["a", "b"]


def test_a_server_that_hangs_is_not_tried_again(world):
    world.server()
    world.configure("hangs", {"command": "sh", "args": ["-c", "echo >> starts; exec sleep 60"]})
    world.settings("[servers.hangs]\ntimeout = 0.5")
    assert world.report("verify", expect=2).outcomes["hangs"] == "error"
    assert (world.root / "starts").read_text() == "\n"


@pytest.mark.parametrize(("active", "found"), [("py_env-python3", "mine"), ("venv", "venv")])
def test_pre_commits_environment_is_not_the_servers(world, active, found):
    for name in (active, "mine"):
        world.write(f"{name}/pyvenv.cfg", "")
        script = f'#!/bin/sh\necho {name} "$VIRTUAL_ENV" > ran\nexec {sys.executable} "$@"\n'
        world.write(f"{name}/bin/python", script).chmod(0o755)
    world.configure("notes", {**world.server(configured=False).entry, "command": "python"})
    path = os.pathsep.join([str(world.root / active / "bin"), str(world.root / "mine/bin"), world.env["PATH"]])
    world.pin(env={"PRE_COMMIT": "1", "VIRTUAL_ENV": str(world.root / active), "PATH": path})
    assert (world.root / "ran").read_text() == f"{found} {world.root / found}\n"


def test_accents_reach_a_server_under_an_ascii_locale(world):
    server = world.server(configured=False)
    world.write("café/.keep", "")
    script = f'echo "$1 $CITY" > seen; exec {sys.executable} -S {SCRIPTED} {server.path}'
    entry = {"command": "sh", "args": ["-c", script, "sh", "naïve"], "env": {"CITY": "Zürich"}, "cwd": "café"}
    world.write(".vscode/mcp.json", {"servers": {"notes": entry}})
    world.pin(env=ASCII)
    assert (world.root / "café/seen").read_bytes() == "naïve Zürich\n".encode()
    world.run("verify", "--strict", "--offline", expect=0)
    world.run("wrap", expect=0)
    wrapped = json.loads((world.root / ".vscode/mcp.json").read_text())["servers"]["notes"]
    args = [arg.replace("${workspaceFolder}", str(world.root)) for arg in wrapped["args"]]
    guard = world.start(*args, env=ASCII | wrapped["env"], cwd=world.root / "café", stdin=-1)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    for message in (
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
    ):
        guard.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        guard.stdin.flush()
        assert "id" not in message or "result" in json.loads(guard.stdout.readline())
    guard.communicate()
    assert world.events()[-1]["reason"] == "matched"


def test_an_unpinned_server_with_a_baseline_is_in_the_diff_once(world):
    server = world.server(tools=[tool()])
    world.run("verify", expect=0)
    server.set(tools=[read_only()])
    row = world.report("diff").server
    assert [change["change"] for change in row["changed"]] == ["added"]
    assert [change["widened"] for change in row["sinceFirstUse"]] == [True]
    shown = world.run("diff").out
    assert [line for line in shown.splitlines() if line.startswith("notes")] == ["notes (not pinned): 1 tool added"]
    assert "since its first use here: 1 tool modified" in shown and "widened:" in shown


def test_sarif_keeps_its_alerts_when_one_server_is_unreadable(world):
    def run():
        return json.loads(world.run("verify", "--format", "sarif", expect=2).out)["runs"][0]

    world.server()
    world.configure("broken", {"command": "no-such-program"})
    partly = run()
    assert partly["invocations"][0]["executionSuccessful"] is True
    assert [note["level"] for note in partly["invocations"][0]["toolExecutionNotifications"]] == ["error"]
    prints = [result["partialFingerprints"] for result in partly["results"]]
    assert [list(each) for each in prints] == [["mcplock/v1"]] * 2 and prints[0] != prints[1]
    world.write(".mcp.json", "\n\n" + (world.root / ".mcp.json").read_text())
    assert [result["partialFingerprints"] for result in run()["results"]] == prints
    world.write("mcp-tools.lock", "[")
    assert run()["invocations"][0]["executionSuccessful"] is False
