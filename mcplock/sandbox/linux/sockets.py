"""Answers a confined process's calls on sockets.

It never connects or binds by itself. The supervisor reads the address once, makes the socket, and puts that in the
place of the caller's. So a thread that changes the address afterwards changes nothing.
"""

import contextlib
import errno
import os
import socket
import stat
import sys
import threading
from collections import deque
from collections.abc import Callable
from functools import partial

assert sys.platform == "linux"

from mcplock.core.grants import Host, Refusal, address_in
from mcplock.sandbox.access import Access, is_within
from mcplock.sandbox.gateway import Gateway
from mcplock.sandbox.linux.kernel import Call, opened, restrict_thread
from mcplock.sandbox.linux.names import RESOLVER, Names
from mcplock.sandbox.linux.places import WORKING_FOLDER, locate
from mcplock.sandbox.refusals import Refusals
from mcplock.system.threads import in_background, start_thread

PROXY = Host(RESOLVER, 3128)
_DNS = Host(RESOLVER, 53)
_LONGEST_ADDRESS = 128
# So long a `connect` waits to learn of a failure. A later one resets the connection.
_ANSWER_PATIENCE = 0.5
_MOST_LISTENING = 1024


class SocketCalls:
    names = ("socket", "socketpair", "connect", "bind", "listen")

    def __init__(self, access: Access, refusals: Refusals, gateway: Gateway, names: Names) -> None:
        self._access, self._refusals, self._gateway, self._names = access, refusals, gateway, names
        self._listening: deque[str] = deque(maxlen=_MOST_LISTENING)

    def answer(self, call: Call) -> None:
        handlers = {"connect": self._connect, "bind": self._bind, "listen": self._listen}
        handlers.get(call.name, _make)(call)

    def _connect(self, call: Call) -> None:
        family, address = _address_of(call)
        if family == socket.AF_UNIX:
            return self._connect_locally(call, address)
        host = _host_of(family, address)
        host = host._replace(name=self._names.name_of(host.name))
        if host == _DNS:
            return self._hand_over(call, _tcp_pair(), self._names.serve)
        if host == PROXY and self._gateway.has_proxy:
            from mcplock.sandbox.proxy import serve_proxy

            return self._hand_over(call, _tcp_pair(), partial(serve_proxy, self._gateway))
        self._gateway.check(host)
        settled, faults = threading.Event(), list[OSError]()

        def relay(inner: socket.socket) -> None:
            try:
                outer, _ = self._gateway.connect(host)
            except OSError as fault:
                faults.append(fault)
                raise
            finally:
                settled.set()
            self._gateway.relay(outer, inner)

        def answer() -> None:
            with theirs:
                try:
                    if settled.wait(_ANSWER_PATIENCE) and faults:
                        raise faults[0]
                    _swap(call, theirs)
                except OSError as fault:
                    call.finish(fault.errno or errno.ECONNREFUSED)

        theirs, ours = _tcp_pair()
        self._gateway.serve(ours, relay)
        start_thread(answer, shallow=True)  # Its other calls do not wait for the far end.
        return None

    def _hand_over(self, call: Call, pair: tuple[socket.socket, ...], work: Callable[[socket.socket], None]) -> None:
        with pair[0] as theirs:
            self._gateway.serve(pair[1], work)
            _swap(call, theirs)

    def _connect_locally(self, call: Call, address: bytes) -> None:
        with locate(call, WORKING_FOLDER, self._path_in(address, "sockets"), follow=True) as place:
            is_own = is_within(place.path, self._access.own)
            if place.status is None:
                raise FileNotFoundError(errno.ENOENT, "no such socket")
            if not is_own and place.path not in self._access.sockets:
                self._refusals.add_path("sockets", place.path)
                raise PermissionError(errno.EACCES, "not granted")
            place.check(call)
            with opened(place.name, os.O_PATH | os.O_NOFOLLOW, folder=place.folder) as file:
                if not stat.S_ISSOCK(os.fstat(file).st_mode):
                    raise ConnectionRefusedError(errno.ECONNREFUSED, "not a socket")
                outer = _connected(f"/proc/self/fd/{file}")
        if not is_own:  # Relayed, so that it can be cut.
            return self._hand_over(call, socket.socketpair(), partial(self._gateway.relay, outer))
        with outer:
            return _swap(call, outer)

    def _path_in(self, address: bytes, kind: str) -> str:
        if path := address.partition(b"\0")[0]:
            return os.fsdecode(path)
        name = "@" + os.fsdecode(address.strip(b"\0"))
        if not name.startswith(("@/tmp/.X11", "@/tmp/dbus")):
            self._refusals.add(Refusal("sockets" if kind == "sockets" else "listen", name, "which has no path"))
        raise PermissionError(errno.EACCES, "abstract")

    def _bind(self, call: Call) -> None:
        family, address = _address_of(call)
        if family == socket.AF_NETLINK:  # For the list of interfaces.
            with socket.socket(family, socket.SOCK_RAW, socket.NETLINK_ROUTE) as ours:
                ours.bind((0, 0))
                return _swap(call, ours)
        if family != socket.AF_UNIX:
            if (host := _host_of(family, address)).port == 0:  # Programs do this to see whether there is IPv6.
                return call.finish()
            self._refusals.add(Refusal("listen", host.authority))
            raise PermissionError(errno.EACCES, "no port is granted")
        with locate(call, WORKING_FOLDER, self._path_in(address, "listen"), follow=False) as place:
            if not is_within(place.path, self._access.own):
                self._refusals.add_path("listen", place.path)
                raise PermissionError(errno.EACCES, "not its own folder")
            place.check(call)
            with socket.socket(socket.AF_UNIX) as ours:
                in_background(partial(self._bind_in_own, ours, place.path))()
                ours.listen()
                self._listening.append(os.readlink(f"/proc/self/fd/{ours.fileno()}"))
                return _swap(call, ours)

    def _bind_in_own(self, ours: socket.socket, path: str) -> None:
        """A socket keeps the path that it was bound to, so no descriptor can hold its folder. Landlock must."""
        restrict_thread(self._access.own)
        ours.bind(path)

    def _listen(self, call: Call) -> None:
        """A socket that we have bound listens already. Any other would get a port."""
        if os.readlink(f"/proc/{call.thread}/fd/{call.integer(0)}") not in self._listening:
            self._refusals.add(Refusal("listen", "a free port"))
            raise PermissionError(errno.EACCES, "no port is granted")
        call.finish()


def _make(call: Call) -> None:
    """Allow the sockets that can send only to where they were connected. Only arguments decide that."""
    family, kind, protocol = call.integer(0), call.integer(1) & 0xF, call.integer(2)
    is_local = family == socket.AF_UNIX and kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
    is_tcp = family in (socket.AF_INET, socket.AF_INET6) and kind == socket.SOCK_STREAM and protocol in (0, 6)
    if not (is_local or is_tcp or (family, protocol) == (socket.AF_NETLINK, socket.NETLINK_ROUTE)):
        raise PermissionError(errno.EACCES, "not a stream")
    call.proceed()


def _address_of(call: Call) -> tuple[int, bytes]:
    address = call.memory(1, max(0, min(call.integer(2), _LONGEST_ADDRESS)))
    call.check_waiting()
    return int.from_bytes(address[:2], sys.byteorder), address[2:]


def _host_of(family: int, address: bytes) -> Host:
    start, size = (2, 4) if family == socket.AF_INET else (6, 16)
    if family not in (socket.AF_INET, socket.AF_INET6) or len(address) < start + size:
        raise OSError(errno.EAFNOSUPPORT, "not an address")
    name = socket.inet_ntop(family, address[start : start + size])
    return Host(str(address_in(name)), int.from_bytes(address[:2]))


def _swap(call: Call, ours: socket.socket) -> None:
    call.replace(call.integer(0), ours.fileno())
    call.finish()


def _connected(path: str) -> socket.socket:
    with contextlib.ExitStack() as undo:
        outer = undo.enter_context(socket.socket(socket.AF_UNIX))
        outer.settimeout(_ANSWER_PATIENCE)
        outer.connect(path)
        undo.pop_all()
    return outer


def _tcp_pair() -> tuple[socket.socket, socket.socket]:
    """Make two connected sockets that take TCP's options. No port stays open."""
    with socket.create_server(("127.0.0.1", 0)) as door:
        theirs = socket.socket()
        theirs.connect(door.getsockname())
        while (accepted := door.accept())[1] != theirs.getsockname():  # Another process was quicker.
            accepted[0].close()
    for end in (theirs, accepted[0]):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return theirs, accepted[0]
