"""Keeps track of the calls that the airlock holds: their time, their progress and their end. No I/O."""

import itertools
from collections import OrderedDict

from mcplock.core import protocol
from mcplock.core.jsontext import as_object, encode
from mcplock.guard.actions import EndHold, HeldTool, HoldCall, SpendApproval
from mcplock.guard.calls import Context
from mcplock.guard.client import AirlockReport, Hold, Request
from mcplock.guard.messages import Message, as_id
from mcplock.guard.tasks import Tasks, outcome_of, task_in

_PROGRESS_GAP = 5.0
_LONGEST_TOKEN = 1024
# So that the client has our answer before it gives up.
_MARGIN = 5.0
_MOST_ROUNDS_AWAITED = 100
# An approval covers the server's further questions for as long as a request lasts.
_ROUNDS_LAST = 3600.0


class Holds:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._numbers = itertools.count(1)
        self._requests: dict[int, Request] = {}
        # Approved calls that the server answered with `input_required`, each with the state that it gave.
        self._between_rounds: OrderedDict[Hold, object] = OrderedDict()
        self.tasks = Tasks(context.actions)
        self._progress_at = 0.0
        # Calls that the airlock has yet to report on. It has their bytes until then, even if they are cancelled.
        self._unreported: set[int] = set()

    @property
    def airlock_is_behind(self) -> bool:
        return bool(self._unreported) and self._context.held.is_full

    def begin(self, request: Request, tool: HeldTool, now: float) -> None:
        context = self._context
        traits, reading = context.session.traits, context.surface.reading
        wait = min(context.settings.airlock.hold, traits.call_timeout - _MARGIN if traits else float("inf"))
        deadline = request.hold.deadline if request.hold else now + wait
        self.end(request, None)
        request.hold = hold = Hold(next(self._numbers), tool, deadline)
        self._requests[hold.number] = request
        self._unreported.add(hold.number)
        context.held.take(hold.number, request.cost)
        description = reading.texts.get(tool.description or "") if reading else None
        context.actions.add(HoldCall(hold.number, tool, request.message.data, description, context.session.client))

    def spend(self, hold: Hold, now: float) -> None:
        hold.spending, hold.spent_at = True, now
        self._context.held.release(hold.number)
        self._context.actions.add(SpendApproval(hold.number))

    def void_spent(self) -> None:
        """Voids the approvals that were taken up, so that lifting a freeze or a block does not bring them back."""
        for request in self._requests.values():
            if request.hold and request.hold.spending:
                request.hold.is_void = True
        while self._between_rounds:
            self._forget_round(next(iter(self._between_rounds)))

    def note(self, number: int, report: AirlockReport, now: float) -> Request | None:
        """Keeps the airlock's report on a call, and returns the call if it still waits."""
        request = self._requests.get(number)
        self._unreported.discard(number)
        if request is None:
            self._context.held.release(number)
        if request and (hold := request.hold):
            is_first, hold.report = hold.report.request_id is None, report
            hold.timed_out = now >= hold.deadline
            if is_first and not (report.refusal or report.approvers):
                self._send_progress(request, hold)
        return request

    def tick(self, waiting: list[Request], now: float) -> list[Request]:
        """Sends progress where it is due, and returns the calls whose time has just run out."""
        timed_out = []
        sends_progress = now - self._progress_at >= _PROGRESS_GAP
        if sends_progress:
            self._progress_at = now
        for request in waiting:
            if (hold := request.hold) and now >= hold.deadline and not hold.timed_out:
                hold.timed_out = True
                timed_out.append(request)
            elif hold and sends_progress and hold.report.request_id:
                self._send_progress(request, hold)
        return timed_out

    def end(self, request: Request, reply: Message | None) -> None:
        """Ends a call's hold, if it has one. `reply` is the server's, if the client is getting it."""
        hold, request.hold = request.hold, None
        if hold is None:
            return
        del self._requests[hold.number]
        if hold.number not in self._unreported:
            self._context.held.release(hold.number)
        result = as_object(reply.body.get("result")) if reply else {}
        if result.get("resultType") == "input_required" and hold.is_void:
            self._context.actions.add(EndHold(hold.number, "unknown"))
        elif result.get("resultType") == "input_required":
            self._between_rounds[hold] = result.get("requestState")
            if len(self._between_rounds) > _MOST_ROUNDS_AWAITED:
                self._forget_round(next(iter(self._between_rounds)))
        elif reply and (task := task_in(result)):
            self.tasks.follow(hold.number, task, reply)
        elif reply:
            self._context.actions.add(EndHold(hold.number, outcome_of(reply.body), reply.data))
        else:
            self._context.actions.add(EndHold(hold.number, "unknown" if hold.sent else "not-sent"))

    def resume(self, request: Request, now: float) -> None:
        """Lets a call that only brings the input which the server asked for go on under the first approval, once."""
        if not self._between_rounds or request.method != "tools/call":
            return
        from mcplock.airlock.payload import next_round

        for hold in [each for each in self._between_rounds if now - each.spent_at > _ROUNDS_LAST]:
            self._forget_round(hold)
        params = protocol.params_of(request.message.body)
        for hold, state in self._between_rounds.items():
            is_answer = params.get("requestState") == state and not params.keys().isdisjoint(protocol.ROUND_TRIP_KEYS)
            if is_answer and (approved := next_round(hold.report.approved or b"", request.message.data)):
                del self._between_rounds[hold]
                request.hold, hold.report = hold, hold.report._replace(approved=approved)
                self._requests[hold.number] = request
                return

    def _forget_round(self, hold: Hold) -> None:
        del self._between_rounds[hold]
        self._context.actions.add(EndHold(hold.number, "unknown"))

    def _send_progress(self, request: Request, hold: Hold) -> None:
        token = as_id(protocol.meta_of(request.message.body).get("progressToken"))
        if token is not None and len(str(token)) <= _LONGEST_TOKEN:
            hold.progress += 1
            # Tiny steps, since the server's own progress must be higher still.
            params = {"progressToken": token, "progress": hold.progress / 1e6}
            message = f"mcplock: waiting for a person to approve request {hold.report.request_id}"
            notice = protocol.notification("notifications/progress", params | {"message": message})
            self._context.actions.to_client(encode(notice))
