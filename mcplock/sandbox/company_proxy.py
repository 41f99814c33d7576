"""Makes a confined server's connection through the proxy that its environment names."""

import base64
import errno
import http.client
import socket
from collections.abc import Mapping
from urllib.parse import SplitResult, unquote, urlsplit

from httpx2 import URL
from socksio import ProtocolError, socks5

from mcplock.connect.http.proxies import proxy_for
from mcplock.core.errors import ServerError
from mcplock.core.grants import Host

_PATIENCE = 30.0


def named_for(host: Host, environ: Mapping[str, str], *, is_plain: bool) -> SplitResult | None:
    """Find the proxy for a host, if it has one. Raises `OSError` for one that cannot be used."""
    try:
        proxy = proxy_for(URL(f"{'http' if is_plain else 'https'}://{host.authority}"), environ)
    except ServerError as error:
        raise OSError(errno.EHOSTUNREACH, error.message) from None
    if proxy and proxy.startswith("https:"):
        raise OSError(errno.EPROTONOSUPPORT, "a proxy that is reached over TLS is not supported")
    return urlsplit(proxy) if proxy else None


def connect(proxy: SplitResult, host: Host, *, tunnel: bool) -> tuple[socket.socket, str | None]:
    """As `Gateway.connect`."""
    address = proxy.hostname or "", proxy.port or 80
    user, password = unquote(proxy.username or "").encode(), unquote(proxy.password or "").encode()
    if proxy.scheme != "http":
        return _through_socks(socket.create_connection(address, _PATIENCE), host, user, password), None
    login = f"Basic {base64.b64encode(user + b':' + password).decode()}" if user else ""
    if not tunnel:
        return socket.create_connection(address, _PATIENCE), login
    connection = http.client.HTTPConnection(*address, timeout=_PATIENCE)
    headers = {"Host": host.authority, **({"Proxy-Authorization": login} if login else {})}
    connection.set_tunnel(host.name, host.port, headers)
    try:
        connection.connect()
    except http.client.HTTPException:
        raise OSError(errno.EPROTO, "the proxy's answer is not HTTP") from None
    return connection.sock, None


def _through_socks(link: socket.socket, host: Host, user: bytes, password: bytes) -> socket.socket:
    talk = socks5.SOCKS5Connection()

    def answer() -> object:
        link.sendall(talk.data_to_send())
        return talk.receive_data(link.recv(262))

    try:
        method = socks5.SOCKS5AuthMethod.USERNAME_PASSWORD if user else socks5.SOCKS5AuthMethod.NO_AUTH_REQUIRED
        talk.send(socks5.SOCKS5AuthMethodsRequest([method]))
        answer()
        if user:
            talk.send(socks5.SOCKS5UsernamePasswordRequest(user, password))
            answer()
        talk.send(socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, (host.name, host.port)))
        if getattr(answer(), "reply_code", None) != socks5.SOCKS5ReplyCode.SUCCEEDED:
            raise ProtocolError
    except (ProtocolError, OSError):
        link.close()
        raise ConnectionRefusedError(errno.ECONNREFUSED, "the proxy refused") from None
    return link
