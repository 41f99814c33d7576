import json
import os
import socket

import psutil
import pytest
from support.client import Client
from support.world import eventually


@pytest.fixture
def log(world):
    for name in ("a", "b", "c", "d"):
        world.server(name)
    world.pin()
    return world.audit_log


def test_show_and_verify(world, log):
    assert "Verified 4 records" in world.run("audit", "verify", expect=0).out
    assert "mcp_tool_surface b pin unpinned pass" in world.run("audit", "show", "b").out
    assert json.loads(world.run("audit", "show", "--last", "1", "--format", "json").out) == world.events()[-1]
    assert os.name == "nt" or log.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("tamper", "fault"),
    [
        (lambda lines: [lines[0], lines[1].replace('"b"', '"x"'), *lines[2:]], "was edited"),
        (lambda lines: [lines[0], lines[1].replace("{", '{"server":"x",', 1), *lines[2:]], "not an audit record"),
        (lambda lines: [lines[0], *lines[2:]], "dropped or reordered"),
        (lambda lines: lines[1:], "dropped or reordered"),
        (lambda lines: [lines[1], lines[0], *lines[2:]], "dropped or reordered"),
        (lambda lines: lines[:-1], "cut off"),
        (lambda lines: [*lines[:-1], lines[-1][:40]], "cut off"),
        (lambda lines: [], "cut off"),
    ],
)
def test_tampering_is_found_and_later_records_do_not_hide_it(world, log, tamper, fault):
    log.write_text("".join(tamper(log.read_text().splitlines(keepends=True))))
    assert fault in world.run("audit", "verify", expect=1).out
    world.run("verify", expect=0)
    world.run("audit", "verify", expect=1)


def test_a_lost_head_is_found_and_remembered(world, log):
    log.with_name("audit.jsonl.head").unlink()
    assert "missing" in world.run("audit", "verify", expect=1).out
    world.run("verify")
    assert "head was missing" in world.run("audit", "verify", expect=1).out


def test_a_torn_last_record_is_reported_and_the_chain_goes_on(world, log):
    with log.open("a") as file:
        file.write('{"seq":5,"time":"20')
    assert "torn" in world.run("audit", "verify", expect=1).out
    world.run("verify", expect=0)
    assert "torn by a crash" in world.run("audit", "verify", expect=0).out


def test_a_crash_before_the_head_moved_is_no_fault(world, log):
    head = log.with_name("audit.jsonl.head")
    earlier = head.read_bytes()
    world.run("verify")
    head.write_bytes(earlier)
    world.run("audit", "verify", expect=0)
    world.run("verify")
    assert "12 records" in world.run("audit", "verify", expect=0).out


def test_writers_at_the_same_time_keep_one_chain(world, log):
    assert [process.wait(100) for process in [world.start("verify") for _ in range(6)]] == [0] * 6
    assert "28 records" in world.run("audit", "verify", expect=0).out


def test_an_unwritable_log(world):
    world.server()
    blocked = world.write("a-file", "") / "below"
    world.audit_log.mkdir(parents=True)
    assert "warning: cannot write the audit log" in world.pin().err
    world.run("verify", "--strict", expect=0)
    world.lock.unlink()
    for command in ("verify", "pin"):
        assert "cannot write the audit log" in world.run(command, "--audit-log", blocked, expect=2).text
    assert not world.lock.exists()
    world.run("audit", "verify", "--audit-log", "missing.jsonl", expect=2)


def test_every_record_says_who_and_where(world):
    server = world.server()
    world.env |= dict.fromkeys(("USER", "LOGNAME", "USERNAME", "HOSTNAME", "COMPUTERNAME"), "forged")
    world.settings("receipts = true")
    world.pin()
    client = Client.guarding(world, server, identity=("::x\x1b[2J\n" + "y" * 500, {})).greet()
    client.call()
    client.close()
    world.run("revoke", "notes")
    Client.guarding(world, server).greet().close()
    records = [json.loads(line) for line in world.audit_log.read_text().splitlines()]
    account = psutil.Process().username().rpartition("\\")[2]
    assert {(each["user"], each["host"].lower()) for each in records} == {(account, socket.gethostname().lower())}
    root, hostile = str(world.root), "\\x3a:x\\x1b[2J\\n".ljust(80, "y")
    assert [(each["event"], each["project"], each.get("client", "no guard")) for each in records] == [
        ("mcp_tool_surface", root, "no guard"),
        ("mcp_tool_surface", root, hostile),
        ("mcp_tool_call", root, hostile),
        ("revocation", None, "no guard"),
        ("mcp_tool_surface", root, "bare"),
        ("policy_violation", root, "bare"),
    ]
    shown = world.run("audit", "show", "--last", "2").out.splitlines()
    assert len(shown) == 3 and shown[0] == f"{account}@{records[0]['host']} in {root}, client bare"


def test_a_denial_is_logged_although_the_client_never_speaks(world):
    server = world.server()
    world.run("revoke", "notes")
    Client.guarding(world, server)
    assert eventually(lambda: world.events("policy_violation"))[0]["client"] is None


def test_a_folder_whose_name_is_not_text_loses_no_record(world):
    world.server()
    folder = world.root.rename(world.folder / os.fsdecode(b"caf\xe9"))
    world.run("verify", cwd=folder, expect=0)
    assert world.events()[0]["project"].endswith("caf\\udce9")


def test_rotation_under_writers_at_the_same_time(world):
    world.env["MCPLOCK_POLICY"] = str(world.write(world.folder / "policy.toml", 'audit-max-size = "1KB"'))
    world.settings('audit-max-size = "1GB"', user=True)
    writers = [world.start("revoke", *(f"{name}{number}" for number in range(5))) for name in "abcd"]
    world.run("audit", "verify", expect=0)
    assert [process.wait(100) for process in writers] == [0] * 4
    assert "23 records in 4 files" in world.run("audit", "verify", expect=0).out
    wanted = ("--event", "revocation", "--event", "freeze", "--since", "1h", "--format", "json")
    assert len(world.run("audit", "show", *wanted).out.splitlines()) == 20
    assert world.run("audit", "show", "--until", "1h").out == "No records\n"
    assert "the outcomes are pass, " in world.run("audit", "show", "--outcome", "blocked", expect=2).err

    world.audit_log.with_name("audit.jsonl.000000000005").unlink()
    assert "add `--from 6`" in world.run("audit", "verify", expect=1).out
    report = world.report("audit", "verify", "--from", "6", expect=0).json
    assert (report["first"], report["records"]) == (6, 18) and "were not checked" in report["notes"][0]
