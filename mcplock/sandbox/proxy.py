"""The HTTP proxy that a confined server is given on macOS, and wherever it would have used a company's."""

import re
import socket

from mcplock.core.grants import Host
from mcplock.sandbox.gateway import Gateway

_LONGEST_HEAD = 64 * 1024
_REQUEST = (
    rb"(?P<method>[A-Z]+) (?:(?P<scheme>https?)://)?(?P<host>[^\s/?#@]+)(?P<path>[/?]\S*)? (?P<version>HTTP/1\.\d)"
)
_HEADER = rb"([\w-]+):[ \t]*([^\r\n\0]*)"
_OURS = (b"connection", b"proxy-connection", b"proxy-authorization", b"host", b"content-length")


class _RefusedError(Exception):
    """Its text is the status line's."""


def serve_proxy(gateway: Gateway, inner: socket.socket) -> None:
    """Serve one request. A second one on the same connection could be for another host."""
    try:
        _serve(gateway, inner)
    except _RefusedError as refused:
        inner.sendall(f"HTTP/1.1 {refused}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())


def _serve(gateway: Gateway, inner: socket.socket) -> None:
    first, *lines = _head(inner).split(b"\r\n")
    request, fields = re.fullmatch(_REQUEST, first), [re.fullmatch(_HEADER, line) for line in lines]
    named = request["host"].decode(errors="replace") if request else ""
    is_plain_default = request and request["scheme"] == b"http" and not re.search(r":\d+$", named)
    host = Host.parse(f"{named}:80" if is_plain_default else named)
    if not (request and host and all(fields)) or "*" in host.name:
        raise _RefusedError("400 Bad Request")
    is_tunnel = request["method"] == b"CONNECT"
    try:
        outer, login = gateway.connect(host, tunnel=is_tunnel)
    except PermissionError:
        raise _RefusedError("403 Not granted by the sandbox") from None
    except OSError:
        raise _RefusedError("502 Bad Gateway") from None
    if is_tunnel:
        inner.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        gateway.relay(outer, inner)
        return
    with gateway.holding(outer):
        _forward(request, [(each[1], each[2]) for each in fields if each], login, inner, outer)


def _forward(
    request: re.Match[bytes],
    fields: list[tuple[bytes, bytes]],
    login: str | None,
    inner: socket.socket,
    outer: socket.socket,
) -> None:
    """Pass one plain request on, to the company's proxy unless `login` is None, and then its answer."""
    values = {name.lower(): value for name, value in fields}
    length = values.get(b"content-length", b"0").strip()
    if b"transfer-encoding" in values or not re.fullmatch(rb"\d{1,18}", length):
        raise _RefusedError("411 Length Required")
    if request["scheme"] is None or (login is None and request["scheme"] != b"http"):
        raise _RefusedError("501 Use CONNECT for https")
    origin = b"" if login is None else request["scheme"] + b"://" + request["host"]
    own = [(b"Host", request["host"]), (b"Content-Length", length), (b"Connection", b"close")]
    own += [(b"Proxy-Authorization", login.encode())] if login else []
    kept = [(name, value) for name, value in fields if name.lower() not in _OURS]
    first = b" ".join([request["method"], origin + (request["path"] or b"/"), request["version"]])
    outer.sendall(b"\r\n".join([first, *(name + b": " + value for name, value in (*own, *kept)), b"", b""]))
    left = int(length)
    while left and (data := inner.recv(min(left, _LONGEST_HEAD))):
        outer.sendall(data)
        left -= len(data)
    while data := outer.recv(_LONGEST_HEAD):
        inner.sendall(data)


def _head(inner: socket.socket) -> bytes:
    """Read a request up to its empty line, and not a byte more."""
    with inner.makefile("rb", buffering=0) as stream:
        head = b""
        while (line := stream.readline(_LONGEST_HEAD - len(head))) not in (b"\r\n", b""):
            head += line
    if not line:
        raise _RefusedError("400 Bad Request")
    return head.removesuffix(b"\r\n")
