"""What the client and the server have told each other, so that the guard can speak as that client."""

import itertools

from mcplock.core import protocol
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.protocol import LIST_KINDS, SUBSCRIPTION_KEY, ListKind
from mcplock.guard.messages import Message

_IDENTITY_KEYS = (protocol.VERSION_KEY, protocol.CAPABILITIES_KEY, protocol.CLIENT_KEY)


class Session:
    def __init__(self, nonce: str) -> None:
        self.capabilities: JsonObject = {}
        self.instructions: Json = None
        # Parameters that each request of the 2026 era carries; empty in the earlier era.
        self.envelope: JsonObject = {}
        self.greeted = False
        self.initialized = False
        self.subscription: str | None = None
        self._initialize: JsonObject | None = None
        # The client's requests that set something up for the session, by what each is about.
        self._standing_requests: dict[str, JsonObject] = {}
        self._prefix = f"mcplock-{nonce}-"
        self._numbers = itertools.count(1)

    def new_id(self) -> str:
        return f"{self._prefix}{next(self._numbers):012d}"

    def is_ours(self, request_id: Json) -> bool:
        return isinstance(request_id, str) and request_id.startswith(self._prefix)

    @property
    def version(self) -> Json:
        return as_object(self.envelope.get("_meta")).get(protocol.VERSION_KEY)

    @property
    def awaits_handshake(self) -> bool:
        """The server was started again, and has yet to get the client's `initialize` from us."""
        return self._initialize is not None and not self.greeted

    @property
    def declared(self) -> list[ListKind]:
        return protocol.declared_kinds(self.capabilities)

    def note_request(self, request: JsonObject) -> None:
        meta, method = protocol.meta_of(request), request["method"]
        if method in ("resources/subscribe", "resources/unsubscribe", "logging/setLevel"):
            about = repr(protocol.params_of(request).get("uri"))
            self._standing_requests[about] = request
            if method == "resources/unsubscribe":
                del self._standing_requests[about]
        if protocol.VERSION_KEY in meta and self._initialize is None:
            self.envelope = {"_meta": {key: meta[key] for key in _IDENTITY_KEYS if key in meta}}

    def note_greeting(self, greeting: JsonObject, request: JsonObject | None = None) -> None:
        self.capabilities, self.instructions = as_object(greeting.get("capabilities")), greeting.get("instructions")
        self.greeted = True
        if request and request["method"] == "initialize":
            self._initialize, self.envelope = protocol.params_of(request), {}

    def note_restart(self) -> None:
        self.greeted, self.subscription = False, None

    def restored(self) -> list[JsonObject]:
        """What completes a handshake that the guard repeats for the client."""
        again = [{**request, "id": self.new_id()} for request in self._standing_requests.values()]
        return [protocol.notification("notifications/initialized"), *again]

    def greeting_due(self, *, afresh: bool) -> tuple[str, JsonObject] | None:
        """Only in the 2026 era can a running server be asked for its instructions again."""
        if self.envelope:
            return ("server/discover", self.envelope) if afresh or not self.greeted else None
        return ("initialize", self._initialize) if self._initialize is not None and not self.greeted else None

    def subscribe(self) -> list[JsonObject]:
        """In the 2026 era a server announces changes only to those who listen."""
        if not self.envelope or self.subscription is not None:
            return []
        self.subscription = self.new_id()
        wanted = {kind.subscription: True for kind in LIST_KINDS}
        return [protocol.request(self.subscription, "subscriptions/listen", {**self.envelope, "notifications": wanted})]

    def notices(self, open_requests: list[Message]) -> list[JsonObject]:
        """How to tell the client that its lists have changed."""
        kinds = self.declared
        if not self.envelope:
            return [protocol.notification(kind.notice) for kind in kinds] if self.initialized else []
        return [
            protocol.notification(kind.notice, {"_meta": {SUBSCRIPTION_KEY: request.id}})
            for request in open_requests
            if request.body["method"] == "subscriptions/listen"
            for kind in kinds
            if as_object(protocol.params_of(request.body).get("notifications")).get(kind.subscription)
        ]
