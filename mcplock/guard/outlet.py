"""Collects the gate's actions, and words the replies that are the guard's own."""

from mcplock.core import protocol
from mcplock.core.jsontext import Json, JsonObject, encode
from mcplock.core.protocol import Pager
from mcplock.guard.actions import Action, Say, ToClient, ToServer
from mcplock.guard.ledger import Ledger
from mcplock.guard.messages import Message, RequestId, without_lookalikes
from mcplock.guard.refusals import Refusal

_MOST_DEFERRED = 1000


class Outlet:
    def __init__(self) -> None:
        self.ledger = Ledger()
        # The client's `initialize`, until it is answered.
        self.initializing: RequestId | None = None
        # Whether a request of the server's is among what is deferred.
        self.server_waits = False
        self._actions: list[Action] = []
        self._deferred: list[bytes] = []
        self._said: set[str] = set()

    def add(self, *actions: Action) -> None:
        self._actions += actions

    def take(self) -> list[Action]:
        actions, self._actions = self._actions, []
        return actions

    def answer(self, request_id: RequestId, reply: bytes) -> None:
        self.to_client(self.ledger.close(request_id, reply))
        if request_id == self.initializing:
            self._actions += map(ToClient, self._deferred)
            self.initializing, self._deferred, self.server_waits = None, [], False

    def refuse(self, request_id: RequestId, refusal: Refusal, data: Json = None) -> None:
        self.answer(request_id, encode(protocol.failure(request_id, *refusal, data)))

    def defer(self, message: Message) -> None:
        """Keep a server's message until the client has the reply to `initialize`."""
        if len(self._deferred) < _MOST_DEFERRED:
            self._deferred.append(message.data)
            self.server_waits |= message.kind == "request"

    def to_client(self, data: bytes | None) -> None:
        if data:
            self._actions.append(ToClient(data))

    def to_server(self, message: Message, schema: Json = None) -> None:
        self._actions.append(ToServer(message.data, message.body, schema))

    def send(self, own: JsonObject) -> None:
        self._actions.append(ToServer(encode(own), own))

    def say(self, note: str) -> None:
        if note not in self._said:
            self._said.add(note)
            self._actions.append(Say(note))


def invalid_reply(message: Message, code: int) -> bytes:
    request_id = message.id if "method" in message.body else None
    return encode(protocol.failure(request_id, code, "mcplock: not one unambiguous JSON-RPC message with an unused id"))


def list_reply(request: Message, judged: Pager, items: list[JsonObject]) -> JsonObject:
    """The whole list as one page, with whatever else the server put on its first."""
    if not judged.first_result:
        return protocol.failure(request.id, protocol.METHOD_NOT_FOUND, "Method not found")
    if protocol.params_of(request.body).get("cursor"):
        return protocol.failure(request.id, protocol.INVALID_PARAMS, "Invalid cursor")
    result = without_lookalikes(judged.first_result, judged.kind.member, "nextCursor")
    result.pop("nextCursor", None)
    return protocol.success(request.id, result | {judged.kind.member: items})
