"""The psutil back end: what a process tree has open at each of many moments."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterator

import psutil

from mcplock.core.launch import Target
from mcplock.observe.observation import Kind, Launchers, Note, Touch, address
from mcplock.system.threads import start_thread

# A UDP port in the range that systems hand out is most likely waiting for one answer.
_FIRST_PASSING_PORT = 32768


class Sampler:
    """Samples one start of a server."""

    def __init__(self, target: Target, interval: float, note: Note, gap: Callable[[str], None]) -> None:
        self.target = target
        self._interval, self._note, self._gap = interval, note, gap
        self._launchers = Launchers.named_in(target.argv)
        self._known: set[psutil.Process] = set()
        self._finished = threading.Event()
        self._thread: threading.Thread | None = None

    def attach(self, pid: int) -> None:
        with contextlib.suppress(psutil.Error):
            self._known.add(psutil.Process(pid))
        self._thread = start_thread(self._run)

    def finish(self) -> None:
        self._finished.set()
        if self._thread:
            self._thread.join()

    def _run(self) -> None:
        while self._known:
            self._sample_all()
            if self._finished.wait(self._interval):
                return

    def _sample_all(self) -> None:
        reached: set[psutil.Process] = set()
        # A process that was seen once is followed after its parent has gone.
        for process in sorted(self._known, key=lambda process: process.pid):
            with contextlib.suppress(psutil.Error):
                if process not in reached and process.is_running():
                    reached |= {process, *process.children(recursive=True)}
        self._known = reached
        for process in reached:
            try:
                self._sample(process)
            except psutil.AccessDenied:
                if _is_another_users(process):
                    self._gap("a process that runs as another user")
            except (psutil.Error, OSError):
                pass  # It has just ended.

    def _sample(self, process: psutil.Process) -> None:
        # npm rewrites its command line to `npm exec ...`; before that it is the script that node was given.
        words = " ".join(process.cmdline()[:2]).split()[:2]
        by_launcher = any(self._launchers.after_exec(None, word) for word in words)

        def touch(kind: Kind, what: str) -> None:
            self._note(Touch(kind, what.replace(os.sep, "/"), by_launcher))

        if program := process.exe():
            touch("ran", program)
        for file in process.open_files():
            mode = getattr(file, "mode", "r")  # Only Linux tells.
            if file.fd != 2 and mode != "r":  # Under a guard, stderr is the client's own log.
                touch("wrote", file.path)
            if mode in ("r", "r+", "a+"):
                touch("read", file.path)
        for kind, where in _connections(process):
            touch(kind, where)


def _connections(process: psutil.Process) -> Iterator[tuple[Kind, str]]:
    connections = process.net_connections("inet")
    served = {each.laddr[1] for each in connections if each.status == psutil.CONN_LISTEN and each.laddr}
    for each in connections:
        if not each.laddr:
            continue
        protocol, port = "tcp" if each.type == socket.SOCK_STREAM else "udp", each.laddr[1]
        if each.raddr:
            if port not in served:
                yield "contacted", address(protocol, *each.raddr)
        elif each.status == psutil.CONN_LISTEN or (protocol == "udp" and port < _FIRST_PASSING_PORT):
            yield "listened", address(protocol, *each.laddr)


def _is_another_users(process: psutil.Process) -> bool:
    """Whether that is why access was denied. It is also denied to a process of our own that is ending."""
    try:
        return process.is_running() and process.username() != psutil.Process().username()
    except psutil.Error:
        return False
