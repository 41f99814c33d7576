"""The launches that guards and logins have used under each id, as digests, so that `revoke` knows them anywhere."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from mcplock.admission.same_launch import key_of
from mcplock.core.digests import bare
from mcplock.core.errors import McplockError
from mcplock.store import state
from mcplock.system.folders import revocation_lists, revocations_file

_FOLDER = "launches"
# For each id. An argument may differ at every start.
_MOST_KEPT = 64


def note_launch(server: str, keys: frozenset[str]) -> None:
    """Note a launch's keys under its id. If that fails, `revoke` must find the launch in a config."""
    with contextlib.suppress(OSError, McplockError):
        path = revocations_file().with_name(_FOLDER) / bare(key_of(server)) / f"{bare(key_of(sorted(keys)))}.json"
        if path.exists():
            os.utime(path)
            return
        state.save(path, {"server": server, "launches": sorted(keys)})
        for old in sorted(path.parent.glob("*.json"), key=os.path.getmtime)[:-_MOST_KEPT]:
            old.unlink()


def noted_launches(server: str | None = None) -> Iterator[tuple[str, frozenset[str]]]:
    """Yield the notes of one id, or of all. One that cannot be read is skipped, so as not to stop the kill switch."""
    paths: list[Path] = []
    for beside in revocation_lists():
        with contextlib.suppress(OSError):
            paths += beside.with_name(_FOLDER).glob(f"{'*' if server is None else bare(key_of(server))}/*.json")
    for path in paths:
        with contextlib.suppress(McplockError):
            if note := state.load(path, lambda each: (str(each["server"]), frozenset(map(str, each["launches"])))):
                yield note
