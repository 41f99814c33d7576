"""Why a guard could not start a locked release. The guard then ends, and `doctor` must still be able to say why."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from mcplock.core.errors import StoreError
from mcplock.core.jsontext import JsonObject
from mcplock.store import state
from mcplock.system.clock import timestamp

_KIND = "failed-starts"


class FailedStart(NamedTuple):
    tree: str
    # In our own words, never the package manager's.
    cause: str
    hint: str | None
    # The name of the install that could not be made, if it came to that.
    install: str | None = None
    time: str = ""


def file_of(server_state: state.ServerState) -> Path:
    return server_state.file(_KIND)


def record(path: Path, failure: FailedStart) -> None:
    with contextlib.suppress(StoreError):  # The failure itself is the one to report.
        state.save(path, failure._replace(time=timestamp())._asdict())


def forget(server_state: state.ServerState) -> None:
    for path in server_state.files(_KIND):
        with contextlib.suppress(OSError):
            path.unlink()


def last(server_state: state.ServerState) -> FailedStart | None:
    found = filter(None, (state.load(path, _decoded) for path in server_state.files(_KIND)))
    return max(found, key=lambda each: each.time, default=None)


def _decoded(document: JsonObject) -> FailedStart:
    return FailedStart(*(document[name] and str(document[name]) for name in FailedStart._fields))
