"""The steps on the disk by which a data file is copied, put in place or set aside."""

import contextlib
import os
import shutil
import stat
from collections.abc import Collection
from pathlib import Path

from mcplock.releases.manifest import files_in
from mcplock.system.files import flush_names, make_private_folder


def copy_flushed(source: Path, copy: Path) -> None:
    """Makes a copy that cannot be run, and that is on the disk when this returns."""
    shutil.copyfile(source, copy)
    with open(copy, "r+b") as file:
        os.fsync(file.fileno())
    status = source.stat()
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    copy.chmod(stat.S_IMODE(status.st_mode) & 0o666 | stat.S_IWUSR)


def set_aside(path: Path, folder: Path, key: str) -> None:
    """Copies a file to its key in the folder, over the last version that was kept there."""
    kept = folder / key
    # A name may have been that of a file once, and of a folder since.
    for each in (folder / name for name in (Path(key), *Path(key).parents[:-1])):
        if each.exists() and each.is_dir() == (each == kept):
            each.rename(f"{each}.{os.urandom(3).hex()}")
    make_private_folder(kept.parent)
    copy_flushed(path, kept)
    flush_names(kept.parent)


def is_taken(path: Path, leaving: Collection[Path]) -> bool:
    """Whether something will still be there once the `leaving` files are gone."""
    if path.is_dir() and not path.is_symlink():
        return any(Path(entry.path) not in leaving for _, entry in files_in(path))
    return os.path.lexists(path)


def make_room(path: Path) -> None:
    """Removes the empty folders where a file is to be, and makes those above it."""
    for empty, _, _ in os.walk(path, topdown=False):
        os.rmdir(empty)
    make_private_folder(path.parent)


def remove_empty(path: Path, top: Path) -> None:
    """Removes the folders that are empty, from `path` up to `top`."""
    with contextlib.suppress(OSError):
        for each in (path, *path.parents):
            if each == top:
                return
            with contextlib.suppress(FileNotFoundError):
                each.rmdir()
