"""Which revocations cover a server: its id's, and that of any id with the same launch."""

import contextlib
import os
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from mcplock.admission.known_launches import noted_launches
from mcplock.admission.revocations import Revocations
from mcplock.admission.same_launch import Disk, command_keys, key_of, url_key
from mcplock.config.clients.variables import REFERENCE
from mcplock.config.resolve import resolve_what_is_set
from mcplock.core.errors import McplockError
from mcplock.core.launch import Declaration, Launch, OAuthClient, Target
from mcplock.core.lock import ServerPin
from mcplock.core.policy import Denial
from mcplock.project import Project
from mcplock.system.folders import home

Keys = frozenset[str]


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
    return frozenset([url_key(url), *map(key_of, Launch("auto", url=url).digests)])


def target_keys(target: Target) -> Keys:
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
    for each in (launch, replace(launch, headers={}, header_variables={}, oauth=OAuthClient(), env={})):
        with contextlib.suppress(McplockError):
            return resolve_what_is_set(replace(declaration, launch=each), os.environ, ()).target
    return Target(launch.transport, launch.words, str(declaration.workspace / (launch.cwd or "")), url=launch.url)


def _is_portable(target: Target, keys: Keys) -> bool:
    """Whether the same words would start the same server in any folder."""
    return keys == target_keys(replace(target, cwd=os.devnull))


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
