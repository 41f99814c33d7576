"""The queue on disk, under a clock that the test moves and with files that anyone of this user's could write."""

import os
import shutil
import time

import pytest
from support.signatures import SUBJECT, Key

from mcplock.airlock.folders import closed_folder, receipts_folder, requests_folder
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
