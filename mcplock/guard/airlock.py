"""Does the gate's airlock actions, and watches the requests that calls wait for. Loaded at the first held call."""

import contextlib
import json
import os
import time
from collections.abc import Callable
from functools import cached_property, partial
from queue import Empty, SimpleQueue
from typing import assert_never

from mcplock.airlock import presence
from mcplock.airlock.folders import requests_folder
from mcplock.airlock.payload import params_to_hold, request_with
from mcplock.airlock.queue import Queue
from mcplock.airlock.receipts import Decision, Outcome, guard_key
from mcplock.airlock.request import ApprovalRequest, Origin, Subject
from mcplock.core.digests import digest, digest_bytes
from mcplock.core.errors import AirlockError, McplockError
from mcplock.core.escaping import visible
from mcplock.guard.actions import AirlockAction, EndHold, HoldCall, Notify, Say, SpendApproval
from mcplock.guard.client import AirlockReport
from mcplock.guard.destination import origin_of, target_digest
from mcplock.guard.startup import GuardSetup
from mcplock.signing.enrolled import refuse_signers_inside
from mcplock.store.textcache import TextCache
from mcplock.system.files import stamp

_POLL = 0.025
# A folder's time may not show two changes that come close together.
_FULL_POLL = 1.0
_NOTIFY_GAP = 2.0
_TIDY_GAP = 60.0
_LONGEST_DESCRIPTION = 100_000


class _Watched:
    def __init__(self, request: ApprovalRequest, data: bytes) -> None:
        self.request, self.data = request, data
        self.folder = str(requests_folder() / request.id)
        self.stamp: object = None
        self.report: AirlockReport | None = None
        self.rejected: set[str] = set()


class AirlockWorker:
    def __init__(
        self, setup: GuardSetup, report: Callable[[int, AirlockReport], None], tell: Callable[[Say | Notify], None]
    ) -> None:
        self._setup, self._report, self._tell = setup, report, tell
        self._queue = Queue(setup.audit_log)
        self._watched: dict[int, _Watched] = {}
        # Each call that was sent, with the outcome that its receipt was last given.
        self._spent: dict[int, tuple[Decision, Outcome | None]] = {}
        self._in_hand: set[str] = set()
        self._polled = self._fully_polled = self._notified = 0.0
        self._tidied = time.monotonic()

    def run(self, actions: SimpleQueue[AirlockAction | None]) -> None:
        """Performs the actions until it takes None."""
        while True:
            with contextlib.suppress(Empty):
                if (action := actions.get(timeout=self._pause())) is None:
                    return
                self._attempt(action.number, partial(self._perform, action))
                self._note_presence(renew=False)
            self._poll(time.monotonic())

    def _pause(self) -> float:
        if self._watched:
            return _POLL
        return _FULL_POLL if self._in_hand else _TIDY_GAP

    def _note_presence(self, *, renew: bool) -> None:
        """Lets approvers see for which requests a client waits, and which sent calls have not ended."""
        now = {each.request.id for each in self._watched.values()}
        now |= {sent.call.request.id for sent, outcome in self._spent.values() if outcome in (None, "unknown")}
        for request_id in now if renew else now - self._in_hand:
            presence.note_in_hand(request_id)
        for request_id in self._in_hand - now:
            presence.note_let_go(request_id)
        self._in_hand = now

    def _attempt(self, number: int, work: Callable[[], None]) -> None:
        """Does the work, and refuses the call if that fails. The person gets the hint; the model does not."""
        try:
            work()
        except McplockError as error:
            watched = self._watched.pop(number, None)
            self._tell(Say(f"airlock: {error.message}" + (f"; {error.hint}" if error.hint else "")))
            why = error.message if isinstance(error, AirlockError) else "the airlock's files cannot be used"
            self._report(number, AirlockReport(watched.request.id if watched else None, refusal=why))

    def _perform(self, action: AirlockAction) -> None:
        match action:
            case HoldCall():
                self._hold(action)
            case SpendApproval():
                self._spend(action.number)
            case EndHold():
                self._end(action)
            case _:
                assert_never(action)

    def _end(self, end: EndHold) -> None:
        self._watched.pop(end.number, None)
        decision, written = self._spent.pop(end.number, (None, None))
        if decision and end.may_change:
            self._spent[end.number] = decision, end.outcome
        if decision and end.outcome != written:
            self._queue.finish(decision, end.outcome, end.reply)

    def _hold(self, call: HoldCall) -> None:
        setup, tool = self._setup, call.tool
        project = setup.project
        refuse_signers_inside(project)
        subject = Subject(
            server=setup.server,
            project=digest_bytes(os.fsencode(os.path.realpath(project.lock_path))),
            launch=setup.launch_digest,
            target=self._target_digest,
            tool=tool.name,
            tool_digest=tool.live.digest,
            definition=digest(dict(tool.live.fields)),
            pinned=tool.is_pinned,
            needs=tool.needs,
            max_grant=tool.max_grant,
            origin=self._origin._replace(client=call.client),
        )
        request, is_new = self._queue.hold(subject, params_to_hold(call.data), self._description(call))
        self._watched[call.number] = watched = _Watched(request, call.data)
        self._look(call.number, watched)
        if is_new and not (watched.report and watched.report.approvers):  # Under a grant, nobody has to be asked.
            self._announce(request)

    @cached_property
    def _target_digest(self) -> str:
        return target_digest(self._setup, guard_key().private_bytes_raw())

    @cached_property
    def _origin(self) -> Origin:
        return origin_of(self._setup)

    def _description(self, call: HoldCall) -> str:
        key = call.tool.description
        text = call.description or (TextCache().verified(key) if key else None)
        value = json.loads(text) if text else None
        return self._setup.secrets().mask(value)[:_LONGEST_DESCRIPTION] if isinstance(value, str) else ""

    def _announce(self, request: ApprovalRequest) -> None:
        subject, now = request.subject, time.monotonic()
        who = "approval" if subject.needs == 1 else "two people's approval"
        ways = f"Run `mcplock airlock approve {request.id} --key KEY`, or `mcplock station`."
        self._tell(Say(f"a call to `{subject.tool}` waits for {who}. {ways}"))
        if now - self._notified >= _NOTIFY_GAP:
            self._notified = now
            where = f"`{subject.server}` in {os.path.basename(self._origin.project)}"
            self._tell(Notify(visible(f"{where}: a call to `{subject.tool}` waits for {who}. {ways}")))

    def _spend(self, number: int) -> None:
        if watched := self._watched.get(number):
            spent = self._queue.spend(watched.request)
            self._spent[number] = spent, None
            del self._watched[number]
            request, approved = watched.request, request_with(spent.call.params, watched.data)
            self._report(number, AirlockReport(request.id, tuple(spent.approvals), None, approved, request.payload))

    def _poll(self, now: float) -> None:
        if now - self._tidied >= _TIDY_GAP:  # A denied payload must go even if no further call comes.
            self._tidied = now
            self._queue.tidy()
        if now - self._polled < _POLL:
            return
        self._polled, everything = now, now - self._fully_polled >= _FULL_POLL
        if everything:
            self._fully_polled = now
            self._note_presence(renew=True)
        # The newest first: of two equal calls, the client may have given up on the older without a word.
        for number, watched in reversed(list(self._watched.items())):
            found = stamp(watched.folder)
            just_changed = everything and found is not None and abs(time.time() - found[0] / 1e9) < 3 * _FULL_POLL
            if found != watched.stamp or just_changed or (everything and watched.request.has_expired(time.time())):
                self._attempt(number, partial(self._look, number, watched))

    def _look(self, number: int, watched: _Watched) -> None:
        watched.stamp = stamp(watched.folder)
        status = self._queue.look(watched.request)
        for cause in set(status.rejected) - watched.rejected:
            self._tell(Say(f"airlock: request {watched.request.id}: ignored {cause}"))
        watched.rejected.update(status.rejected)
        refusal = "a person denied it, so do not repeat it" if status.denied else None
        report = AirlockReport(watched.request.id, tuple(status.approvals), refusal)
        if report != watched.report:
            watched.report = report
            self._report(number, report)
