"""The kill switch's list. It names ids and the digests of their launches, and holds for every project of this user."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mcplock.core.errors import UsageError
from mcplock.core.jsontext import JsonObject
from mcplock.store import state
from mcplock.system.files import exclusive, make_private_folder
from mcplock.system.folders import revocations_file, revocations_files


class Revocations(NamedTuple):
    servers: frozenset[str] = frozenset()
    everything: bool = False
    # How often `--undo` named each id (the empty id counts `--all`), so that a shut guard can tell.
    undone: Mapping[str, int] = {}
    # For each revoked id, the keys of its launches. 0.1.0 passes over them.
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
    lists = [_read(path) for path in revocations_files()]
    merged = Revocations(
        frozenset(server for each in lists for server in each.servers),
        any(each.everything for each in lists),
        sum((Counter(each.undone) for each in lists), Counter[str]()),
    )
    for each in lists:
        merged = merged.following(each.launches)
    return merged


def _read(path: Path) -> Revocations:
    def decode(document: JsonObject) -> Revocations:
        undone = {server: int(count) for server, count in document["undone"].items()}
        launches = {server: frozenset(map(str, keys)) for server, keys in document.get("launches", {}).items()}
        return Revocations(frozenset(document["servers"]), bool(document["all"]), undone, launches)

    return state.load(path, decode) or Revocations()


def update_revocations(change: Callable[[Revocations], Revocations]) -> Revocations:
    path = revocations_file()
    try:
        make_private_folder(path.parent)
        with exclusive(path):
            old = _read(path)
            if (new := change(old)) != old:
                document = {"all": new.everything, "servers": sorted(new.servers), "undone": dict(new.undone)}
                state.save(path, {**document, "launches": {each: sorted(keys) for each, keys in new.launches.items()}})
    except OSError as fault:
        raise state.unwritable(path, fault) from None
    return new
