"""The kill switch: a list of ids and the digests of their launches, which holds for every project of this user.

A revocation covers its id, and any id with the same launch. Guards and logins note the launches that they use, so that
`revoke` knows them anywhere. Where the list cannot be written, a revocation is a mark: the name of an empty file.
"""

import contextlib
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from mcplock.config.clients.variables import REFERENCE
from mcplock.config.resolve import resolve_what_is_set
from mcplock.core.digests import PREFIX, bare, key_of
from mcplock.core.errors import McplockError, StoreError, UsageError, cause_of
from mcplock.core.jsontext import JsonObject
from mcplock.core.launch import Declaration, Launch, OAuthClient, Target
from mcplock.core.lock import ServerPin
from mcplock.core.policy import Denial
from mcplock.project import Project
from mcplock.store import state
from mcplock.store.reserve import make_empty_file
from mcplock.system.files import exclusive, is_present, make_private_folder
from mcplock.system.folders import home, reserve_folder, revocation_lists, revocations_file

# Stands for every server. No id is empty.
_ALL = ""

# The id in base32, which every file system can spell, and perhaps the key of one of its launches.
_MARK = r"revoked\.((?:[A-Z2-7=]{8})*)(?:\.([0-9a-f]{64}))?\.mark"
Keys = frozenset[str]
_NOTES_FOLDER = "launches"
# For each id. An argument may differ at every start.
_MOST_KEPT = 64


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
            import base64  # Marks are rare.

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
    return [mark for name in names if (mark := re.fullmatch(_MARK, name))]


def _spelled(server: str) -> str:
    import base64

    return base64.b32encode(server.encode(errors="surrogatepass")).decode()


def revocation_of(project: Project, revocations: Revocations, server: str, keys: Callable[[], Keys]) -> Denial | None:
    """Return the denial of a server that is revoked, by id or by launch. Calls `keys` only if another id is."""
    if revocations.everything:
        return Denial("revoked")
    others = sorted(revocations.servers - {server})
    own = keys() if others else frozenset()
    same = [other for other in others if own and own & revoked_keys(project, revocations, other)]
    ids = (server, *same) if server in revocations.servers else tuple(same)
    return Denial("revoked", revoked_ids=ids, by_launch=server not in ids) if ids else None


def revoked_keys(project: Project, revocations: Revocations, server: str) -> Keys:
    """Collect a revoked id's keys: those that `revoke` stored, and those that it could not see from where it ran."""
    return revocations.launches.get(server, frozenset()) | _known_here(project, server)


@lru_cache(maxsize=256)
def _known_here(project: Project, server: str) -> Keys:
    known = [keys for _, keys in noted_launches(server)]
    with contextlib.suppress(McplockError):  # Whoever needs the lock reports it.
        if pin := (project.lock or {}).get(server):
            known.append(pinned_keys(project, pin))
    return frozenset().union(*known, *map(declared_keys, _declarations(project, server)))


def keys_in_project(project: Project, server: str, pin: ServerPin | None) -> Keys:
    """Make the keys of an id from the configs that declare it, or else from its entry in the lock."""
    declared = frozenset().union(*map(declared_keys, _declarations(project, server)))
    return declared or _as_written(pin.launches if pin else (), _top(project), anywhere=False)


def pinned_keys(project: Project, pin: ServerPin) -> Keys:
    """Make the keys of an entry in the lock, which has only the digest of each launch as it was written."""
    return _as_written(pin.launches, _top(project), anywhere=True)


def declared_keys(declaration: Declaration) -> Keys:
    """Make the keys of a declaration: of what it starts, and of its launch as written."""
    if (launch := declaration.launch) is None:
        return frozenset()
    target = inspected(declaration)
    keys = target_keys(target)
    anywhere = not REFERENCE.search(" ".join((launch.url, *launch.words))) and _is_portable(target, keys)
    return keys | _as_written(launch.digests, declaration.workspace, anywhere=anywhere and not launch.cwd)


def running_keys(project: Project, server: str, target: Target, keys: Keys) -> Keys:
    """Add to a guard's own `keys` those by which a lock could know its launch."""
    launch = Launch("auto", url=target.url) if target.url else Launch(command=target.argv[0], args=target.argv[1:])
    declared = (each for each in map(declared_keys, _declarations(project, server)) if each & keys)
    written = _as_written(launch.digests, Path(target.cwd or "."), anywhere=_is_portable(target, keys))
    return keys.union(written, *declared)


def login_keys(url: str) -> Keys:
    return target_keys(Target(url=url)).union(map(key_of, Launch("auto", url=url).digests))


def target_keys(target: Target) -> Keys:
    from mcplock.admission.same_launch import Disk, command_keys, url_key  # Slow to load, and few starts need it.

    if target.url:
        return frozenset([url_key(target.url)])

    def which(name: str) -> str | None:
        import shutil  # Slow to import, and no launcher or interpreter is looked up.

        return shutil.which(name, path=target.env.get("PATH"))

    python_path = [each for each in target.env.get("PYTHONPATH", "").split(os.pathsep) if each]
    disk = Disk(_locate, os.path.exists, which, python_path)
    return command_keys(target.argv, target.cwd or ".", disk)


def inspected(declaration: Declaration) -> Target:
    """Resolve a declaration as far as it can be, so that no fault in a setting or a header hides where it leads."""
    launch = declaration.launch
    assert launch
    for each in (launch, launch._replace(headers={}, header_variables={}, oauth=OAuthClient(), env={})):
        with contextlib.suppress(McplockError):
            return resolve_what_is_set(declaration._replace(launch=each), os.environ, ()).target
    return Target(launch.transport, launch.words, str(declaration.workspace / (launch.cwd or "")), url=launch.url)


def _is_portable(target: Target, keys: Keys) -> bool:
    """Whether the same words would start the same server in any folder."""
    return keys == target_keys(target._replace(cwd=os.devnull))


def _as_written(digests: Collection[str], folder: Path, *, anywhere: bool) -> Keys:
    """Make keys of launch digests. `node server.js` has one digest in every project, so its folder counts too."""
    here = _locate(str(folder), ".")
    in_folder = frozenset(key_of(each, here) for each in digests)
    return in_folder.union(map(key_of, digests)) if anywhere else in_folder


def _top(project: Project) -> Path:
    return home() if project.user else project.root


def _declarations(project: Project, server: str) -> list[Declaration]:
    try:
        return [each for each in project.configs.declarations if each.id == server]
    except McplockError:  # Whoever needs the configs reports it.
        return []


def _locate(folder: str, name: str) -> str:
    try:
        return os.path.normcase(os.path.realpath(os.path.join(folder, os.path.expanduser(name))))
    except (OSError, ValueError):
        return f"{folder}/{name}"


def note_launch(server: str, keys: frozenset[str]) -> None:
    """Note a launch's keys under its id. If that fails, `revoke` must find the launch in a config."""
    with contextlib.suppress(OSError, McplockError):
        path = revocations_file().with_name(_NOTES_FOLDER) / bare(key_of(server)) / f"{bare(key_of(sorted(keys)))}.json"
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
            paths += beside.with_name(_NOTES_FOLDER).glob(f"{'*' if server is None else bare(key_of(server))}/*.json")
    for path in paths:
        with contextlib.suppress(McplockError):
            if note := state.load(path, lambda each: (str(each["server"]), frozenset(map(str, each["launches"])))):
                yield note
