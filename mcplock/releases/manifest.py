"""What an install brought, file by file, and how its folder differs from that now.

Code that a server generates as it starts, such as a helper that it unpacks, is known by what appeared while mcplock
read an install that it had just checked. Such a reading calls no tool, so only the locked code can have made it.
"""

import contextlib
import hashlib
import json
import os
import posixpath
import re
import stat
import sys
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from mcplock.releases.data.rules import is_data
from mcplock.system.files import replace_file

MANIFEST = "manifest.json"
# Ends the name of a data file that is still being copied.
STAGED = ".mcplock-staged"
# The starts of a script, and of an ELF or Mach-O program.
_PROGRAM_MARKS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")

# A file's name: its content, as `content_of` gives it, and its stamp.
Manifest = Mapping[str, list[str]]
# In an install's home, since every attempt there holds the same code.
_GENERATED = "generated.json"
# What Python caches beside a module and can make again: for `-O`, for an import hook such as beartype's, or for numba.
BYTECODE = r"/__pycache__/[^/]+\.(pyc(\.\d+)?|nb[ic])$"


class Differences(NamedTuple):
    changed: list[str]
    missing: list[str]
    # Files that the install did not bring.
    code: list[str]
    data: list[str]
    # Links to data files, which lead to no code.
    links: list[str]
    # Those of `code` that are still as a reading left them.
    generated: list[str]


def files_in(folder: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yields all but folders, each with its name from the top. No link is followed."""
    waiting = [("", str(folder))]
    while waiting:
        prefix, path = waiting.pop()
        try:
            entries = list(os.scandir(path))
        except FileNotFoundError:  # A running server has removed it.
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                waiting.append((f"{prefix}{entry.name}/", entry.path))
            elif not entry.name.endswith(STAGED):
                yield prefix + entry.name, entry


def stamp_of(status: os.stat_result) -> str:
    """Sums up a file's status. No program can set `st_ctime` back, so an equal stamp means equal content."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def sha256_of(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_of(path: str | Path) -> str:
    """Describes a file by its digest and whether it can be run, or a link by where it leads."""
    mode = os.lstat(path).st_mode
    if stat.S_ISLNK(mode):
        return f"link {os.readlink(path)}"
    if not stat.S_ISREG(mode):
        return "special"
    return sha256_of(path) + (" x" if mode & stat.S_IXUSR else "")


def is_program(entry: os.DirEntry[str]) -> bool:
    """Whether the file can be run, whatever its name. A link counts, since it can lead to a program."""
    if entry.is_symlink():
        return True
    if sys.platform == "win32" and entry.name.lower().endswith(".com"):
        return True
    try:
        # Every git repository starts with sample hooks, which nothing runs.
        if not entry.stat().st_mode & stat.S_IXUSR or entry.name.endswith(".sample"):
            return False
        with open(entry.path, "rb") as file:
            return file.read(4).startswith(_PROGRAM_MARKS)
    except FileNotFoundError:
        return False


def leads_to(files: Container[str], folder: Path, name: str) -> bool:
    """Whether `name` is a relative link to one of the folder's `files`."""
    if not os.path.islink(folder / name):
        return False
    target = posixpath.normpath(posixpath.join(posixpath.dirname(name), os.readlink(folder / name)))
    return target in files and Path(os.path.realpath(folder / name)) == Path(os.path.realpath(folder), target)


def write_manifest(folder: Path) -> None:
    (folder / MANIFEST).unlink(missing_ok=True)  # A script may have left a link, which would be written through.
    files = {name: [content_of(entry.path), stamp_of(os.lstat(entry.path))] for name, entry in files_in(folder)}
    replace_file(folder / MANIFEST, json.dumps(files).encode(), private=True)


def seal_of(folder: Path) -> str:
    return stamp_of(os.stat(folder / MANIFEST))


def read_manifest(folder: Path) -> Manifest | None:
    """Reads an install's manifest. None if the install was never finished, or the manifest is damaged."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return manifest if isinstance(manifest, dict) else None


def differences(folder: Path, manifest: Manifest) -> Differences:
    """Reads only the files whose stamps have changed. Raises `OSError`."""
    found, seen = Differences([], [], [], [], [], []), set()
    for name, entry in files_in(folder):
        if known := manifest.get(name):
            seen.add(name)
            # On Windows `st_ctime` is the time of creation.
            is_untouched = sys.platform != "win32" and stamp_of(entry.stat(follow_symlinks=False)) == known[1]
            if not is_untouched and content_of(entry.path) != known[0]:
                found.changed.append(name)
        elif name != MANIFEST and (entry.is_file() or entry.is_symlink()):  # A socket holds nothing.
            (found.data if is_data(name, manifest) and not is_program(entry) else found.code).append(name)
    found.missing.extend(manifest.keys() - seen)
    data = set(found.data)
    links = {name for name in found.code if is_data(name, manifest) and leads_to(data, folder, name)}
    code, recorded = {*found.code} - links, _recorded(folder)
    found.generated.extend(name for name in code & recorded.keys() if content_of(folder / name) == recorded[name])
    return Differences(*map(sorted, found._replace(code=[*code], links=[*links])))


def record_generated(folder: Path, names: Iterable[str]) -> None:
    """Accepts those files of the install as they are now."""
    known = _recorded(folder)
    found = {name: content_of(folder / name) for name in names if not re.search(BYTECODE, name)}
    if known | found != known:
        replace_file(folder.parent / _GENERATED, json.dumps(known | found).encode(), private=True)


def _recorded(folder: Path) -> dict[str, str]:
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
        return dict(json.loads((folder.parent / _GENERATED).read_bytes()))
    return {}
