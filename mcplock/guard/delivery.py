"""The way to the client. A server's message is passed on, stripped of its text, deferred or withheld."""

from collections.abc import Callable

from mcplock.core import protocol
from mcplock.core.jsontext import encode, parsed_size
from mcplock.core.limits import MAX_BYTES, MAX_BYTES_TEXT
from mcplock.core.protocol import SKILLS, ListKind
from mcplock.guard.calls import Context, Queues
from mcplock.guard.client import OpenRequests, Request
from mcplock.guard.holds import Holds
from mcplock.guard.messages import Message, message_of, with_id
from mcplock.guard.replies import Refuse, after_sending, bare_message, bare_reply, has_short_id, over_limit
from mcplock.guard.screening import screened
from mcplock.guard.state import GateState, HandshakeEvent

_MOST_DEFERRED = 1000
# One alone may be as large as any message.
_MOST_DEFERRED_BYTES = MAX_BYTES // 8
# A server that reads nothing would otherwise have our refusals pile up.
_MOST_REFUSALS = 1000


class Delivery:
    def __init__(
        self, context: Context, requests: OpenRequests, waiting: Queues, holds: Holds, doubt: Callable[[ListKind], None]
    ) -> None:
        """`doubt` has a list read again."""
        # The client's greeting, while the reply to it is kept back.
        self.kept_greeting: Request | None = None
        # What waits for a verdict, or for the client to get that reply.
        self.deferred: list[Message] = []
        self._context, self._requests, self._waiting = context, requests, waiting
        self._holds, self._doubt = holds, doubt
        self._deferred_bytes = 0
        self._refusals_left = _MOST_REFUSALS

    @property
    def server_waits(self) -> bool:
        return any(message.kind == "request" for message in self.deferred)

    def forget_server(self) -> None:
        self._take_deferred()
        self._refusals_left = _MOST_REFUSALS

    def answer(self, request: Request, reply: bytes | None) -> None:
        """Closes a request with its reply, which is None for a cancelled one."""
        if request.method == "initialize":
            self._context.states.on_handshake(HandshakeEvent.DECLINED)  # Changes nothing once the server has accepted.
        if request.hold:
            self._holds.end(request, None)
        if self._waiting.reasons:
            self._waiting.remove(request.id)
        self._context.actions.answered_bytes += len(reply or b"")
        if reply and self._requests.overfills_batch(request):
            refusal = over_limit(f"{MAX_BYTES_TEXT} of replies that wait in batches")
            reply = encode(protocol.failure(request.id, *after_sending(refusal)))
        self._context.actions.to_client(self._requests.close(request, reply))
        if request is self.kept_greeting:
            self.kept_greeting = None
            self.pass_deferred(judged=request.checked)

    def refuse(self, request: Request, refusal: Refuse) -> None:
        self.answer(request, encode(protocol.failure(request.id, *refusal)))

    def pass_on(self, message: Message, *, judged: bool = False) -> None:
        """The one way for a server's message to the client. `judged`: it has waited for a verdict already."""
        request_id = message.id if message.kind == "reply" else None
        request = self._requests.forwarded.get(request_id) if request_id is not None else None
        if message.kind == "reply" and request is None:
            return  # Cancelled while it was deferred.
        if self.kept_greeting and request is None:
            self._keep_back(message)
            return
        # A server that refuses the handshake can never be judged, and its reason is all that a person has to go on.
        declines = request and request.method in protocol.GREETINGS and not self._context.is_shut
        if self._context.states.gate is not GateState.OPEN and not declines:
            bare = bare_reply(message, request.method) if request else bare_message(message)
            if bare is None:
                self._keep_back(message, for_good=judged or self._context.is_shut)
                return
            message = message_of(bare)
        if self._context.surface.resources.checks_any:
            if (passed := screened(message, request, self._context)) is None:
                assert request
                self._doubt(SKILLS)  # If the skill has changed, that is for a verdict to say.
                self.refuse(request, self._context.refusals.not_judged())
                return
            message = passed
        if self._holds.tasks.followed:
            self._holds.tasks.note(message, request)
        if request is None:
            self._context.actions.to_client(message.data)
            return
        if request.hold:
            self._holds.end(request, message)
        if self._context.alerts.owes_result and request.method == "tools/call":
            message = self._context.alerts.added_to(message)
        self.answer(request, (with_id(message, request.id) if request.alias else message).data)

    def _keep_back(self, message: Message, *, for_good: bool = False) -> None:
        """Defers a message if it may yet pass and there is room, and otherwise withholds it."""
        if for_good or len(self.deferred) >= _MOST_DEFERRED or self._deferred_bytes > _MOST_DEFERRED_BYTES:
            self._withhold(message)
        else:
            self.deferred.append(message)
            self._deferred_bytes += parsed_size(message.data)

    def _take_deferred(self) -> list[Message]:
        messages, self.deferred, self._deferred_bytes = self.deferred, [], 0
        return messages

    def refuse_deferred_requests(self) -> None:
        for message in self._take_deferred():
            self._keep_back(message, for_good=message.kind == "request")

    def pass_deferred(self, *, judged: bool) -> None:
        if self.deferred and not self.kept_greeting:
            for message in self._take_deferred():
                self.pass_on(message, judged=judged)

    def _withhold(self, message: Message) -> None:
        refusal, request_id = self._context.not_open(), message.id
        if message.kind == "reply" and request_id is not None:
            self.refuse(self._requests.forwarded[request_id], after_sending(refusal))
        elif message.kind == "request" and has_short_id(message) and self._refusals_left:
            self._refusals_left -= 1
            self._context.actions.send_own(protocol.failure(request_id, *refusal))
