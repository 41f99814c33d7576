import json
import signal
import sys

from support.client import Client
from support.syslog import Rsyslog, forwarding_to, listening, received
from support.world import eventually, read_only, tool


def logged(world):
    return [json.loads(line) for line in world.audit_log.read_text().splitlines()]


def administrator(world, text):
    world.env["MCPLOCK_POLICY"] = str(world.write(world.folder / "policy.toml", text))


def test_a_real_daemon_gets_every_record_whole(world, sockets):
    daemon = Rsyslog(world, sockets / "log")
    administrator(world, forwarding_to(daemon.path))
    server = world.server()
    world.pin()
    server.set(tools=[read_only()])
    world.run("verify", expect=3)
    assert not world.run("revoke", *(f"s{number}" for number in range(700)), expect=0).err  # More than a queue holds.
    eventually(lambda: len(daemon.records()) == 703)
    assert daemon.records() == logged(world)
    assert [message[:3] for message in daemon.messages()[:3]] == [
        ("authpriv", severity, "mcplock") for severity in ("info", "warning", "warning")
    ]

    server.set(tools=[tool(f"tool_{number}") for number in range(300)])
    world.run("verify")
    parts = eventually(lambda: (new := daemon.records()[703:]) and len(new) == new[0]["parts"] and new)
    assert json.loads("".join(part["text"] for part in parts)) == logged(world)[-1]
    assert {(part["seq"], part["server"]) for part in parts} == {(704, "notes")}


def test_a_stopped_daemon_holds_up_nothing_and_a_guard_catches_up(world, sockets):
    daemon = Rsyslog(world, sockets / "log")
    world.settings("receipts = true\n" + forwarding_to(daemon.path), user=True)
    client = Client.guarding(world, world.server()).greet()
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        run = world.run("revoke", *(f"s{number}" for number in range(2000)), expect=0)
        assert run.err.count("cannot forward") == 1 and len(world.events("revocation")) == 2000
        assert all("result" in client.call() for _ in range(3))
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    eventually(lambda: daemon.records()[-3:] == world.events("mcp_tool_call"))


def test_a_missing_daemon_gives_one_warning_and_loses_no_record(world, sockets):
    world.settings("receipts = true\n" + forwarding_to(sockets / "log"), user=True)
    client = Client.guarding(world, world.server()).greet()
    assert all("result" in client.call() for _ in range(3))
    with listening(sockets / "log") as late:
        assert client.close() == 0
        assert received(late) == logged(world)
    assert client.stderr.count("cannot forward") == 1 and len(world.events("mcp_tool_call")) == 3


def test_nothing_of_a_users_diverts_an_administrators_copy(world, sockets):
    with listening(sockets / "admin") as admin, listening(sockets / "user") as user:
        administrator(world, forwarding_to(sockets / "admin"))
        world.settings(forwarding_to(sockets / "user"), user=True)
        world.run("revoke", "a", "--audit-log", "elsewhere.jsonl", expect=0)
        assert received(admin) == received(user) == [json.loads((world.root / "elsewhere.jsonl").read_text())]

        world.run("revoke", "b", "--audit-log", world.write("a-file", "") / "below", expect=2)
        assert [(each["server"], each["seq"], each["hash"]) for each in received(admin)] == [("b", None, None)]

        world.settings("not toml", user=True)
        assert "not forwarded as it may ask" in world.run("revoke", "c", expect=0).err
        world.run("freeze", expect=0)
        assert [each["event"] for each in received(admin)] == ["revocation", "freeze"]

        world.settings(f'audit-socket = "{sockets / "user"}"', user=True)
        assert "has no effect" in world.run("revoke", "d", expect=0).err
        assert [each["server"] for each in received(admin)] == ["d"]
        assert [each["server"] for each in received(user)] == ["b"]


def test_a_declarations_own_policy_only_adds_a_copy(world, sockets):
    with listening(sockets / "admin") as admin, listening(sockets / "other") as other:
        world.settings(forwarding_to(sockets / "admin"), user=True)
        server = world.server()
        env = {"MCPLOCK_POLICY": str(world.write("own.toml", forwarding_to(sockets / "other")))}
        world.configure("notes", {**server.entry, "env": env})
        client = Client.guarding(world, server, env=env).greet()
        client.tools()
        client.close()
        assert received(admin) == received(other) == logged(world) != []


FORKING = """
import os, sys
from mcplock.audit import forwarding
forwarding._HANDOVER = 30  # However busy this machine is.
forwarding.forward([{"seq": 1}], sys.argv[1:])
if os.fork():
    os.wait()
else:
    forwarding.forward([{"seq": 2}], sys.argv[1:])
os._exit(0)
"""


def test_a_forked_worker_that_runs_no_exit_hook_loses_no_record(world, sockets):
    with listening(sockets / "log") as daemon:
        assert world.spawn([sys.executable, "-c", FORKING, sockets / "log"]).wait(90) == 0
        assert received(daemon) == [{"seq": 1}, {"seq": 2}]
