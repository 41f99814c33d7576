"""One confined start on Linux: its Landlock rules, its filters, and the thread that answers them."""

import errno
import os
import socket
import sys
from collections.abc import Sequence

assert sys.platform == "linux"

from mcplock.sandbox.access import Access
from mcplock.sandbox.gateway import Gateway
from mcplock.sandbox.linux import kernel
from mcplock.sandbox.linux.files import FileCalls
from mcplock.sandbox.linux.filters import filters
from mcplock.sandbox.linux.names import Names
from mcplock.sandbox.linux.processes import THREAD_SIGNALS, ProcessCalls
from mcplock.sandbox.linux.sockets import PROXY, SocketCalls
from mcplock.sandbox.refusals import Refusals
from mcplock.system.threads import start_thread


class Engine:
    # A file that the probe must be able to read.
    readable = "/etc/resolv.conf"

    def __init__(self, access: Access, refusals: Refusals, gateway: Gateway, cwd: str, code: Sequence[str]) -> None:
        """`code` are the folders that it reads most, and in which no link leads elsewhere."""
        abi, names = kernel.landlock_abi(), Names(gateway)
        self._processes = processes = ProcessCalls(refusals, is_scoped=abi >= kernel.SCOPED_ABI)
        dotenv = os.path.join(cwd, ".env")
        hidden = dotenv if os.path.isfile(dotenv) and not access.may_read(os.path.realpath(dotenv)) else None
        files = FileCalls(access, refusals, processes.is_confined, names.files, hidden)
        files.known_code = tuple(f"{folder}/" for folder in code)
        self.used = files.used
        parts = (files, processes, SocketCalls(access, refusals, gateway, names))
        self._answers = {name: part.answer for part in parts for name in part.names}
        unasked = [*files.needless, *(THREAD_SIGNALS if abi >= kernel.SCOPED_ABI else ())]
        self._asked = tuple(name for name in self._answers if name not in unasked)
        self._seccomp = kernel.number_of("seccomp")
        rules = [
            *((path, kernel.READ) for path in access.whole),
            *((path, kernel.ANYTHING) for path in access.own),
        ]
        self.descriptors = (kernel.ruleset(abi, rules),)
        self.proxy = PROXY if gateway.has_proxy else None
        self.command: Sequence[str] = ()
        self._is_closed = False

    def orders(self) -> tuple[int, int, bytes, bytes]:
        """Give what `enter.confine` takes. This is slow, so it is asked for while that program loads."""
        return self.descriptors[0], self._seccomp, *filters(self._asked)

    def attend(self, link: socket.socket) -> bytes:
        """Take the filter's listener from the child, and begin to answer. Returns what came with it."""
        said, listeners, _, _ = socket.recv_fds(link, 1, 1, socket.MSG_CMSG_CLOEXEC)
        for listener in listeners:
            os.set_inheritable(listener, False)
            start_thread(lambda: self._supervise(listeners[0]))
        return said.lstrip(b"\0")

    def _supervise(self, listener: int) -> None:
        """Once the listener is closed, every call that would be asked about fails."""
        try:
            kernel.drop_capabilities()
            for call in kernel.calls(listener, {kernel.number_of(name): name for name in self._asked}):
                self._processes.first = self._processes.first or call.thread
                try:
                    if self._is_closed:
                        raise PermissionError(errno.EACCES, "its sandbox has ended")
                    self._answers[call.name](call)
                except OSError as fault:
                    call.finish(fault.errno or errno.EACCES)
                except (ValueError, OverflowError, LookupError, MemoryError):
                    call.finish(errno.EINVAL)
        finally:
            os.close(listener)

    def close(self) -> None:
        """Refuse every call of a process that was left behind, so that it cannot swap a file that we go on to read."""
        self._is_closed = True
