"""The calls to Windows that the standard library lacks: job objects, mutexes and console modes."""

import ctypes
import sys
import time
from ctypes import wintypes
from typing import Any

assert sys.platform == "win32"

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_ntdll = ctypes.WinDLL("ntdll")
_kernel32.CreateJobObjectW.restype = _kernel32.CreateMutexW.restype = _kernel32.OpenProcess.restype = wintypes.HANDLE

_ACCOUNTING, _EXTENDED_LIMITS = 1, 9
_KILL_ON_JOB_CLOSE = 0x2000
_TERMINATE, _SET_QUOTA, _SUSPEND_RESUME = 0x1, 0x100, 0x800
_ACQUIRED, _ABANDONED = 0, 0x80
_VIRTUAL_TERMINAL_PROCESSING = 0x4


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


class Job:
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


def open_mutex(name: str) -> int:
    return _checked(_kernel32.CreateMutexW(None, False, name))


def try_mutex(handle: int) -> bool:
    """Take the mutex if it is free. One whose owner has died counts as free."""
    return _kernel32.WaitForSingleObject(wintypes.HANDLE(handle), 0) in (_ACQUIRED, _ABANDONED)


def close_mutex(handle: int) -> None:
    _kernel32.ReleaseMutex(wintypes.HANDLE(handle))
    _kernel32.CloseHandle(wintypes.HANDLE(handle))


def console_mode(handle: int) -> int | None:
    """The console's mode, or None if the handle is not a console's."""
    mode = wintypes.DWORD()
    return mode.value if _kernel32.GetConsoleMode(wintypes.HANDLE(handle), ctypes.byref(mode)) else None


def enable_escapes(handle: int) -> bool:
    mode = console_mode(handle)
    return mode is not None and bool(
        _kernel32.SetConsoleMode(wintypes.HANDLE(handle), mode | _VIRTUAL_TERMINAL_PROCESSING)
    )


def system_folder() -> str:
    buffer = ctypes.create_unicode_buffer(wintypes.MAX_PATH)
    _checked(_kernel32.GetSystemDirectoryW(buffer, len(buffer)))
    return buffer.value


def user_name() -> str:
    return _name_from(ctypes.WinDLL("advapi32").GetUserNameW)


def computer_name() -> str:
    return _name_from(_kernel32.GetComputerNameW)


def _name_from(call: Any) -> str:
    buffer = ctypes.create_unicode_buffer(257)
    return buffer.value if call(buffer, ctypes.byref(wintypes.DWORD(len(buffer)))) else "unknown"


def is_wine() -> bool:
    return hasattr(_ntdll, "wine_get_version")
