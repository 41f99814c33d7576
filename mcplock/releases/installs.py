"""The user's installs: one for each tree, set of allowed scripts, platform, runtime and dataset.

Each attempt fills a folder of its own, is flushed, and only then is named in `ready`. So whatever a kill, a power cut
or a full disk leaves, or a package manager that outlives its caller goes on writing, is never used. They are not in the
cache folder, since a server may keep data beside its code.
"""

import contextlib
import os
import sys
import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from mcplock.core.digests import bare, digest
from mcplock.core.errors import cause_of
from mcplock.core.jsontext import JsonObject
from mcplock.core.launch import Installed, Target
from mcplock.core.release import Release, ReleaseError, Tree
from mcplock.releases.data.dataset import Dataset, served_mark
from mcplock.releases.manager import Manager
from mcplock.releases.turns import DATASET, DAY, READY, UNFINISHED, Ready, attempts_in, held, read_ready
from mcplock.system import native
from mcplock.system.files import make_private_folder, replace_file
from mcplock.system.folders import installs_folder


def install_for(manager: Manager, tree: Tree, lock_path: Path, server: str, formerly: str | None = None) -> "Install":
    """Returns the install that an approved server starts from. One that is renamed has the data of its former id."""
    has_folder = tree.release.ecosystem in ("npm", "pypi")
    return Install(manager, tree, dataset_of(manager, lock_path, server, formerly) if has_folder else None)


def dataset_of(manager: Manager, lock_path: Path, server: str, formerly: str | None = None) -> Dataset:
    with _own_files("its data could not be found"):
        return Dataset.of(lock_path, server, manager.package, manager.request, formerly)


def install_event(server: str, release: Release, command: str) -> JsonObject:
    return {"event": "mcp_release_install", "server": server, "release": release.as_json(), "command": command}


class Install:
    """A method that fails raises `ServerError`. A package without a dataset is on trial, and keeps no data."""

    def __init__(self, manager: Manager, tree: Tree, dataset: Dataset | None = None, top: Path | None = None) -> None:
        self.manager, self.tree, self.dataset = manager, tree, dataset
        self._is_trial = bool(tree.files) and dataset is None
        self._key = digest([_release_key(tree.release), manager.runtime(tree), dataset and dataset.folder.name])
        # Short, since Windows limits the length of a path. `ready` holds all of the key.
        start = bare(self._key)[6:12] if self._is_trial else _home_start(tree.release)
        self.home = (top or installs_folder()) / (start + bare(self._key)[:6])
        # An attempt that is made after this one is as good as a new one.
        self._found = read_ready(self.home)
        # The release that this one is to replace in the lock.
        self.replaces: Release | None = None

    def folder(self) -> Path | None:
        """Returns the finished attempt, or None if it is not installed. This looks at no more than a few files."""
        if self.tree.release.partial:  # A file is started where it is.
            return self.home
        folder = finished_in(self.home, self._key)
        if folder is None or not self.manager.is_usable(self.tree, folder):
            return None
        self.note_use()
        return folder

    def checked_folder(self) -> Path | None:
        """As `folder`, after comparing every file with what was installed."""
        if not self.tree.files or (ready := read_ready(self.home)) is None or ready.key != self._key:
            return self.folder()
        from mcplock.releases.checking import is_sound

        with _own_files("its install could not be checked"):
            sound = is_sound(self.home / ready.attempt, ready.seal, self.tree, is_trial=self._is_trial)
        return self.folder() if sound else None

    def ensure(self, *, afresh: bool = False) -> bool:
        """Installs it if need be, and returns whether this call did. It waits for a process that has begun to."""
        if self.tree.release.partial or (not afresh and self.folder()):
            return False
        with _own_files("its release could not be installed"), held(self.home, wait=True):
            if (not afresh or read_ready(self.home) != self._found) and self.folder():
                return False
            self._install()
        from mcplock.releases.pruning import prune

        prune(self.home.parent)
        return True

    def installed_folder(self) -> Path:
        if (folder := self.folder()) is None:
            raise ReleaseError("its install vanished", "run `mcplock install`")
        return folder

    def has_its_data(self, folder: Path) -> bool:
        return self.dataset is None or self.dataset.is_current_in(folder)

    def carry_data(self, into: Path | None, copy: Path | None = None, *, whole: bool = False) -> Mapping[str, Path]:
        """Gathers the server's data from all its folders, of which the launcher's `copy` is one from now on.

        `into` gets all of it. With that or `whole`, a changed file that cannot be carried is an error.
        """
        if self.dataset is None:
            return {}
        from mcplock.releases.data import carrying, places

        launcher = self.manager.launcher()
        folders: dict[Path, places.Kind] = {}
        if self.dataset.is_new:
            starts = tuple(_home_start(each) for each in (self.tree.release, self.replaces) if each)
            folders |= dict.fromkeys(places.earlier_attempts(launcher, starts), "earlier")
        unclaimed = [each for each in places.unclaimed(launcher) if each not in folders]
        folders |= dict.fromkeys(attempts_in(self.home), "install")
        if copy:
            folders[copy] = "launcher"
        package = self.manager.package
        return carrying.carry(self.dataset, package, launcher, folders, into, whole=whole, unclaimed=unclaimed)

    def target(self, folder: Path) -> Target:
        """Puts the server's data in place, and returns what starts it."""
        if not self.has_its_data(folder):
            self.carry_data(folder)
        with _own_files("it could not be kept from the packages outside its install"):
            self.manager.seclude(folder)
        target = self.manager.locked_target(self.tree, folder)
        if not self.tree.files:
            return target
        # Beside it is the fence of an npm install.
        folders = (str(folder), str(folder.with_name("node_modules")))
        return target._replace(install=Installed(folders, DataPlaces(folder, keeps_data=bool(self.dataset))))

    def require_data_unused(self, folder: Path) -> None:
        """Raises if a server in another folder is writing to a data file, since two copies of that would part."""
        if self.dataset is None or self.has_its_data(folder):
            return
        from mcplock.releases.data.carrying import wait_until_unused

        self.carry_data(None)
        wait_until_unused(self.dataset, folder)

    def note_service(self, folder: Path) -> None:
        """Marks it as used by a client, so that what the server writes there counts as the user's."""
        if self.dataset:
            with _own_files("its install could not be marked as used"):
                served_mark(folder).touch()
                self.dataset.remember()

    def note_reading(self, folder: Path) -> None:
        """Takes in what the server wrote while mcplock read it. The install was checked just before that."""
        if self.dataset is None:
            return
        from mcplock.releases.checking import accept_generated

        # Whatever fails here, the next check or start names.
        with contextlib.suppress(OSError, ReleaseError):
            accept_generated(folder)
            self.dataset.remember()
            # At once, or it would be a rival of what the next start writes in another folder.
            if served_mark(folder).exists() and self.dataset.has_news_to_share():
                self.carry_data(None)

    def left_behind(self, folder: Path) -> list[str]:
        """Notes on the files in the server's other folders that were not carried, and that the install lacks."""
        left = self.dataset.left_behind() if self.dataset else {}
        if not left:
            return []
        from mcplock.releases.data.places import notes_on_left

        return notes_on_left(left, folder, self.manager.launcher())

    def note_use(self) -> None:
        with contextlib.suppress(OSError):
            if time.time() - (self.home / READY).stat().st_mtime > DAY:
                os.utime(self.home / READY)

    def _install(self) -> None:
        from mcplock.releases.manifest import seal_of, write_manifest
        from mcplock.releases.pruning import remove_unfinished

        make_private_folder(self.home)
        remove_unfinished(self.home)  # They may be what fills the disk.
        if self.dataset:
            replace_file(self.home / DATASET, self.dataset.folder.name.encode(), private=True)
        folder = self.home / os.urandom(3).hex()
        folder.with_suffix(UNFINISHED).touch()
        try:
            folder.mkdir()
            if self.tree.release.ecosystem == "npm":
                from mcplock.releases.npm.fence import mend_fence

                mend_fence(folder)
            self.manager.seclude(folder)  # For its install scripts too.
            self.manager.install(self.tree, folder)
            native.flush_tree(folder)  # Else a power cut could leave `ready` over empty files.
            write_manifest(folder)
        except BaseException:
            remove_unfinished(self.home)
            raise
        folder.with_suffix(UNFINISHED).unlink()
        replace_file(self.home / READY, " ".join(Ready(self._key, folder.name, seal_of(folder))).encode(), private=True)


class DataPlaces:
    """Says whether a path is one for a server's data in its install. It reads the manifest only once it is asked."""

    def __init__(self, folder: Path, *, keeps_data: bool) -> None:
        self._folder, self._keeps_data = Path(os.path.realpath(folder)), keeps_data

    def __call__(self, path: str) -> bool:
        name = path.removeprefix(f"{self._folder}/")
        if name == path or not self._keeps_data:
            return False
        from mcplock.releases.data.rules import is_data

        return bool(self._shipped) and name not in self._shipped and is_data(name, self._shipped)

    @cached_property
    def _shipped(self) -> set[str]:
        from mcplock.releases.manifest import MANIFEST, read_manifest

        manifest = read_manifest(self._folder)
        return {*manifest, MANIFEST} if manifest else set()


def homes_of(tree: Tree) -> list[Path]:
    """Lists the tree's homes, for whichever runtime. Good for a report only: a start compares all of the key."""
    with contextlib.suppress(OSError):
        return sorted(installs_folder().glob(f"{_home_start(tree.release)}*"))
    return []


def finished_in(home: Path, key: str | None = None) -> Path | None:
    ready = read_ready(home)
    return home / ready.attempt if ready and key in (None, ready.key) else None


def is_under_way(home: Path) -> bool:
    with contextlib.suppress(OSError):
        if home.is_dir():
            with held(home, wait=False) as free:
                return not free
    return False


@contextlib.contextmanager
def _own_files(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as fault:
        hint = f"check the free space and the permissions of {installs_folder().parent}"
        raise ReleaseError(f"{failure}: {cause_of(fault)}", hint) from None


def _home_start(release: Release) -> str:
    return bare(_release_key(release))[:6]


def _release_key(release: Release) -> str:
    return digest([release.package, release.tree, sorted(release.scripts), _platform()])


def _platform() -> list[str]:
    if sys.platform == "win32":
        import platform

        return [sys.platform, platform.machine()]
    glibc = sys.platform == "linux" and "CS_GNU_LIBC_VERSION" in os.confstr_names
    return [sys.platform, os.uname().machine, *(["glibc"] if glibc else [])]
