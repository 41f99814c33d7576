"""Which requests a guard has in hand: a client waits for the call, or it was sent and its reply is awaited.

A guard keeps touching the payload's file. That needs no room on the disk, and one that is killed leaves no false sign.
This only informs people.
"""

import contextlib
import os
import time
from pathlib import Path

from mcplock.airlock.folders import PAYLOAD_FILE, receipts_folder, requests_folder

_FRESH = 5.0


def note_in_hand(request_id: str) -> None:
    _set_time(request_id, time.time())


def note_let_go(request_id: str) -> None:
    _set_time(request_id, time.time() - 2 * _FRESH)


def is_in_hand(request_id: str) -> bool:
    return any(map(is_fresh, _payload_files(request_id)))


def is_fresh(path: Path) -> bool:
    """Whether a process still touches the file."""
    try:
        return abs(time.time() - path.stat().st_mtime) < _FRESH
    except OSError:
        return False


def _set_time(request_id: str, when: float) -> None:
    for path in _payload_files(request_id):
        with contextlib.suppress(OSError):
            os.utime(path, (when, when))


def _payload_files(request_id: str) -> list[Path]:
    return [folder / request_id / PAYLOAD_FILE for folder in (requests_folder(), receipts_folder())]
