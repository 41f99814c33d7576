"""Which tree `pin` would lock for a server: the one that it has, or one that the package manager resolves now."""

import contextlib
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

from mcplock.core.errors import SERVER_ID
from mcplock.core.packages import commit_in
from mcplock.core.policy import Policy
from mcplock.core.release import OtherBytesError, ReleaseError, Tree
from mcplock.core.release_changes import lowered_packages, replaced_packages
from mcplock.releases.denied import NoWayRoundError, denied_in
from mcplock.releases.manager import Manager, Resolution


class SeveralReleasesError(ReleaseError):
    """No one tree serves all the launches of a server."""


def resolution_for(policy: Policy, server: str, as_of: datetime | None = None) -> Resolution:
    """Applies a server's `min-age`. A registry without dates is an error only where someone has asked for an age."""
    min_age = policy.for_server(server).min_age
    by_age = datetime.now(UTC).replace(microsecond=0) - timedelta(seconds=min_age) if min_age else None
    before = min(filter(None, (by_age, as_of)), default=None)
    takes_undated = as_of is None and not policy.sets_min_age(server)
    return Resolution(before, takes_undated=takes_undated, as_of=as_of, policy=policy)


def is_young(published: datetime | None, resolution: Resolution) -> bool:
    return published is not None and resolution.before is not None and published > resolution.before


def is_admitted(tree: Tree, managers: Sequence[Manager]) -> bool:
    return all(manager.admits(tree) for manager in managers)


def is_of_package(manager: Manager, tree: Tree) -> bool:
    """Whether the tree is of the launch's package, in whatever version. A launch from git may not say its name."""
    if manager.package == tree.release.package:
        return True
    is_from_git = bool(commit_in(tree.release.version)) and ":git+" in manager.package
    return is_from_git and manager.package.startswith(f"{tree.release.ecosystem}:")


def resolved(managers: Sequence[Manager], resolution: Resolution, locked: Tree | None) -> Tree:
    """Resolves one tree for all the launches of a server. Raises `NotLockableError` or `ServerError`."""
    for manager in managers if len({manager.package for manager in managers}) == 1 else ():
        keep = resolution.keep if resolution.keep and is_of_package(manager, resolution.keep) else None
        tree = manager.resolve(resolution._replace(keep=keep))
        if is_admitted(tree, managers):
            return _with_locked_bytes(tree, locked) if locked else tree
    raise SeveralReleasesError(
        "its launches name different packages or versions, and a server has one release",
        f"make them name the same, give one another id, or run `mcplock pin {SERVER_ID} --no-release`",
    )


def _with_locked_bytes(tree: Tree, locked: Tree) -> Tree:
    """A version that stays keeps its hashes. An image's tag is no such version."""
    if not tree.files or tree.release.ecosystem != locked.release.ecosystem:
        return tree
    if replaced := replaced_packages(locked, tree):
        raise OtherBytesError(
            f"its registry now has other bytes for {replaced[0]} than are locked",
            "find out who changed them; to accept them, delete the server's folder beside the lock, "
            f"and run `mcplock diff {SERVER_ID} --upgrade`",
        )
    if tree.release.ecosystem != "pypi":
        return tree
    from mcplock.releases.pypi.lock import with_hashes_of

    return with_hashes_of(locked, tree)


def newest(managers: Sequence[Manager], resolution: Resolution, locked: Tree | None) -> Tree:
    """Resolves an upgrade, which never goes back from a locked version only because that is too young."""
    if locked is None or not is_admitted(locked, managers):
        return resolved(managers, resolution, locked)
    denied = denied_in(resolution.policy, locked)

    def staying() -> Tree:
        return resolved(managers, resolution._replace(keep=locked), locked) if denied else locked

    def any_is_young(packages: Iterable[tuple[str, str]]) -> bool:
        allowed = (each for each in packages if resolution.before and each not in denied)
        return any(is_young(managers[0].published(name, version), resolution) for name, version in allowed)

    own = [(locked.release.name, locked.release.version)]
    try:
        tree = resolved(managers, resolution, locked)
    except ReleaseError as error:
        if denied and isinstance(error, NoWayRoundError):  # Only the newest may need what cannot give way.
            return staying()
        with contextlib.suppress(ReleaseError):
            if not isinstance(error, OtherBytesError) and any_is_young(own):
                return staying()
        raise
    left = own if tree.release.version != locked.release.version else []
    return staying() if any_is_young(dict.fromkeys([*left, *lowered_packages(locked, tree)])) else tree
