"""Sends records to each syslog socket that a layer of settings asks for."""

import atexit
import os
import sys
import time
from collections.abc import Sequence
from functools import partial

from mcplock.audit.syslog import LONGEST_MESSAGE, USUAL_SOCKET, Sender
from mcplock.audit.syslog_messages import messages_of
from mcplock.audit.warnings import warn_once
from mcplock.core.jsontext import JsonObject

_senders: dict[str, Sender] = {}


def forward(records: Sequence[JsonObject], sockets: Sequence[str | None]) -> None:
    """Never waits. None stands for the system's socket."""
    if sys.platform == "win32":
        warn_once("syslog", "Windows has no syslog, so `audit-forward` does nothing; have your collector read the log")
    else:
        stamp = time.ctime()[4:19]
        messages = [each for record in records for each in messages_of(record, stamp, os.getpid(), LONGEST_MESSAGE)]
        for path in dict.fromkeys(each or USUAL_SOCKET for each in sockets):
            _senders.setdefault(path, Sender(path, partial(_warn, path))).send(messages)


def _warn(path: str, cause: str) -> None:
    warn_once(path, f"cannot forward audit records to the syslog at {path}: {cause}")


@atexit.register
def finish() -> None:
    for sender in list(_senders.values()):
        sender.finish()
