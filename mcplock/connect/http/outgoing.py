"""Messages on their way to a server, and the limits on them."""

import threading
import time
from collections.abc import Callable

from mcplock.core.jsontext import Json, JsonObject, parsed_size
from mcplock.core.protocol import READING_METHODS

# How many connections each kind of message may hold. They are apart, so that long calls hold up nothing else.
CONNECTIONS = {"call": 100, "subscription": 32, "reading": 16, "control": 16, "reply": 16, "notification": 1}

_REQUEST_KINDS = {
    **dict.fromkeys(READING_METHODS, "reading"),
    **dict.fromkeys(("ping", "tasks/cancel", "tasks/update"), "control"),
    "subscriptions/listen": "subscription",
}
_OVERHEAD = 2048
_SLOW_DOWN_AT = 8 * 1024 * 1024
_REFUSE_AT = 32 * 1024 * 1024
_STALLED_AFTER = 1.0


class WithheldError(Exception):
    """The message was not sent: it was withdrawn, or the channel is about to be closed."""


class Outgoing:
    def __init__(self, data: bytes, message: JsonObject, schema: Json, leaving: Callable[["Outgoing"], None]) -> None:
        self.data, self.message, self.schema = data, message, schema
        self.method = message.get("method")
        self.id: Json = message.get("id")
        self.is_request = self.method is not None and "id" in message
        self.overlaps = self.is_request and self.method != "initialize"
        self.kind = self._kind()
        self.may_have_run = False
        # Whether the server has begun to answer it with something other than a refusal.
        self.accepted = False
        self._leaving = leaving

    def leaving(self) -> None:
        self._leaving(self)

    @property
    def may_repeat(self) -> bool:
        """Whether it may be sent again. Never a call: it may have run already."""
        return "id" not in self.message or self.method in READING_METHODS

    def _kind(self) -> str:
        if not self.is_request:
            return "reply" if self.method is None else "notification"
        return _REQUEST_KINDS.get(str(self.method), "call")


class Backlog:
    """The messages that the channel has not finished with, oldest first. Any thread may use it."""

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        # What each one counts against the limit, until it leaves.
        self._open: dict[Outgoing, int] = {}
        self._unsent = dict.fromkeys(CONNECTIONS, 0)
        self._moved_at = time.monotonic()

    def add(self, outgoing: Outgoing) -> bool:
        """Adds the message, and returns whether there was room for it."""
        with self._changed:
            if self._unsent[outgoing.kind] > _REFUSE_AT:
                return False
            self._open[outgoing] = size = parsed_size(outgoing.data) + _OVERHEAD
            self._unsent[outgoing.kind] += size
            return True

    def note_sent(self, outgoing: Outgoing) -> None:
        with self._changed:
            if size := self._open.get(outgoing):
                self._open[outgoing] = 0
                self._unsent[outgoing.kind] -= size
                self._moved_at = time.monotonic()
                self._changed.notify_all()

    def remove(self, outgoing: Outgoing) -> None:
        with self._changed:
            self._unsent[outgoing.kind] -= self._open.pop(outgoing, 0)

    def requests(self) -> list[Outgoing]:
        with self._changed:
            return [outgoing for outgoing in self._open if outgoing.is_request]

    def wait_for_room(self, seconds: float) -> bool:
        """Waits while too much is unsent. A backlog that does not move may need the sender's next message."""

        def may_go_on() -> bool:
            return sum(self._unsent.values()) < _SLOW_DOWN_AT or time.monotonic() - self._moved_at > _STALLED_AFTER

        with self._changed:
            return self._changed.wait_for(may_go_on, seconds)
