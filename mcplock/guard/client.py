"""The client's open requests, and the limits on what is kept for it. A reply reaches it only through here, once."""

from collections.abc import Container, Hashable, Iterable, Iterator
from typing import NamedTuple

from mcplock.core import protocol
from mcplock.core.jsontext import parsed_size
from mcplock.core.limits import MAX_BYTES
from mcplock.guard.actions import HeldTool
from mcplock.guard.messages import Message, RequestId, message_of

MIB = 1024 * 1024

# An ordinary request is smaller. Only their number limits those, so that a few large ones shut no others out.
_SMALL = 8 * 1024
_MOST_ERROR_BYTES = 8 * MIB


def cost_of(message: bytes) -> int:
    """The memory that a message takes, both as it came and parsed."""
    return len(message) + parsed_size(message)


class Room:
    """Counts what is kept against a limit. One thing alone may be as large as any message."""

    def __init__(self, most: int, most_bytes: int, what: str) -> None:
        self.limit = f"{most:,} {what}, or {most_bytes // MIB} MiB of them"
        self._most, self._most_bytes = most, most_bytes
        self._costs: dict[Hashable, int] = {}
        self._used = 0

    @property
    def is_full(self) -> bool:
        return len(self._costs) >= self._most or self._used >= self._most_bytes

    def admits(self, cost: int) -> bool:
        return not self.is_full or (cost <= _SMALL and len(self._costs) < self._most)

    def take(self, key: Hashable, cost: int) -> None:
        self._used += cost - self._costs.get(key, 0)
        self._costs[key] = cost

    def release(self, key: Hashable) -> None:
        self._used -= self._costs.pop(key, 0)


class AirlockReport(NamedTuple):
    """All that is known of a held call's request."""

    request_id: str | None = None
    # The different people whose signatures were verified.
    approvers: tuple[str, ...] = ()
    # Why the call will not run, in our own words.
    refusal: str | None = None
    # Once the approvals are spent: the request to send, and its payload's digest.
    approved: bytes | None = None
    payload_digest: str | None = None


class Hold:
    """A call's way through the airlock."""

    def __init__(self, number: int, tool: HeldTool, deadline: float) -> None:
        self.number, self.tool, self.deadline = number, tool, deadline
        self.report = AirlockReport()
        self.spending = self.timed_out = self.is_void = False
        # How many of its rounds may have reached the server.
        self.sent = 0
        self.progress = 0
        self.spent_at = 0.0

    @property
    def waits_for_person(self) -> bool:
        return self.report.request_id is not None and len(self.report.approvers) < self.tool.needs


class Request:
    def __init__(self, request_id: RequestId, message: Message, method: str, cost: int) -> None:
        """`cost` is the memory that it takes."""
        self.id, self.message, self.method, self.cost = request_id, message, method, cost
        # The server's reply to `initialize` or `server/discover`, while it is kept from the client.
        self.greeting: Message | None = None
        # Whether a reading has ended that began after the request came.
        self.checked = False
        # When that was, and what was known then.
        self.check: tuple[float, object] = (0.0, None)
        self.logged = self.resent = False
        self.hold: Hold | None = None
        # Whether it was sent, and the exchange broke off.
        self.failed = False
        # The id that the server knows it by, if the guard was using the client's.
        self.alias: int | None = None

    @property
    def server_id(self) -> RequestId:
        return self.alias or self.id


class Batch:
    """Requests whose replies go back together. `open` starts at one, so that none go back while it is unpacked."""

    def __init__(self) -> None:
        self.open = 1
        self.replies: list[bytes] = []


class OpenRequests:
    def __init__(self) -> None:
        self._open: dict[RequestId, tuple[Request, Batch | None]] = {}
        # Those that the server has been given and may therefore answer, by the id that it knows.
        self.forwarded: dict[RequestId, Request] = {}
        self.room = Room(10_000, 128 * MIB, "open requests")
        # Of the replies that wait for the rest of their batch.
        self._batched_bytes = 0

    def __contains__(self, request_id: object) -> bool:
        return request_id in self._open

    def __iter__(self) -> Iterator[Request]:
        return iter([request for request, _ in self._open.values()])

    def get(self, request_id: RequestId | None) -> Request | None:
        return self._open[request_id][0] if request_id is not None and request_id in self._open else None

    def is_forwarded(self, request: Request) -> bool:
        return self.forwarded.get(request.server_id) is request

    def open(self, request: Request, batch: Batch | None) -> None:
        self._open[request.id] = request, batch
        self.room.take(request.id, request.cost)
        if batch:
            batch.open += 1

    def close(self, request: Request, reply: bytes | None) -> bytes | None:
        """What to send the client now, if anything. `reply` is None for a cancelled request."""
        if self.is_forwarded(request):
            del self.forwarded[request.server_id]
        _, batch = self._open.pop(request.id)
        self.room.release(request.id)
        return self.close_in_batch(batch, reply) if batch else reply

    def overfills_batch(self, request: Request) -> bool:
        return self._batched_bytes > MAX_BYTES and self._open[request.id][1] is not None

    def add_to_batch(self, batch: Batch, reply: bytes) -> None:
        batch.replies.append(reply)
        self._batched_bytes += len(reply)

    def close_in_batch(self, batch: Batch, reply: bytes | None) -> bytes | None:
        """All the batch's replies, once this was the last."""
        batch.open -= 1
        if reply:
            self.add_to_batch(batch, reply)
        if batch.open or not batch.replies:
            return None
        self._batched_bytes -= sum(map(len, batch.replies))
        return b"[" + b",".join(batch.replies) + b"]"


class UnaddressedErrors:
    """Works out which requests a server's errors with a null id are about. A wrong guess would fail a running call."""

    def __init__(self) -> None:
        # Sent since the server's last reply. Some servers answer each that they do not know with such an error.
        self.notifications = 0
        self.errors: list[Message] = []
        self._candidates: set[RequestId] = set()
        self._bytes = 0

    def note(self, error: Message, unanswered: Iterable[RequestId]) -> None:
        if self.notifications:
            self.notifications -= 1
        elif len(self.errors) < len(candidates := self._candidates.union(unanswered)):
            self._bytes += cost_of(error.data)
            self.errors.append(_without_text(error) if self._bytes > _MOST_ERROR_BYTES else error)
            self._candidates = candidates

    def attribute(self, unanswered: Container[RequestId]) -> list[tuple[RequestId, Message]]:
        """Pairs each error with a request, once as many of the candidates are unanswered as there are errors."""
        self._candidates = {request_id for request_id in self._candidates if request_id in unanswered}
        if len(self._candidates) > len(self.errors):
            return []
        pairs = list(zip(self._candidates, self.errors, strict=False))
        self.errors, self._candidates, self._bytes = [], set(), 0
        return pairs


def _without_text(error: Message) -> Message:
    code = protocol.error_code(error.body) or protocol.INTERNAL_ERROR
    return message_of(protocol.failure(None, code, "mcplock: the server's error was too large to keep"))
