"""The release that the lock holds for a server, and whether a target is that release."""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

from mcplock.core.errors import LockError
from mcplock.core.launch import Target
from mcplock.core.release import NATIVE_FILES, NotLockableError, Release, Tree, TreeError, tree_digest, with_lf
from mcplock.releases.lock_files import folder_name, folder_of, paths_of, read_files, unreliable
from mcplock.releases.manager import Manager
from mcplock.releases.managers import manager_for, release_in, tree_of
from mcplock.system.files import decode_text, read_text

if TYPE_CHECKING:
    from mcplock.store.git import Revision


def locked_tree(lock_path: Path, lock_name: str, server: str, release: Release) -> Tree:
    """Reads and checks a release's native files. Raises `LockError`."""
    try:
        return tree_of(release, read_files(lock_path, lock_name, server, release))
    except TreeError as fault:
        raise unreliable(lock_name, server, fault.cause, fault.file) from None


def tree_at(revision: "Revision", lock_path: Path, server: str, release: Release) -> Tree:
    """Reads the tree at a revision. If its files are unreliable it has no packages, so a review shows all as new."""
    contents = {path.name: revision.read(path) or b"" for path in paths_of(lock_path, server, release)}
    with contextlib.suppress(TreeError, LockError):
        files = {name: with_lf(decode_text(data, name, LockError).text) for name, data in contents.items()}
        if not files or tree_digest(files) == release.tree:
            return tree_of(release, files)
    return Tree(release)


def left_tree(lock_path: Path, server: str) -> Tree | None:
    """Reads the files in a server's folder that the lock does not vouch for, as after taking one side of a merge."""
    folder = folder_of(lock_path) / folder_name(server)
    for ecosystem, names in NATIVE_FILES.items():
        if names and all(os.path.isfile(folder / name) for name in names):
            with contextlib.suppress(TreeError, LockError):
                files = {name: with_lf(read_text(folder / name, name, LockError).text) for name in names}
                return tree_of(release_in(ecosystem, files), files)
    return None


def admitting_manager(target: Target, root: Path, tree: Tree) -> Manager | None:
    """Returns the target's manager, or None if the target names anything else than the tree."""
    try:
        manager = manager_for(target, root)
    except NotLockableError:
        return None
    return manager if manager.admits(tree) else None
