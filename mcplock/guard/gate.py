"""The gate: messages and the time go in, actions come out. It routes, and does no I/O.

Invariants:
- The server never sees the client's list requests. The client gets only lists that the guard has read and judged.
- A call is forwarded only while the gate is open, no announced change is unread, and the judged list has the tool.
- A reply reaches the client only if its id is exactly that of a request which the server was given.
- A call that the airlock holds is forwarded only once enough people's approvals are spent on it, and as they saw it.
- A skill's entry or file, or an app page that a tool names, reaches the client only as it was judged.
- Apart from the handshake, text of the server's reaches the client only while the gate is open.
"""

from collections.abc import Callable
from typing import assert_never

from mcplock.core import protocol
from mcplock.core.errors import MalformedError, McplockError, ServerError, SessionExpiredError
from mcplock.core.jsontext import Json, JsonObject, encode, parse_leniently
from mcplock.core.protocol import PAGES, SKILLS, TOOLS, ListKind, as_number
from mcplock.guard.actions import Action, Actions, Notify, StartServer, StopServer
from mcplock.guard.calls import (
    GATED,
    LISTS,
    Answer,
    Context,
    Decision,
    Forward,
    Queues,
    Wait,
    WaitReason,
    decide,
    greeting_answer,
    list_for,
    withdrawal,
)
from mcplock.guard.client import AirlockReport, Batch, OpenRequests, Request, UnaddressedErrors, cost_of
from mcplock.guard.delivery import Delivery
from mcplock.guard.frozen import unless_frozen
from mcplock.guard.holds import Holds
from mcplock.guard.messages import Message, as_id, message_in, message_of, unpack, with_id
from mcplock.guard.notices import Alerts, without_dialog_answer
from mcplock.guard.reader import Reader
from mcplock.guard.replies import ACKNOWLEDGED, Refusals, Refuse, after_sending, invalid_reply, over_limit
from mcplock.guard.session import Session
from mcplock.guard.state import GateEvent, GateState, GuardSettings, Handshake, HandshakeEvent, States
from mcplock.guard.surface import JudgedSurface

_LISTEN = "subscriptions/listen"
_RESOURCE_NOTICES = ("notifications/resources/list_changed", "notifications/resources/updated")
_GREETING_PATIENCE = 2.0
_QUESTION_PATIENCE = 5.0
# How long a request may wait for something else and still rely on the reading that it waited for.
_CHECK_LASTS = 1.0
# A session that ends sooner is opened again only when a request needs it.
_LASTING_SESSION = 5.0
# Each verdict that waits for the disk keeps its reading.
_MOST_UNWRITTEN = 32


class Gate:
    def __init__(
        self,
        settings: GuardSettings,
        launch_digest: str | None,
        refusals: Refusals,
        nonce: str,
        usable: Callable[[JsonObject], bool] | None = None,
        text_of: Callable[[str], bytes | None] = lambda digest: None,
    ) -> None:
        """`nonce` is random, in hex. `Context` explains `usable` and `text_of`."""
        self.states = states = States()
        self._refusals = refusals
        self._out, self._requests, self._waiting = Actions(), OpenRequests(), Queues()
        self._session = session = Session(states, nonce, self._requests)
        self._surface = surface = JudgedSurface(states, settings.expectation, launch_digest)
        self._reader, self._alerts = Reader(states, session, surface, self._out), Alerts(session, nonce)
        self._schedule, self._unaddressed = self._reader.schedule, UnaddressedErrors()
        self._context = Context(
            settings, states, surface, session, self._alerts, self._out, refusals, self._is_current, usable, text_of
        )
        self._holds = Holds(self._context)
        self._delivery = Delivery(self._context, self._requests, self._waiting, self._holds, self._schedule.announce)
        self._now = self._server_started = self._kept_since = 0.0
        # The requests that were waiting when the reading under way began.
        self._covered: list[Request] = []
        self._client_is_behind = False

    @property
    def client_name(self) -> str | None:
        return self._session.client

    @property
    def is_holding(self) -> bool:
        return bool((self._waiting.reasons and self._waiting.need_guard) or self._delivery.deferred)

    @property
    def is_crowded(self) -> bool:
        """Whether the client's next request may be refused for want of room that is likely to come free."""
        return self._requests.room.is_full or self._holds.airlock_is_behind

    def is_busy(self, *, remote: bool) -> bool:
        """Whether a request has yet to reach the server. A remote server cannot be left to finish by itself."""
        forwarded = list(self._requests.forwarded.values()) if remote else []
        undecided = [each for each in self._waiting.for_person() if each.hold and each.hold.waits_for_person]
        return len(self._waiting.reasons) > len(undecided) or any(request.method != _LISTEN for request in forwarded)

    # Events. Each returns the actions to take, in order.

    def set_settings(self, settings: GuardSettings, now: float, *, decided: bool = False) -> list[Action]:
        """Takes new settings, or the first. `decided`: a person has just pinned this server or undone a revocation."""
        surface, context = self._surface, self._context
        was_shut, withheld = context.is_shut, surface.withheld
        before = context.settings
        replaced = self.states.running and (settings.release, settings.sandbox) != (before.release, before.sandbox)
        was_stopped = settings.lifted != context.settings.lifted
        self._now, context.settings = now, settings
        if replaced:  # What the old code listed must not be held against the new release's pin.
            # A client does not send `initialize` twice, and it may have waited for the old release's install.
            greeting = self.states.handshake is Handshake.GREETING and not settings.fault
            self._stop_server(self._refusals.no_reply(), resend="initialize" if greeting else None)
            self.states.on_gate(GateEvent.ERROR)
        self._schedule.recheck, self._reader.settle = settings.recheck, settings.settle
        fault = settings.fault
        self._out.write(surface.judge_error(fault) if fault else surface.expect(settings.expectation, decided=decided))
        if settings.frozen or was_stopped:
            self._holds.void_spent()
        if self.states.gate is GateState.DENIED:
            self._stop_server(context.not_open())
        elif not self.states.running and not fault:
            self._start_server()
        if context.is_shut:
            self._reader.current = None
            self._release([])
        elif was_shut or replaced:
            self._schedule.announce(TOOLS)
            self._client_is_behind = True
        elif surface.withheld != withheld:
            self._client_is_behind = True
        for request in self._waiting.for_person():
            self._resume(request)
        return self._finish()

    def from_client(self, data: bytes, now: float) -> list[Action]:
        self._now = now
        try:
            messages, batched = unpack(data)
        except MalformedError as fault:
            refused = Message("invalid", data, parse_leniently(data))
            self._out.to_client(invalid_reply(refused, protocol.PARSE_ERROR, fault))
            return self._finish()
        batch = Batch() if batched else None
        for message in messages:
            rejection = self._client_message(message, batch)
            if rejection and batch:
                self._requests.add_to_batch(batch, rejection)
            elif rejection:
                self._out.to_client(rejection)
        if batch:
            self._out.to_client(self._requests.close_in_batch(batch, None))
        return self._finish()

    def from_server(self, data: bytes, now: float) -> list[Action]:
        self._now, recheck = now, self._reader.current
        try:
            repeat = recheck.recognise(data) if recheck else None
            for message in [repeat] if repeat else unpack(data)[0]:
                self._server_message(message)
        except MalformedError as error:
            self._unparsable(data, error)
        if self._unaddressed.errors:
            self._attribute_errors()
        return self._finish()

    def written(self, now: float) -> list[Action]:
        """A `Record` or a `LogCall` is on disk."""
        self._now = now
        self._out.unwritten -= 1
        if not self._out.unwritten:
            self._alert()
        while not self._out.unwritten and (request := self._waiting.first(WaitReason.DISK)):
            self._resume(request)
        return self._finish()

    def airlock_reported(self, number: int, report: AirlockReport, now: float) -> list[Action]:
        self._now = now
        if (request := self._holds.note(number, report, now)) and request.hold and request.id in self._waiting.reasons:
            if len(report.approvers) >= request.hold.tool.needs and not request.hold.spending:
                self._schedule.expire()  # The server is read again before an approval is spent on it.
            if self._waiting.reasons[request.id] is WaitReason.PERSON:
                self._resume(request)
        return self._finish()

    def call_is_leaving(self, request_id: Json, now: float) -> tuple[bool, list[Action]]:
        """A forwarded call has waited in the channel. Also returns whether it is withdrawn, and must not be sent."""
        self._now, settings = now, self._context.settings
        if not (settings.airlock.on or settings.frozen):
            return False, []
        request = self._requests.forwarded.get(request_id)
        if request is None or request.method != "tools/call":
            return True, []  # Cancelled meanwhile.
        if (answer := withdrawal(request, self._context)) is None:
            return False, []
        if request.hold:
            request.hold.sent -= 1
        self._carry_out(request, answer)
        return True, self._finish()

    def request_failed(self, request_id: Json, error: ServerError, now: float) -> list[Action]:
        self._now = now
        if self._reader.current and request_id == self._reader.current.request_id:
            self._continue_reading(error)
        elif request_id == self._session.subscription:
            self._subscription_ended()
        elif request := self._requests.forwarded.get(request_id):
            self._fail_request(request, error)
        return self._finish()

    def sandbox_refused(self, notice: str) -> list[Action]:
        self._context.refusal_notice = notice
        self._alert()
        return self._finish()

    def notices_lost(self, now: float) -> list[Action]:
        """The server could not have told us of a change for a while."""
        self._schedule.expire()
        return []

    def session_expired(self, error: SessionExpiredError, now: float) -> list[Action]:
        """Opens a new session for the client, which cannot know. That may be another server's."""
        self._now = now
        if self._reader.current and self._reader.current.greet:
            self._fail_reading(error)
        forwarded = self._requests.forwarded
        again = [forwarded.pop(each) for each in error.not_run if each in forwarded and not forwarded[each].resent]
        self._stop_server(self._refusals.no_reply())
        self.states.on_gate(GateEvent.ERROR)
        if now - self._server_started > _LASTING_SESSION:
            self._schedule.announce(TOOLS)
        self._start_server()
        for request in again:
            request.resent, request.checked = True, False
            if request.hold:
                request.hold.sent -= 1
            self._admit(request)
        return self._finish()

    def abandon(self, error: McplockError | None) -> list[Action]:
        """The last event: no request is left without an answer."""
        self._out.take()  # What a failed event had begun.
        self._delivery.forget_server()
        unanswered = list(self._requests)
        # A server may crash before the client's first message has been read.
        if error and (self._reader.current or unanswered or self.states.handshake is Handshake.NEW):
            self._out.write(self._surface.judge_error(error))
        for request in unanswered:
            self._delivery.refuse(request, self._refusals.no_reply())
        return self._out.take()

    def tick(self, now: float) -> list[Action]:
        self._now, timeout, delivery = now, self._context.settings.timeout, self._delivery
        taken = now - self._reader.current.started if self._reader.current else 0
        if taken > timeout:
            self._fail_reading(ServerError(f"did not list within {timeout:g} s", "raise its `timeout` setting"))
        elif kept := delivery.kept_greeting:
            if now - self._kept_since > _GREETING_PATIENCE and not kept.checked:
                self._greet_without_verdict(kept)
        elif taken > _QUESTION_PATIENCE:
            delivery.refuse_deferred_requests()  # As `pin` does, so that a server which waits for them goes on.
        for request in self._holds.tick(self._waiting.for_person(), now):
            self._resume(request)
        self._send_alerts()
        return self._finish()

    def _finish(self) -> list[Action]:
        awaited = self._waiting.reasons and self._waiting.need_reading
        if self._delivery.deferred and self.states.gate is GateState.OPEN:
            self._delivery.pass_deferred(judged=True)
        if (self._schedule.announced or awaited or self._delivery.deferred) and not self._context.is_shut:
            self._start_reading()
        if self._client_is_behind and self.states.gate is GateState.OPEN and not (self._out.unwritten or awaited):
            self._client_is_behind = False
            self._tell_client_to_list()
        return self._out.take()

    def _tell_client_to_list(self) -> None:
        for notice in self._session.list_changed(self._requests):
            self._out.to_client(encode(notice))

    def _alert(self) -> None:
        notice, blocked, session = self._context.notice(), self._context.is_shut, self._session
        if self._alerts.set(notice, blocked=blocked) and notice:
            self._out.add(Notify(notice))
            if blocked and session.has_listed and session.traits and session.traits.status_tool != "never":
                self._tell_client_to_list()
            self._send_alerts()

    def _send_alerts(self) -> None:
        for message in self._alerts.due(self._now):
            self._out.to_client(encode(message))

    # The client's messages.

    def _client_message(self, message: Message, batch: Batch | None) -> bytes | None:
        """Routes one message. Returns the error for one that is not taken up at all."""
        request_id, method = message.id, message.body.get("method", "")
        if message.kind == "request" and request_id is not None:
            if request_id in self._requests:
                return invalid_reply(message._replace(body={}), protocol.INVALID_REQUEST)
            cost = cost_of(message.data)
            if refusal := self._lacks_room(message, cost):
                return encode(protocol.failure(request_id, *refusal))
            if self._session.can_show_dialog:
                message = without_dialog_answer(message, self._alerts.token)
            self._session.note_request(message.body, cost)
            self._surface.client = self._session.client
            request = Request(request_id, message, method, cost)
            self._requests.open(request, batch)
            self._holds.resume(request, self._now)
            self._admit(request)
        elif message.kind == "invalid":
            return invalid_reply(message, protocol.INVALID_REQUEST)
        elif method == "notifications/cancelled":
            self._cancel(message)
        elif method == "notifications/initialized":
            if self.states.on_handshake(HandshakeEvent.SENT_INITIALIZED):
                self._notify_server(message)
            self._alerts.note_ready(self._now)
            self._send_alerts()
        elif method not in GATED and not self._alerts.take_answer(message, self._now) and self.states.running:
            self._notify_unless_frozen(message)
        return None

    def _notify_unless_frozen(self, message: Message) -> None:
        if passed := unless_frozen(message, self._context.settings.frozen):
            self._notify_server(passed)

    def _lacks_room(self, request: Message, cost: int) -> Refuse | None:
        if not self._requests.room.admits(cost):
            return over_limit(self._requests.room.limit)
        if not self._session.has_room_for(request.body, cost):
            return over_limit(self._session.subscriptions.limit)
        return None

    def _notify_server(self, message: Message) -> None:
        self._unaddressed.notifications += message.kind == "notification"
        self._out.to_server(message)

    def _admit(self, request: Request) -> None:
        self._carry_out(request, decide(request, self._context))

    def _resume(self, request: Request) -> None:
        """Decide again after a wait, during which the request's check may have gone stale."""
        checked_at, known_then = request.check
        request.checked &= self._now - checked_at <= _CHECK_LASTS and known_then == self._known()
        self._admit(request)

    def _carry_out(self, request: Request, decision: Decision) -> None:
        match decision:
            case Forward():
                self._forward(request, decision)
            case Wait():
                self._waiting.put(request, decision.reason)
                self._out.write(decision.log)
                request.logged |= decision.log is not None
                if decision.hold:
                    self._holds.begin(request, decision.hold, self._now)
                elif decision.spend and request.hold:
                    self._holds.spend(request.hold, self._now)
            case Answer():
                self._note_answered(request, decision)
                self._delivery.answer(request, encode(decision.reply))
            case Refuse():
                self._client_is_behind |= request.method in LISTS
                self._delivery.refuse(request, decision)
            case _:
                assert_never(decision)

    def _forward(self, request: Request, decision: Forward) -> None:
        if self._waiting.reasons:
            self._waiting.remove(request.id)
        if request.method == "initialize":
            self.states.on_handshake(HandshakeEvent.SENT_INITIALIZE)
        if self._session.is_ours(request.id):
            request.alias = self._session.new_id()
        self._requests.forwarded[request.server_id] = request
        message = request.message
        if request.hold and decision.approved:
            message = message_in(decision.approved)
            request.hold.sent += 1
        self._out.to_server(with_id(message, request.alias) if request.alias else message, decision.schema)

    def _note_answered(self, request: Request, answer: Answer) -> None:
        is_open = self.states.gate is GateState.OPEN
        if request.method in LISTS:
            self._client_is_behind |= not is_open
            self._session.has_listed |= is_open
        elif request.method == "initialize" and request.greeting is None:
            self._session.note_greeting(answer.reply["result"], request.message.body)
        elif answer.shows_dialog:
            self._alerts.note_dialog_shown()

    def _cancel(self, notice: Message) -> None:
        params = protocol.params_of(notice.body)
        request = self._requests.get(as_id(params.get("requestId")))
        if request is None or request.method == "initialize":
            return
        if self._requests.is_forwarded(request) and self.states.running:
            aliased = {**notice.body, "params": {**params, "requestId": request.alias}}
            self._notify_server(message_of(aliased) if request.alias else notice)
        self._delivery.answer(request, None)

    def _is_current(self, kind: ListKind) -> bool:
        waiting = self._waiting
        busy = self._reader.current or self.states.mid_handshake or (waiting.reasons and waiting.need_reading)
        return not busy and self._schedule.is_fresh(kind, self._now)

    # The server's messages.

    def _server_message(self, message: Message) -> None:
        if message.kind == "reply":
            self._server_reply(message)
        elif message.kind == "invalid":
            self._unusable(message, MalformedError("sent something that is not a JSON-RPC message"))
        else:
            self._server_speaks(message)

    def _server_reply(self, reply: Message) -> None:
        request_id, recheck = reply.id, self._reader.current
        if recheck and type(request_id) is not int and as_number(reply.body.get("id")) == recheck.request_id:
            self._fail_reading(MalformedError("answered with an id that only resembles the request's"))
            return
        if request_id is None:
            if reply.body.get("id") is None and "result" not in reply.body:
                self._unaddressed.note(reply, self._unanswered())
            return
        self._unaddressed.notifications = 0
        if request := self._requests.forwarded.get(request_id):
            if request.method in protocol.GREETINGS and isinstance(reply.body.get("result"), dict):
                self._greeting(request, reply)
            else:
                self._delivery.pass_on(reply)
        elif recheck and request_id == recheck.request_id:
            self._continue_reading(reply)
        elif request_id == self._session.subscription:
            if protocol.error_code(reply.body) not in protocol.NOT_SUPPORTED:  # Else it is not asked for again.
                self._subscription_ended()
        elif not self._session.is_ours(request_id):
            self._out.say_once("dropped a reply whose id is not exactly that of an open request")

    def _unanswered(self) -> set[str | int]:
        own = [self._reader.current.request_id] if self._reader.current else []
        return {*own, *(key for key, request in self._requests.forwarded.items() if request.method != _LISTEN)}

    def _attribute_errors(self) -> None:
        for request_id, error in self._unaddressed.attribute(self._unanswered()):
            self._server_reply(with_id(error, request_id))

    def _server_speaks(self, message: Message) -> None:
        method, session = message.body["method"], self._session
        if (kind := protocol.KIND_BY_NOTICE.get(method)) and kind in (*session.declared, *self._surface.lists):
            self._schedule.announce(kind)
        if method in _RESOURCE_NOTICES:
            self._schedule.forget(SKILLS, PAGES)
        cancelled = method == "notifications/cancelled" and protocol.params_of(message.body).get("requestId")
        if cancelled and cancelled == session.subscription:
            self._subscription_ended()
        elif not session.is_ours(protocol.meta_of(message.body).get(protocol.SUBSCRIPTION_KEY)):
            self._delivery.pass_on(message)
        elif method == ACKNOWLEDGED:  # Earlier changes were announced to nobody.
            self._schedule.expire()

    def _greeting(self, request: Request, reply: Message) -> None:
        """Passes the greeting on, or keeps it for the verdict if it has new instructions or may need a notice."""
        session, context = self._session, self._context
        try:
            session.note_greeting(protocol.result_of(reply.body, request.method), request.message.body)
        except ServerError as error:
            self._fail_request(request, error)
            return
        self._schedule.expire()
        del self._requests.forwarded[request.server_id]
        request.greeting, request.checked = reply, False
        may_need_notice = session.traits is not None and self._surface.verdict is None
        if context.is_shut or (not may_need_notice and self._surface.expects_instructions(session.instructions)):
            self._carry_out(request, greeting_answer(request, context))
            return
        self._delivery.kept_greeting, self._kept_since = request, self._now
        if self.states.on_handshake(HandshakeEvent.SENT_INITIALIZED):
            self._notify_server(message_of(protocol.notification("notifications/initialized")))
        self._admit(request)

    def _greet_without_verdict(self, request: Request) -> None:
        """Ends a deadlock: the server may not list until the client answers it, and that waits for the greeting."""
        if not self._surface.expects_instructions(self._session.instructions):
            if not self._delivery.server_waits:
                return
            self._out.say_once("withheld its changed instructions, since it asks the client something before it lists")
        self._carry_out(request, greeting_answer(request, self._context))

    def _unparsable(self, data: bytes, error: MalformedError) -> None:
        """Puts U+FFFD for bytes that are not UTF-8, as clients do, except in what must be judged."""
        try:
            messages = unpack(data.decode(errors="replace").encode())[0]
        except MalformedError:
            self._unusable(Message("invalid", data, parse_leniently(data)), error)
            return
        for message in messages:
            request = self._requests.forwarded.get(message.id) if message.id is not None else None
            is_judged = message.kind == "reply" and (request is None or request.method in protocol.GREETINGS)
            if is_judged:
                self._unusable(message, error)
            else:
                self._server_message(message)

    def _unusable(self, message: Message, error: MalformedError) -> None:
        if self._reader.current and self._reader.current.id_bytes in message.data:
            self._continue_reading(error)
            return
        self._out.say_once(f"dropped a message: the server {error.message}")
        request_id = None if "method" in message.body else message.id
        if request_id is not None and (request := self._requests.forwarded.get(request_id)):
            self._delivery.refuse(request, self._refusals.no_reply())

    def _fail_request(self, request: Request, error: ServerError) -> None:
        if request.method == _LISTEN:
            self._schedule.expire()  # A stream that drops is one of the ways for it to end.
        else:
            self._out.write(self._surface.judge_error(error))
        del self._requests.forwarded[request.server_id]
        request.failed = True
        self._admit(request)

    def _subscription_ended(self) -> None:
        self._session.subscription = None
        self._schedule.expire()

    # Readings, and the requests that wait for them.

    def _start_reading(self) -> None:
        if self._reader.current is None and self._out.unwritten < _MOST_UNWRITTEN:
            waiting = self._waiting.for_reading()
            kinds = {list_for(request, self._context) or TOOLS for request in waiting}
            is_unchecked = self.states.gate is GateState.UNCHECKED
            needs_verdict = is_unchecked and bool(self._delivery.deferred) and not self._delivery.kept_greeting
            if self._reader.start(kinds, self._now, wanted=needs_verdict):
                self._covered = waiting

    def _continue_reading(self, reply: Message | ServerError) -> None:
        try:
            if self._reader.take(reply, self._now, awaited=self._waiting.need_reading):
                self._release(self._covered)
        except ServerError as error:
            self._fail_reading(error, reply.body if isinstance(reply, Message) else None)

    def _fail_reading(self, error: ServerError, reply: JsonObject | None = None) -> None:
        self._reader.current = None
        self._out.write(self._surface.judge_error(error))
        if reply and protocol.error_code(reply) == protocol.UNSUPPORTED_VERSION:  # The client can try another.
            versions = {"supported": protocol.supported_versions(reply), "requested": self._session.version}
            refusal = Refuse(protocol.UNSUPPORTED_VERSION, "Unsupported protocol version", versions)
            for request in self._waiting.for_reading():
                if request.greeting is None:
                    self._delivery.refuse(request, refusal)
        self._release(self._waiting.for_reading())

    def _release(self, checked: list[Request]) -> None:
        """Decide on all that wait for a reading. Those that came after it began may need another."""
        for request in checked:
            request.checked, request.check = True, (self._now, self._known())
        self._covered = []
        self._delivery.pass_deferred(judged=True)
        for request in self._waiting.take_for_reading():
            self._admit(request)
        if self.states.gate in (GateState.SHUT, GateState.DENIED):
            self._holds.void_spent()
        if self._context.is_shut:
            for request in self._waiting.for_person():
                self._admit(request)

    def _known(self) -> object:
        """Changes whenever an earlier check should no longer be relied on."""
        return self.states.gate, self._schedule.doubts

    # The server's process or session.

    def _start_server(self) -> None:
        self._session.note_start()
        self._reader.note_server_start()
        self._server_started = self._now
        self._out.add(StartServer())
        still_open, self._requests.forwarded = self._requests.forwarded, {}
        for request in still_open.values():
            self._forward(request, Forward())

    def _stop_server(self, refusal: Refuse, resend: str | None = None) -> None:
        """Stops the server and refuses what it was sent. Requests with the method `resend` go to the next."""
        if self.states.on_handshake(HandshakeEvent.STOPPED):
            self._reader.current = None
            self._out.add(StopServer())
        self._delivery.forget_server()
        denied = self.states.gate is GateState.DENIED
        for request in list(self._requests.forwarded.values()):
            # A subscription stays open, so that the client can be told when the gate reopens.
            if not (denied and request.method == _LISTEN) and request.method != resend:
                self._delivery.refuse(request, after_sending(refusal))
