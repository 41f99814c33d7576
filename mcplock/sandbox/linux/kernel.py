"""All that the guard says to Landlock, libseccomp and the filter's listener. `enter.py` has the child's half."""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import select
import stat
import struct
import sys
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from mcplock.core.errors import NoSandboxError

assert sys.platform == "linux"

_libc = ctypes.CDLL(None, use_errno=True)

# Landlock. Its calls have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_NO_NEW_PRIVILEGES = 38
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE, _IOCTL_DEVICE = 1, 2, 4, 8, 1 << 14, 1 << 15
_MAKE_DEVICES = 1 << 6 | 1 << 11
_OF_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEVICE
READ, ANYTHING = _EXECUTE | _READ_FILE | _READ_DIR, ~_MAKE_DEVICES
OLDEST_ABI, SCOPED_ABI = 2, 6

# libseccomp's actions. A rule's condition is an argument's index, a mask and the value that it must then have.
ALLOW, ASK, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x50000
_MASKED_EQUAL = 7
Condition = tuple[int, int, int]

# The listener's requests.
_RECEIVE, _SEND, _IS_VALID, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_CONTINUE, _REPLACE, _AS_RESULT, _WAKE_ON_THIS_CPU = 1, 1, 2, 1
_NOTIFICATION, _RESPONSE, _DESCRIPTOR = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI"), struct.Struct("QIIII")
_LONGEST_PATH = 4096


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _syscall(*arguments: int | bytes) -> int:
    return _checked(_libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))


def landlock_abi() -> int:
    if os.uname().machine not in ("x86_64", "aarch64") or sys.maxsize < 2**32:
        raise NoSandboxError("it is built for 64-bit x86 and Arm only")
    with contextlib.suppress(OSError):
        if (abi := _syscall(_CREATE_RULESET, 0, 0, 1)) >= OLDEST_ABI:
            return abi
    raise NoSandboxError("it needs Linux 5.19 or later, with Landlock turned on")


def ruleset(abi: int, rules: Iterable[tuple[str, int]]) -> int:
    """Make a ruleset that allows only these rights below these paths, no TCP, and no reach into other processes."""
    files = (1 << {2: 14, 3: 15, 4: 15}.get(abi, 16)) - 1
    handled = struct.pack("QQQ", files, 3 if abi >= 4 else 0, 3 if abi >= SCOPED_ABI else 0)
    descriptor = _syscall(_CREATE_RULESET, handled, len(handled), 0)
    for path, rights in rules:
        with contextlib.suppress(FileNotFoundError, PermissionError), opened(path, os.O_PATH) as place:
            # A path that has become a link since it was checked is not given.
            if os.readlink(f"/proc/self/fd/{place}") == path:
                possible = files if stat.S_ISDIR(os.fstat(place).st_mode) else files & _OF_A_FILE
                _syscall(_ADD_RULE, descriptor, 1, struct.pack("=Qi", rights & possible, place), 0)
    return descriptor


class opened:
    """A descriptor that is closed at the end of a `with`."""

    def __init__(self, path: str, flags: int, mode: int = 0, folder: int | None = None) -> None:
        self.descriptor = os.open(path, flags, mode, dir_fd=folder)

    def __enter__(self) -> int:
        return self.descriptor

    def __exit__(self, *fault: object) -> None:
        os.close(self.descriptor)


def restrict_thread(folders: Iterable[str]) -> None:
    """Keep this thread, for good, to these folders."""
    descriptor = ruleset(OLDEST_ABI, ((folder, ANYTHING) for folder in folders))
    try:
        _checked(_libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_long, (1, 0, 0, 0))))
        _syscall(_RESTRICT_SELF, descriptor, 0)
    finally:
        os.close(descriptor)


def drop_capabilities() -> None:
    """Take root's powers from this thread alone, so that what it does for a server is no more than the server could."""
    _checked(_libc.capset(struct.pack("II", 0x20080522, 0), bytes(24)))


def rename(old_folder: int, old: str, new_folder: int, new: str, flags: int) -> None:
    _syscall(number_of("renameat2"), old_folder, os.fsencode(old), new_folder, os.fsencode(new), flags)


def set_times(path: str, times: bytes | None) -> None:
    """Set them from two `timespec`s, which may say "now" or "as it is"."""
    _checked(_libc.utimensat(-100, os.fsencode(path), times, 0))


@functools.cache
def _libseccomp() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise NoSandboxError("it needs the system's libseccomp, which is not installed") from None
    library.seccomp_init.restype = ctypes.c_void_p
    return library


def number_of(name: str) -> int:
    """Give a system call's number here. It is negative if this architecture, or this libseccomp, lacks the call."""
    return int(_libseccomp().seccomp_syscall_resolve_name(name.encode()))


def failing(number: int) -> int:
    """Give the action that fails a call with this error."""
    return _ERRNO | number


class Rule(NamedTuple):
    name: str
    action: int
    condition: Condition | None = None


def compiled(otherwise: int, rules: Iterable[Rule]) -> bytes:
    """Have libseccomp build a filter. It also kills a process that calls in another architecture's numbers."""
    library, action = _libseccomp(), ctypes.c_uint32
    context = ctypes.c_void_p(library.seccomp_init(action(otherwise)))
    try:
        for name, then, condition in rules:
            if (number := number_of(name)) < 0:
                continue
            comparison = struct.pack("IIQQ", condition[0], _MASKED_EQUAL, *condition[1:]) if condition else None
            if library.seccomp_rule_add_array(context, action(then), number, int(bool(condition)), comparison):
                raise NoSandboxError(f"libseccomp refused a rule for {name}; it needs version 2.5 or later")
        with open(os.memfd_create("filter"), "rb", buffering=0) as file:
            if library.seccomp_export_bpf(context, file.fileno()):
                raise NoSandboxError("libseccomp could not build the filter")
            file.seek(0)
            return file.read()
    finally:
        library.seccomp_release(context)


class Call(NamedTuple):
    """A system call that waits for our answer. Its arguments cannot change, but the memory that they point to can."""

    listener: int
    id: int
    thread: int
    name: str
    arguments: list[int]

    def integer(self, index: int) -> int:
        """Give an argument as the kernel takes an `int`: the upper half of its register is ignored."""
        return (self.arguments[index] + 2**31) % 2**32 - 2**31

    def memory(self, index: int, size: int) -> bytes:
        descriptor = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(descriptor, size, self.arguments[index])
        except (OSError, OverflowError):
            raise OSError(errno.EFAULT, "bad address") from None
        finally:
            os.close(descriptor)

    def text(self, index: int) -> str:
        for size in (256, _LONGEST_PATH):
            text, end, _ = self.memory(index, size).partition(b"\0")
            if end:
                return os.fsdecode(text)
        raise OSError(errno.ENAMETOOLONG, "name too long")

    def check_waiting(self) -> None:
        """Raises if the thread has gone. Its number may then be another's, and what was read under it too."""
        fcntl.ioctl(self.listener, _IS_VALID, struct.pack("Q", self.id))

    def proceed(self) -> None:
        """Let the kernel make the call. It reads the memory anew, so only Landlock or an argument makes that safe."""
        self._answer(0, _CONTINUE)

    def finish(self, error: int = 0) -> None:
        self._answer(-error, 0)

    def finish_with(self, descriptor: int, flags: int) -> None:
        """Give it a copy of our descriptor, as the call's result."""
        request = _DESCRIPTOR.pack(self.id, _AS_RESULT, descriptor, 0, flags & os.O_CLOEXEC)
        fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request)

    def replace(self, theirs: int, ours: int) -> None:
        """Put a copy of our descriptor in the place of one of its own, with that one's flags."""
        flags = int(self.facts(f"fdinfo/{theirs}")["flags"], 8)
        os.set_blocking(ours, not flags & os.O_NONBLOCK)
        request = _DESCRIPTOR.pack(self.id, _REPLACE, ours, theirs, flags & os.O_CLOEXEC)
        fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request)

    def facts(self, name: str = "status") -> dict[str, str]:
        return facts_of(self.thread, name)

    def _answer(self, error: int, flags: int) -> None:
        with contextlib.suppress(OSError):  # It was killed meanwhile.
            fcntl.ioctl(self.listener, _SEND, _RESPONSE.pack(self.id, 0, error, flags))


def facts_of(process: int, name: str = "status") -> dict[str, str]:
    """Read a file of `key: value` lines about a process. The kernel escapes a line break in its name."""
    with open(f"/proc/{process}/{name}", "rb") as file:
        lines = file.read().decode("latin-1").split("\n")
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def calls(listener: int, names: Mapping[int, str]) -> Iterable[Call]:
    """Yield the calls that the filter asks about, until the last confined process has gone."""
    with contextlib.suppress(OSError):  # From Linux 6.6 on, this makes each answer several times quicker.
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CPU)
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    while waiting.poll()[0][1] & (select.POLLIN | select.POLLERR):
        try:
            received = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
        except (FileNotFoundError, InterruptedError):  # A signal took the call back.
            continue
        key, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(received)
        yield Call(listener, key, thread, names[number], arguments)
