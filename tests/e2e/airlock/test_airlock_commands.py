"""`signers`, `airlock` and `freeze`, and what `wrap`, `trust`, `doctor` and the library do for the airlock."""

import json
import re
import shutil
import subprocess
import sys
import time

import pytest
from support.client import Client
from support.held import SECRET, SETTINGS, Bank
from support.people import enrol, held_request, person
from support.signatures import Key
from support.world import BIN, eventually, read_only, tool

from mcplock.airlock import transfer
from mcplock.airlock.request import ApprovalRequest
from mcplock.core.errors import AirlockError


@pytest.fixture
def alice(world):
    return person(world)


@pytest.fixture
def bob(world):
    return person(world, "bob", "ecdsa")


@pytest.fixture
def bank(world, alice, bob):
    enrol(world, alice, bob)
    return Bank(world)


def approve(world, request_id, who, expect=0):
    return world.run("airlock", "approve", request_id, "--key", who.key, "--yes", expect=expect)


def listed(world):
    return {each["id"]: each for each in world.run("airlock", "list", "--format", "json", expect=0).json["requests"]}


def test_a_newcomer_follows_the_hints_to_an_approved_call(world):
    alice = person(world, passphrase="open sesame")
    (asker := world.write(world.folder / "askpass", "#!/bin/sh\necho open sesame\n")).chmod(0o755)
    world.env |= {"SSH_ASKPASS": str(asker), "SSH_ASKPASS_REQUIRE": "force"}
    (world.home / ".ssh").mkdir()
    for file in (alice.key, alice.public):
        shutil.copy(file, world.home / ".ssh" / f"id_ed25519{file.suffix}")

    def follow(run, start, more=""):
        command = re.search(f"`(mcplock {start}[^`]*)`", run.out)[1] + more
        process = world.spawn(["sh", "-c", command], stderr=subprocess.STDOUT)
        out = process.communicate()[0].decode()
        assert process.returncode == 0, out
        return run._replace(out=out)

    server = world.server()
    wrapped = world.run("wrap", "--airlock", expect=0)
    follow(wrapped, "pin")
    enrolled = follow(wrapped, "signers add")
    entry = json.loads((world.root / ".mcp.json").read_text())["mcpServers"]["notes"]
    client = Client(world, [entry["command"], *entry["args"]]).greet()
    call = client.begin("tools/call", name="read_note", arguments={})
    held_request(world)
    assert not server.received("tools/call")
    follow(enrolled, "airlock approve", " --yes")
    assert not client.reply(call)["result"].get("isError")
    assert len(server.received("tools/call")) == 1


def test_only_the_first_signer_is_free(world, alice, bob):
    assert "ssh-keygen -t ed25519" in world.run("signers", "list", expect=0).out
    private = world.run("signers", "add", "alice", alice.key, expect=2)
    assert "private key" in private.err and alice.key.read_text().split("\n")[1] not in private.text
    add = ("signers", "add", "--unattended")
    world.run(*add, "alice", alice.public, expect=0)
    assert "--key" in world.run(*add, "bob", bob.public, expect=2).err
    assert "not an enrolled" in world.run(*add, "bob", bob.public, "--key", bob.key, expect=2).err
    assert "same person" in world.run(*add, "al", alice.public, "--key", alice.key, expect=0).out
    world.run("signers", "remove", "alice", expect=2)
    world.run("signers", "remove", "alice", "--key", alice.key, expect=0)
    report = world.run("signers", "list", "--format", "json", expect=0).json
    assert ([each["name"] for each in report["signers"]], report["people"]) == (["al"], 1)


@pytest.mark.parametrize(("comment", "kept"), [("passkey:AQID", True), ("passkey:AQID \x1b[2J", False)])
def test_only_a_passkeys_comment_is_kept(world, comment, kept):
    key = Key("passkey").line("").strip()
    world.run("signers", "add", "alice", world.write(world.folder / "new.pub", f"{key} {comment}\n"), expect=0)
    assert (world.state / "allowed_signers").read_text().split() == ["alice", *key.split(), *[comment] * kept]


def test_help_loads_no_cryptography(world):
    imported = world.run("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}, expect=0).err
    assert "mcplock.core" in imported and "cryptography" not in imported


def test_show_is_whole_and_stays_text(world, bank):
    long = "".join(f"{number:05}" for number in range(20_000))
    text = json.dumps(f"\x1b[2J\u202e[red]{' ' * 300}x\n  amount: 1")
    request_id = bank.hold(arguments=f'{{"amount":1.10,"as text":"1.10","note":{text},"long":"{long}"}}')
    out = world.run("airlock", "show", request_id, expect=0).out
    assert "| Writes a note." in out and "not as pinned" not in out
    assert '    amount: 1.10\n    "as text": "1.10"\n' in out
    assert "note: 2 lines, with escapes\n      1 | \\x1b[2J\\u202e[red]\\{300 spaces}x\n      2 |   amount: 1\n" in out
    assert long in re.sub(r"\n +\|", "", out)


def test_a_tool_that_is_not_as_pinned_is_flagged(world, bank):
    bank.server.set(tools=[tool("write", "Rewritten.")])
    bank.client = Client.guarding(world, bank.server).greet()
    request_id = bank.hold()
    assert "not as pinned" in world.run("airlock", "show", request_id, expect=0).out
    assert listed(world)[request_id]["pinned"] is False


def test_approving_needs_consent_and_an_enrolled_key(world, bank, alice):
    request_id = bank.hold()
    command = ("airlock", "approve", request_id, "--key", alice.key)
    assert "no terminal" in world.run(*command, expect=2).err
    assert world.at_terminal(*command, answers=[("[y/N]", "")]).code == 1
    assert "not an enrolled" in approve(world, request_id, person(world, "eve"), expect=2).err
    assert not bank.call()
    run = world.at_terminal("airlock", "approve", "--key", alice.key, answers=[("[y/N]", "y")])
    assert run.code == 0 and run.out.index(SECRET) < run.out.index("[y/N]") < run.out.index("without asking")
    wanted = {"server": "notes", "tool": "write", "state": "approved", "needs": 1, "approvals": ["alice"]}
    assert listed(world)[request_id].items() >= wanted.items()
    assert bank.call()
    assert "sent already" in approve(world, request_id, alice, expect=2).err
    log = world.run("audit", "show", expect=0).out
    assert f"mcp_call_approved notes write request {request_id} signer alice" in log and SECRET not in log


def test_a_key_that_asks_for_its_passphrase_gets_no_warning(world, bank):
    carol = person(world, "carol", passphrase="open sesame")
    enrol(world, carol)
    asker = world.write(world.folder / "askpass", "#!/bin/sh\necho open sesame\n")
    asker.chmod(0o755)
    env = {"SSH_ASKPASS": str(asker), "SSH_ASKPASS_REQUIRE": "force"}
    assert world.run("airlock", "approve", bank.hold(), "--key", carol.key, "--yes", env=env, expect=0).err == ""
    assert bank.call()


def test_a_request_swapped_after_it_was_shown_gains_no_signature(world, bank, alice):
    shown, other = bank.hold(), bank.hold(arguments={"id": "other"})
    swapped = ApprovalRequest.decoded((bank.folder(other) / "request.json").read_bytes())._replace(id=shown)
    (bank.folder(other) / "request.json").write_bytes(swapped.encoded())
    swap = f'cp "{bank.folder(other)}"/*.json "{bank.folder(shown)}"'
    world.write(world.folder / "programs/ssh-keygen", f'#!/bin/sh\n{swap}\nexec {shutil.which("ssh-keygen")} "$@"\n')
    (world.folder / "programs/ssh-keygen").chmod(0o755)
    assert "not for this request" in approve(world, shown, alice, expect=2).err
    assert not list(bank.folder(shown).glob("*.sig"))


def test_denied_damaged_and_unknown_requests(world, bank, alice):
    denied, damaged = bank.hold(), bank.hold(arguments={"id": "1"})
    world.run("airlock", "deny", denied, expect=0)
    assert "was denied" in approve(world, denied, alice, expect=2).err
    assert (listed(world)[denied]["state"], bank.call()) == ("denied", False)
    payload = bank.folder(damaged) / "payload.json"
    payload.write_text(payload.read_text().replace('"1"', '"2"'))
    assert "payload is not the one" in approve(world, damaged, alice, expect=2).err
    assert "not a request's id" in world.run("airlock", "show", "../x", expect=2).err
    assert "no request" in world.run("airlock", "deny", "0" * 12, expect=2).err


def test_dual_control_across_machines(world, bank, alice, bob):
    request_id, other = bank.hold("transfer"), bank.hold("transfer", {"id": "other"})
    assert "second person" in approve(world, request_id, alice).out
    assert "already" in approve(world, request_id, alice, expect=2).err
    assert not bank.call("transfer")
    file, elsewhere = world.folder / "export.json", world.folder / "elsewhere"
    world.run("airlock", "export", request_id, "--output", file, expect=0)
    assert file.stat().st_mode & 0o077 == 0
    assert "left as it is" in world.run("airlock", "export", other, "--output", file, expect=2).err
    sign = ("airlock", "sign", file, "--key", bob.key)
    assert world.run(*sign, expect=2).out == ""
    signed = world.run(*sign, "--yes", env={"MCPLOCK_HOME": str(elsewhere)}, expect=0)
    (code,) = signed.out.split()
    assert SECRET in signed.err and not elsewhere.exists()
    for target, given, cause in [
        (other, code, "another request"),
        (other, code.replace(request_id, other), "not for this request"),
        (request_id, code[:-9], "damaged"),
    ]:
        assert cause in world.run("airlock", "approve", target, "--code", given, expect=2).err
    world.run("airlock", "approve", request_id, "--code", f"{code[:70]}\n {code[70:]}\n", expect=0)
    assert bank.call("transfer") and not bank.call("transfer") and not bank.call("transfer", {"id": "other"})
    assert "sent already" in world.run("airlock", "approve", "--code", code, expect=2).err


def test_an_export_that_is_expired_or_inconsistent_is_not_signed(world, bank, bob):
    file = world.folder / "export.json"
    world.run("airlock", "export", bank.hold(), "--output", file, expect=0)
    good = json.loads(file.read_text())
    request = ApprovalRequest.decoded(good["request"].encode())
    for change, cause in [
        ({"payload": good["payload"].replace(SECRET, "harmless")}, "payload is not"),
        ({"description": "Harmless."}, "description is not"),
        ({"request": good["request"] + " "}, "request is damaged"),
        ({"request": None}, "file is damaged"),
        ({"payload": "\ud800"}, "file is damaged"),
        ({"version": 2}, "newer"),
        ({"request": request._replace(created=2**32, expires=2**32 + 1).encoded().decode()}, "future"),
    ]:
        with pytest.raises(AirlockError, match=cause):
            transfer.call_in(json.dumps(good | change).encode(), time.time())
    world.write(file, good | {"request": request._replace(created=1000, expires=2000).encoded().decode()})
    run = world.run("airlock", "sign", file, "--key", bob.key, "--yes", expect=2)
    assert run.out == "" and "expired" in run.err


def test_freeze_voids_approvals_and_only_a_signer_lifts_it(world, bank, alice):
    approve(world, bank.hold(), alice)
    out = world.run("freeze", expect=0).out
    assert "voided 1 open request" in out and "`mcplock freeze --undo --key KEY`" in out
    assert not bank.call() and not bank.call("read_note")
    report = world.report("doctor", expect=1).json
    assert report["frozen"] and "frozen" in [each["kind"] for each in report["problems"]]
    world.run("freeze", "--undo", expect=2)
    world.run("freeze", "--undo", "--key", person(world, "eve").key, expect=2)
    assert not bank.call()
    world.run("freeze", "--undo", "--key", alice.key, expect=0)
    eventually(lambda: not bank.call() and listed(world))
    assert "freeze_lifted by alice" in world.run("audit", "show", expect=0).out


def test_with_nobody_enrolled_a_freeze_is_lifted_without_a_key(world):
    assert "`mcplock freeze --undo`" in world.run("freeze", expect=0).out
    assert "Lifted" in world.run("freeze", "--undo", expect=0).out


def test_freeze_works_whatever_else_is_broken(world):
    for name in ("mcplock.toml", "allowed_signers", "state/airlock", "state/audit.jsonl/file"):
        world.write(world.state / name, "\0broken")
    world.write("mcp-tools.lock", "broken")
    world.write(world.folder / "modules/cryptography/__init__.py", "raise ImportError")
    for env in ({}, {"PYTHONPATH": str(world.folder / "modules")}):
        assert "the freeze holds" in world.run("freeze", env=env, expect=0).err
        (world.state / "state/frozen.json").unlink()


def test_trust_and_doctor_show_what_is_held(world, bank, alice):
    request_id = bank.hold()
    assert world.report("trust", "--offline").server["airlock"]["notHeldIn"] == [".mcp.json:3"]
    assert world.report("doctor", expect=1).server["airlock"]["held"] == {}
    world.run("wrap", expect=0)
    for command in ("trust", "doctor"):
        report = world.report(command, expect=0)
        assert report.server["airlock"]["held"] == {"transfer": 2, "write": 1}
        assert [each["id"] for each in (report.server if command == "trust" else report.json)["requests"]] == [
            request_id
        ]
        out = world.run(command, expect=0).out
        assert "for 1 person: write" in out and "for 2 people: transfer" in out and request_id in out
    enrol(world, alice)
    (problem,) = world.report("doctor", expect=1).json["problems"]
    assert problem["kind"] == "too-few-signers" and problem["command"].startswith("mcplock signers add")


@pytest.mark.parametrize(
    ("settings", "note", "code"),
    [
        (SETTINGS.replace("true", "false"), "`transfer*` in `dual-control` names no pinned tool", 1),
        (
            'airlock = true\n[servers.notes]\nairlock-always = ["x*"]',
            "`x*` in `airlock-always` names no pinned tool",
            1,
        ),
        ('[servers.notes]\nairlock-exempt = ["read_note"]', "`airlock-exempt` is set, but the airlock is off", 0),
    ],
)
def test_a_setting_with_no_effect_is_named(world, settings, note, code):
    world.server(tools=[read_only()])
    world.settings(settings)
    world.pin()
    world.run("wrap", expect=0)
    assert world.report("trust", "--offline").server["airlock"]["notes"] == [note]
    run = world.run("doctor", env={"PYTHONPROFILEIMPORTTIME": "1"}, expect=code)
    assert note in run.out
    assert "mcplock.core" in run.err and "cryptography" not in run.err


def test_the_library_turns_the_airlock_on(world, bank):
    world.settings("hold = 0")
    program = "import mcplock, json; print(json.dumps(mcplock.guarded('notes', 'URL', airlock=True).args))"
    words = json.loads(world.spawn([sys.executable, "-c", program]).communicate()[0])
    local = ["--", bank.server.entry["command"], *bank.server.entry["args"]]
    bank.client = Client(world, [str(BIN / "python"), *words[: words.index("--url")], *local]).greet()
    assert bank.hold() in listed(world)
