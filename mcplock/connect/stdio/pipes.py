"""Lines in and out of pipes, in bounded memory."""

import io
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from mcplock.connect.large_messages import PAUSE, PartialMessage
from mcplock.core.errors import MalformedError
from mcplock.core.limits import MAX_BYTES, MESSAGE_TOO_LARGE
from mcplock.system import native
from mcplock.system.threads import start_thread

_SMALL_READ = 64 * 1024
_LARGE_READ = 1024 * 1024
_BACKLOG = 8 * 1024 * 1024
# What a queued message takes besides its bytes.
_OVERHEAD = 300


def chunks(descriptor: int) -> Iterator[bytes]:
    size = _SMALL_READ
    try:
        while chunk := native.read_waiting(descriptor, size):
            # A large buffer costs a system call to get, so it is used only while the pipe is full.
            size = _LARGE_READ if len(chunk) >= _SMALL_READ else _SMALL_READ
            yield chunk
    except OSError:
        return


def lines(source: Iterator[bytes]) -> Iterator[bytes]:
    """Each line without its newline. Raises `MalformedError` as soon as one is over the limit."""
    for chunk in source:
        start = 0
        while start < len(chunk):
            end = chunk.find(b"\n", start)
            if start <= end <= start + MAX_BYTES:
                yield chunk[start:end]
                start = end + 1
            else:
                line, chunk = _long_line(chunk[start:], source)
                start = 0
                yield line
                del line


def _long_line(chunk: bytes, source: Iterator[bytes]) -> tuple[bytes, bytes]:
    """The line that starts with `chunk`, and what was read beyond it."""
    line = io.BytesIO()
    message = PartialMessage()
    try:
        while True:
            part, newline, rest = chunk.partition(b"\n")
            message.size += len(part)
            while message.must_wait():
                time.sleep(PAUSE)
            if message.size > MAX_BYTES:
                raise MalformedError(MESSAGE_TOO_LARGE)
            line.write(part)
            if newline or not (chunk := next(source, b"")):
                return line.getvalue(), rest
    except MemoryError:
        raise MalformedError("sent more than fits in memory") from None
    finally:
        line.close()  # A traceback would keep its bytes.
        message.end()


class Outbox:
    """Writes in order and never waits, so that two full pipes cannot deadlock their reader."""

    def __init__(self, descriptor: int, may_send: Callable[[], bool] = lambda: True) -> None:
        self._descriptor, self._may_send = descriptor, may_send
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._queue: deque[tuple[memoryview, Callable[[], bool] | None]] = deque()
        self._queued = 0
        self._writing = False
        self.closed = False
        native.prepare_writes(descriptor)

    def write(self, data: bytes, is_withdrawn: Callable[[], bool] | None = None) -> None:
        """Writes the data, or queues it. `is_withdrawn` is asked before the first byte, if that had to wait."""
        with self._lock:
            if self.closed:
                return
            try:
                written = 0 if self._writing else native.write_now(self._descriptor, data)
            except OSError:
                self.closed = True
                return
            if written < len(data):
                self._queue.append((memoryview(data)[written:], None if written else is_withdrawn))
                self._queued += len(data) - written + _OVERHEAD
                if not self._writing:
                    self._writing = True
                    start_thread(self._drain)

    def wait_for_room(self, seconds: float | None = None) -> bool:
        if self._queued <= _BACKLOG:
            return True
        with self._changed:
            return self._changed.wait_for(lambda: self._queued <= _BACKLOG, seconds)

    def finish(self, patience: float) -> bool:
        """Take no more writes. Returns whether the writer is done with the descriptor."""
        with self._changed:
            done = self._changed.wait_for(lambda: not self._writing, patience)
            self.closed = True
            return done

    def _drain(self) -> None:
        while True:
            with self._changed:
                if self.closed or not self._queue:
                    self._queue.clear()
                    self._queued, self._writing = 0, False
                    self._changed.notify_all()
                    return
                rest, is_withdrawn = self._queue.popleft()
            size = len(rest)
            try:
                while rest and not self.closed:
                    native.wait_until_writable(self._descriptor)
                    if not self._may_send():
                        self.closed = True
                    elif is_withdrawn and len(rest) == size and is_withdrawn():
                        break
                    else:
                        rest = rest[native.write_some(self._descriptor, rest) :]
            except OSError:
                self.closed = True
            with self._changed:
                self._queued -= size + _OVERHEAD
                self._changed.notify_all()
