"""Signals at every step, a full disk and folders that cannot be written."""

import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys

import pytest
from support.client import Client
from support.world import bound_by_permissions, eventually, is_running, need, tool

# The real command, which sends itself a signal at the Nth moment: just before it opens, renames or locks a file,
# or starts a process. It prints how many moments there were.
AT_A_MOMENT = """
import os, sys
from mcplock.cli import main
from mcplock.commands.pin import command as pin
from mcplock.commands.verify import command as verify
from mcplock.commands.wrap import command as wrap
moment, number, home, seen = int(sys.argv.pop(1)), int(sys.argv.pop(1)), os.path.dirname(os.getcwd()), 0
def hook(event, arguments):
    global seen
    if event in ("os.rename", "fcntl.flock", "subprocess.Popen", "os.kill") and arguments[0] != os.getpid() or (
        event == "open" and str(arguments[0]).startswith(home) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    ):
        seen += 1
        os.write(2, b"moment\\n")
        if seen == moment:
            os.kill(os.getpid(), number)
sys.addaudithook(hook)
main.main()
"""
# The same, killed just before its Nth rename in the project.
AT_A_RENAME = """
import os, sys
from mcplock.cli import main
left = int(sys.argv.pop(1))
def hook(event, arguments):
    global left
    if event == "os.rename" and str(arguments[1]).startswith(os.getcwd()) and not (left := left - 1):
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
main.main()
"""


def interrupted(world, moment, number, *arguments):
    argv = [sys.executable, "-c", AT_A_MOMENT, str(moment), str(int(number)), *arguments]
    process = world.spawn(argv, stderr=subprocess.PIPE)
    errors = process.communicate(timeout=60)[1].decode()
    assert "Traceback" not in errors and "internal error" not in errors, errors
    return process.returncode, errors.count("moment\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(("command", "name"), [("pin", "mcp-tools.lock"), ("wrap", ".mcp.json")])
def test_a_signal_at_any_moment_leaves_the_old_or_the_new(world, number, command, name):
    server = world.server(start={} if number == signal.SIGKILL else {"child": "detached"})
    world.pin()
    server.set(tools=[tool(description="New")])
    path = world.root / name
    old = path.read_bytes()
    _, moments = interrupted(world, 0, number, command)
    new, outcomes = path.read_bytes(), set()
    for moment in range(1, moments + 1):
        path.write_bytes(old)
        code, reached = interrupted(world, moment, number, command)
        assert code in (-number, 128 + number) or reached < moment
        outcomes.add(path.read_bytes())
        if number != signal.SIGKILL:
            assert not any(map(is_running, server.pids))
            assert not list(world.root.glob("*.tmp"))
    assert old != new and old in outcomes and outcomes <= {old, new}
    world.run("verify")
    world.run("audit", "verify", expect=0)


def no_room(size):
    """Writes fail part-way, as on a full disk."""

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return {"preexec_fn": limit}


@pytest.mark.parametrize("size", [0, 100])
def test_a_full_disk(world, size):
    server = world.server(transport="http")
    world.pin()
    server.set(tools=[tool(description="New")])
    before = {path: path.read_bytes() for path in (world.lock, world.root / ".mcp.json", world.audit_log)}
    assert "the lock is as it was" in world.run("pin", expect=2, **no_room(size)).err
    assert "it is as it was" in world.run("wrap", expect=2, **no_room(size)).out
    part_of_a_record = no_room(len(before[world.audit_log]) + size)
    assert "cannot write the audit log" in world.run("verify", "--strict", expect=1, **part_of_a_record).err
    world.run("verify", "--audit-log", world.audit_log, expect=2, **part_of_a_record)
    assert {path: path.read_bytes() for path in before} == before
    assert not list(world.folder.rglob("*.tmp"))
    assert "{+New+}" in world.run("diff").out
    world.run("audit", "verify", expect=0)


def test_read_only_folders(world):
    need(sys.platform == "linux" or os.geteuid(), "a user other than root")
    server = world.server(transport="http")
    world.pin()
    server.set(tools=[tool(description="New")])
    paths = [path for top in (world.root, world.home) for path in (top, *top.rglob("*"))]
    before = {path: path.read_bytes() for path in paths if path.is_file()}
    for path in paths:
        path.chmod(0o500)
    try:
        for command, code in (("pin", 2), ("wrap", 2), ("verify", 0), ("diff", 0), ("trust", 0)):
            assert "permission denied" in world.run(command, expect=code, preexec_fn=bound_by_permissions).text
        client = Client.guarding(world, server, preexec_fn=bound_by_permissions).greet()
        assert ("result" in client.call(), client.close()) == (True, 0)
    finally:
        for path in paths:
            path.chmod(0o700)
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("command", ["pin", "verify", "diff", "trust", "wrap", "observe", "audit show", "--help"])
def test_with_no_stdout_at_all(world, command):
    server = world.server()
    assert world.run(*command.split(), stdout=None, preexec_fn=lambda: os.close(1)).code == 0
    assert not any(map(is_running, server.pids))
    world.run("verify", *["--strict"] * (command == "pin"), expect=0)


def test_guards_and_verifies_at_once_keep_one_chain(world):
    server = world.server()
    world.settings("[servers.notes]\nreceipts = true")
    world.pin()
    clients = [Client.guarding(world, server) for _ in range(5)]
    checks = [world.start("verify") for _ in range(5)]
    calls = [(client, client.greet().begin("tools/call", name="read_note")) for client in clients]
    calls += [(client, client.begin("tools/call", name="read_note")) for _ in range(19) for client in clients]
    assert all("result" in client.reply(call) for client, call in calls)
    assert [check.wait(60) for check in checks] + [client.close() for client in clients] == [0] * 10
    eventually(lambda: len(world.events("mcp_tool_call")) == 100)
    world.run("audit", "verify", expect=0)


def test_a_kill_at_any_rename_leaves_a_lock_with_its_own_native_files(world, npm_project):
    world.pin("--release")
    old = npm_project.committed
    npm_project.publish("1.1.0")
    world.pin("--upgrade")
    new, seen = npm_project.committed, set()
    for moment in itertools.count(1):
        shutil.rmtree(world.root / "mcp-tools.d")
        for name, data in old.items():
            world.write(name, data)
        process = world.spawn([sys.executable, "-c", AT_A_RENAME, str(moment), "pin", "--upgrade"])
        if process.wait(60) == 0:
            break
        seen.add(world.report("verify", "--offline", expect=0).server["release"]["version"])
        if moment == 4:  # The new lock, beside one old file.
            world.pin()
            assert npm_project.committed == new
    assert seen == {"1.0.0", "1.1.0"} and npm_project.committed == new
