"""What the client and the server have told each other, so that the guard can speak as that client."""

import math
from collections.abc import Container, Iterable
from typing import Literal, NamedTuple

from mcplock.core import protocol
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.protocol import LIST_KINDS, SUBSCRIPTION_KEY, ListKind
from mcplock.guard.client import MIB, Request, Room
from mcplock.guard.state import Handshake, HandshakeEvent, States

_IDENTITY_KEYS = (protocol.VERSION_KEY, protocol.CAPABILITIES_KEY, protocol.CLIENT_KEY)
_LONGEST_NAME = 80
_SETUP_METHODS = ("resources/subscribe", "resources/unsubscribe", "logging/setLevel")
# Some servers take only integer ids, and only 32 bits. Ours have ten digits, far from those that clients count up.
_LOWEST_ID, _ID_RANGE = 1_000_000_000, 500_000_000


class ClientTraits(NamedTuple):
    # When a blocked list is answered with the status tool in place of an error.
    status_tool: Literal["always", "after-first-list", "never"]
    # It keeps its first list for the whole conversation.
    lists_once: bool = False
    shows_dialogs: bool = False
    shows_logs: bool = False
    hides_failed_calls: bool = False
    # Seconds after which it gives up on a call, unless it is configured otherwise.
    call_timeout: float = math.inf


# tests/clients holds this table to the real programs. A client that is not in it gets only errors.
KNOWN_CLIENTS = {
    # Shows a failed list in /mcp, and lists again when told to.
    "claude-code": ClientTraits("never", shows_dialogs=True),
    # These two end a server whose first list fails.
    "codex-mcp-client": ClientTraits("always", lists_once=True, shows_dialogs=True, shows_logs=True, call_timeout=300),
    "opencode": ClientTraits("always", call_timeout=60),
    # Reports a first list that fails. After a later one it silently keeps the old tools.
    "gemini-cli-mcp-client": ClientTraits("after-first-list", hides_failed_calls=True, call_timeout=600),
}


class Session:
    def __init__(self, states: States, nonce: str, clients_ids: Container[object]) -> None:
        self.capabilities: JsonObject = {}
        self.instructions: Json = None
        # Parameters that each request of the 2026 era carries; empty in the earlier era.
        self.envelope: JsonObject = {}
        self.subscription: int | None = None
        self.client: str | None = None
        self.traits: ClientTraits | None = None
        self.can_show_dialog = False
        # Whether the client has been given the server's tools.
        self.has_listed = False
        self._states = states
        # The parameters of the client's `initialize`, once it has been accepted.
        self._initialize: JsonObject | None = None
        # The client's requests that set something up for the session, by what each is about.
        self._setup_requests: dict[str, JsonObject] = {}
        self.subscriptions = Room(10_000, 32 * MIB, "resource subscriptions")
        self._clients_ids = clients_ids
        self._first_id = self._next_id = _LOWEST_ID + int(nonce, 16) % _ID_RANGE

    def new_id(self) -> int:
        self._next_id += 1
        while self._next_id in self._clients_ids:
            self._next_id += 1
        return self._next_id

    def is_ours(self, request_id: Json) -> bool:
        return type(request_id) is int and self._first_id < request_id <= self._next_id

    @property
    def version(self) -> Json:
        return as_object(self.envelope.get("_meta")).get(protocol.VERSION_KEY)

    @property
    def declared(self) -> list[ListKind]:
        return protocol.declared_kinds(self.capabilities)

    def has_room_for(self, request: JsonObject, cost: int) -> bool:
        if request["method"] not in _SETUP_METHODS or request["method"] == "resources/unsubscribe":
            return True
        return self.subscriptions.admits(cost) or _about(request) in self._setup_requests

    def note_request(self, request: JsonObject, cost: int) -> None:
        method, params = request["method"], protocol.params_of(request)
        if method in _SETUP_METHODS:
            about = _about(request)
            self._setup_requests[about] = request
            self.subscriptions.take(about, cost)
            if method == "resources/unsubscribe":
                del self._setup_requests[about]
                self.subscriptions.release(about)
        if method == "initialize":
            self._note_client(params.get("clientInfo"), params.get("capabilities"))
        elif self._initialize is None and protocol.VERSION_KEY in (meta := as_object(params.get("_meta"))):
            self.envelope = {"_meta": {key: meta[key] for key in _IDENTITY_KEYS if key in meta}}
            self._note_client(meta.get(protocol.CLIENT_KEY), meta.get(protocol.CAPABILITIES_KEY))

    def _note_client(self, info: Json, capabilities: Json) -> None:
        name = as_object(info).get("name")
        if isinstance(name, str):
            self.client, self.traits = name[:_LONGEST_NAME], KNOWN_CLIENTS.get(name)
        can_ask = "elicitation" in as_object(capabilities)
        self.can_show_dialog = bool(can_ask and self.traits and self.traits.shows_dialogs)

    def note_greeting(self, greeting: JsonObject, request: JsonObject) -> None:
        """The client's `initialize` or `server/discover` has been accepted."""
        if request["method"] != "initialize":
            self.note_own_greeting(greeting)
            return
        self._keep(greeting)
        self._initialize, self.envelope = protocol.params_of(request), {}
        self._states.on_handshake(HandshakeEvent.ACCEPTED)

    def note_own_greeting(self, greeting: JsonObject) -> None:
        self._keep(greeting)
        self._states.on_handshake(HandshakeEvent.COMPLETED)

    def _keep(self, greeting: JsonObject) -> None:
        self.capabilities, self.instructions = as_object(greeting.get("capabilities")), greeting.get("instructions")

    def note_start(self) -> None:
        self.subscription = None
        self._states.on_handshake(HandshakeEvent.STARTED if self._initialize is None else HandshakeEvent.STARTED_AGAIN)

    def rest_of_handshake(self) -> list[JsonObject]:
        """What follows an `initialize` that the guard has repeated for the client."""
        again = [{**request, "id": self.new_id()} for request in self._setup_requests.values()]
        return [protocol.notification("notifications/initialized"), *again]

    def greeting_due(self, *, afresh: bool) -> tuple[str, JsonObject] | None:
        """The method and parameters to greet with. Only in the 2026 era can a greeted server be asked again."""
        handshake = self._states.handshake
        if self.envelope:
            return ("server/discover", self.envelope) if afresh or handshake is not Handshake.READY else None
        return ("initialize", self._initialize or {}) if handshake is Handshake.RESTARTED else None

    def subscribe(self) -> list[JsonObject]:
        """The request to hear of changes, if one is due. In the 2026 era a server tells only those who listen."""
        if not self.envelope or self.subscription is not None:
            return []
        self.subscription = self.new_id()
        wanted = {kind.subscription: True for kind in LIST_KINDS}
        return [protocol.request(self.subscription, "subscriptions/listen", {**self.envelope, "notifications": wanted})]

    def list_changed(self, open_requests: Iterable[Request]) -> list[JsonObject]:
        """How to tell the client that its lists have changed."""
        kinds = [kind for kind in self.declared if kind in LIST_KINDS]
        if not self.envelope:
            return [protocol.notification(kind.notice) for kind in kinds] if self._initialize is not None else []
        return [
            protocol.notification(kind.notice, {"_meta": {SUBSCRIPTION_KEY: request.id}})
            for request in open_requests
            if request.method == "subscriptions/listen"
            for kind in kinds
            if as_object(protocol.params_of(request.message.body).get("notifications")).get(kind.subscription)
        ]


def _about(request: JsonObject) -> str:
    return repr(protocol.params_of(request).get("uri"))
