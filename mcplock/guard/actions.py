"""What the gate asks the relay to do."""

from typing import Literal, NamedTuple

from mcplock.core.errors import McplockError
from mcplock.core.jsontext import Json, JsonObject, encode
from mcplock.core.surface import Reading, ToolPin
from mcplock.core.verdict import Expectation, Verdict
from mcplock.guard.messages import Message


class ToClient(NamedTuple):
    data: bytes


class ToServer(NamedTuple):
    data: bytes
    message: JsonObject
    schema: Json = None


class Record(NamedTuple):
    """Write down a verdict that differs from the last one, then call `Gate.written`."""

    expectation: Expectation
    verdict: Verdict
    reading: Reading | None = None
    error: McplockError | None = None
    # The name that the client gave, once it has.
    client: str | None = None


class LogCall(NamedTuple):
    """Log a call that is about to be sent, then call `Gate.written`."""

    tool: str
    tool_digest: str
    # The request as the server will get it.
    data: bytes
    # Of a held call, whose arguments are logged only by their salted digest.
    payload_digest: str | None = None


class HeldTool(NamedTuple):
    """What a held call calls, and how many people must approve."""

    name: str
    live: ToolPin
    is_pinned: bool
    # The digest of its pinned description.
    description: str | None
    needs: int
    # For how many seconds a grant may stand in for an approval.
    max_grant: int


class HoldCall(NamedTuple):
    """Find or make the call's request, and report on it through `Gate.airlock_reported` until the hold ends."""

    number: int
    tool: HeldTool
    data: bytes
    # The pinned description as JSON, if the server still gives it.
    description: bytes | None
    client: str | None


class SpendApproval(NamedTuple):
    number: int


class EndHold(NamedTuple):
    """Close a held call's request. `reply` is the server's, if it was seen."""

    number: int
    outcome: Literal["unknown", "ok", "error", "not-sent"]
    reply: bytes | None = None
    # A task may be called completed before its result shows an error.
    may_change: bool = False


class Say(NamedTuple):
    note: str


class Notify(NamedTuple):
    """Show a desktop notification."""

    notice: str


class StartServer(NamedTuple):
    """Start the server, or connect to it."""


class StopServer(NamedTuple):
    """End the server, or its session."""


AirlockAction = HoldCall | SpendApproval | EndHold
Action = AirlockAction | ToClient | ToServer | Record | LogCall | Say | Notify | StartServer | StopServer


class Actions:
    """Collects the actions of one event."""

    def __init__(self) -> None:
        # Records and logged calls that are not on disk yet.
        self.unwritten = 0
        # Of the replies that this event has brought, those that wait in a batch included.
        self.answered_bytes = 0
        self._actions: list[Action] = []
        self._said: set[str] = set()

    def take(self) -> list[Action]:
        actions, self._actions, self.answered_bytes = self._actions, [], 0
        return actions

    def add(self, action: AirlockAction | Notify | StartServer | StopServer) -> None:
        self._actions.append(action)

    def write(self, entry: Record | LogCall | None) -> None:
        if entry:
            self.unwritten += 1
            self._actions.append(entry)

    def to_client(self, data: bytes | None) -> None:
        if data:
            self._actions.append(ToClient(data))

    def to_server(self, message: Message, schema: Json = None) -> None:
        self._actions.append(ToServer(message.data, message.body, schema))

    def send_own(self, message: JsonObject) -> None:
        self._actions.append(ToServer(encode(message), message))

    def say_once(self, note: str) -> None:
        if note not in self._said:
            self._said.add(note)
            self._actions.append(Say(note))
