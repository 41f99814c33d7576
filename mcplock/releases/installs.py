"""The user's installs: one for each tree, set of allowed scripts, platform and runtime.

Each attempt fills a folder of its own, and only then is named in `ready`. So whatever a kill or a full disk leaves, or
a package manager that outlives its caller goes on writing, is never used.
"""

import contextlib
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from mcplock.core.digests import bare, digest
from mcplock.core.errors import cause_of
from mcplock.core.launch import Target
from mcplock.core.release import ReleaseError, Tree
from mcplock.releases.manager import Manager
from mcplock.system import native
from mcplock.system.files import make_private_folder, replace_file
from mcplock.system.folders import cache_folder

DAY = 24 * 3600
_UNUSED_DAYS = 60
_READY = "ready"
_LOCKS = "locks"


def installs_folder() -> Path:
    return cache_folder() / "installs"


class Install:
    """A method that fails raises `ServerError`."""

    def __init__(self, manager: Manager, tree: Tree, top: Path | None = None) -> None:
        self.manager, self.tree = manager, tree
        of_tree = _tree_key(tree)
        self._key = digest([of_tree, manager.runtime(tree)])
        # Short, since Windows limits the length of a path. `ready` holds all of the key.
        self.home = (top or installs_folder()) / (bare(of_tree)[:8] + bare(self._key)[:4])

    def target(self) -> Target | None:
        """What starts it, or None if it is not installed."""
        folder = self._finished()
        return self.manager.locked_target(self.tree, folder) if folder else None

    def ensure(self, *, afresh: bool = False) -> bool:
        """Returns whether this call installed it. One that another process has begun is waited for."""
        if self.tree.release.partial or (not afresh and self._finished()):
            return False
        try:
            with _held(self.home, wait=True):
                if not afresh and self._finished():
                    return False
                self._install()
        except OSError as fault:
            hint = "check the free space and the permissions of mcplock's cache folder"
            raise ReleaseError(f"its release could not be installed: {cause_of(fault)}", hint) from None
        prune(self.home.parent)
        return True

    def started_target(self) -> Target:
        self.ensure()
        if (target := self.target()) is None:
            raise ReleaseError("its install vanished", "run `mcplock install`")
        return target

    def note_use(self) -> None:
        with contextlib.suppress(OSError):
            if time.time() - (self.home / _READY).stat().st_mtime > DAY:
                os.utime(self.home / _READY)

    def _finished(self) -> Path | None:
        if self.tree.release.partial:  # A file is started where it is.
            return self.home
        folder = finished_in(self.home, self._key)
        if folder is None or not self.manager.is_usable(self.tree, folder):
            return None
        self.note_use()
        return folder

    def _install(self) -> None:
        make_private_folder(self.home)
        # A server may be running from the last one, and may keep its data there.
        _remove_attempts(self.home, but=finished_in(self.home))  # The others may be what fills the disk.
        folder = self.home / os.urandom(3).hex()
        folder.mkdir()
        try:
            self.manager.install(self.tree, folder)
            replace_file(self.home / _READY, f"{self._key} {folder.name}".encode(), private=True)
        except BaseException:
            _remove(folder)
            raise


def homes_of(tree: Tree) -> list[Path]:
    """For whichever runtime. Good for a report only: a start compares all of the key."""
    with contextlib.suppress(OSError):
        return sorted(installs_folder().glob(f"{bare(_tree_key(tree))[:8]}*"))
    return []


def finished_in(home: Path, key: str | None = None) -> Path | None:
    try:
        written, _, name = native.when_free((home / _READY).read_bytes).decode(errors="replace").partition(" ")
    except OSError:
        return None
    return home / name if key in (None, written) and name.isalnum() else None


def is_under_way(home: Path) -> bool:
    with contextlib.suppress(OSError):
        if home.is_dir():
            with _held(home, wait=False) as free:
                return not free
    return False


def _tree_key(tree: Tree) -> str:
    release = tree.release
    return digest([release.package, release.tree, sorted(release.scripts), _platform()])


def prune(top: Path) -> None:
    """Remove the installs that have long been unused."""
    with contextlib.suppress(OSError):
        for home in top.iterdir():
            if re.fullmatch(r"[0-9a-f]{12}", home.name) and _is_unused(home):
                with _held(home, wait=False) as free:
                    if free and _is_unused(home):
                        (home / _READY).unlink(missing_ok=True)
                        _remove(home)


def _is_unused(home: Path) -> bool:
    ready = home / _READY
    used, days = (ready, _UNUSED_DAYS) if ready.exists() else (home, 1)
    return time.time() - used.stat().st_mtime > days * DAY


@contextlib.contextmanager
def _held(home: Path, *, wait: bool) -> Iterator[bool]:
    """The system releases it if the process dies. The file outlasts the install, so that all lock the same one."""
    make_private_folder(home.parent / _LOCKS)
    descriptor = os.open(home.parent / _LOCKS / home.name, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        while not (taken := native.try_lock_file(descriptor)) and wait:
            time.sleep(0.05)
        yield taken
    finally:
        os.close(descriptor)


def _remove_attempts(home: Path, but: Path | None) -> None:
    for path in home.iterdir():
        if path.is_dir() and path != but:
            _remove(path)


def _remove(folder: Path) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)


def _platform() -> list[str]:
    if sys.platform == "win32":
        import platform

        return [sys.platform, platform.machine()]
    glibc = sys.platform == "linux" and "CS_GNU_LIBC_VERSION" in os.confstr_names
    return [sys.platform, os.uname().machine, *(["glibc"] if glibc else [])]
