"""Sends records to each syslog socket that a layer of settings asks for."""

import atexit
import os
import sys
import threading
import time
from collections.abc import Sequence
from functools import partial

from mcplock.audit.syslog import Sender
from mcplock.audit.syslog_messages import messages_of
from mcplock.audit.warnings import warn_once
from mcplock.core.jsontext import JsonObject

_USUAL_SOCKET = "/var/run/syslog" if sys.platform == "darwin" else "/dev/log"
# rsyslog cuts a message at 8,096 bytes, and macOS takes local datagrams of up to 2,048.
_LONGEST_MESSAGE = 2000 if sys.platform == "darwin" else 8000

_lock = threading.Lock()
_senders: dict[str, Sender] = {}


def forward(records: Sequence[JsonObject], sockets: Sequence[str | None]) -> None:
    """Sends the records to each socket, and never waits. None stands for the system's socket."""
    if sys.platform == "win32":
        warn_once("syslog", "Windows has no syslog, so `audit-forward` does nothing; have your collector read the log")
    else:
        stamp = time.ctime()[4:19]
        messages = [each for record in records for each in messages_of(record, stamp, os.getpid(), _LONGEST_MESSAGE)]
        for path in dict.fromkeys(each or _USUAL_SOCKET for each in sockets):
            try:
                _sender_for(path).send(messages)
            except RuntimeError:
                _warn(path, "no thread can be started")


def _sender_for(path: str) -> Sender:
    with _lock:
        if path not in _senders:
            _senders[path] = Sender(path, partial(_warn, path))
        return _senders[path]


def _warn(path: str, cause: str) -> None:
    warn_once(path, f"cannot forward audit records to the syslog at {path}: {cause}")


@atexit.register
def finish() -> None:
    for sender in list(_senders.values()):
        sender.finish()
