"""The kill switch's list. It names ids and the digests of their launches, and holds for every project of this user."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mcplock.admission.revocation_marks import ALL, add_marks, read_marks, remove_marks
from mcplock.core.errors import StoreError, UsageError
from mcplock.core.jsontext import JsonObject
from mcplock.store import state
from mcplock.system.files import exclusive, make_private_folder
from mcplock.system.folders import reserve_folder, revocation_lists, revocations_file


class Revocations(NamedTuple):
    servers: frozenset[str] = frozenset()
    everything: bool = False
    # How often `--undo` named each id (the empty id counts `--all`), so that a shut guard can tell.
    undone: Mapping[str, int] = {}
    # For each revoked id, the keys of its launches.
    launches: Mapping[str, frozenset[str]] = {}

    def adding(self, servers: Sequence[str]) -> "Revocations":
        """No ids means every server."""
        return self._replace(servers=self.servers | set(servers), everything=self.everything or not servers)

    def following(self, launches: Mapping[str, frozenset[str]]) -> "Revocations":
        """Adds to the launches of those ids that are revoked, and drops all others."""
        keys = {each: self.launches.get(each, frozenset()).union(launches.get(each, ())) for each in self.servers}
        return self._replace(launches={server: keys[server] for server in sorted(keys) if keys[server]})

    def lifting(self, servers: Sequence[str]) -> "Revocations":
        if servers and self.everything:
            raise UsageError("all servers are revoked", "lift that with `mcplock revoke --undo --all`")
        undone = {**self.undone, **{server: self.undone.get(server, 0) + 1 for server in servers or [""]}}
        left = self.servers - set(servers) if servers else frozenset()
        return Revocations(left, False, undone, self.launches).following({})

    def undo_count(self, server: str) -> int:
        return self.undone.get(server, 0) + self.undone.get("", 0)


def read_revocations() -> Revocations:
    """What is revoked in any of the places that this process looks in."""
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
    marks = read_marks(reserve_folder(path))
    listed = state.load(path, decode) or Revocations()
    servers = listed.servers | (marks.keys() - {ALL})
    return listed._replace(servers=servers, everything=listed.everything or ALL in marks).following(marks)


def update_revocations(change: Callable[[Revocations], Revocations]) -> Revocations:
    """Stores the changed list, and returns it. A change that lifts nothing is stored on a full disk too."""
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
        servers = [ALL] if new.everything and not old.everything else sorted(new.servers - old.servers)
        launches = {server: keys - old.launches.get(server, frozenset()) for server, keys in new.launches.items()}
        add_marks(reserve_folder(path), servers, launches)
    else:
        remove_marks(reserve_folder(path))
