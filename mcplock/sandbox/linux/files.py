"""Answers a confined process's calls on files.

Landlock cannot leave a file out of a folder, so it is given only the folders in which nothing is left out. For the
rest the supervisor makes the call itself, on a place that it has judged and holds. Any other call proceeds, and
Landlock refuses it: here that is only noted.
"""

import contextlib
import errno
import os
import re
import stat
import struct
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Literal

assert sys.platform == "linux"

from mcplock.sandbox.access import Access, is_within
from mcplock.sandbox.linux import kernel
from mcplock.sandbox.linux.kernel import Call, opened
from mcplock.sandbox.linux.places import WORKING_FOLDER, Place, locate
from mcplock.sandbox.reach import PUBLIC, holds_login
from mcplock.sandbox.refusals import Refusals

_NO_FOLLOW, _REMOVE_FOLDER, _FOLLOW, _EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
_NO_REPLACE = 1
_MODES = os.O_WRONLY | os.O_RDWR
# Of the machine's network, but not its sockets.
_INTERFACES = ("dev", "route", "if_inet6", "ipv6_route")
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_MOST_MOVED = 100_000
# The older form of a call has no descriptors to start from. Each says where the newer form's arguments are: an index,
# or in a list the value that is implied.
_HERE = [WORKING_FOLDER]
_OLDER_FORMS: Mapping[str, tuple[str, tuple[int | list[int], ...]]] = {
    "open": ("openat", (_HERE, 0, 1, 2)),
    "creat": ("openat", (_HERE, 0, [os.O_CREAT | os.O_WRONLY | os.O_TRUNC], 1)),
    "mkdir": ("mkdirat", (_HERE, 0, 1)),
    "unlink": ("unlinkat", (_HERE, 0, [0])),
    "rmdir": ("unlinkat", (_HERE, 0, [_REMOVE_FOLDER])),
    "rename": ("renameat2", (_HERE, 0, _HERE, 1, [0])),
    "renameat": ("renameat2", (0, 1, 2, 3, [0])),
    "link": ("linkat", (_HERE, 0, _HERE, 1, [0])),
    "symlink": ("symlinkat", (0, _HERE, 1)),
    "truncate": ("truncate", (_HERE, 0, 1)),
    "chmod": ("fchmodat", (_HERE, 0, 1)),
    "fchmod": ("fchmodat", (0, [0], 1)),
    "chown": ("fchownat", (_HERE, 0, 1, 2, [0])),
    "lchown": ("fchownat", (_HERE, 0, 1, 2, [_NO_FOLLOW])),
    "fchown": ("fchownat", (0, [0], 1, 2, [0])),
    "execve": ("execveat", (_HERE, 0)),
    "access": ("faccessat", (_HERE, 0)),
    "faccessat2": ("faccessat", (0, 1)),
    "stat": ("newfstatat", (_HERE, 0, 1, [0])),
    "statx": ("newfstatat", (0, 1, 4, 2)),
}


class FileCalls:
    def __init__(
        self,
        access: Access,
        refusals: Refusals,
        is_confined: Callable[[Call, int], bool],
        made_up: Mapping[str, bytes],
        hidden: str | None,
    ) -> None:
        """`made_up` are files whose content we give. `hidden` is one that it is told does not exist."""
        self._access, self._refusals, self._is_confined = access, refusals, is_confined
        self._made_up, self._hidden = made_up, hidden
        self.known_code: tuple[str, ...] = ()
        # What it has read of the screened folders, for a draft of its grants.
        self.used: set[str] = set()
        self._handlers: dict[str, Callable[[Call], None]] = {
            "openat": self._open,
            "mkdirat": self._make_folder,
            "unlinkat": self._remove,
            "renameat2": self._rename,
            "linkat": self._link,
            "symlinkat": self._make_link,
            "truncate": self._truncate,
            "fchmodat": self._set_mode,
            "fchownat": self._set_owner,
            "utimensat": self._set_times,
            "execveat": self._run,
            "faccessat": self._look,
            "newfstatat": self._status,
        }
        self.names = tuple(dict.fromkeys([*self._handlers, *_OLDER_FORMS]))

    @property
    def needless(self) -> tuple[str, ...]:
        """The calls on a file's status that have nothing to hide or to tell. A server makes thousands of them."""
        if self._access.is_trial:
            return ()
        # It is Python's libraries that crash on a `.env`, and Node.js that uses `statx`.
        return ("statx",) if self._hidden else ("stat", "statx", "newfstatat")

    def answer(self, call: Call) -> None:
        if older := _OLDER_FORMS.get(call.name):
            arguments = [each[0] if isinstance(each, list) else call.arguments[each] for each in older[1]]
            call = call._replace(name=older[0], arguments=arguments)
        self._handlers[call.name](call)

    @contextlib.contextmanager
    def _at(self, call: Call, kind: Literal["read", "write"], text: str, *, follow: bool) -> Iterator[Place | None]:
        """Give the place that a call's first two arguments mean, or None if the kernel will not find it either."""
        try:
            place = locate(call, call.integer(0), text, follow=follow)
        except OSError:
            self._refusals.add_absent(kind, os.path.normpath(text))
            yield None
            return
        with place:
            if place.status is None:
                self._refusals.add_absent(kind, place.path)
            yield place

    def _open(self, call: Call) -> None:
        flags = call.integer(2)
        # Landlock knows of truncation only from its third version on, and takes such an open for a read.
        truncates_unseen = flags & os.O_TRUNC and flags & _MODES == os.O_RDONLY
        # Nor does it judge the fourth mode, which neither reads nor writes, but allows `ioctl`.
        if truncates_unseen or flags & _MODES == _MODES:
            raise PermissionError(errno.EACCES, "not judged by Landlock")
        text, may_write = _text_of(call), flags & (_WRITES | os.O_CREAT)
        if not text or flags & os.O_PATH or (not may_write and text.startswith(self.known_code) and "/.." not in text):
            return call.proceed()
        if text in self._made_up and not may_write:
            with open(os.memfd_create("made up"), "wb", buffering=0) as file:
                file.write(self._made_up[text])
                file.seek(0)
                return call.finish_with(file.fileno(), flags)
        follow = not flags & os.O_NOFOLLOW and flags & (os.O_CREAT | os.O_EXCL) != os.O_CREAT | os.O_EXCL
        with self._at(call, "write" if may_write else "read", text, follow=follow) as place:
            if place is None or not (place.status or flags & os.O_CREAT):
                return call.proceed()
            if place.status is None and text.endswith("/"):
                raise IsADirectoryError(errno.EISDIR, "names a folder")
            writes = bool(flags & _WRITES) or place.status is None
            if self._is_ours_to_write(place.path) if writes else self._is_ours_to_read(call, place):
                return self._open_for(call, place, flags)
        return call.proceed()

    def _is_ours_to_read(self, call: Call, place: Place) -> bool:
        """Whether the supervisor must open it. A place that Landlock will refuse is noted."""
        access, path = self._access, place.path
        if path not in access.files and access.reads_whole(path):
            return False
        if is_within(path, PUBLIC) and self._is_public(call, place):
            return True
        is_withheld = is_within(path, ("/proc", "/sys")) or (access.is_trial and holds_login(path))
        if access.may_read(path) and not is_withheld:
            if access.is_trial and len(self.used) < _MOST_MOVED:
                self.used.add(path)
            return True
        self._refusals.add_path("read", path)
        return False

    def _is_public(self, call: Call, place: Place) -> bool:
        """Whether a system file is one that anyone may read, or is about a process of the sandbox."""
        assert place.status
        bounds = self._access.bounds
        if process := re.match(r"/proc/(\d+)(?:/|$)", place.path):
            is_withheld = place.name == "mem" or ("/net/" in place.path and place.name not in _INTERFACES)
            return not is_withheld and self._is_confined(call, int(process[1]))
        if self._access.is_secret(place.path) or is_within(place.path, {bounds.home, bounds.root} - {"/"}):
            return False
        folders = Path(place.path).parents[:-2]
        return bool(place.status.st_mode & stat.S_IROTH) and all(each.stat().st_mode & stat.S_IXOTH for each in folders)

    def _is_ours_to_write(self, path: str, allows: Callable[[str], bool] | None = None) -> bool:
        """Whether the supervisor must change it. A place that Landlock will refuse is noted."""
        if is_within(path, self._access.own):
            return False
        if (allows or self._access.may_write)(path) and not is_within(path, ("/proc", "/sys")):
            return True
        self._refusals.add_path("write", path)
        return False

    def _open_for(self, call: Call, place: Place, flags: int) -> None:
        """Open a file or a folder. A pipe could keep the supervisor waiting, and a device is more than a file."""
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, "a file without a name cannot be judged")
        if place.status and stat.S_IFMT(place.status.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            raise PermissionError(errno.EACCES, "not a file")
        place.check(call)
        mode = self._without_powers(place.path, call.integer(3)) & ~_umask_of(call) if flags & os.O_CREAT else 0
        with opened(place.name, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, mode, place.folder) as file:
            os.set_blocking(file, not flags & os.O_NONBLOCK)
            call.finish_with(file, flags)

    def _without_powers(self, path: str, mode: int, *, is_folder: bool = False) -> int:
        """No file gets set-user-id or set-group-id, and no data file in an install becomes a program."""
        if is_folder:
            return mode & 0o3777
        return mode & (0o666 if self._access.is_data(path) else 0o1777)

    def _make_folder(self, call: Call) -> None:
        with self._at(call, "write", _text_of(call), follow=False) as place:
            if place is None or place.status or not self._is_ours_to_write(place.path):
                return call.proceed()
            place.check(call)
            os.mkdir(place.name, call.integer(2) & 0o1777 & ~_umask_of(call), dir_fd=place.folder)
        return call.finish()

    def _remove(self, call: Call) -> None:
        with self._at(call, "write", _text_of(call), follow=False) as place:
            if not (place and place.status and self._is_ours_to_write(place.path, self._may_remove(place))):
                return call.proceed()
            place.check(call)
            (os.rmdir if call.integer(2) & _REMOVE_FOLDER else os.unlink)(place.name, dir_fd=place.folder)
        return call.finish()

    def _may_remove(self, place: Place) -> Callable[[str], bool]:
        return self._access.may_link if place.is_a(stat.S_IFLNK) else self._access.may_replace

    def _make_link(self, call: Call) -> None:
        shifted = call._replace(arguments=call.arguments[1:])
        with self._at(shifted, "write", _text_of(shifted), follow=False) as place:
            if place is None or place.status or not self._is_ours_to_write(place.path, self._access.may_link):
                return call.proceed()
            target = call.text(0)
            place.check(call)
            os.symlink(target, place.name, dir_fd=place.folder)
        return call.finish()

    def _rename(self, call: Call) -> None:
        flags = call.integer(4)
        with self._pair(call, follow=False) as pair:
            if pair is None:
                return call.proceed()
            old, new = pair
            if flags & ~_NO_REPLACE:
                raise OSError(errno.EINVAL, "entries are not exchanged")
            if old.is_a(stat.S_IFDIR):
                self._check_contents(old, new)
            kernel.rename(old.folder, old.name, new.folder, new.name, flags)
        return call.finish()

    def _link(self, call: Call) -> None:
        with self._pair(call, follow=bool(call.integer(4) & _FOLLOW)) as pair:
            if pair is None:
                return call.proceed()
            old, new = pair
            os.link(old.name, new.name, src_dir_fd=old.folder, dst_dir_fd=new.folder, follow_symlinks=False)
        return call.finish()

    @contextlib.contextmanager
    def _pair(self, call: Call, *, follow: bool) -> Iterator[tuple[Place, Place] | None]:
        """Give the two places of a move or a hard link, if the supervisor is to make it."""
        second = call._replace(arguments=call.arguments[2:])
        with (
            self._at(call, "write", _text_of(call), follow=follow) as old,
            self._at(second, "write", _text_of(second), follow=False) as new,
        ):
            if not (old and old.status and new):
                yield None
                return
            places = (old, new)
            are_own = [is_within(each.path, self._access.own) for each in places]
            ours = [self._is_ours_to_write(each.path, self._may_remove(old)) for each in places]
            if new.is_a(stat.S_IFLNK) and ours[1]:
                ours[1] = self._is_ours_to_write(new.path, self._access.may_link)
            if not all(map(max, ours, are_own)) or all(are_own):
                yield None
                return
            # In its own folders it could swap the entry after our look. Programs copy when they get this error.
            if any(are_own) or self._access.is_data(old.path) != self._access.is_data(new.path):
                raise OSError(errno.EXDEV, "another file system")
            old.check(call)
            new.check(call)
            yield places

    def _check_contents(self, old: Place, new: Place) -> None:
        """A folder may move only if all that it holds may, or it would carry a file out of or into protection."""
        access, waiting, seen = self._access, [""], 0
        while waiting:
            below = waiting.pop()
            for entry in list(os.scandir(old.path + below)):
                name, seen = f"{below}/{entry.name}", seen + 1
                allows = access.may_link if entry.is_symlink() else access.may_replace
                if refused := next((top + name for top in (old.path, new.path) if not allows(top + name)), None):
                    self._refusals.add_path("write", refused)
                    raise PermissionError(errno.EACCES, "holds what may not move")
                if seen > _MOST_MOVED:
                    raise OSError(errno.EXDEV, "too large to check")
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(name)

    @contextlib.contextmanager
    def _to_change(self, call: Call, flags: int = 0) -> Iterator[tuple[str, str]]:
        """Give a file's real path, and one that stays that file. Landlock judges no such call, so none proceeds."""
        text = call.text(1) if call.arguments[1] else ""
        if call.arguments[1] and not text and not flags & _EMPTY_PATH:
            raise FileNotFoundError(errno.ENOENT, "no path")
        with contextlib.ExitStack() as held:
            if text:
                place = held.enter_context(locate(call, call.integer(0), text, follow=not flags & _NO_FOLLOW))
                place.check(call)
                file = held.enter_context(opened(place.name, os.O_PATH | os.O_NOFOLLOW, folder=place.folder))
            elif os.path.lexists(descriptor := f"/proc/{call.thread}/fd/{call.integer(0)}"):
                file = held.enter_context(opened(descriptor, os.O_PATH))
                call.check_waiting()
            else:
                raise OSError(errno.EBADF, "not open")
            # The kernel stops at the file behind this path, also if that is a link.
            handle = f"/proc/self/fd/{file}"
            path, status = os.readlink(handle), os.fstat(file)
            is_nameless = status.st_nlink == 0 or not path.startswith("/")
            is_allowed = is_nameless or is_within(path, self._access.own) or self._is_ours_to_write(path)
            if not is_allowed or stat.S_IFMT(status.st_mode) in (stat.S_IFCHR, stat.S_IFBLK):
                raise PermissionError(errno.EACCES, "not granted")
            yield path, handle

    def _truncate(self, call: Call) -> None:
        with self._to_change(call) as (_, handle):
            os.truncate(handle, min(call.arguments[2], sys.maxsize))
        call.finish()

    def _set_mode(self, call: Call) -> None:
        with self._to_change(call) as (path, handle):
            os.chmod(handle, self._without_powers(path, call.integer(2), is_folder=os.path.isdir(handle)))
        call.finish()

    def _set_owner(self, call: Call) -> None:
        """Without capabilities, the kernel allows only the present owner, and a group of the user's."""
        with self._to_change(call, call.integer(4)) as (_, handle):
            os.chown(handle, call.integer(2), call.integer(3))
        call.finish()

    def _set_times(self, call: Call) -> None:
        size = struct.calcsize("4q")
        with self._to_change(call, call.integer(3)) as (_, handle):
            kernel.set_times(handle, call.memory(2, size).ljust(size, b"\0") if call.arguments[2] else None)
        call.finish()

    def _run(self, call: Call) -> None:
        self._refusals.is_on = True
        with self._at(call, "read", _text_of(call), follow=True) as place:
            if place and place.is_a(stat.S_IFREG) and not self._access.reads_whole(place.path):
                self._refusals.add_path("read", place.path)
        call.proceed()

    def _look(self, call: Call) -> None:
        """Only note a file that it looks for in its home, since it will not try to open one that is not there."""
        text = _text_of(call)
        if text.startswith(self._access.own) and not os.path.lexists(text):
            self._refusals.add_absent("read", os.path.normpath(text))
        call.proceed()

    def _status(self, call: Call) -> None:
        """Settings libraries load a `.env` that they find, and crash if they cannot. git's `lstat` still sees it."""
        if self._hidden and not call.integer(3) & _NO_FOLLOW and (text := _text_of(call)).endswith(".env"):
            with self._at(call, "read", text, follow=False) as place:
                if place and place.path == self._hidden:
                    self._refusals.add_path("read", place.path)
                    raise FileNotFoundError(errno.ENOENT, "hidden")
        if self._access.is_trial and not call.integer(3) & _EMPTY_PATH:
            return self._look(call)
        return call.proceed()


def _umask_of(call: Call) -> int:
    return int(call.facts()["Umask"], 8)


def _text_of(call: Call) -> str:
    """Read the path that is a call's second argument. If that fails, the kernel can judge it."""
    try:
        return call.text(1)
    except OSError:
        return ""
