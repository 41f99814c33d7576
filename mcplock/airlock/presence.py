"""Which requests a guard has in hand: a client waits for the call, or it was sent and its reply is awaited.

A guard keeps touching an empty file, so one that is killed leaves no false sign. This only informs people.
"""

import contextlib
import time
from pathlib import Path

from mcplock.system.files import make_private_folder
from mcplock.system.folders import airlock_folder

_FRESH = 5.0


def note_in_hand(request_id: str) -> None:
    with contextlib.suppress(OSError):
        make_private_folder(_folder())
        (_folder() / request_id).touch(0o600)


def note_let_go(request_id: str) -> None:
    with contextlib.suppress(OSError):
        (_folder() / request_id).unlink()


def is_in_hand(request_id: str) -> bool:
    return is_fresh(_folder() / request_id)


def remove_stale_notes() -> None:
    for path in _folder().glob("*"):
        if not is_fresh(path):
            note_let_go(path.name)


def is_fresh(path: Path) -> bool:
    """Whether a process still touches the file."""
    try:
        return abs(time.time() - path.stat().st_mtime) < _FRESH
    except OSError:
        return False


def _folder() -> Path:
    return airlock_folder() / "in-hand"
