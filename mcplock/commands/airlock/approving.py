"""`airlock approve` with a key: shows each request, asks, and signs it or a grant that starts with it."""

import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, NoReturn

from mcplock.admission.revocations import read_revocations
from mcplock.airlock.grant import Grant, why_no_grant
from mcplock.airlock.queue import OpenRequest, Queue, refuse_if_frozen
from mcplock.airlock.request import ApprovalRequest, HeldCall
from mcplock.commands.airlock.held import approving_way
from mcplock.commands.airlock.text import call_lines, call_name, fault_lines, question_about
from mcplock.commands.common import answer_to
from mcplock.commands.signing import signature_by
from mcplock.core.durations import as_written, seconds_in
from mcplock.core.errors import AirlockError, UsageError
from mcplock.report.terminal import stderr, stdout
from mcplock.report.text import done, error_lines, hint, labelled
from mcplock.signing.keygen import require_key
from mcplock.signing.signers import APPROVAL, GRANT
from mcplock.signing.sshsig import Signature
from mcplock.station.revoked import refuse_if_revoked, revoked_as

_WATCH_GAP = 0.25
_USUAL_GRANT = 15 * 60
_RUNS_NOW = "a call that still waits runs now; otherwise have the agent repeat it"
_WHAT_FOLLOWS = {
    True: "the client still waits, so the call runs now",
    False: "the client no longer waits, so have the agent repeat the call",
    None: _RUNS_NOW,
}


def grant_seconds(text: str) -> int:
    if not (seconds := seconds_in(text)):
        raise UsageError("--for needs a length of time", "write it as 15m or 1h, or leave it out to approve one call")
    return int(seconds)


def undenied(queue: Queue, request_id: str) -> tuple[HeldCall, OpenRequest]:
    call, status = queue.get(request_id)
    if status.denied:
        raise AirlockError(f"request {request_id} was denied", "once the denial has lapsed, a repeat is a new request")
    return call, status


class Approver(NamedTuple):
    queue: Queue
    key: Path
    # Whether to sign without asking.
    yes: bool
    # The length of the grant that was asked for.
    seconds: int | None

    def review(self, request_id: str) -> int:
        refuse_if_frozen()
        call, status = undenied(self.queue, request_id)
        if self.seconds:  # So that one which is not allowed fails before anything is shown.
            Grant.starting_with(call.request, 0, self.seconds)
        return self._decide(call, status)

    def review_pending(self) -> int:
        refuse_if_frozen()
        requests, faults = self.queue.open_requests()
        stderr().show(fault_lines(faults))
        codes = self._review_each(each.request.id for each in requests if each.state == "pending")
        if not codes:
            stdout().show([["No request waits for an approval"]])
        return max(codes, default=0)

    def watch(self) -> NoReturn:
        """Shows each request once, as it comes, until a signal ends the command."""
        require_key(self.key.expanduser())
        shown: set[str] = set()
        while True:
            stderr().show([["Waiting for requests. Stop with Ctrl-C."]])
            while not (new := [each for each in self._pending() if each not in shown]):
                time.sleep(_WATCH_GAP)
            shown.update(new)
            stdout().show([[]])
            self._review_each(new)
            stdout().show([[]])

    def _pending(self) -> list[str]:
        requests = [each.request for each in self.queue.open_requests()[0] if each.state == "pending"]
        revocations = read_revocations()
        return [each.id for each in requests if revoked_as(each.subject, revocations) is None]

    def _review_each(self, request_ids: Iterable[str]) -> list[int]:
        codes: list[int] = []
        for request_id in request_ids:
            try:
                if codes and request_id not in self._pending():  # A grant or another person has decided meanwhile.
                    continue
                stdout().show([[]] if codes else [])
                codes.append(self._decide(*undenied(self.queue, request_id)))
            except AirlockError as error:
                stderr().show(error_lines(error))
                codes.append(2)
        return codes

    def _decide(self, call: HeldCall, status: OpenRequest) -> int:
        """Shows and signs from the one `call` in memory, so a file that changes in between gains no signature."""
        # A person who is asked must see it, wherever stdout goes.
        screen, request, seconds = stdout() if self.yes else stderr(), call.request, self.seconds or 0
        refuse_if_revoked(request.subject)
        if not self.yes:
            _drop_typed_keys()
        screen.show(call_lines(call, status, time.time(), screen.width))
        if seconds and (why := why_no_grant(request.subject, seconds)):
            screen.show([labelled("note", "yellow", f"{why}, so this is for one call")])
            seconds = 0
        agreed = seconds if self.yes else _ask(request, seconds)
        if agreed is None:
            stdout().show(
                [["Not approved"], hint(f"it stays open; to refuse it, run `mcplock airlock deny {request.id}`")]
            )
            return 1
        if agreed:
            self._grant(Grant.starting_with(request, int(time.time()), agreed))
        else:
            keep_approval(self.queue, request.id, signature_by(self.key, request.encoded(), APPROVAL))
        return 0

    def _grant(self, grant: Grant) -> None:
        signature = signature_by(self.key, grant.encoded(), GRANT)
        refuse_if_revoked(grant.subject)  # The person may have taken a while.
        signer = self.queue.grant(grant, signature)
        length = as_written(grant.expires - grant.created)
        stdout().show(
            [
                done(f"Granted every call to {call_name(grant)} for {length}, as {signer.name}"),
                hint(_RUNS_NOW),
                hint(f"to end the grant sooner, run `mcplock airlock deny {grant.id}`"),
            ]
        )


def _ask(request: ApprovalRequest, seconds: int) -> int | None:
    """Returns for how many seconds the person grants further calls: 0 for this call alone, and None for no."""
    subject = request.subject
    if subject.max_grant and not seconds:
        usual = as_written(min(_USUAL_GRANT, subject.max_grant))
        stderr().show([hint(f"to approve any further call of this tool too, answer with a time such as {usual}")])
    further = f", and any further one for {as_written(seconds)} whatever its payload" if seconds else ""
    while (answer := answer_to(question_about(request, further), "y/N"))[:1].isdecimal():
        typed = int(seconds_in(answer) or 0)
        why = why_no_grant(subject, typed) if typed else "that is no length of time; write it as 15m or 1h"
        if why is None:
            return typed
        stderr().show([labelled("note", "yellow", why)])
    return seconds if answer in ("y", "yes") else None


def _drop_typed_keys() -> None:
    """Discards what was typed ahead, which must not answer a question that nobody has read."""
    if sys.stdin is None or not sys.stdin.isatty():
        return
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def keep_approval(queue: Queue, request_id: str, signature: Signature) -> None:
    call, before = queue.get(request_id)
    refuse_if_revoked(call.request.subject)
    is_awaited = before.is_awaited
    signer, status = queue.approve(request_id, signature)
    if status.state == "approved":
        lines = [
            done(f"Approved request {request_id} as {signer.name}"),
            hint(_WHAT_FOLLOWS[is_awaited]),
            hint("`mcplock receipts list` then shows its receipt"),
        ]
    else:
        lines = [
            done(f"Signed request {request_id} as {signer.name}; it needs a second person", "yellow"),
            hint(f"here, they {approving_way(request_id, status.approvals)}"),
            hint(f"for another machine, run `mcplock airlock export {request_id} --output {request_id}.json`"),
        ]
    stdout().show(lines)
