"""The kill switch's list. It names ids and the digests of their launches, and holds for every project of this user.

Where the list cannot be written, a revocation is stored as a mark: the name of an empty file.
"""

import base64
import contextlib
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mcplock.core.digests import PREFIX, bare
from mcplock.core.errors import StoreError, UsageError, cause_of
from mcplock.core.jsontext import JsonObject
from mcplock.store import state
from mcplock.store.reserve import make_empty_file
from mcplock.system.files import exclusive, is_present, make_private_folder
from mcplock.system.folders import reserve_folder, revocation_lists, revocations_file

# Stands for every server. No id is empty.
_ALL = ""

# The id in base32, which every file system can spell, and perhaps the key of one of its launches.
_MARK = re.compile(r"revoked\.((?:[A-Z2-7=]{8})*)(?:\.([0-9a-f]{64}))?\.mark")


class Revocations(NamedTuple):
    servers: frozenset[str] = frozenset()
    everything: bool = False
    # How often `--undo` named each id (the empty id counts `--all`), so that a shut guard can tell.
    undone: Mapping[str, int] = {}
    # For each revoked id, the keys of its launches.
    launches: Mapping[str, frozenset[str]] = {}

    def adding(self, servers: Sequence[str]) -> "Revocations":
        """Revoke these ids, or every server if there are none."""
        return self._replace(servers=self.servers | set(servers), everything=self.everything or not servers)

    def following(self, launches: Mapping[str, frozenset[str]]) -> "Revocations":
        """Add to the launches of those ids that are revoked, and drop all others."""
        keys = {each: self.launches.get(each, frozenset()).union(launches.get(each, ())) for each in self.servers}
        return self._replace(launches={server: keys[server] for server in sorted(keys) if keys[server]})

    def lifting(self, servers: Sequence[str]) -> "Revocations":
        if servers and self.everything:
            raise UsageError("all servers are revoked", "lift that with `mcplock revoke --undo --all`")
        undone = {**self.undone, **{server: self.undone.get(server, 0) + 1 for server in servers or [_ALL]}}
        left = self.servers - set(servers) if servers else frozenset()
        return Revocations(left, False, undone, self.launches).following({})

    def undo_count(self, server: str) -> int:
        return self.undone.get(server, 0) + self.undone.get(_ALL, 0)


def read_revocations() -> Revocations:
    """Read what is revoked in any of the places that this process looks in."""
    lists = [_read(path) for path in revocation_lists()]
    merged = Revocations(
        frozenset(server for each in lists for server in each.servers),
        any(each.everything for each in lists),
        sum((Counter(each.undone) for each in lists), Counter[str]()),
    )
    for each in lists:
        merged = merged.following(each.launches)
    return merged


def _read(path: Path) -> Revocations:
    """The list, with what is marked beside it."""

    def decode(document: JsonObject) -> Revocations:
        undone = {server: int(count) for server, count in document["undone"].items()}
        launches = {server: frozenset(map(str, keys)) for server, keys in document.get("launches", {}).items()}
        return Revocations(frozenset(document["servers"]), bool(document["all"]), undone, launches)

    # The marks first, since a writer removes them only once the list holds them.
    marks = _read_marks(reserve_folder(path))
    listed = state.load(path, decode) or Revocations()
    servers = listed.servers | (marks.keys() - {_ALL})
    return listed._replace(servers=servers, everything=listed.everything or _ALL in marks).following(marks)


def update_revocations(change: Callable[[Revocations], Revocations]) -> Revocations:
    """Store the changed list, and return it. A change that lifts nothing is stored on a full disk too."""
    path = revocations_file()
    try:
        make_private_folder(path.parent)
        with exclusive(path):
            old = _read(path)
            if (new := change(old)) != old:
                _store(path, old, new)
    except OSError as fault:
        raise state.unwritable(path, fault) from None
    return new


def _store(path: Path, old: Revocations, new: Revocations) -> None:
    document = {"all": new.everything, "servers": sorted(new.servers), "undone": dict(new.undone)}
    try:
        state.save(path, {**document, "launches": {each: sorted(keys) for each, keys in new.launches.items()}})
    except StoreError:
        if new.undone != old.undone:
            raise
        servers = [_ALL] if new.everything and not old.everything else sorted(new.servers - old.servers)
        launches = {server: keys - old.launches.get(server, frozenset()) for server, keys in new.launches.items()}
        _add_marks(reserve_folder(path), servers, launches)
    else:
        _remove_marks(reserve_folder(path))


def _read_marks(folder: Path) -> dict[str, frozenset[str]]:
    """Read each id that is marked as revoked, with the keys of its launches."""
    marks: dict[str, frozenset[str]] = {}
    try:
        for mark in _marks_in(folder):
            server = base64.b32decode(mark[1]).decode(errors="surrogatepass")
            marks[server] = marks.get(server, frozenset()) | ({PREFIX + mark[2]} if mark[2] else set())
    except OSError as fault:
        raise StoreError(f"cannot read {folder}: {cause_of(fault)}", "check its permissions") from None
    except ValueError:
        raise StoreError(f"a file in {folder} has a damaged name", "delete that file") from None
    return marks


def _add_marks(folder: Path, servers: Iterable[str], launches: Mapping[str, frozenset[str]]) -> None:
    """Mark ids and their launches as revoked. Raises `OSError` if a mark cannot be stored."""
    try:
        for server in servers:
            make_empty_file(folder / f"revoked.{_spelled(server)}.mark")
        for server, keys in launches.items():
            for key in sorted(keys):
                make_empty_file(folder / f"revoked.{_spelled(server)}.{bare(key)}.mark", is_vital=False)
    finally:
        # Guards watch the folder's time, and the one that the system gives it may not show two changes in a row.
        with contextlib.suppress(OSError):
            os.utime(folder, ns=(time.time_ns(), time.time_ns()))


def _remove_marks(folder: Path) -> None:
    for mark in _marks_in(folder):
        (folder / mark[0]).unlink()


def _marks_in(folder: Path) -> list[re.Match[str]]:
    names = os.listdir(folder) if is_present(folder) else []
    return [mark for name in names if (mark := _MARK.fullmatch(name))]


def _spelled(server: str) -> str:
    return base64.b32encode(server.encode(errors="surrogatepass")).decode()
