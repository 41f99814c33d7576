"""Sends records to local syslog sockets. The standard library's handler blocks, so each socket has a thread."""

import atexit
import errno
import logging
import os
import queue
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from logging.handlers import SysLogHandler
from typing import NamedTuple

from mcplock.audit.warnings import warn_once
from mcplock.core.errors import cause_of
from mcplock.core.escaping import json_text
from mcplock.core.jsontext import JsonObject
from mcplock.system.files import for_system
from mcplock.system.threads import start_thread

# The sender puts the facility and the severity first.
_PRIORITY = len("<84>")
_ALARMING = ("policy_violation", "revocation", "freeze", "mcp_call_denied", "audit_torn_record", "audit_head_lost")
_ROUTINE = ("mcp_tool_surface", "mcp_tool_call", "mcp_inventory", "audit_rotated")
# Repeated in each part of a long record while they fit, so that a collector's rules match without joining the parts.
_SUMMARY = (
    *("seq", "hash", "time", "event", "outcome", "reason", "user", "host", "server", "client", "project"),
    *("package", "packageVersion", "serverHost", "rule"),
)
_PART_KEYS = len(',"part":1000000,"parts":1000000,"text":""')
_MOST_WAITING = 8 * 1024 * 1024
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 1.0
# At the end of a process: how long a daemon may take nothing, and how long one that is taking messages gets.
_PATIENCE, _LAST_WORK = 0.25, 2.0
# How long a writer waits for a daemon that has kept up so far.
_HANDOVER = 0.05
_BEHIND = "the daemon does not take them"
_USUAL_SOCKET = "/var/run/syslog" if sys.platform == "darwin" else "/dev/log"
# rsyslog cuts a message at 8,096 bytes, and macOS takes local datagrams of up to 2,048.
_LONGEST_MESSAGE = 2000 if sys.platform == "darwin" else 8000

_lock = threading.Lock()
# By process and path: a forked child has none of its parent's threads.
_senders: dict[tuple[int, str], "Sender"] = {}


class Message(NamedTuple):
    severity: str
    text: str


def messages_of(record: JsonObject, stamp: str, pid: int, longest: int) -> list[Message]:
    """The record as one message, or as numbered parts whose `text` joins to it. A daemon would cut a longer one."""
    severity, header, line = _severity(record), f"{stamp} mcplock[{pid}]: ", json_text(record)
    room = longest - _PRIORITY - len(header)
    if len(line) <= room:
        return [Message(severity, header + line)]
    summary: JsonObject = {}
    for key in _SUMMARY:
        if key in record and len(json_text({**summary, key: record[key]})) <= longest // 3:
            summary[key] = record[key]
    # The line is printable ASCII, so quoting it at most doubles it.
    step = (room - len(json_text(summary)) - _PART_KEYS) // 2
    texts = [line[start : start + step] for start in range(0, len(line), step)]
    parts = ({**summary, "part": number, "parts": len(texts), "text": text} for number, text in enumerate(texts, 1))
    return [Message(severity, header + json_text(part)) for part in parts]


def _severity(record: JsonObject) -> str:
    event, outcome = record.get("event"), record.get("outcome")
    if event in _ALARMING or outcome in ("fail", "error", "block", "failed"):
        return "warning"
    return "info" if event in _ROUTINE and outcome != "warn" else "notice"


class _Handler(SysLogHandler):
    append_nul = False

    def mapPriority(self, levelName: str) -> str:
        return levelName

    def format(self, record: logging.LogRecord) -> str:
        return record.getMessage() + ("" if self.socktype == socket.SOCK_DGRAM else "\n")

    def handleError(self, record: logging.LogRecord) -> None:
        raise  # The sender keeps the message, and tries again.


class Sender:
    """What the daemon has not taken waits in memory, in order. `failed` is told the cause of each trouble."""

    def __init__(self, path: str, failed: Callable[[str], None]) -> None:
        self._waiting = queue.SimpleQueue[Message]()
        self._path, self._failed = for_system(path), failed
        self._handler: _Handler | None = None
        self._changed = threading.Condition()
        self._size = self._refusals = 0
        self._moved_at = time.monotonic()
        start_thread(self._work, shallow=True)

    def send(self, messages: Sequence[Message]) -> None:
        """Queues the messages. Unless the daemon is behind, it has them on return: a process may be killed next."""
        with self._changed:
            refusals = self._refusals
            if is_idle := not self._size:
                self._moved_at = time.monotonic()
            has_room = self._size < _MOST_WAITING
            is_stalled = time.monotonic() - self._moved_at > _LONGEST_PAUSE
            if has_room:
                for message in messages:
                    self._size += len(message.text)
                    self._waiting.put(message)
            if is_idle:
                self._changed.wait_for(lambda: not self._size or self._refusals != refusals, _HANDOVER)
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

    def _work(self) -> None:
        while True:
            # A log record is larger than most messages, so it is made only when its turn has come.
            severity, text = self._waiting.get()
            record, pause = logging.makeLogRecord({"levelname": severity, "msg": text}), _SHORTEST_PAUSE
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
                self._size -= len(text)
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


def forward(records: Sequence[JsonObject], sockets: Sequence[str | None]) -> None:
    """Sends the records to each socket. None stands for the system's socket."""
    if sys.platform == "win32":
        warn_once("syslog", "Windows has no syslog, so `audit-forward` does nothing; have your collector read the log")
    else:
        stamp, pid = time.ctime()[4:19], os.getpid()
        messages = [each for record in records for each in messages_of(record, stamp, pid, _LONGEST_MESSAGE)]
        for path in dict.fromkeys(each or _USUAL_SOCKET for each in sockets):
            try:
                with _lock:
                    sender = _senders[pid, path] = _senders.get((pid, path)) or Sender(path, partial(_warn, path))
                sender.send(messages)
            except MemoryError:
                _warn(path, "no thread can be started")


def _warn(path: str, cause: str) -> None:
    warn_once(path, f"cannot forward audit records to the syslog at {path}: {cause}")


@atexit.register
def finish() -> None:
    for (pid, _), sender in list(_senders.items()):
        if pid == os.getpid():
            sender.finish()
