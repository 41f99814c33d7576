"""Which tree `pin` would lock for a server: the one that it has, or one that the package manager resolves now."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from mcplock.core.errors import SERVER_ID
from mcplock.core.policy import Policy
from mcplock.core.release import ReleaseError, Tree
from mcplock.releases.manager import Manager, Resolution


def resolution_for(policy: Policy, server: str, as_of: datetime | None = None) -> Resolution:
    """Many private registries give no dates. That is an error only where someone has asked for an age."""
    min_age = policy.for_server(server).min_age
    by_age = datetime.now(UTC).replace(microsecond=0) - timedelta(seconds=min_age) if min_age else None
    before = min(filter(None, (by_age, as_of)), default=None)
    return Resolution(before, takes_undated=as_of is None and not policy.sets_min_age(server))


def is_young(published: datetime | None, resolution: Resolution) -> bool:
    return published is not None and resolution.before is not None and published > resolution.before


def is_admitted(tree: Tree, managers: Sequence[Manager]) -> bool:
    return all(manager.admits(tree) for manager in managers)


def resolved(managers: Sequence[Manager], resolution: Resolution) -> Tree:
    """One tree for all the launches of a server. Raises `NotLockableError` or `ServerError`."""
    for manager in managers if len({manager.package for manager in managers}) == 1 else ():
        keep = resolution.keep if resolution.keep and resolution.keep.release.package == manager.package else None
        tree = manager.resolve(resolution._replace(keep=keep))
        if is_admitted(tree, managers):
            return tree
    raise ReleaseError(
        "its launches name different packages or versions, and a server has one release",
        f"make them name the same, give one another id, or run `mcplock pin {SERVER_ID} --no-release`",
    )


def newest(managers: Sequence[Manager], resolution: Resolution, locked: Tree | None) -> Tree:
    """An upgrade never goes back from a locked version only because that is younger than `min-age`."""

    def locked_is_young() -> bool:
        if locked is None or resolution.before is None or not is_admitted(locked, managers):
            return False
        return is_young(managers[0].published(locked.release.version), resolution)

    try:
        tree = resolved(managers, resolution)
    except ReleaseError:
        if locked and _unless_it_fails(locked_is_young):
            return locked
        raise
    return locked if locked and tree.release.version != locked.release.version and locked_is_young() else tree


def _unless_it_fails(question: Callable[[], bool]) -> bool:
    try:
        return question()
    except ReleaseError:
        return False
