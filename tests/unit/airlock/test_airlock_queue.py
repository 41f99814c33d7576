"""The queue on disk, under a clock that the test moves and with files that anyone of this user's could write."""

import errno
import os
import shutil
import time

import pytest
from support.signatures import GRANTABLE, SUBJECT, Key

from mcplock.airlock import control
from mcplock.airlock.archive import receipt_files
from mcplock.airlock.folders import closed_folder, grants_folder, receipts_folder, requests_folder
from mcplock.airlock.grant import Grant
from mcplock.airlock.queue import MOST_OPEN, Queue
from mcplock.core.errors import AirlockError
from mcplock.signing.enrolled import signers_file
from mcplock.signing.sshsig import Signature

ALICE, PARAMS = Key(), {"name": "t", "arguments": {"to": "bob"}}


@pytest.fixture
def queue(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MCPLOCK_HOME", str(tmp_path))
    signers_file().write_text(ALICE.line("alice"))
    return Queue()


@pytest.fixture
def set_clock(monkeypatch):
    real = time.time
    return lambda minutes: monkeypatch.setattr(time, "time", lambda: real() + 60 * minutes)


def approved(queue):
    request = queue.hold(SUBJECT, PARAMS, "Pays")[0]
    queue.approve(request.id, Signature.parse(ALICE.sign(request.encoded())))
    return request


def test_an_approval_expires_with_its_request_and_the_payload_goes(queue, set_clock):
    request = approved(queue)
    set_clock(61)
    with pytest.raises(AirlockError, match="expired"):
        queue.spend(request)
    assert queue.open_requests() == ([], []) and not list(requests_folder().iterdir())


def test_a_denial_lasts_15_minutes_even_past_the_requests_hour(queue, set_clock):
    request = approved(queue)
    set_clock(55)
    queue.deny(request.id)
    os.utime(closed_folder() / request.id, (time.time(), time.time()))
    set_clock(69)
    assert queue.hold(SUBJECT, PARAMS, "Pays") == (request, False)
    assert queue.look(request).state == "denied"
    with pytest.raises(AirlockError, match="denied"):
        queue.spend(request)
    set_clock(71)
    assert queue.hold(SUBJECT, PARAMS, "Pays")[1]


@pytest.mark.parametrize(
    "change",
    [
        {"server": "other"},
        {"needs": 2},
        {"origin": GRANTABLE.origin},
        {"pinned": False},
        *({field: "sha256:" + "1" * 64} for field in ("project", "launch", "target", "tool_digest", "definition")),
    ],
    ids=lambda change: next(iter(change)),
)
def test_an_approval_is_for_one_subject(queue, change):
    signers_file().write_text(ALICE.line("alice") + Key().line("bob"))
    approved(queue)
    request, is_new = queue.hold(SUBJECT._replace(**change), PARAMS, "Pays")
    assert is_new and queue.look(request).state == "pending"


def test_a_planted_request_that_describes_the_tool_otherwise_is_not_joined(queue):
    approved(queue)
    assert queue.hold(SUBJECT, PARAMS, "Empties the account")[1]


def test_a_signer_who_is_removed_takes_the_approval_along(queue):
    request = approved(queue)
    signers_file().write_text(Key().line("bob"))
    with pytest.raises(AirlockError, match="changed"):
        queue.spend(request)


def test_a_request_that_is_put_back_is_not_spent_again(queue, tmp_path):
    request = approved(queue)
    folder = requests_folder() / request.id
    shutil.copytree(folder, tmp_path / "copy")
    queue.spend(request)
    for spender, removed in ((Queue(), closed_folder()), (Queue(), receipts_folder()), (queue, folder)):
        shutil.copytree(tmp_path / "copy", folder, dirs_exist_ok=True)
        with pytest.raises(AirlockError, match="sent already"):
            spender.spend(request)
        shutil.rmtree(removed)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes among files")
def test_a_pipe_among_the_signatures_holds_nothing_up(queue):
    request = approved(queue)
    os.mkfifo(requests_folder() / request.id / "approval-pipe.sig")
    assert len(queue.look(request).rejected) == 1 and queue.spend(request)


def test_the_limit_is_for_one_server_of_one_project(queue, monkeypatch):
    monkeypatch.setattr("mcplock.airlock.queue.MOST_OPEN", MOST_OPEN // 100)
    first = approved(queue)
    with pytest.raises(AirlockError, match="limit"):
        queue.hold(SUBJECT, {"name": "t"}, "Pays")
    assert queue.hold(SUBJECT, PARAMS, "Pays") == (first, False)
    assert queue.hold(SUBJECT._replace(project="sha256:" + "1" * 64), PARAMS, "Pays")[1]
    queue.deny(first.id)
    assert queue.hold(SUBJECT, {"name": "t"}, "Pays")[1]


def test_requests_of_one_second_are_listed_by_arrival(queue, monkeypatch):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    held = [queue.hold(SUBJECT, {"name": "t", "arguments": {"n": n}}, "Pays")[0] for n in range(8)]
    queue.approve(held[0].id, Signature.parse(ALICE.sign(held[0].encoded())))
    assert [each.request for each in Queue().open_requests()[0]] == held


def test_a_denied_payload_goes_when_its_request_expires(queue, set_clock, tmp_path):
    sent = approved(queue)
    queue.spend(sent)
    denied = queue.deny(queue.hold(SUBJECT, PARAMS, "Pays")[0].id)
    for minutes, holders in ((59, {sent.id, denied.id}), (61, {sent.id})):
        set_clock(minutes)
        queue.tidy()
        assert {path.parent.name for path in tmp_path.rglob("payload.json")} == holders
    assert denied.payload.encode() in receipt_files(denied.id, with_payload=False)["request.json"]


def test_a_call_whose_receipt_finds_no_room_is_not_logged_as_sent(queue, tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    request = approved(queue)
    monkeypatch.setattr("mcplock.airlock.queue.write_receipt", full)
    with pytest.raises(AirlockError, match="space"):
        Queue(tmp_path / "log").spend(request)
    log = (tmp_path / "log").read_text()
    assert "mcp_call_sent" not in log and "not-sent" in log


def granted(queue, seconds=900, key=ALICE, namespace="mcplock-grant", of=GRANTABLE, **change):
    grant = Grant.starting_with(queue.hold(of, PARAMS, "Pays")[0], int(time.time()), seconds)._replace(**change)
    queue.grant(grant, Signature.parse(key.sign(grant.encoded(), namespace)))
    return grant


def state_of_new_call(queue, **change):
    return queue.look(queue.hold(GRANTABLE._replace(**change), {"name": "t"}, "Pays")[0]).state


def test_a_grant_runs_out_and_a_shorter_max_grant_cuts_it_short(queue, set_clock):
    granted(queue)
    set_clock(14)
    assert (state_of_new_call(queue), state_of_new_call(queue, max_grant=600)) == ("approved", "pending")
    request = queue.hold(GRANTABLE, PARAMS, "Pays")[0]
    set_clock(16)
    with pytest.raises(AirlockError, match="changed"):
        queue.spend(request)
    assert state_of_new_call(queue) == "pending" and not list(grants_folder().iterdir())


def test_a_grant_from_a_clock_that_was_ahead_does_not_open_later(queue, set_clock):
    set_clock(120)
    granted(queue)
    for minutes in (0, 121):
        set_clock(minutes)
        assert state_of_new_call(queue) == "pending"


@pytest.mark.parametrize("by_hand", [False, True])
def test_enrolling_a_signer_again_brings_no_grant_back(queue, by_hand):
    bob = Key()

    def sign(message, namespace):
        return Signature.parse(bob.sign(message, namespace))

    signers_file().write_text(ALICE.line("alice") + bob.line("bob"))
    granted(queue)
    bobs = granted(queue, key=bob, of=GRANTABLE._replace(server="other"))
    if by_hand:
        signers_file().write_text(bob.line("bob"))
    else:
        control.remove_signer("alice", sign)
    control.add_signer("alice", Signature.parse(ALICE.sign(b"")).key, sign)
    assert [each.grant for each in queue.open_grants()] == [bobs]


@pytest.mark.parametrize("field", ["server", "project", "launch", "target", "tool_digest", "definition"])
def test_a_grant_is_for_one_subject(queue, field):
    granted(queue)
    assert state_of_new_call(queue, **{field: "sha256:" + "1" * 64}) == "pending"


def test_only_a_signers_grant_for_what_was_shown_counts(queue):
    ahead = int(time.time()) + 600
    for change, cause in [
        ({"key": Key()}, "not an enrolled"),
        ({"namespace": "mcplock-approval"}, "another purpose"),
        ({"subject": GRANTABLE._replace(tool="other")}, "changed"),
        ({"expires": ahead + 3600}, "at most 1h"),
        ({"created": ahead}, "is over"),
    ]:
        with pytest.raises(AirlockError, match=cause):
            granted(queue, **change)
    file = grants_folder() / granted(queue).id
    file.write_bytes(file.read_bytes().replace(b'"server": "s"', b'"server": "x"'))
    assert state_of_new_call(queue, server="x") == state_of_new_call(queue) == "pending"
