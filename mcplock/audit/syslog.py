"""A local syslog socket that nobody waits for: the standard library's handler blocks, so it has a thread of its own."""

import errno
import logging
import queue
import socket
import threading
import time
from collections.abc import Callable, Sequence
from logging.handlers import QueueListener, SysLogHandler

from mcplock.audit.syslog_messages import Message
from mcplock.core.errors import cause_of
from mcplock.system import native
from mcplock.system.files import for_system

_MOST_WAITING = 8 * 1024 * 1024
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 1.0
# At the end of a process: how long a daemon may take nothing, and how long one that is taking messages gets.
_PATIENCE, _LAST_WORK = 0.25, 2.0
_BEHIND = "the daemon does not take them"


class _Handler(SysLogHandler):
    append_nul = False

    def mapPriority(self, levelName: str) -> str:
        return levelName

    def format(self, record: logging.LogRecord) -> str:
        is_datagram = self.socktype == socket.SOCK_DGRAM
        return record.getMessage() + ("" if is_datagram else "\n")

    def handleError(self, record: logging.LogRecord) -> None:
        raise  # The sender keeps the message, and tries again.


class Sender(QueueListener):
    """What the daemon has not taken waits in memory, in order. `failed` is told the cause of each trouble."""

    def __init__(self, path: str, failed: Callable[[str], None]) -> None:
        self._waiting = queue.SimpleQueue[Message]()
        super().__init__(self._waiting)
        self._path, self._failed = for_system(path), failed
        self._handler: _Handler | None = None
        self._changed = threading.Condition()
        self._size = self._refusals = 0
        self._moved_at = time.monotonic()
        native.prepare_for_threads()
        self.start()

    def send(self, messages: Sequence[Message]) -> None:
        with self._changed:
            if not self._size:
                self._moved_at = time.monotonic()
            has_room = self._size < _MOST_WAITING
            is_stalled = time.monotonic() - self._moved_at > _LONGEST_PAUSE
            if has_room:
                for message in messages:
                    self._size += len(message.text)
                    self._waiting.put(message)
        if is_stalled or not has_room:
            self._failed(_BEHIND)

    def finish(self) -> None:
        """Waits briefly for what is unsent. A daemon that was missing gets one more try."""
        deadline = time.monotonic() + _LAST_WORK
        with self._changed:
            refusals = self._refusals
            self._changed.notify_all()
            while self._size and self._refusals == refusals and time.monotonic() < deadline:
                if not self._changed.wait(_PATIENCE):
                    break
            is_behind = self._size > 0
        if is_behind:
            self._failed(_BEHIND)

    def dequeue(self, block: bool) -> logging.LogRecord:
        """A log record is larger than most messages, so it is made only when its turn has come."""
        severity, text = self._waiting.get(block)
        return logging.makeLogRecord({"levelname": severity, "msg": text})

    def handle(self, record: logging.LogRecord) -> None:
        pause = _SHORTEST_PAUSE
        while fault := self._emit(record):
            is_refusal = fault.errno != errno.ENOBUFS  # With that, macOS says what Linux says by blocking.
            if is_refusal:
                self._failed(cause_of(fault) if fault.errno else "its path is too long")
            with self._changed:
                if is_refusal:
                    self._refusals += 1
                    self._changed.notify_all()
                self._changed.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        with self._changed:
            self._size -= len(record.msg)
            self._moved_at = time.monotonic()
            self._changed.notify_all()

    def _emit(self, record: logging.LogRecord) -> OSError | None:
        try:
            self._handler = self._handler or _Handler(self._path, _Handler.LOG_AUTHPRIV)  # Connecting can block too.
            self._handler.emit(record)
        except OSError as fault:
            if self._handler:  # The next daemon may listen on the other kind of socket.
                self._handler.close()
            self._handler = None
            return fault
        return None
