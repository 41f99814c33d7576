"""`mcp-tools.d/ID/`: the package managers' own lock files, under their usual names.

Several files cannot be replaced at once. So new ones are first put in a staging folder named by their digest, then the
lock is replaced, and then they move in. A reader that finds other files in place takes the staged ones.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from mcplock.core.digests import bare, digest
from mcplock.core.errors import LockError, Place
from mcplock.core.lock import Lock
from mcplock.core.release import NATIVE_FILES, Release, tree_digest, with_lf
from mcplock.store.lockfile import first_marker, merge_hint
from mcplock.system.files import flush_names, is_present, read_text, replace_file

Files = Mapping[str, str]

_STAGING = ".staged"
_ALL_NAMES = {name for names in NATIVE_FILES.values() for name in names}
_WINDOWS_DEVICE = r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?"


def folder_of(lock_path: Path) -> Path:
    return lock_path.with_name(f"{lock_path.name.removesuffix('.lock')}.d")


def folder_name(server: str) -> str:
    """Names a server's folder. An id that is no safe name on every system gets a digest, so that no two share one."""
    if re.fullmatch(r"\w([\w.-]{0,62}[\w-])?", server, re.A) and not re.fullmatch(_WINDOWS_DEVICE, server):
        return server
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', server).strip('-')[:40]}+{bare(digest(server))[:12]}"


def paths_of(lock_path: Path, server: str, release: Release) -> list[Path]:
    return [folder_of(lock_path) / folder_name(server) / name for name in NATIVE_FILES[release.ecosystem]]


def shown_folder(lock_name: str, server: str) -> str:
    return f"{lock_name.removesuffix('.lock')}.d/{folder_name(server)}"


def unreliable(lock_name: str, server: str, cause: str, file: str | None = None) -> LockError:
    shown = shown_folder(lock_name, server)
    hint = f"restore {shown} from version control, or start afresh with `mcplock diff {shlex.quote(server)} --upgrade`"
    return LockError(cause, hint, at=Place(f"{shown}/{file}", 1) if file else None)


def read_files(lock_path: Path, lock_name: str, server: str, release: Release) -> Files:
    """Reads a release's native files. Raises `LockError` unless they have its digest."""
    own, shown = folder_of(lock_path) / folder_name(server), shown_folder(lock_name, server)
    # In place once more, since a running `pin` may have moved them in meanwhile.
    for folder in (own, _staged(lock_path, release), own):
        if (files := _matching(folder, shown, release)) is not None:
            return files
    if missing := [path.name for path in paths_of(lock_path, server, release) if not is_present(path)]:
        raise unreliable(lock_name, server, f"{shown}/{missing[0]} is missing")
    if has_conflict(own):
        raise LockError(f"{shown} has an unresolved merge conflict", merge_hint(lock_name))
    raise unreliable(lock_name, server, f"the files in {shown} do not match `tree` in {lock_name}")


def has_conflict(folder: Path) -> bool:
    paths = (folder / name for name in _ALL_NAMES if os.path.isfile(folder / name))
    return any(first_marker(read_text(path, path.name, LockError).text) for path in paths)


def _matching(folder: Path, shown: str, release: Release) -> Files | None:
    names = NATIVE_FILES[release.ecosystem]
    if not all(os.path.isfile(folder / name) for name in names):
        return None
    files = {name: with_lf(read_text(folder / name, f"{shown}/{name}", LockError).text) for name in names}
    return files if not names or tree_digest(files) == release.tree else None


def _staged(lock_path: Path, release: Release) -> Path:
    return folder_of(lock_path) / _STAGING / bare(release.tree)


class UnfinishedError(Exception):
    """The lock has been written, and its folder of native files could not be brought in line."""

    def __init__(self, fault: OSError) -> None:
        super().__init__(fault)
        self.fault = fault


def write_with_lock(
    lock_path: Path, old: Lock, new: Lock, files: Mapping[str, Files], write_lock: Callable[[], None]
) -> None:
    """Writes the lock and its native files. After any error but `UnfinishedError`, the lock is as it was.

    `files` are by tree digest, for each release that is new to its server. The lock's folder must be held.
    """
    top = folder_of(lock_path)
    releases = {
        server: pin.release for server, pin in new.items() if pin.release and paths_of(lock_path, server, pin.release)
    }
    _check_names(top, releases)
    waiting = {
        server: release
        for server, release in releases.items()
        if _matching(top / folder_name(server), top.name, release) is None
    }
    # What an interrupted `pin` has staged moves in too.
    texts = {
        server: files.get(release.tree) or _matching(_staged(lock_path, release), top.name, release) or {}
        for server, release in waiting.items()
    }
    for server, release in waiting.items():
        _refuse_links(paths_of(lock_path, server, release), top)
        _refuse_read_only(top / folder_name(server), top)
    for server, release in waiting.items():
        _write(_staged(lock_path, release), texts[server], top)
    write_lock()
    try:
        for server in waiting:
            _write(top / folder_name(server), texts[server], top)
        _tidy(top, {server for lock in (old, new) for server, pin in lock.items() if pin.release}, releases)
    except OSError as fault:
        raise UnfinishedError(fault) from None


def _tidy(top: Path, servers: Iterable[str], releases: Mapping[str, Release]) -> None:
    """Removes the staged files, and those of the `servers` that no release needs."""
    for server in servers if os.path.isdir(top) and not top.is_symlink() else ():
        kept = NATIVE_FILES[releases[server].ecosystem] if server in releases else ()
        if server in releases or not any(folder_name(server).lower() == folder_name(each).lower() for each in releases):
            _remove(top / folder_name(server), _ALL_NAMES - set(kept))
    if os.path.isdir(top / _STAGING) and not (top.is_symlink() or (top / _STAGING).is_symlink()):
        for folder in (top / _STAGING).iterdir():
            _remove(folder, _ALL_NAMES)
        _remove(top / _STAGING, ())
    _remove(top, ())


def _check_names(top: Path, servers: Iterable[str]) -> None:
    taken: dict[str, str] = {}
    for server in servers:
        if (other := taken.setdefault(folder_name(server).lower(), server)) != server:
            cause = f"`{other}` and `{server}` would share a folder in {top.name} on macOS and Windows"
            raise LockError(cause, "rename one of the two servers")


def _write(folder: Path, files: Files, top: Path) -> None:
    _refuse_links([folder / name for name in files], top)
    for name, text in files.items():
        folder.mkdir(parents=True, exist_ok=True)
        replace_file(folder / name, text.encode())
        for parent in folder.parents[: len(folder.relative_to(top.parent).parts)]:  # Any of them may be new.
            flush_names(parent)


def _refuse_read_only(folder: Path, top: Path) -> None:
    """Finds out before the lock is replaced what would fail after it."""
    for each in (top, folder):
        if os.path.lexists(each) and not (each.is_dir() and os.access(each, os.W_OK)):
            shown = each.relative_to(top.parent).as_posix()
            raise LockError(
                f"cannot write to {shown}: {'permission denied' if each.is_dir() else 'it is not a folder'}",
                "the lock is as it was; correct that, then pin again",
            )


def _refuse_links(paths: Iterable[Path], top: Path) -> None:
    """A link that came with a checkout must not lead a write elsewhere."""
    for step in (step for path in paths for step in (path, *path.parents)):
        if step.is_relative_to(top) and step.is_symlink():
            raise LockError(f"{step.relative_to(top.parent).as_posix()} is a link", "remove it, then pin again")


def _remove(folder: Path, names: Iterable[str]) -> None:
    """Only our own files, and then the folder if that leaves it empty."""
    if folder.is_dir() and not folder.is_symlink():
        for path in (*(folder / name for name in names), *folder.glob(".*.tmp")):
            path.unlink(missing_ok=True)
        if not any(folder.iterdir()):
            folder.rmdir()
