"""A confined server's only way to the network: the guard makes each connection, and can cut them all."""

import contextlib
import errno
import socket
import struct
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from mcplock.core.grants import Host, Refusal, address_in
from mcplock.core.patterns import host_matches
from mcplock.sandbox.reach import Reach
from mcplock.system.threads import start_thread

PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY")
CONNECT_PATIENCE = 30.0
_MOST_CONNECTIONS = 256
_CHUNK = 2**18
# With this, a close resets the connection, so that a download which was cut is not taken for a whole one.
_RESET, _FINISH = struct.pack("ii", 1, 0), struct.pack("ii", 0, 0)


class Gateway:
    def __init__(self, reach: Reach, environ: Mapping[str, str], refused: Callable[[Refusal], None]) -> None:
        """`environ` is what the server would have had unconfined. It names the company's proxy, if there is one."""
        self._reach, self._environ, self._refused = reach, environ, refused
        self.has_proxy = any(value and name.upper() in PROXY_VARIABLES for name, value in environ.items())
        self._lock = threading.Lock()
        self._open: set[socket.socket] = set()
        self._is_cut = False

    @property
    def names(self) -> list[str]:
        """The granted names that are no patterns."""
        names = (host.name for host in self._reach.hosts)
        return [name for name in dict.fromkeys(names) if "*" not in name and not address_in(name)]

    def knows(self, name: str) -> bool:
        """Whether some grant has the name, so that it may be looked up."""
        is_known = name == "localhost" or any(host_matches(name, host.name) for host in self._reach.hosts)
        if not is_known:
            self._refused(Refusal("hosts", name))
        return is_known

    def check(self, host: Host) -> None:
        """Raises `PermissionError` unless the host is granted, and policy allows it."""
        if why := self._reach.exclusion(host):
            raise self._refusal(host, why)
        if not self._is_granted(host):
            raise self._refusal(host)

    def connect(self, host: Host, *, tunnel: bool = True) -> tuple[socket.socket, str | None]:
        """Open a connection for the server. Raises `OSError`.

        Without `tunnel`, one to the company's proxy will do, and comes with the header that logs in to it.
        """
        self.check(host)
        proxy = None
        if self.has_proxy:
            from mcplock.sandbox import company_proxy

            proxy = company_proxy.named_for(host, self._environ, is_plain=not tunnel or host.port == 80)
        try:
            addresses = self._addresses(host)
        except socket.gaierror:
            if proxy is None:
                raise OSError(errno.EHOSTUNREACH, "unknown name") from None
        if proxy:  # It may be the only one here that can look a name up.
            return company_proxy.connect(proxy, host, tunnel=tunnel)
        for address in addresses[:-1]:
            with contextlib.suppress(OSError):
                return socket.create_connection((address, host.port), CONNECT_PATIENCE), None
        return socket.create_connection((addresses[-1], host.port), CONNECT_PATIENCE), None

    def _addresses(self, host: Host) -> list[str]:
        """Look a name up, once, so that what is checked is what is connected to."""
        if host.name in ("localhost", "127.0.0.1"):
            return [name for name in ("127.0.0.1", "::1") if self._is_granted(Host(name, host.port))]
        found = socket.getaddrinfo(host.name, host.port, type=socket.SOCK_STREAM)
        hosts = [Host(str(address_in(str(each[4][0]))), host.port) for each in found]
        allowed = [each.name for each in hosts if self._is_named(each) or not (each.is_private or _is_ours(each))]
        if not allowed:
            raise self._refusal(host, f"which leads to the private address {hosts[0]}")
        return allowed

    def _is_granted(self, host: Host) -> bool:
        return any(grant.covers(host) for grant in self._reach.hosts)

    def _is_named(self, address: Host) -> bool:
        return any(grant.covers(address) for grant in self._reach.hosts if grant.name != "*")

    def _refusal(self, host: Host, why: str = "") -> PermissionError:
        self._refused(Refusal("hosts", str(host), why))
        return PermissionError(errno.EACCES, "not granted")

    @contextlib.contextmanager
    def holding(self, end: socket.socket) -> Iterator[socket.socket]:
        """Keep a socket where `cut` finds it, and close it afterwards. Raises `OSError` once all is cut."""
        with end:
            end.settimeout(None)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
            with self._lock:
                if self._is_cut:
                    raise ConnectionAbortedError(errno.ECONNABORTED, "cut")
                self._open.add(end)
            try:
                yield end
                if not self._is_cut:
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _FINISH)
            finally:
                with self._lock:
                    self._open.discard(end)

    def serve(self, inner: socket.socket, work: Callable[[socket.socket], None]) -> None:
        """Serve our end of one of the server's connections, in a thread. Raises `OSError` if there are too many."""

        def serving() -> None:
            with contextlib.suppress(OSError), self.holding(inner):
                work(inner)

        if self._is_cut or len(self._open) >= 2 * _MOST_CONNECTIONS:
            inner.close()
            raise OSError(errno.ENOBUFS, "too many connections")
        start_thread(serving)

    def relay(self, outer: socket.socket, inner: socket.socket) -> None:
        """Pass bytes both ways until both have ended. Raises `OSError` if either broke."""
        faults: list[OSError] = []
        with self.holding(outer):
            if outer.family in (socket.AF_INET, socket.AF_INET6):
                outer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sending = start_thread(partial(self._pump, inner, outer, faults), shallow=True)
            self._pump(outer, inner, faults)
            sending.join()
            if faults:
                raise faults[0]

    def _pump(self, source: socket.socket, sink: socket.socket, faults: list[OSError]) -> None:
        try:
            while data := source.recv(_CHUNK):
                sink.sendall(data)
            if not (self._is_cut or faults):
                sink.shutdown(socket.SHUT_WR)
        except OSError as fault:
            faults.append(fault)
            for end in (source, sink):
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RD)

    def cut(self) -> None:
        """End every connection now, and make no more."""
        with self._lock:
            self._is_cut = True
            for end in self._open:
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)


def _is_ours(address: Host) -> bool:
    """Whether a public address is this machine's own, where it leads to local services."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET6 if ":" in address.name else socket.AF_INET) as own:
        own.bind((address.name, 0))
        return True
    return False
