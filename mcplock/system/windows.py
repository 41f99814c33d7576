"""The counterpart of posix.py. A job object takes the place of a process group, and a mutex that of a file lock."""

import contextlib
import ctypes
import errno
import hashlib
import io
import os
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from ctypes import wintypes
from functools import partial
from pathlib import Path
from typing import Any, TextIO, TypeVar

assert sys.platform == "win32"

import _winapi  # noqa: E402
import msvcrt  # noqa: E402

from mcplock.system.windows_commands import BATCH_SUFFIXES, PATH_ONLY, command_line, find  # noqa: E402

T = TypeVar("T")

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
# What a write gives once the pipe's reader has gone.
READER_GONE = (errno.EPIPE, errno.EINVAL)

_CREATE_SUSPENDED = 0x4
_END_WAIT = 2.0
_SHARING_WAIT = 3.0
_WRITE_BYTES = 64 * 1024
_ACCOUNTING, _EXTENDED_LIMITS = 1, 9
_KILL_ON_JOB_CLOSE = 0x2000
_TERMINATE, _SET_QUOTA, _SUSPEND_RESUME = 0x1, 0x100, 0x800
_ACQUIRED, _ABANDONED = 0, 0x80
_VIRTUAL_TERMINAL_PROCESSING = 0x4

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_ntdll = ctypes.WinDLL("ntdll")
_kernel32.CreateJobObjectW.restype = _kernel32.CreateMutexW.restype = _kernel32.OpenProcess.restype = wintypes.HANDLE


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("scheduling", wintypes.DWORD * 2),
    )


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (("basic", _BasicLimits), ("io", ctypes.c_uint64 * 6), ("memory", ctypes.c_size_t * 4))


class _Accounting(ctypes.Structure):
    _fields_ = (
        ("times", ctypes.c_int64 * 4),
        ("page_faults", wintypes.DWORD),
        ("total", wintypes.DWORD),
        ("active", wintypes.DWORD),
        ("ended", wintypes.DWORD),
    )


def _checked(result: Any) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return int(result)


class _Job:
    """Processes and all that they start. Windows ends them when the handle closes, so also if we are killed."""

    def __init__(self) -> None:
        self._handle = wintypes.HANDLE(_checked(_kernel32.CreateJobObjectW(None, None)))
        limits = _ExtendedLimits(_BasicLimits(flags=_KILL_ON_JOB_CLOSE))
        size = ctypes.sizeof(limits)
        _checked(_kernel32.SetInformationJobObject(self._handle, _EXTENDED_LIMITS, ctypes.byref(limits), size))

    def run(self, pid: int) -> None:
        """Take in a process that was started suspended, and so has no child yet, and let it go on."""
        process = _checked(_kernel32.OpenProcess(_TERMINATE | _SET_QUOTA | _SUSPEND_RESUME, False, pid))
        try:
            _checked(_kernel32.AssignProcessToJobObject(self._handle, wintypes.HANDLE(process)))
            # `subprocess` closes the thread's handle, which ResumeThread would need.
            if status := _ntdll.NtResumeProcess(wintypes.HANDLE(process)):
                raise ctypes.WinError(_ntdll.RtlNtStatusToDosError(status))
        finally:
            _kernel32.CloseHandle(wintypes.HANDLE(process))

    def end(self, patience: float) -> None:
        """End its processes and wait, because a process keeps its files and its folder in use until it has gone."""
        _kernel32.TerminateJobObject(self._handle, 1)
        deadline = time.monotonic() + patience
        while self._active() and time.monotonic() < deadline:
            time.sleep(0.005)
        _kernel32.CloseHandle(self._handle)

    def _active(self) -> int:
        counts = _Accounting()
        size = ctypes.sizeof(counts)
        _kernel32.QueryInformationJobObject(self._handle, _ACCOUNTING, ctypes.byref(counts), size, None)
        return int(counts.active)


_jobs: dict[int, _Job] = {}


def _not_needed(*arguments: object, **options: object) -> None:
    pass


adopt_orphans = end_orphans = reap_orphans = _not_needed  # Windows does not hand orphans to an ancestor.
prepare_for_threads = _not_needed  # It reserves no heap for each thread.
leave_parent = _not_needed  # `spawn_detached` has done all that can be done.
widen_pipe = _not_needed  # The size of a pipe is fixed when it is made.
flush_folder = _not_needed  # A folder cannot be opened to flush it. NTFS journals the rename.
wait_until_writable = _not_needed  # The write itself waits.


def variables(pairs: Iterable[tuple[str, T]]) -> dict[str, T]:
    """Merge names that differ only in case, such as `Path` and `PATH`. The last one wins, and keeps its spelling."""
    return dict({name.upper(): (name, value) for name, value in pairs}.values())


def own_program(name: str) -> str:
    """Find a program that we use ourselves. By its bare name, Windows would prefer one in the checked-out folder."""
    env = {"PATH": os.environ.get("PATH", ""), "PATHEXT": ".exe", PATH_ONLY: "1"}
    return find(name, os.getcwd(), env)


def spawn(
    argv: Sequence[str], cwd: str | None, env: Mapping[str, str], stderr: int | None, kept: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    assert not kept, "only a sandbox passes descriptors"
    search = {**os.environ, **{name.upper(): value for name, value in env.items()}}
    program = find(argv[0], os.path.abspath(cwd or "."), search)
    command: str | list[str] = [program, *argv[1:]]
    if program.lower().endswith(BATCH_SUFFIXES):
        folder = ctypes.create_unicode_buffer(wintypes.MAX_PATH)
        _checked(_kernel32.GetSystemDirectoryW(folder, len(folder)))
        shell = os.path.join(folder.value, "cmd.exe")
        command = command_line(shell, program, Path(program).read_bytes(), argv[1:], wine=is_wine())
        program = shell
    job = _Job()
    with contextlib.ExitStack() as undo:
        undo.callback(job.end, 0)
        process = subprocess.Popen(
            command,
            executable=program,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            cwd=cwd,
            env=variables(env.items()),
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP | _CREATE_SUSPENDED,
        )
        undo.callback(process.kill)
        job.run(process.pid)
        undo.pop_all()
    _jobs[process.pid] = job
    return process


def is_wine() -> bool:
    return hasattr(_ntdll, "wine_get_version")


def spawn_detached(argv: Sequence[str]) -> subprocess.Popen[bytes]:
    """Start a process of our own that is to outlive us. It cannot, if a client's job forbids it to leave."""
    pipe, flags = subprocess.PIPE, subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW

    def start(flags: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, creationflags=flags)

    try:
        return start(flags | subprocess.CREATE_BREAKAWAY_FROM_JOB)
    except PermissionError:
        return start(flags)


def strays_of(pid: int) -> list[int]:
    """No process can leave its job."""
    return []


def stop_tree(pid: int, strays: Collection[int], *, force: bool) -> None:
    """End the process's job. Windows has no gentle way: a server's notice is the end of its input."""
    if job := _jobs.pop(pid, None):
        job.end(_END_WAIT)


def flush_tree(folder: Path) -> None:
    """Put every file below the folder on the disk. A read-only one cannot be opened for that."""
    for path in folder.rglob("*"):
        if not path.is_symlink() and path.is_file() and os.access(path, os.W_OK):
            with when_free(partial(path.open, "r+b")) as file:
                os.fsync(file.fileno())


def when_free(use: Callable[[], T]) -> T:
    """Retry for a while: a file cannot be replaced or removed while it is open, nor opened while it is replaced."""
    deadline = time.monotonic() + _SHARING_WAIT
    while True:
        try:
            return use()
        except PermissionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def copy_access(old: os.stat_result, descriptor: int, path: Path) -> None:
    path.chmod(stat.S_IMODE(old.st_mode))


def replace(source: Path, target: Path) -> None:
    """Rename `source`, which has `target`'s mode, over it. Windows neither replaces nor removes a read-only file."""
    read_only = not os.access(source, os.W_OK)
    try:
        if read_only:
            source.chmod(stat.S_IWRITE)
            target.chmod(stat.S_IWRITE)
        when_free(lambda: source.replace(target))
    finally:
        if read_only:
            target.chmod(stat.S_IREAD)


def open_lock(path: Path) -> int:
    """Open the file's mutex. It leaves no file, and is the same one whatever TEMP a client gives its guard."""
    name = hashlib.sha256(os.fsencode(os.path.normcase(path).removeprefix("\\\\?\\"))).hexdigest()
    return when_free(lambda: _checked(_kernel32.CreateMutexW(None, False, f"Global\\mcplock-{name}")))


def try_lock(handle: int) -> bool:
    """Take the mutex if it is free. One whose owner has died counts as free."""
    return _kernel32.WaitForSingleObject(wintypes.HANDLE(handle), 0) in (_ACQUIRED, _ABANDONED)


def close_lock(handle: int) -> None:
    _kernel32.ReleaseMutex(wintypes.HANDLE(handle))
    _kernel32.CloseHandle(wintypes.HANDLE(handle))


def lock_holder(descriptor: int) -> int | None:
    """A mutex does not tell who has it."""
    return None


def try_lock_file(descriptor: int) -> bool:
    """Try to lock an open file. Unlike a mutex, this lock belongs to the process and not to a thread."""
    try:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    except OSError:  # Windows says EACCES, and Wine gives no number.
        return False
    return True


def prepare_streams() -> None:
    """Write a redirected report as UTF-8, as elsewhere, and not in the machine's code page."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not os.environ.get("PYTHONIOENCODING"):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def is_terminal(stream: TextIO) -> bool:
    """Whether the stream is a console. `isatty` is also true of NUL."""
    return stream.isatty() and _console_mode(msvcrt.get_osfhandle(stream.fileno())) is not None


def shows_escapes(terminal: TextIO) -> bool:
    """Turn on escape sequences, which a console otherwise prints as text, and say whether that worked."""
    handle = msvcrt.get_osfhandle(terminal.fileno())
    if (mode := _console_mode(handle)) is None:
        return False
    return bool(_kernel32.SetConsoleMode(wintypes.HANDLE(handle), mode | _VIRTUAL_TERMINAL_PROCESSING))


def _console_mode(handle: int) -> int | None:
    """The console's mode, or None if the handle is not a console's."""
    mode = wintypes.DWORD()
    return mode.value if _kernel32.GetConsoleMode(wintypes.HANDLE(handle), ctypes.byref(mode)) else None


def prepare_writes(descriptor: int) -> None:
    msvcrt.setmode(descriptor, os.O_BINARY)


def write_now(descriptor: int, data: bytes) -> int:
    """Write nothing: any write to a pipe may wait here, so all of it is left to the writer thread."""
    return 0


def write_some(descriptor: int, data: memoryview) -> int:
    """Write one part, so that the writer can still give up a long message."""
    return os.write(descriptor, data[:_WRITE_BYTES])


def has_hung_up(descriptor: int) -> bool:
    """Whether the writer has closed its end. Windows tells only once the pipe is empty."""
    try:
        _winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))
    except OSError:
        return True
    return False


read_waiting = os.read


def account_home() -> str | None:
    folder = os.path.expanduser("~")
    return None if folder == "~" else folder


def account_name() -> str:
    return _name_from(ctypes.WinDLL("advapi32").GetUserNameW)


def host_name() -> str:
    return _name_from(_kernel32.GetComputerNameW)


def _name_from(call: Any) -> str:
    buffer = ctypes.create_unicode_buffer(257)
    return buffer.value if call(buffer, ctypes.byref(wintypes.DWORD(len(buffer)))) else "unknown"
