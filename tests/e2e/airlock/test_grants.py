"""Grants and `approve --watch`, through the real command and a real guard."""

import os
import shutil
import signal
import subprocess

import pytest
from support.bank import TOOLS, Bank, awaited, has_run, refusal
from support.station import Station
from support.world import eventually, tool

NO_WAIT = "airlock = true\nhold = 0\n"


def waits(client, name="pay", **arguments):
    return awaited(refusal(client.call(name, **arguments)))


def grant(bank, request, length="15m", expect=0):
    key = bank.people["alice"].key
    return bank.world.run("airlock", "approve", request, "--for", length, "--key", key, "--yes", expect=expect)


def open_grants(world):
    return [each["id"] for each in world.run("airlock", "list", "--format", "json", expect=0).json["grants"]]


def test_one_signature_covers_further_calls_and_each_leaves_a_receipt(world, transport):
    bank = Bank(world, transport=transport)
    client = bank.guard()
    (first, request), (second, _) = bank.hold(client, n=1), bank.hold(client, n=2)
    grant(bank, request)
    assert has_run(client.reply(first)) and has_run(client.reply(second))
    equal = [client.begin("tools/call", name="pay", arguments={"n": 3}) for _ in range(3)]
    assert all(has_run(client.reply(each)) for each in equal)
    assert has_run(bank.guard(identity=("another", {})).call("pay", n=4))
    client.close()
    assert client.stderr.count("waits for") == 2 and len(bank.ran) == 6
    assert open_grants(world) == [request] and f"deny {request}" in world.run("airlock", "list").out

    receipts = world.run("receipts", "list", "--format", "json", expect=0).json["receipts"]
    assert [(each["grant"], each["approvals"]) for each in receipts] == [(request, ["alice"])] * 6
    assert {each["grant"] for each in world.events("mcp_call_sent")} == {request}
    trusted = world.write("trusted", world.run("signers", "list", "--export").out)
    world.run("receipts", "export", world.events("mcp_call_sent")[-1]["request"], "--output", "out", expect=0)
    assert f"under grant {request}" in world.run("receipts", "verify", "out", "--signers", trusted, expect=0).out
    argv = ["ssh-keygen", "-Y", "verify", "-f", trusted, "-I", "alice", "-n", "mcplock-grant", "-s", "grant-alice.sig"]
    subprocess.run(argv, input=(world.root / "out/grant.json").read_bytes(), cwd=world.root / "out", check=True)


def test_it_covers_no_other_tool_definition_variable_or_project_nor_a_denied_call(world):
    bank = Bank(world, NO_WAIT)
    client = bank.guard()
    world.run("airlock", "deny", waits(client, to="eve"), expect=0)
    grant(bank, waits(client))
    assert has_run(client.call("pay")) and "denied" in refusal(client.call("pay", to="eve"))
    assert "denied" in refusal(bank.guard(identity=("another", {})).call("pay", to="eve"))
    assert waits(client, "transfer") and waits(bank.guard(env={"DB": "production"}))
    assert waits(bank.guard(cwd=shutil.copytree(world.root, world.folder / "other")))
    bank.server.set(tools=[tool("pay", "Pays twice"), *TOOLS[2:]])
    assert waits(bank.guard()) and bank.ran == [{}]


@pytest.mark.parametrize("end", ["deny", "freeze", "revoke notes", "revoke --all", "revoke alias", "signer"])
def test_what_ends_it(world, end):
    bank = Bank(world, NO_WAIT)
    client, alice = bank.guard(), bank.people["alice"]
    grant(bank, request := waits(client))
    assert has_run(client.call("pay"))
    client.close()
    stored = (bank.files / "grants" / request).read_bytes()
    if end == "deny":
        assert "Ended grant" in world.run("airlock", "deny", request, expect=0).out
    elif end == "signer":
        world.write(world.state / "allowed_signers", f'alice namespaces="mcplock-approval" {alice.public.read_text()}')
    else:
        world.configure("alias", bank.server.entry)
        world.run(*end.split(), expect=0)
        assert open_grants(world) == []
        world.run(*end.split(), "--undo", "--key", alice.key, expect=0)
    (bank.files / "grants" / request).write_bytes(stored)
    assert waits(bank.guard()) and open_grants(world) == [] and len(bank.ran) == 1
    assert len(world.events("grant_ended")) == (end != "signer")


def test_revoking_another_server_leaves_it(world):
    bank = Bank(world, NO_WAIT)
    grant(bank, waits(client := bank.guard()))
    world.run("revoke", "other", expect=0)
    assert has_run(client.call("pay"))


def test_max_grant_and_dual_control_bound_it(world):
    bank = Bank(world, NO_WAIT + '[servers.notes]\ndual-control = ["transfer"]\n', people=("alice", "bob"))
    client = bank.guard()
    assert "dual-control" in grant(bank, waits(client, "transfer"), expect=2).err
    assert "at most 1h" in grant(bank, waits(client), "2h", expect=2).err
    assert "length of time" in grant(bank, waits(client), "soon", expect=2).err
    grant(bank, waits(client), "1h")
    assert has_run(client.call("pay"))
    world.settings('max-grant = "0"', user=True)
    eventually(lambda: not has_run(client.call("pay")))
    assert "allows no grant" in grant(bank, waits(client), expect=2).err


def test_the_station_drafts_a_grant_only_for_the_request_that_it_showed(world):
    bank = Bank(world, NO_WAIT)
    request, station = waits(bank.guard()), Station(world).connect()
    shown = station.ask(f"/api/request?id={request}").json
    good = {"id": request, "shown": shown["challenge"], "seconds": 900}
    assert shown["grantLengths"] == [300, 900, 3600] and station.ask("/api/terms", good).status == 200
    for change, status in [({"shown": "other"}, 409), ({"seconds": 3601}, 409), ({"seconds": True}, 400)]:
        assert station.ask("/api/terms", good | change).status == status


def test_a_time_as_the_answer_is_a_grant(world):
    bank = Bank(world, NO_WAIT)
    client = bank.guard()
    waits(client, n=1), waits(client, n=2)
    answers = [("[y/N]", "15 minutes"), ("write it as 15m", "2h"), ("at most 1h", "5m")]
    run = world.at_terminal("airlock", "approve", "--key", bank.people["alice"].key, answers=answers)
    assert run.code == 0 and "for 5m, as alice" in run.out and "n: 2" not in run.out
    assert has_run(client.call("pay", n=3))


def test_a_second_yes_does_not_answer_for_the_next_request(world):
    bank = Bank(world, NO_WAIT)
    client = bank.guard()
    waits(client, to="bob"), waits(client, to="eve")
    answers = [("[y/N]", "y\ny"), ('"eve"', "n")]
    assert world.at_terminal("airlock", "approve", "--key", bank.people["alice"].key, answers=answers).code == 1
    assert has_run(client.call("pay", to="bob")) and waits(client, to="eve")


def test_watch_shows_each_request_once_and_takes_no_answer_that_was_typed_ahead(world):
    import pty

    bank = Bank(world)
    client, (ours, theirs), screen = bank.guard(), pty.openpty(), bytearray()
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "env": {"TERM": "xterm"}}
    watcher = world.start("airlock", "approve", "--watch", "--key", bank.people["alice"].key, **terminal)
    os.set_blocking(ours, False)

    def shows(text, times):
        try:
            screen.extend(os.read(ours, 65536))
        except BlockingIOError:
            return screen.count(text) == times
        return False

    eventually(lambda: shows(b"Waiting", 1))
    os.write(ours, b"y\n")
    bank.hold(client, to="eve")
    eventually(lambda: shows(b"[y/N]", 1))
    os.write(ours, b"n\n")
    eventually(lambda: shows(b"Waiting", 2))
    call, _ = bank.hold(client, to="bob")
    eventually(lambda: shows(b"[y/N]", 2))
    os.write(ours, b"y\n")
    assert has_run(client.reply(call)) and bank.ran == [{"to": "bob"}]
    watcher.send_signal(signal.SIGINT)
    assert watcher.wait(10) == 130
    os.close(ours), os.close(theirs)
