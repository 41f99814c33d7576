"""The strace back end: every traced system call, however brief."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace

from mcplock.connect.stdio.pipes import chunks, lines
from mcplock.core.errors import MalformedError
from mcplock.core.launch import Target
from mcplock.observe.launchers import Launchers
from mcplock.observe.observation import Note
from mcplock.observe.strace_output import OPTIONS, Trace
from mcplock.system.threads import start_thread

_PATIENCE = 5.0
_SETTLE = 0.3


@functools.cache
def strace_command() -> tuple[str, ...] | str:
    """The command that traces here, or why none does."""
    if not sys.platform.startswith("linux"):
        return "strace exists only on Linux"
    if (program := shutil.which("strace")) is None:
        return "strace is not installed"
    for faster in (["--seccomp-bpf"], []):
        command = (os.path.abspath(program), *faster, *OPTIONS)
        try:
            tried = subprocess.run(
                [*command, "--", program, "-V"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE
            )
        except (OSError, subprocess.TimeoutExpired):
            continue
        if tried.returncode == 0 and b"execve(" in tried.stderr and b"strace: " not in tried.stderr:
            return command
    return "strace is not allowed to trace here"


class Tracer:
    """Traces one start of a server. With `-D` the server stays our child, so its status and signals are as usual."""

    def __init__(self, command: tuple[str, ...], target: Target, note: Note, gap: Callable[[str], None]) -> None:
        self._gap = gap
        self._trace = Trace(os.path.abspath(target.cwd or "."), Launchers.named_in(target.argv), note)
        self._output, own_end = os.pipe()
        # strace opens the pipe by name, so the server inherits no end of it and nothing is left on disk.
        output = f"/proc/{os.getpid()}/fd/{own_end}"
        traced = replace(target, argv=(*command, "-D", "-o", output, "--", *target.argv))
        self.target = traced if _is_startable(target) else target
        self._own_ends = [own_end]  # A list, so that of two threads only one gets to close it.
        self._reader = start_thread(self._read)

    def attach(self, pid: int) -> None:
        """strace has no need of the id."""

    def finish(self) -> None:
        self._close_own_end()
        self._reader.join(_PATIENCE)
        if self._reader.is_alive():
            self._gap("the end of the trace, which a process held open")

    def _read(self) -> None:
        try:
            for line in lines(chunks(self._output)):
                self._close_own_end()
                self._trace.feed(line.decode("latin-1"))
        except MalformedError:
            self._gap("the rest of the run: the trace was damaged")
        finally:
            os.close(self._output)
        self._trace.finish()
        if self._trace.root is not None and _outlives_trace(self._trace.root):
            self._gap("the rest of the run: strace ended before the server did")

    def _close_own_end(self) -> None:
        with contextlib.suppress(IndexError):
            os.close(self._own_ends.pop())


def _is_startable(target: Target) -> bool:
    """Whether its program is found. If not, it is started without strace, which gives the usual message."""
    program = target.argv[0]
    program = os.path.join(target.cwd or "", program) if "/" in program else program
    return shutil.which(program, path=target.env.get("PATH", os.defpath)) is not None


def _outlives_trace(pid: int) -> bool:
    deadline = time.monotonic() + _SETTLE
    while os.path.exists(f"/proc/{pid}"):
        if time.monotonic() > deadline:
            return True
        time.sleep(0.01)
    return False
