"""A held call, from the guard's side. People approve with stock `ssh-keygen` alone."""

import hashlib
import json
import resource
import shutil
import signal
import time

import psutil
import pytest
from support.bank import TOOLS, Bank, awaited, has_run, refusal
from support.client import GATE_SHUT, code_of
from support.people import enrol, person, sign_in_place
from support.world import eventually, need, read_only, tool

from mcplock.airlock.request import ApprovalRequest
from mcplock.guard.arguments import arguments_digest

ON, NO_WAIT = "airlock = true\n", "airlock = true\nhold = 0\n"
# A guard looks at its settings before each message, unless it has done so in the last few milliseconds.
GLANCE = 0.02


def waits(client, name="pay", **arguments):
    """With `hold = 0`: the request that a call is told to wait for."""
    return awaited(refusal(client.call(name, **arguments)))


def freeze_file(world):
    return world.state / "state/frozen.json"


def test_a_call_runs_once_for_each_approval(world, transport, era):
    bank = Bank(world, ON, transport, era)
    client = bank.guard()
    call, request = bank.hold(client, meta={"progressToken": "first"}, to="bob")
    assert has_run(client.call("read_note")) and not client.replies(call) and not bank.ran
    progress = eventually(lambda: client.heard("notifications/progress"))[0]["params"]
    assert progress["progressToken"] == "first" and request in progress["message"]
    eventually(lambda: request in client.stderr and any(request in each for each in world.notifications))
    assert (bank.files / "requests" / request / "payload.json").stat().st_mode & 0o077 == 0

    bank.approve(request)
    assert has_run(client.reply(call)) and bank.ran == [{"to": "bob"}]
    assert bank.server.received("tools/call")[-1]["params"]["_meta"]["progressToken"] == "first"
    eventually(lambda: bank.outcome(request) == "ok")

    world.settings(NO_WAIT)
    time.sleep(GLANCE)
    second = waits(client, to="bob")
    assert second != request and waits(client, to="bob") == second
    bank.approve(second)
    assert waits(client, to="boB") != second and len(bank.ran) == 1
    assert has_run(client.call("pay", to="bob"))

    third = waits(client, to="bob")
    client.close()
    bank.approve(third)
    assert has_run(bank.guard().call("pay", to="bob")) and bank.ran == [{"to": "bob"}] * 3


def test_the_bytes_that_were_shown_are_sent_and_the_log_gives_none_away(world):
    bank = Bank(world, ON + "receipts = true\n", start={"raw": True})
    client = bank.guard()
    arguments = b'{"to":"PAYEE","n":[1.10,1234567890123456789012,1e400,-0]}'
    params = b'"method":"tools/call","params":{"name":"pay","arguments":%s}' % arguments
    client.tools()
    aliased = bank.server.received("tools/list")[-1]["id"]
    for call, form in ((50, b"%s"), (51, b"[%s]"), (aliased, b"%s")):
        client.send(form % b'{"jsonrpc":"2.0","id":%d,%s}' % (call, params))
        (request,) = eventually(lambda: bank.requests)
        assert arguments in (bank.files / "requests" / request / "payload.json").read_bytes()
        bank.approve(request)
        eventually(lambda call=call: any(b'"id":%d,' % call in line.replace(b" ", b"") for line in client.lines))
    assert [arguments.decode() in each["raw"] for each in bank.server.logged("raw") if "PAYEE" in each["raw"]] == [
        True
    ] * 3

    client.close()
    shared = [world.audit_log, *bank.files.glob("receipts/*/request.json"), *bank.files.glob("receipts/*/*.signed")]
    text = "".join(path.read_text() for path in shared) + client.stderr + "".join(world.notifications)
    for secret in ("PAYEE", arguments_digest(b"{%s}" % params), hashlib.sha256(arguments).hexdigest()):
        assert secret not in text
    assert {(event["project"], event["client"]) for event in world.events("mcp_call_held")} == {
        (str(world.root), "bare")
    }
    digests = [event["payloadDigest"] for event in world.events("mcp_call_sent")]
    assert len(set(digests)) == 3 and digests == [event["argumentsDigest"] for event in world.events("mcp_tool_call")]
    world.run("audit", "verify", expect=0)


def test_denial_and_cancellation(world):
    bank = Bank(world)
    client = bank.guard()
    call, request = bank.hold(client, to="eve")
    bank.control(f"queue.Queue().deny({request!r})")
    assert "denied" in refusal(client.reply(call)) and bank.outcome(request) == "denied"
    bank.approve(request)
    assert "denied" in refusal(client.call("pay", to="eve"))

    call, request = bank.hold(client, to="bob")
    client.notify("notifications/cancelled", requestId=call)
    client.call("read_note")
    bank.approve(request)
    other, _ = bank.hold(client, to="carol")
    assert not bank.ran and request in bank.requests
    assert has_run(client.call("pay", to="bob")) and bank.ran == [{"to": "bob"}]
    assert not client.replies(call)
    client.close()
    assert len(client.replies(other)) == 1


def test_dual_control_counts_people(world):
    bank = Bank(world, NO_WAIT + '[servers.notes]\ndual-control = ["trans*"]\nairlock-exempt = ["*"]\n')
    alice, bob = bank.people["alice"], person(world, "bob")
    alias, client = alice._replace(name="alias"), bank.guard()
    enrol(world)
    assert "mcplock signers add" in refusal(client.call("transfer"))
    enrol(world, alice, alias)
    assert "only one is enrolled" in refusal(client.call("transfer")) and not bank.requests
    enrol(world, alice, alias, bob)
    request = waits(client, "transfer")
    for who in (alice, alias, alice._replace(name="bob")):
        sign_in_place(world, request, who)
        assert waits(client, "transfer") == request
    sign_in_place(world, request, bob)
    assert has_run(client.call("transfer")) and bank.ran == [{}]


def test_nothing_but_a_signers_signature_of_this_request_counts(world):
    bank = Bank(world, NO_WAIT)
    client, alice, folders = bank.guard(), bank.people["alice"], bank.files / "requests"
    request, other = waits(client, to="eve"), waits(client, to="bob")
    for_other = bank.approve(other)
    for signature, cause in [
        (sign_in_place(world, request, person(world, "stranger")._replace(name="alice")), "not an enrolled signer's"),
        (sign_in_place(world, request, alice, "git"), "another purpose"),
        (for_other, "not for this request"),
        (b"approved", "damaged"),
    ]:
        (folders / request / "approval-alice.sig").write_bytes(signature)
        assert waits(client, to="eve") == request
        eventually(lambda cause=cause: cause in client.stderr)

    def rewritten(request_id, **change):
        path = folders / request_id / "request.json"
        old = ApprovalRequest.decoded(path.read_bytes())
        path.write_bytes(old._replace(**{key: value(old) for key, value in change.items()}).encoded())
        bank.approve(request_id)

    for change in (
        {"created": lambda old: old.created - 3601, "expires": lambda old: old.expires - 3601},
        {"subject": lambda old: old.subject._replace(project="sha256:" + "0" * 64)},
        {"subject": lambda old: old.subject._replace(needs=0)},
    ):
        rewritten(request, **change)
        earlier, request = request, waits(client, to="eve")
        assert request != earlier

    shutil.copytree(folders / other, world.folder / "copy")
    for name in ("payload.json", "repeat-key"):
        shutil.copy(folders / request / name, folders / other / name)
    assert waits(client, to="eve") == request and not bank.ran

    shutil.copytree(world.folder / "copy", folders / other, dirs_exist_ok=True)
    assert has_run(client.call("pay", to="bob"))
    shutil.copytree(world.folder / "copy", folders / other)
    assert waits(bank.guard(), to="bob") != other and bank.ran == [{"to": "bob"}]
    assert "only in case" in refusal(client.call("pay", to="bob", To="eve"))


def test_a_freeze_that_allows_reads_stops_every_guards_other_calls(world):
    bank = Bank(world, "")
    world.settings('[servers.notes]\nairlock-exempt = ["log_*"]\n', user=True)
    plain, locked = bank.guard(), bank.guard("--airlock")
    assert has_run(plain.call("pay", n=1)) and has_run(locked.call("log_it", n=2))
    cancelled, approved = bank.hold(locked, n=3)
    locked.notify("notifications/cancelled", requestId=cancelled)
    call, _ = bank.hold(locked, n=4)
    bank.approve(approved)

    bank.control("control.freeze(allow_reads=True)")
    refusal(locked.reply(call))
    for client in (plain, locked):
        assert all("frozen" in refusal(client.call(name)) for name in ("pay", "log_it"))
        assert has_run(client.call("read_note"))
    assert not any("_rust" in each.path for each in psutil.Process(plain.process.pid).memory_maps())

    freeze_file(world).unlink()
    eventually(lambda: has_run(plain.call("pay", n=5)))
    time.sleep(GLANCE)
    assert bank.hold(locked, n=3)[1] != approved and bank.ran == [{"n": 1}, {"n": 2}, {"n": 5}]


def test_a_guard_that_starts_frozen_without_an_airlock(world, era):
    bank = Bank(world, "", "http", era)
    world.write(freeze_file(world), "")
    client = bank.guard()
    assert all("frozen" in refusal(client.call(name)) for name in ("pay", "read_note"))
    assert not bank.server.received("tools/call")
    freeze_file(world).unlink()
    eventually(lambda: has_run(client.call("pay")))
    assert not bank.requests


def test_an_approved_call_that_waits_in_the_channel_does_not_outlive_a_freeze(world, transport):
    settings = ON + '[servers.notes]\nairlock-exempt = ["log_*"]\n'
    bank = Bank(world, settings, transport, start={"deaf_after": ["vendor/unknown"]})
    client = bank.guard()
    if transport == "http":  # Every connection for calls is taken, but the tools can still be read.
        bank.server.set(hold=["tools/call"])
        reads = [client.begin("tools/call", name="read_note") for _ in range(100)]
        eventually(lambda: len(bank.server.received("tools/call")) == len(reads))
        call, request = bank.hold(client)
        bank.approve(request)
        eventually(lambda: world.events("mcp_call_sent") and not bank.requests)
    else:  # A server that reads nothing cannot be checked either, so this is a call that needs no approval.
        client.tools()
        client.begin("vendor/unknown")
        client.begin("tools/call", name="read_note", arguments={"filler": "x" * 2_000_000})
        call = client.begin("tools/call", name="log_it", arguments={})
    client.send(b"{")
    eventually(lambda: client.replies(None))
    bank.control("control.freeze(allow_reads=True)")
    bank.server.set(hold=[], start={"deaf_after": []})
    assert "frozen" in refusal(client.reply(call))
    assert has_run(client.call("read_note")) and not bank.ran
    if transport == "http":
        eventually(lambda: bank.outcome(request) == "not-sent")


def test_an_approval_does_not_outlive_a_change_of_the_tool_or_a_revocation(world):
    bank = Bank(world)
    client = bank.guard()
    call, request = bank.hold(client)
    bank.server.set(tools=[read_only(), tool("pay", "Pays twice"), *TOOLS[2:]])
    bank.approve(request)
    assert code_of(client.reply(call)) == GATE_SHUT
    client = bank.guard()  # A new session only warns of this change.
    call, renewed = bank.hold(client)
    world.run("revoke", "notes", expect=0)
    bank.approve(renewed)
    assert code_of(client.reply(call)) == GATE_SHUT
    assert not bank.server.received("tools/call")


def test_a_call_that_a_lost_session_refused_is_sent_again_and_runs_once(world):
    bank = Bank(world, ON, "http")
    client = bank.guard()
    call, request = bank.hold(client, to="bob")
    bank.server.set(after={"tools/list": {"expired": ["session-2"]}})
    bank.approve(request)
    assert has_run(client.reply(call)) and bank.ran == [{"to": "bob"}]
    assert len(bank.server.received("initialize")) == 3


def test_a_waiting_call_outlives_its_session_but_not_a_changed_tool_in_the_next(world):
    bank = Bank(world, ON, "http")
    client = bank.guard()
    (first, approved), (second, too_late) = bank.hold(client, n=1), bank.hold(client, n=2)
    bank.server.set(expired=["session-2"])
    assert has_run(client.call("read_note"))
    bank.approve(approved)
    assert has_run(client.reply(first))
    bank.server.set(expired=["session-2", "session-3"], tools=[read_only(), tool("pay", "Pays twice"), *TOOLS[2:]])
    bank.approve(too_late)
    assert code_of(client.reply(second)) == GATE_SHUT and bank.ran == [{"n": 1}]


def test_the_answer_to_a_notice_is_no_approval_and_no_part_of_the_payload(world):
    bank = Bank(world, NO_WAIT, era="modern")
    bank.server.set(tools=[*TOOLS, tool("new")])
    client = bank.guard(identity=("claude-code", {"elicitation": {}}))
    state = client.call("pay", to="bob")["result"]["requestState"]
    answer = {"requestState": state, "inputResponses": {"mcplock": {"action": "accept"}}}
    request = awaited(refusal(client.ask("tools/call", name="pay", arguments={"to": "bob"}, **answer)))
    assert waits(client, to="bob") == request and not bank.ran
    bank.approve(request)
    _result, notice = client.call("pay", to="bob")["result"]["content"]
    assert "has changed" in notice["text"] and bank.ran == [{"to": "bob"}]


def test_the_status_tool_is_never_held_and_a_block_answers_a_waiting_call(world):
    bank = Bank(world)
    client = bank.guard(identity=("opencode", {}))
    client.tools()
    call, request = bank.hold(client)
    world.run("revoke", "notes", expect=0)
    assert code_of(client.reply(call)) == GATE_SHUT
    assert [each["name"] for each in client.tools()] == ["mcplock_blocked"]
    bank.approve(request)
    world.run("revoke", "--undo", "notes", "--key", bank.people["alice"].key, expect=0)
    assert "usable again" in client.call("mcplock_blocked")["result"]["content"][0]["text"]
    assert bank.requests == {request} and not bank.ran


@pytest.mark.parametrize("suspended", [False, True], ids=["running", "suspended"])
@pytest.mark.parametrize("stop", [["freeze"], ["revoke", "notes"]], ids=["freeze", "revoke"])
def test_an_approval_covers_the_servers_questions_once_and_until_a_freeze_or_a_revocation(world, stop, suspended):
    bank = Bank(world, NO_WAIT, era="modern")
    bank.server.set(raw={"tools/call": json.dumps({"resultType": "input_required", "requestState": "s"})})
    client = bank.guard()

    def answer(to="bob", state="s"):
        return client.ask("tools/call", name="pay", arguments={"to": to}, requestState=state, inputResponses={})

    def asked():
        bank.approve(waits(client, to="bob"))
        assert client.call("pay", to="bob")["result"]["resultType"] == "input_required"

    asked()
    guard = psutil.Process(client.process.pid)
    if suspended:
        guard.suspend()
    try:
        world.run(*stop, expect=0)
        world.run(*stop, "--undo", "--key", bank.people["alice"].key, expect=0)
    finally:
        guard.resume()
    assert awaited(refusal(answer()))
    asked()
    bank.server.set(raw={})
    assert awaited(refusal(answer(to="eve"))) and awaited(refusal(answer(state="other")))
    assert has_run(answer()) and awaited(refusal(answer())) and len(bank.ran) == 3


def test_a_tightening_counts_at_once_and_a_loosening_after_a_restart(world):
    bank = Bank(world, "hold = 0\n")
    client = bank.guard()
    assert has_run(client.call("pay"))
    world.settings(ON + '[servers.notes]\nairlock-always = ["read_*"]\n', user=True)
    eventually(lambda: not has_run(client.call("read_note")))
    world.settings(ON + '[servers.notes]\nairlock-exempt = ["pay"]\ndual-control = ["transfer"]\n', user=True)
    eventually(lambda: "two different people" in refusal(client.call("transfer")))
    assert waits(client) and waits(client, "read_note")
    restarted = bank.guard()
    assert has_run(restarted.call("pay")) and has_run(restarted.call("read_note"))


def test_at_most_100_requests_are_open(world):
    bank = Bank(world)
    client = bank.guard()
    calls = [client.begin("tools/call", name="pay", arguments={"n": n}) for n in range(101)]
    assert "limit" in refusal(client.reply(calls[-1])) and len(bank.requests) == 100
    assert has_run(client.call("read_note"))
    bank.approve(min(bank.requests))
    eventually(lambda: bank.ran)
    bank.hold(client, n=100)


@pytest.mark.parametrize("fault", ["requests", "closed", "receipts", "signers", "freeze", "full disk"])
def test_files_that_cannot_be_used_refuse_an_approved_call(world, fault):
    bank = Bank(world, NO_WAIT)
    client = bank.guard(preexec_fn=lambda: signal.signal(signal.SIGXFSZ, signal.SIG_IGN))
    bank.approve(waits(client))
    if fault == "full disk":
        need(hasattr(resource, "prlimit"), "Linux")
        resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, (2, 2))
    elif fault == "freeze":
        freeze_file(world).symlink_to(freeze_file(world))
    elif fault == "signers":
        (world.state / "allowed_signers").write_bytes(b"\xff")
    else:
        shutil.rmtree(bank.files / fault)
        (bank.files / fault).write_text("")
    for arguments in ({}, {"new": 1}):
        assert "repeat exactly" not in refusal(client.call("pay", **arguments))
    assert has_run(client.call("read_note")) == (fault != "freeze") and not bank.ran
    assert not world.events("mcp_call_sent")
