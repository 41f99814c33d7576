"""The event stream format of the WHATWG's HTML standard. Data stays the bytes that were sent."""

from collections.abc import Iterator
from typing import NamedTuple

from mcplock.core.errors import MalformedError
from mcplock.core.limits import MAX_BYTES, MAX_TIMEOUT, MESSAGE_TOO_LARGE

BOM = b"\xef\xbb\xbf"

_SHORTEST_WAIT = 0.05
# An id outlives its stream, and is sent back in a header.
_LONGEST_ID = 64 * 1024
_FIELD_NAME = len(b"data: ")


class Event(NamedTuple):
    kind: bytes
    data: bytes


class EventParser:
    """Outlives a connection, since it knows where and when to take the stream up again."""

    def __init__(self) -> None:
        self.last_id = b""
        self.wait = 1.0
        # Whether the last stream ended inside an event.
        self.was_cut = False
        self._start()

    def end(self) -> None:
        """Ends a stream. An unfinished event is dropped, with its id."""
        self.was_cut = self.size > 0
        self._start()

    def _start(self) -> None:
        self._line, self._data = bytearray(), bytearray()
        self._kind, self._id = b"", self.last_id
        self._first_line, self._after_cr = True, False

    @property
    def size(self) -> int:
        return len(self._line) + len(self._data)

    def feed(self, chunk: bytes) -> Iterator[Event]:
        if not chunk:
            return
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        for part in rest.splitlines(keepends=True):
            text = part.rstrip(b"\r\n")
            self._line += text
            if self.size > MAX_BYTES + _FIELD_NAME:
                raise MalformedError(MESSAGE_TOO_LARGE)
            if len(text) < len(part) and (event := self._end_line()):
                yield event

    def _end_line(self) -> Event | None:
        line, self._line = self._line, bytearray()
        if self._first_line and line.startswith(BOM):
            del line[: len(BOM)]
        self._first_line = False
        if not line:
            return self._end_event()
        colon = line.find(b":")
        name = line[:colon] if colon >= 0 else line[:]
        del line[: len(name) + 1]  # In place, since the value may be large.
        if line.startswith(b" "):
            del line[0]
        if name == b"data":
            line += b"\n"
            if self._data:
                self._data += line
            else:
                self._data = line
        elif name == b"event":
            self._kind = bytes(line)
        elif name == b"id" and b"\0" not in line:
            self._id = bytes(line) if len(line) <= _LONGEST_ID else b""
        elif name == b"retry" and line.isdigit():
            self.wait = min(max(float(line) / 1000, _SHORTEST_WAIT), MAX_TIMEOUT)
        return None

    def _end_event(self) -> Event | None:
        kind, data = self._kind, self._data
        self.last_id, self._kind, self._data = self._id, b"", bytearray()
        if not data:
            return None
        del data[-1]
        return Event(kind or b"message", bytes(data))
