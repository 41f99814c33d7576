"""Process groups, file locks and pipes on Linux and macOS. windows.py has the same names."""

import contextlib
import errno
import functools
import os
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TextIO, TypeVar

assert sys.platform != "win32"

import fcntl  # noqa: E402
import pwd  # noqa: E402

T = TypeVar("T")

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
READER_GONE = (errno.EPIPE, errno.ESHUTDOWN)

_PR_SET_CHILD_SUBREAPER = 36
_M_ARENA_MAX = -8
_PIPE_BYTES = 1024 * 1024


@functools.cache
def adopt_orphans() -> None:
    """On Linux, become the parent of any descendant that outlives its own, so that none can slip away."""
    _call_on_linux("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


@functools.cache
def prepare_for_threads() -> None:
    """Keep glibc from reserving 64 MiB of address space for each thread, which a memory cap counts."""
    _call_on_linux("mallopt", _M_ARENA_MAX, 1)


def _call_on_linux(function: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            getattr(ctypes.CDLL(None), function)(*arguments)


variables = dict


def own_program(name: str) -> str:
    return name


def spawn(
    argv: Sequence[str], cwd: str | None, env: Mapping[str, str], stderr: int | None, kept: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    pipe = subprocess.PIPE
    return subprocess.Popen(
        argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=stderr, cwd=cwd, env=env, start_new_session=True, pass_fds=kept
    )


def spawn_detached(argv: Sequence[str]) -> subprocess.Popen[bytes]:
    """Start a process of our own that is to outlive us. It calls `leave_parent` first."""
    pipe = subprocess.PIPE
    return subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True)


def leave_parent() -> None:
    """Go on as an orphan, since some clients end every descendant of a server."""
    if os.fork():
        os._exit(0)


def widen_pipe(descriptor: int) -> None:
    """Enlarge a pipe, so that it carries a big listing in a few reads."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def strays_of(pid: int) -> list[int]:
    """List the descendants that a signal to the group may miss. On Linux, `end_orphans` finds them later."""
    if sys.platform == "linux":
        return []
    import psutil

    try:
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    except psutil.Error:
        return []


def stop_tree(pid: int, strays: Collection[int], *, force: bool) -> None:
    for target in (-pid, *strays):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(target, signal.SIGKILL if force else signal.SIGTERM)


def end_orphans(spared: Collection[int]) -> None:
    """Kill every child outside the `spared` sessions. Each death hands us its children, so go on until none is left."""
    unkillable: set[int] = set()
    while children := set(_children(spared)) - unkillable:
        for pid in children:
            try:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            except PermissionError:
                unkillable.add(pid)
            except (ProcessLookupError, ChildProcessError):
                pass


def reap_orphans(keep: Collection[int]) -> None:
    """Collect adopted processes that have ended, so that a long session leaves no zombies."""
    if sys.platform == "linux":
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and ended.si_pid not in keep:
                os.waitpid(ended.si_pid, 0)


def _children(spared: Collection[int]) -> list[int]:
    if sys.platform != "linux":
        return []
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return []
    # Not psutil: a revocation and every way out come here, and must not depend on loading a library.
    children = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError):
            _, parent, _, session, *_ = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()
            if int(parent) == os.getpid() and int(session) not in spared:
                children.append(int(name))
    return children


def flush_folder(folder: Path) -> None:
    """Make a rename in the folder survive a loss of power."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_tree(folder: Path) -> None:
    """Put every file below the folder on the disk."""
    if sys.platform == "linux":
        import ctypes

        # One call for the whole file system, since an `fsync` for each of 10,000 files takes many seconds.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        finally:
            os.close(descriptor)
    else:
        for path in folder.rglob("*"):
            if not path.is_symlink() and (path.is_file() or path.is_dir()):
                flush_folder(path)  # The same call serves for a file.


def when_free(use: Callable[[], T]) -> T:
    """Use a file at once: an open file is in nobody's way here."""
    return use()


def copy_access(old: os.stat_result, descriptor: int, path: Path) -> None:
    """Give a new file the mode and, if we may, the group of the one that it replaces."""
    with contextlib.suppress(OSError):
        os.fchown(descriptor, -1, old.st_gid)
    os.fchmod(descriptor, old.st_mode & 0o7777)


def replace(source: Path, target: Path) -> None:
    source.replace(target)


def open_lock(path: Path) -> int:
    """Open the file's folder as its lock: that leaves no file in a repository, and survives a rename of `path`."""
    return os.open(path.parent, os.O_RDONLY)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


try_lock_file = try_lock
close_lock = os.close


def lock_holder(descriptor: int) -> int | None:
    """The process that has the lock for which `descriptor` waits. Only Linux tells."""
    with contextlib.suppress(OSError):
        status = os.fstat(descriptor)
        locked = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}"
        for words in map(str.split, Path("/proc/locks").read_text().splitlines()):
            if words[1] == "FLOCK" and words[5] == locked:
                return int(words[4])
    return None


def prepare_streams() -> None:
    """Nothing to do: the locale has chosen their encoding."""


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty()


def shows_escapes(terminal: TextIO) -> bool:
    return True


def prepare_writes(descriptor: int) -> None:
    """Let `write_now` return at once. A terminal is shared with the shell, so it is left as it is."""
    if not os.isatty(descriptor):
        os.set_blocking(descriptor, False)


def write_now(descriptor: int, data: bytes | memoryview) -> int:
    """Write what fits without waiting."""
    try:
        return os.write(descriptor, data)
    except BlockingIOError:
        return 0


def wait_until_writable(descriptor: int) -> None:
    _wait(descriptor, select.POLLOUT)


write_some = write_now


def has_hung_up(descriptor: int) -> bool:
    """Whether the writer has closed its end, even if not all that it wrote has been read."""
    return _wait(descriptor, select.POLLHUP | getattr(select, "POLLRDHUP", 0), timeout=0)


def read_waiting(descriptor: int, size: int) -> bytes:
    while True:
        try:
            return os.read(descriptor, size)
        except BlockingIOError:
            _wait(descriptor, select.POLLIN)


def _wait(descriptor: int, event: int, timeout: int | None = None) -> bool:
    poller = select.poll()
    poller.register(descriptor, event)
    return bool(poller.poll(timeout))


def account_home() -> str | None:
    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return None


def account_name() -> str:
    """The user's name, or their number if the account has no entry, as in many containers."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def host_name() -> str:
    return os.uname().nodename
