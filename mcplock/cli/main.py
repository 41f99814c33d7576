"""The entry point: the one place where errors become messages, and where every way out ends the servers."""

import gc

# Neither modules nor listings leave cycles behind, and the collector would walk them again and again.
gc.set_threshold(100_000)

# ruff: noqa: E402
import contextlib
import os
import signal
import sys
import threading
from types import FrameType
from typing import NoReturn

from mcplock.audit import warnings
from mcplock.core.errors import McplockError, UsageError
from mcplock.system import native
from mcplock.system.folders import leave_pointer


class Interrupted(BaseException):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def main() -> NoReturn:
    closed = _fill_closed_streams()
    native.prepare_streams()
    warnings.show_with(_warn)
    if not os.environ.get("MCPLOCK_DEBUG"):
        threading.excepthook = lambda fault: _report(fault.exc_value)
    try:
        try:
            for number in native.STOP_SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:
                    signal.signal(number, _interrupt)
            code = _run(sys.argv[1:], closed)
        finally:
            _ignore_signals()
    except Interrupted as interruption:
        code = 128 + interruption.signal_number
    except Exception as fault:
        _report(fault)
        code = 2
    if processes := sys.modules.get("mcplock.connect.stdio.processes"):
        processes.end_everything()
    if forwarding := sys.modules.get("mcplock.audit.forwarding"):
        forwarding.finish()
    if temporary := sys.modules.get("mcplock.system.temporary"):
        temporary.remove_temporaries()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, AttributeError, ValueError):
            stream.flush()
    # Threads may still be blocked on pipes, and there is nothing left to tidy.
    os._exit(code)


def _fill_closed_streams() -> set[int]:
    """Fills and returns the standard descriptors that were closed. Left free, one would go to the next file opened."""
    closed = set()
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
        closed.add(descriptor)
        name, mode = (("stdin", "r"), ("stdout", "w"), ("stderr", "w"))[descriptor]
        setattr(sys, name, open(descriptor, mode, closefd=False))  # noqa: SIM115
    os.close(descriptor)
    return closed


def _run(arguments: list[str], closed: set[int]) -> int:
    from mcplock.cli.quick import quick_command

    if arguments[:1] != ["guard"]:
        leave_pointer()
    elif closed & {0, 1}:
        raise UsageError(
            f"{'stdout' if 1 in closed else 'stdin'} is closed, so the guard cannot talk to a client",
            "have a client start it, with pipes for stdin and stdout",
        )
    if command := quick_command(arguments):
        return command()
    from mcplock.cli.app import run_app

    return run_app(arguments)


def _interrupt(number: int, frame: FrameType | None) -> None:
    _ignore_signals()
    raise Interrupted(number)


def _ignore_signals() -> None:
    """Uses a handler and not SIG_IGN, which a server started in this instant would inherit."""
    for number in native.STOP_SIGNALS:
        signal.signal(number, lambda number, frame: None)


def _warn(text: str) -> None:
    from mcplock.report.terminal import stderr
    from mcplock.report.text import labelled

    with contextlib.suppress(McplockError, OSError):
        stderr().show([labelled("warning", "yellow", text)])


def _report(fault: BaseException | None) -> None:
    from mcplock.report.terminal import stderr
    from mcplock.report.text import error_lines

    if os.environ.get("MCPLOCK_DEBUG") and fault:
        sys.excepthook(type(fault), fault, fault.__traceback__)
    if isinstance(fault, MemoryError):
        fault = McplockError("out of memory", "read fewer servers at once with --jobs")
    if not isinstance(fault, McplockError):
        fault = McplockError(
            f"internal error ({type(fault).__name__})", "run it again with MCPLOCK_DEBUG=1 and report the output"
        )
    stderr().show(error_lines(fault))
