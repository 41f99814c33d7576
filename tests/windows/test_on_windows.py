"""What only Windows needs, through the real command."""

import shutil
import subprocess
import sys
import threading

import pytest
from support.bank import has_run, refusal
from support.client import Client
from support.people import held_request
from support.signatures import Key, armoured
from support.world import BIN, SCRIPTED, WINDOWS, eventually, is_running, tool

from mcplock.system.files import replace_file

pytestmark = pytest.mark.skipif(not WINDOWS, reason="needs Windows")

AWKWARD = [
    *("http://h/?a=1&echo>x", "a|b", "<a", "a^b", "^", "(a)", ")", "!OS!", "a,b;c=d", "a\tb", "", "é☃"),
    *('a"b', '"&echo>x', 'a\\"&echo>x&"', '{"a": "b c"}', "a\\", "a b\\\\"),
]
# As npm's shims end, but for a `goto` to no label, at which Wine's cmd.exe gives up.
NPM_SHIM = "SETLOCAL\r\nendLocal & "


def behind_script(world, name, arguments, before="", **entry):
    server = world.server(start={"environment": True})
    world.write(name, f'@ECHO off\r\n{before}"{sys.executable}" -S "{SCRIPTED}" "{server.path}" %*\r\n')
    world.configure("notes", {"command": f"./{name}", "args": arguments, **entry})
    return server


@pytest.mark.parametrize(
    ("name", "before"), [("run.cmd", ""), ("a b (x86) & c/run.BAT", ""), ("node_modules/.bin/run.cmd", NPM_SHIM)]
)
def test_arguments_of_a_batch_file_stay_text(world, name, before):
    server = behind_script(world, name, AWKWARD, before)
    world.pin()
    assert server.logged("argv")[0]["argv"] == AWKWARD
    assert not (world.root / "x").exists()


def test_percent_signs_arrive_or_under_wine_are_refused(world):
    from mcplock.system.windows import is_wine

    server = behind_script(world, "run.cmd", arguments := ["%OS%", "a%20b%20c", "100%"])
    if is_wine():
        assert "holds `%`" in world.report("pin", expect=2).server["error"]
        assert not server.pids
    else:
        world.pin()
        assert server.logged("argv")[0]["argv"] == arguments


def test_a_relative_command_is_found_from_the_servers_folder(world):
    server = behind_script(world, "sub/run.cmd", [])
    world.configure("notes", {})
    world.write("run.cmd", "@exit 1")
    world.write(".vscode/mcp.json", {"servers": {"notes": {"command": "./run", "cwd": "sub"}}})
    world.pin()
    assert server.logged("cwd")[0]["cwd"] == str(world.root / "sub")


def test_path_in_any_case_and_a_rival_in_the_working_folder(world):
    folder = str(world.root / "tools")
    server = behind_script(world, "tools/run.cmd", [], command="run", env={"Path": folder})
    world.pin()
    assert server.logged("environment")[0]["environment"]["PATH"] == folder
    world.write("run.cmd", "@echo>x")
    assert "clients differ" in world.report("verify", expect=2).server["error"]
    assert not (world.root / "x").exists()


@pytest.mark.parametrize("start", [{"stubborn": True}, {"exit": 0}])
def test_no_process_is_left(world, start):
    server = world.server(start={"child": "detached", **start})
    world.run("verify", expect=2 if "exit" in start else 0)
    assert len(server.pids) == 2
    eventually(lambda: not any(map(is_running, server.pids)))


def test_a_killed_guard_takes_its_server_along(world):
    server = world.server(start={"child": "detached", "stubborn": True})
    client = Client.guarding(world, server).greet()
    assert len(server.pids) == 2
    client.process.kill()
    eventually(lambda: not any(map(is_running, server.pids)))


def test_a_file_is_replaced_once_its_reader_lets_go(world):
    path = world.write("file", "old")
    threading.Timer(0.2, path.open().close).start()
    replace_file(path, b"new\n")
    assert path.read_bytes() == b"new\n"


def test_a_redirected_report_is_utf8_and_nul_is_no_terminal(world):
    world.server(tools=[tool(description="Snow ☃ é")])
    assert "Snow ☃ é" in world.run("diff").out
    world.run("diff", stdout=subprocess.DEVNULL, expect=0)


def test_claude_desktop_from_its_msix_package(world):
    package = world.home / "AppData/Local/Packages/Claude_pzs8sxrjxfjjc"
    servers = {"mcpServers": {"notes": world.server(configured=False).entry}}
    world.write(package / "LocalCache/Roaming/Claude/claude_desktop_config.json", servers)
    assert world.report("pin", "--user", expect=0).server["toolCount"] == 1


def test_a_held_call_is_approved_and_the_next_is_frozen(world):
    server, alice = world.server(), Key()
    world.pin()
    world.write(world.state / "allowed_signers", alice.line("alice"))
    client = Client.guarding(world, server, "--airlock").greet()
    call = client.begin("tools/call", name="read_note", arguments={})
    folder = world.state / "state/airlock/requests" / held_request(world)
    replace_file(folder / "approval-alice.sig", armoured(alice.sign((folder / "request.json").read_bytes())))
    assert has_run(client.reply(call))
    call = client.begin("tools/call", name="read_note", arguments={})
    held_request(world, [folder.name])
    world.run("freeze", expect=0)
    assert refusal(client.reply(call)) and len(server.received("tools/call")) == 1
    (receipt,) = world.run("receipts", "list", "--format", "json", expect=0).json["receipts"]
    assert receipt["outcome"] == "ok"


def test_an_ssh_keygen_in_the_working_folder_is_not_run(world):
    shutil.copy(BIN / "mcplock.exe", world.root / "ssh-keygen.exe")
    world.write(world.state / "allowed_signers", Key().line("alice"))
    run = world.run("signers", "remove", "alice", "--key", world.write("key", ""), env={"PATH": str(BIN)}, expect=2)
    assert "could not be run" in run.err
