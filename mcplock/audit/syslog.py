"""A local syslog socket that nobody waits for. The standard library's handler blocks while the daemon is stopped."""

import errno
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from mcplock.core.errors import cause_of
from mcplock.system.files import for_system
from mcplock.system.threads import start_thread

USUAL_SOCKET = "/var/run/syslog" if sys.platform == "darwin" else "/dev/log"
# rsyslog cuts a message at 8,096 bytes, and macOS takes local datagrams of up to 2,048.
LONGEST_MESSAGE = 2000 if sys.platform == "darwin" else 8000

_MOST_WAITING = 8 * 1024 * 1024
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 1.0
# At the end of a process: how long a daemon may take nothing, and how long one that is taking messages gets.
_PATIENCE, _LAST_WORK = 0.25, 2.0
_BEHIND = "the daemon does not take them"


class Sender:
    """What the daemon cannot take at once waits in memory, and a thread tries again. A queue may hold only ten."""

    def __init__(self, path: str, failed: Callable[[str], None]) -> None:
        self._path, self._failed = path, failed
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._waiting: deque[bytes] = deque()
        self._size = 0
        # How much of the first waiting message a stream has taken.
        self._sent = 0
        self._is_retrying = False

    def send(self, messages: Sequence[bytes]) -> None:
        with self._lock:
            if has_room := self._size < _MOST_WAITING:
                self._waiting += messages
                self._size += sum(map(len, messages))
        if not has_room:
            self._failed(_BEHIND)
        self._try()
        with self._lock:
            if self._waiting and not self._is_retrying:
                self._is_retrying = True
                start_thread(self._retry, shallow=True)

    def finish(self) -> None:
        began = moved = time.monotonic()
        size = self._size
        while self._try() and self._waiting:
            now = time.monotonic()
            size, moved = self._size, moved if size == self._size else now
            if now - moved > _PATIENCE or now - began > _LAST_WORK:
                self._failed(_BEHIND)
                return
            time.sleep(_SHORTEST_PAUSE)

    def _retry(self) -> None:
        pause = _SHORTEST_PAUSE
        while True:
            size = self._size
            time.sleep(pause)
            self._try()
            with self._lock:
                if not self._waiting:
                    self._is_retrying = False
                    return
            pause = min(2 * pause, _LONGEST_PAUSE) if self._size >= size else _SHORTEST_PAUSE
            if pause == _LONGEST_PAUSE:
                self._failed(_BEHIND)

    def _try(self) -> bool:
        """Sends what can be sent now. Returns whether a daemon is there."""
        with self._lock:
            fault = self._drain() if self._socket else None
            if self._socket is None:  # Also after a fault, since the daemon may have been restarted.
                fault = self._drain()
        if fault:
            self._failed(cause_of(fault) if fault.errno else "its path is too long")
        return fault is None

    def _drain(self) -> OSError | None:
        try:
            while self._waiting:
                self._socket = self._socket or _connect(self._path)
                data = self._waiting[0] + (b"\n" if self._socket.type == socket.SOCK_STREAM else b"")
                self._sent += self._socket.send(data[self._sent :])
                if self._sent == len(data):
                    self._size, self._sent = self._size - len(self._waiting.popleft()), 0
        except OSError as fault:
            if fault.errno in (errno.EAGAIN, errno.ENOBUFS):
                return None
            if self._socket:
                self._socket.close()
            self._socket, self._sent = None, 0
            return fault
        return None


def _connect(path: str) -> socket.socket:
    try:
        return _connect_as(socket.SOCK_DGRAM, path)
    except OSError as fault:
        if fault.errno != errno.EPROTOTYPE:
            raise
    return _connect_as(socket.SOCK_STREAM, path)


def _connect_as(kind: socket.SocketKind, path: str) -> socket.socket:
    if sys.platform == "win32":
        raise OSError(errno.EAFNOSUPPORT, "Windows has no syslog")
    connection = socket.socket(socket.AF_UNIX, kind)
    try:
        connection.setblocking(False)
        connection.connect(for_system(path))
    except OSError:
        connection.close()
        raise
    return connection
