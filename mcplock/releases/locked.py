"""The release that the lock holds for a server, and whether a target is that release."""

from pathlib import Path

from mcplock.core.launch import Target
from mcplock.core.release import NotLockableError, Release, Tree, TreeError
from mcplock.releases.manager import Manager
from mcplock.releases.managers import manager_for, tree_of
from mcplock.store.native_files import Files, read_files, unreliable


def locked_tree(lock_path: Path, lock_name: str, server: str, release: Release) -> Tree:
    """Raises `LockError`."""
    return checked_tree(read_files(lock_path, lock_name, server, release), lock_name, server, release)


def checked_tree(files: Files, lock_name: str, server: str, release: Release) -> Tree:
    try:
        return tree_of(release, files)
    except TreeError as fault:
        raise unreliable(lock_name, server, fault.cause, fault.file) from None


def admitting_manager(target: Target, root: Path, tree: Tree) -> Manager | None:
    """None if the target names anything else than the tree."""
    try:
        manager = manager_for(target, root)
    except NotLockableError:
        return None
    return manager if manager.package == tree.release.package and manager.admits(tree) else None
