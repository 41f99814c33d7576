"""Hands a login that 0.1.0 or 0.2.0 stored under its URL alone to the servers that had been using it.

Any project can name that URL, so only what those releases recorded counts. It is copied beside the login before
this release first contacts the URL, and so nothing that happens later makes an heir.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mcplock.audit import log
from mcplock.connect.http import tokens
from mcplock.core.digests import bare, key_of
from mcplock.core.errors import StoreError
from mcplock.core.jsontext import JsonObject
from mcplock.core.launch import Owner, Target
from mcplock.store import state
from mcplock.store.lockfile import LOCK_NAME
from mcplock.system.files import exclusive
from mcplock.system.folders import home, revocation_lists, settings_folder, state_folders

_HISTORY_FILE = "history.json"


class Use(NamedTuple):
    """A server was read."""

    # None where 0.1.0 wrote the record, which names no project.
    folder: str | None
    server: str
    launch: str


class History(NamedTuple):
    uses: list[Use]
    # The state files that there were, each named after a lock's path and an id.
    states: list[str]
    # The ids that 0.2.0 noted at a login or a guard's start, as digests.
    noted: list[str]


def inherit_login(target: Target, launch_digest: str, config: Path) -> None:
    """Make the target's owner an heir, if it is one. `launch_digest` is the one that those releases computed.

    Failing to only means that the person must sign in again.
    """
    if (owner := target.owner) is None:
        return
    for folder in tokens.ownerless_folders(target.url):
        if not tokens.is_heir(owner, folder):
            with contextlib.suppress(OSError, StoreError), exclusive(folder / _HISTORY_FILE):
                for heir in _heirs(owner, launch_digest, config, folder):
                    tokens.add_heir(heir, folder)


def _heirs(owner: Owner, launch_digest: str, config: Path, folder: Path) -> Iterator[Owner]:
    history = _history(folder)
    uses = [use for use in history.uses if use.launch == launch_digest]
    yield from (Owner(Path(use.folder), use.server) for use in uses if use.folder)
    lock = (settings_folder() if owner.folder == home() else owner.folder) / LOCK_NAME
    has_state = bare(key_of(os.path.realpath(lock), owner.server)) in history.states
    if has_state and Use(None, owner.server, launch_digest) in uses:
        yield owner
    # Nobody has used it yet. Then it goes to one server, which was declared just so when the person signed in.
    may_have_signed_in = not history.noted or bare(key_of(owner.server)) in history.noted
    is_unclaimed = not uses and not tokens.has_heirs(folder)
    if is_unclaimed and may_have_signed_in and _changed_at(config) <= (folder / tokens.SIGNED_IN).stat().st_mtime:
        yield owner


def _history(folder: Path) -> History:
    def decode(document: JsonObject) -> History:
        return History([Use(*use) for use in document["uses"]], document["states"], document["noted"])

    if history := state.load(folder / _HISTORY_FILE, decode):
        return history
    states = [
        path.stem
        for place in state_folders()
        for kind in ("approvals", "baselines", "seen")
        for path in (place / kind).glob("*.json")
    ]
    noted = [path.name for beside in revocation_lists() for path in beside.with_name("launches").glob("*")]
    history = History(list(dict.fromkeys(_logged_uses())), states, noted)
    state.save(folder / _HISTORY_FILE, history._asdict())
    return history


def _logged_uses() -> Iterator[Use]:
    for path in _audit_logs():
        with path.open("rb") as lines:
            for record in (log.record_in(line) for line in lines if b'"mcp_tool_surface"' in line):
                if record.get("surfaceDigest") and record.get("launch"):
                    folder = str(record["project"] or home()) if "project" in record else None
                    yield Use(folder, str(record.get("server")), str(record["launch"]))


def _audit_logs() -> Iterator[Path]:
    for place in state_folders():
        if (path := place / log.default_log().name).exists():
            yield from (*log.rotated_files(path), path)


def _changed_at(path: Path) -> float:
    """An archive can set a file's time of modification, but not the other."""
    status = path.stat()
    return max(status.st_mtime, status.st_ctime)
