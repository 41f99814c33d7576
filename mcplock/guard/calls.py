"""What happens to a request of the client's: `decide` says, and `Queues` holds those that wait."""

from collections import OrderedDict
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from mcplock.airlock.saving import sets_any
from mcplock.core import protocol
from mcplock.core.jsontext import Json, JsonObject
from mcplock.core.limits import MAX_BYTES, MAX_BYTES_TEXT
from mcplock.core.lookalikes import has_lookalike, in_any_case
from mcplock.core.protocol import LISTED_KINDS, PAGES, PROMPTS, SKILLS, TOOLS, ListKind
from mcplock.core.verdict import only_missing_tools
from mcplock.guard import notices
from mcplock.guard.actions import Actions, HeldTool, LogCall
from mcplock.guard.client import MIB, AirlockReport, Request, Room
from mcplock.guard.frozen import brings_an_answer, frozen_request
from mcplock.guard.messages import RequestId
from mcplock.guard.notices import Alerts
from mcplock.guard.replies import (
    AMBIGUOUS,
    FROZEN,
    NOT_RUN,
    Refusals,
    Refuse,
    awaits_approval,
    greeting_result,
    list_reply,
    not_run,
    over_limit,
)
from mcplock.guard.session import Session
from mcplock.guard.state import GateState, GuardSettings, Handshake, States
from mcplock.guard.surface import JudgedSurface

LISTS = {kind.method: kind for kind in LISTED_KINDS}
USES = {"tools/call": TOOLS, "prompts/get": PROMPTS, "skills/get": SKILLS}
GATED = LISTS | USES
# They keep the session going, so they need no verdict. Their replies are stripped of text while there is none.
_ALWAYS_SENT = ("ping", "subscriptions/listen", *protocol.GREETINGS)
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
_NOT_HELD = AirlockReport()
_CHANGED = "its tool or the rules changed while it waited"


class WaitReason(Enum):
    READING = auto()
    HANDSHAKE = auto()  # With a server that was started again.
    PERSON = auto()  # The airlock holds it.
    DISK = auto()  # Nothing is acted on until its verdict, or the call itself, is in the log.


class Forward(NamedTuple):
    # The input schema of the tool that is called.
    schema: Json = None
    # What a person approved, to be sent in place of the client's own bytes.
    approved: bytes | None = None


class Answer(NamedTuple):
    reply: JsonObject
    shows_dialog: bool = False


class Wait(NamedTuple):
    reason: WaitReason
    log: LogCall | None = None
    # For a person: the hold to begin, or whether to spend its approvals now.
    hold: HeldTool | None = None
    spend: bool = False


Decision = Forward | Answer | Refuse | Wait


class Context:
    """All that `decide` looks at. It changes none of it."""

    def __init__(
        self,
        settings: GuardSettings,
        states: States,
        surface: JudgedSurface,
        session: Session,
        alerts: Alerts,
        actions: Actions,
        refusals: Refusals,
        # Whether the last reading of a list still holds, with no other under way or waited for.
        is_current: Callable[[ListKind], bool],
        # Which tools the transport can carry in the 2026 era, if not all.
        usable: Callable[[JsonObject], bool] | None,
        # The text behind a digest, if it is at hand.
        text_of: Callable[[str], bytes | None],
    ) -> None:
        self.settings, self.states, self.surface, self.session = settings, states, surface, session
        self.alerts, self.actions, self.refusals = alerts, actions, refusals
        self.is_current, self.usable, self.text_of = is_current, usable, text_of
        self.held = Room(500, 32 * MIB, "calls that wait for a person")
        # Of the last thing that the server's sandbox refused it.
        self.refusal_notice: str | None = None

    @property
    def is_shut(self) -> bool:
        """Shut in a way that no reading can mend."""
        return self.states.gate in (GateState.SHUT, GateState.DENIED) or self.settings.fault is not None

    def not_open(self) -> Refuse:
        denial = self.surface.expectation.denial
        if self.settings.is_stale and not (denial or self.settings.fault):
            return self.refusals.stale()
        return self.refusals.not_open(self.states.gate, denial)

    def notice(self) -> str | None:
        """What a person must be told. An error that the next reading may mend is not worth an interruption."""
        if self.is_shut:
            return self.not_open().message
        verdict = self.surface.verdict
        if verdict is None or verdict.outcome == "error":
            return None if self.alerts.blocked else self.alerts.notice
        if self.settings.is_stale:
            return self.refusals.stale().message
        changed = verdict.new_launch or verdict.grant_changes or not only_missing_tools(verdict.changes)
        return self.refusals.drift() if changed and verdict.allows else self.refusal_notice

    def can_carry(self, tool: JsonObject) -> bool:
        return self.usable is None or not self.session.envelope or self.usable(tool)


def list_for(request: Request, context: Context) -> ListKind | None:
    """Says which list a request asks for or uses, if any."""
    if request.method == "resources/read":
        return context.surface.resources.kind_of(protocol.params_of(request.message.body).get("uri"))
    return GATED.get(request.method)


def decide(request: Request, context: Context) -> Decision:
    """Says what to do with a request now: forward it, answer it, refuse it, or let it wait."""
    method = request.method
    kind, is_open = list_for(request, context), context.states.gate is GateState.OPEN
    if request.failed:
        return Wait(WaitReason.DISK) if context.actions.unwritten else context.refusals.no_reply()
    freeze = context.settings.frozen
    if freeze and not context.is_shut and (refusal := frozen_request(request.message, freeze)):
        return refusal
    if kind is None:
        if decision := _ungated(request, context, is_open=is_open):
            return decision
    elif not (request.checked or (is_open and method not in LISTS and context.is_current(kind)) or context.is_shut):
        return Wait(WaitReason.READING)
    if context.actions.unwritten and method != "ping":
        return Wait(WaitReason.DISK)
    if request.greeting:
        return greeting_answer(request, context)
    if context.alerts.notice and (dialog := _dialog_answer(request, context)):
        return dialog
    if kind is None or not is_open:
        return _while_not_open(request, context)
    if method in LISTS:
        return _list_answer(request, kind, context)
    return _use_by_uri(request, kind, context) if kind in (SKILLS, PAGES) else _use(request, kind, context)


def _ungated(request: Request, context: Context, *, is_open: bool) -> Decision | None:
    """Decides on a request that uses no list, unless the guard must answer it."""
    method, states = request.method, context.states
    if method == "resources/read" and has_lookalike(protocol.params_of(request.message.body), "uri"):
        return AMBIGUOUS
    restarted = states.handshake is Handshake.RESTARTED and method != "initialize"
    if not request.greeting and states.running and not restarted and (is_open or method in _ALWAYS_SENT):
        return Forward()
    if request.checked or context.is_shut:
        return None
    return Wait(WaitReason.HANDSHAKE if restarted else WaitReason.READING)


def greeting_answer(request: Request, context: Context) -> Answer:
    """The server's reply to the client's greeting, without what the client may not read yet."""
    assert request.greeting
    surface, traits, result = context.surface, context.session.traits, request.greeting.body["result"]
    instructions = result.get("instructions")
    may_be_read = surface.expects_instructions(instructions) or surface.accepted_instructions(instructions)
    blocked = context.is_shut or (request.checked and context.states.gate is not GateState.OPEN)
    result = greeting_result(
        result,
        with_instructions=may_be_read and not context.settings.fault,
        bare=blocked or surface.expectation.strict,
    )
    if surface.expectation.strict and "extensions" not in surface.expectation.ignore:
        result["capabilities"] = protocol.with_known_extensions(result["capabilities"])
    if traits and (notice := context.not_open().message if blocked else context.notice()):
        result = notices.greeting_with_notice(result, notice, traits, blocked=blocked)
    return Answer(protocol.success(request.id, result))


def _list_answer(request: Request, kind: ListKind, context: Context) -> Answer | Refuse:
    surface = context.surface
    if context.actions.answered_bytes > MAX_BYTES:
        return over_limit(f"{MAX_BYTES_TEXT} of lists at once")
    items = [item for item in surface.offered(kind) if kind is not TOOLS or context.can_carry(item)]
    return Answer(list_reply(request.message, surface.lists[kind], items, bare=surface.expectation.strict))


def _use_by_uri(request: Request, kind: ListKind, context: Context) -> Decision:
    """Answers for a skill's entry or a page with what was judged. A skill's file is checked when it comes."""
    surface, params = context.surface, protocol.params_of(request.message.body)
    uri, result = params.get("uri"), None
    if has_lookalike(params, "uri"):
        return AMBIGUOUS
    if context.actions.answered_bytes > MAX_BYTES:
        return over_limit(f"{MAX_BYTES_TEXT} of skills and pages at once")
    if request.method == "skills/get":
        if SKILLS.part in surface.expectation.ignore and not surface.lists[SKILLS].named(uri):
            return Forward()
        if (entry := surface.lists[SKILLS].named(uri)) and uri not in surface.withheld_skills:
            result = {"skill": entry}
    elif kind is SKILLS and surface.resources.has_file(str(uri)):
        return Forward()
    elif page := surface.resources.page(str(uri)):
        result = {"contents": page["contents"]}
    if result is None:  # Clients know this code for "no such skill or resource".
        return context.refusals.not_judged()._replace(code=protocol.INVALID_PARAMS)
    return _own_result(request, result | (_UNCACHED if context.session.envelope else {}), context)


def _use(request: Request, kind: ListKind, context: Context) -> Decision:
    surface, params = context.surface, protocol.params_of(request.message.body)
    item = surface.lists[kind].named(params.get("name"))
    if item is None and context.session.traits and params.get("name") == notices.STATUS_TOOL:
        return _own_result(request, notices.text_result(notices.USABLE_AGAIN), context)
    if item is None or (kind is TOOLS and not context.can_carry(item)):
        return context.refusals.not_listed()
    if has_lookalike(params, "name", "arguments", "_meta"):
        return context.refusals.not_listed() if has_lookalike(params, "name") else AMBIGUOUS
    if kind is not TOOLS:
        return Forward()
    assert surface.reading
    name, settings = params["name"], context.settings
    if (settings.airlock.on or settings.frozen) and (decision := _in_airlock(request, name, context)):
        return decision
    report = request.hold.report if request.hold else _NOT_HELD
    if settings.receipts and not request.logged:
        call = LogCall(name, surface.reading.surface.tools[name].digest, request.message.data, report.payload_digest)
        return Wait(WaitReason.DISK, call)
    return Forward(in_any_case(item, "inputSchema"), report.approved)


def withdrawal(request: Request, context: Context) -> Answer | None:
    """The answer to a forwarded call that has waited in the channel, if the airlock would no longer let it go."""
    name, reading = protocol.params_of(request.message.body)["name"], context.surface.reading
    if context.is_shut or reading is None or name not in reading.surface.tools:
        return _not_run(request, _CHANGED, context)
    decision = _in_airlock(request, name, context)
    return decision if decision is None or isinstance(decision, Answer) else _not_run(request, _CHANGED, context)


def _in_airlock(request: Request, name: str, context: Context) -> Decision | None:
    """Decides on a call, unless it needs no approval or has spent enough of them on this very definition."""
    surface, rules, hold = context.surface, context.settings.airlock, request.hold
    assert surface.reading
    is_pinned, pinned_as_read, description = surface.locked_tool(name)
    if pinned_as_read and (saving := surface.saving_parameters(name)):
        pinned_as_read = not sets_any(protocol.params_of(request.message.body).get("arguments"), saving)
    if freeze := context.settings.frozen:
        may_change = rules.would_hold(name, pinned_as_read=pinned_as_read) or brings_an_answer(request.message)
        if freeze == "all" or may_change:
            return _not_run(request, FROZEN[freeze], context)
    needs = max(rules.needs(name, pinned_as_read=pinned_as_read), hold.tool.needs if hold else 0)
    if not needs:
        return None
    if hold and hold.is_void:
        return _not_run(request, "a freeze or a block voided its approval", context)
    max_grant = rules.max_grant if rules.max_grant and needs == 1 else 0
    tool = HeldTool(name, surface.reading.surface.tools[name], is_pinned, description, needs, max_grant)
    if hold is None and not context.held.admits(request.cost):
        return _not_run(request, f"it is over the limit of {context.held.limit}", context)
    if hold is None or (hold.tool != tool and not hold.spending):
        return Wait(WaitReason.PERSON, hold=tool)
    report = hold.report
    if report.refusal or hold.tool != tool:
        return _not_run(request, report.refusal or _CHANGED, context)
    if len(set(report.approvers)) >= needs:
        return None if report.approved else Wait(WaitReason.PERSON, spend=not hold.spending)
    if hold.timed_out and report.request_id:
        return _error_result(request, awaits_approval(report.request_id, needs - len(report.approvers)), context)
    return Wait(WaitReason.PERSON)


def _not_run(request: Request, why: str, context: Context) -> Answer:
    return _error_result(request, not_run(why, request.hold.report.request_id if request.hold else None), context)


def _error_result(request: Request, text: str, context: Context) -> Answer:
    # A client that asked for a task can read only a task or an error, and SDKs drop the text of a failed task.
    if not context.session.envelope and protocol.params_of(request.message.body).get("task") is not None:
        return Answer(protocol.failure(request.id, NOT_RUN, text))
    return _own_result(request, notices.text_result(text) | {"isError": True}, context)


def _dialog_answer(request: Request, context: Context) -> Answer | None:
    alerts, params = context.alerts, protocol.params_of(request.message.body)
    is_new_call = request.method == "tools/call" and params.keys().isdisjoint(protocol.ROUND_TRIP_KEYS)
    is_due = alerts.owes_dialog and context.session.envelope and is_new_call
    if not (alerts.notice and is_due) or request.logged or request.hold:
        return None
    return Answer(protocol.success(request.id, notices.dialog_result(alerts.notice, alerts.token)), shows_dialog=True)


def _while_not_open(request: Request, context: Context) -> Decision:
    """Answers with an error, unless the client would hide that or give up on the server."""
    refusal, session, method = context.not_open(), context.session, request.method
    traits = session.traits
    if traits is None:
        return refusal
    if method == "server/discover":  # It then falls back to `initialize`, which most servers take.
        return refusal._replace(code=protocol.METHOD_NOT_FOUND)
    if method == "initialize":
        greeting = notices.greeting_with_notice(
            notices.own_greeting(request.message), refusal.message, traits, blocked=True
        )
        return Answer(protocol.success(request.id, greeting))
    if method == "ping":
        return Answer(protocol.success(request.id, {}))
    if traits.status_tool == "never" or (traits.status_tool == "after-first-list" and not session.has_listed):
        return refusal
    if traits.hides_failed_calls and protocol.params_of(request.message.body).get("name") == notices.STATUS_TOOL:
        return _own_result(request, notices.text_result(refusal.message), context)
    if method not in LISTS and method != "resources/list":
        return refusal
    return _blocked_list(request, refusal.message, context, lists_once=traits.lists_once)


def _blocked_list(request: Request, notice: str, context: Context, *, lists_once: bool) -> Answer:
    items, surface = [], context.surface
    if request.method == TOOLS.method:
        items.append(notices.status_tool(notice))
        if lists_once and surface.expectation.pin and context.states.running and surface.pinned:
            items += notices.stand_ins(surface.pinned, context.text_of)
    result: JsonObject = {LISTS[request.method].member if request.method in LISTS else "resources": items}
    if context.session.envelope:
        result |= _UNCACHED
    return _own_result(request, result, context)


def _own_result(request: Request, result: JsonObject, context: Context) -> Answer:
    if context.session.envelope:
        result = result | {"resultType": "complete"}
    return Answer(protocol.success(request.id, result))


class Queues:
    """One queue for each reason to wait, so that a request which waits for one thing holds up no others."""

    def __init__(self) -> None:
        self._queues: dict[WaitReason, OrderedDict[RequestId, Request]] = {each: OrderedDict() for each in WaitReason}
        # Why each request waits.
        self.reasons: dict[RequestId, WaitReason] = {}

    def put(self, request: Request, reason: WaitReason) -> None:
        """Queues a request. One that already waits for this reason keeps its place."""
        if self.reasons.get(request.id) is not reason:
            self.remove(request.id)
            self._queues[reason][request.id] = request
            self.reasons[request.id] = reason

    def remove(self, request_id: RequestId) -> Request | None:
        reason = self.reasons.pop(request_id, None)
        return self._queues[reason].pop(request_id) if reason else None

    def first(self, reason: WaitReason) -> Request | None:
        return next(iter(self._queues[reason].values()), None)

    @property
    def need_reading(self) -> bool:
        """Whether any waits for a reading, of which the handshake with a restarted server is the first part."""
        return bool(self._queues[WaitReason.READING] or self._queues[WaitReason.HANDSHAKE])

    @property
    def need_guard(self) -> bool:
        """Whether any waits for something other than a person."""
        return len(self.reasons) > len(self._queues[WaitReason.PERSON])

    def for_person(self) -> list[Request]:
        return list(self._queues[WaitReason.PERSON].values())

    def for_reading(self) -> list[Request]:
        return [*self._queues[WaitReason.HANDSHAKE].values(), *self._queues[WaitReason.READING].values()]

    def take_for_reading(self) -> list[Request]:
        requests = self.for_reading()
        for request in requests:
            self.remove(request.id)
        return requests
