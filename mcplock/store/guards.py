"""What running guards have against their servers, for `doctor`. A guard that is content leaves nothing here.

One that never gets a list from its server may be ended by its client, so it leaves the cause for later too.
"""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from mcplock.core.errors import StoreError
from mcplock.core.jsontext import JsonObject
from mcplock.store import state
from mcplock.system import native
from mcplock.system.clock import timestamp
from mcplock.system.files import make_private_folder

_KIND = "guards"
_FAILURES = "failed-guards"


class GuardStatus(NamedTuple):
    outcome: str
    reason: str
    # Of an error, in our own words.
    cause: str | None
    launch_digest: str | None
    # The name that the client gave, which may be anything.
    client: str | None
    time: str = ""


class StatusFile:
    """One guard's status. It counts only while the guard holds the lock beside it, which ends with the process."""

    def __init__(self, server_state: state.ServerState) -> None:
        self._path = server_state.file(_KIND).with_suffix("") / f"{os.urandom(6).hex()}.json"
        self._lock: int | None = None

    def set(self, status: GuardStatus | None) -> None:
        """Write the status, or remove it. A fault is reported elsewhere, and the guard works without this file."""
        with contextlib.suppress(OSError, StoreError):
            if status is not None:
                if self._lock is None:
                    make_private_folder(self._path.parent)
                    self._lock = os.open(self._path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
                    native.try_lock_file(self._lock)
                    _running_in(self._path.parent)  # Clears away what ended guards have left.
                state.save(self._path, status._replace(time=timestamp())._asdict())
            elif self._lock is not None:
                self._path.unlink(missing_ok=True)


def note_failure(server_state: state.ServerState, status: GuardStatus) -> None:
    with contextlib.suppress(StoreError):
        state.save(server_state.file(_FAILURES), status._replace(time=timestamp())._asdict())


def forget_failure(server_state: state.ServerState) -> None:
    server_state.forget(_FAILURES)


def failures(server_state: state.ServerState) -> list[GuardStatus]:
    return list(server_state.load_all(_FAILURES, _status_from))


def running(server_state: state.ServerState) -> list[GuardStatus]:
    return [status for path in server_state.files(_KIND) for status in _running_in(path.with_suffix(""))]


def _running_in(folder: Path) -> list[GuardStatus]:
    found = []
    for path in sorted(folder.glob("*.json")):
        if _is_held(path.with_suffix(".lock")):
            found.append(state.load(path, _status_from))
        else:
            with contextlib.suppress(OSError):
                path.unlink()
                path.with_suffix(".lock").unlink()
    return [status for status in found if status]


def _is_held(lock: Path) -> bool:
    try:
        descriptor = os.open(lock, os.O_RDWR)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    try:
        return not native.try_lock_file(descriptor)
    finally:
        os.close(descriptor)


def _status_from(document: JsonObject) -> GuardStatus:
    return GuardStatus(*(document[name] for name in GuardStatus._fields))
