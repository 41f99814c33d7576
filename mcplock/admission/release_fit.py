"""How a launch stands to its server's release."""

from functools import lru_cache
from typing import NamedTuple

from mcplock.admission.candidate import Candidate
from mcplock.config.clients.variables import REFERENCE
from mcplock.core.release import Release, ReleaseUse, Tree
from mcplock.core.verdict import ReleaseFit
from mcplock.project import Project
from mcplock.releases.locked import admitting_manager, locked_tree


class FittedRelease(NamedTuple):
    locked: Tree | None
    # What `deny` is held against.
    started: Tree | None
    fit: ReleaseFit


@lru_cache(maxsize=64)
def tree_in(project: Project, server: str, release: Release) -> Tree:
    """Read the tree of an entry in the project's lock. Raises `LockError` if its files cannot be relied on."""
    return locked_tree(project.lock_path, project.lock_name, server, release)


def fitted_release(project: Project, server: str, candidate: Candidate, release: Release | None) -> FittedRelease:
    """Compare the candidate with what has been resolved for it, or else with `release`, which is the lock's."""
    use = candidate.resolved
    if use is None:
        assert release
        locked = tree_in(candidate.lock_of or project, candidate.pinned_as or server, release)
        use = ReleaseUse(locked, locked)
    if use.chosen is None:  # Giving up a release must not lift the block on what it holds.
        return FittedRelease(use.locked, use.locked, "fits")
    target = candidate.inspected(project.policy)
    if target is None or target.url:
        return FittedRelease(use.locked, None, "remote")
    # Nothing is started, and a variable has no value here. The launch itself is still held to the lock.
    cannot_tell = candidate.target is None and any(map(REFERENCE.search, target.argv))
    if not (cannot_tell or admitting_manager(target, project.root, use.chosen)):
        return FittedRelease(use.locked, None, "other")
    return FittedRelease(use.locked, use.chosen, "moved" if use.moved else "fits")
