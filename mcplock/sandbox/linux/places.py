"""Finds the file that a confined process means by a path, and holds its folder so that it stays that file."""

import contextlib
import errno
import os
import re
import stat
import sys
from typing import NamedTuple

assert sys.platform == "linux"

from mcplock.sandbox.linux.kernel import Call

WORKING_FOLDER = -100
_MOST_LINKS = 40
_OF_THE_CALLER = re.compile(r"/+(?:proc/+(self|thread-self|(?=net(?:/|$)))|dev/+(?=fd(?:/|$)))(?=/|$|fd|net)")


class Place(NamedTuple):
    folder: int
    # One name, or `.` for the folder itself.
    name: str
    # Free of links. This is what is judged.
    path: str
    # None if there is nothing of that name.
    status: os.stat_result | None

    def __enter__(self) -> "Place":
        return self

    def __exit__(self, *fault: object) -> None:
        os.close(self.folder)

    def is_a(self, kind: int) -> bool:
        return self.status is not None and stat.S_IFMT(self.status.st_mode) == kind

    def check(self, call: Call) -> None:
        """Raises unless it is safe to act here for the caller."""
        call.check_waiting()
        # Through /proc/PID/root, a path can lead into a container, where the same names are other files.
        folder = self.path if self.name == "." else os.path.dirname(self.path)
        if not os.path.samestat(os.fstat(self.folder), os.stat(folder)):
            raise PermissionError(errno.EACCES, "in another namespace")


def locate(call: Call, start: int, text: str, *, follow: bool) -> Place:
    """Resolve a path as the caller would, from its descriptor `start`. An empty path is that descriptor's file."""
    path = text
    if not text.startswith("/"):
        base = f"/proc/{call.thread}/" + ("cwd" if start == WORKING_FOLDER else f"fd/{start}")
        path = os.path.join(os.readlink(base), text) if text else base
    for _ in range(_MOST_LINKS):
        place = _place_of(_as_callers(call, path))
        if not (follow and place.is_a(stat.S_IFLNK)):
            break
        with place:
            path = os.path.join(os.path.dirname(place.path), os.readlink(place.name, dir_fd=place.folder))
    else:
        raise OSError(errno.ELOOP, "too many links")
    if text.endswith("/") and place.status and not place.is_a(stat.S_IFDIR):
        os.close(place.folder)
        raise NotADirectoryError(errno.ENOTDIR, "not a folder")
    return place


def _as_callers(call: Call, path: str) -> str:
    """/proc/self would be the guard. Where that slips through, the guard's file is judged, and refused."""
    if (found := _OF_THE_CALLER.match(path)) is None:
        return path
    process = call.thread if found[1] == "thread-self" else call.facts()["Tgid"]
    return f"/proc/{process}/{path[found.end() :].lstrip('/')}"


def _place_of(path: str) -> Place:
    head, name = os.path.split(path.rstrip("/") or "/")
    if name in ("", ".", ".."):
        head, name = path, "."
    folder = os.open(head, os.O_PATH | os.O_DIRECTORY)
    try:
        real, status = os.readlink(f"/proc/self/fd/{folder}"), None
        with contextlib.suppress(FileNotFoundError):
            status = os.lstat(name, dir_fd=folder)
    except OSError:
        os.close(folder)
        raise
    return Place(folder, name, real if name == "." else os.path.join(real, name), status)
