"""The transport of every request, OAuth's included: the egress policy first, then the right proxy and certificates."""

import os
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import aclosing

import httpcore2
import httpx2

from mcplock.connect.channel import Egress
from mcplock.connect.http import tls
from mcplock.connect.http.proxies import proxy_for
from mcplock.connect.http.sockets import Sockets
from mcplock.core.errors import DeniedError, MalformedError
from mcplock.core.limits import MAX_BYTES, MESSAGE_TOO_LARGE
from mcplock.core.version import __version__

USER_AGENT = f"mcplock/{__version__}"
TIMEOUT = httpx2.Timeout(None, connect=30.0)

_MOST_IDLE = 20
# Shorter than servers' own limits, so that a request does not meet a connection that is just being closed.
_IDLE_SECONDS = 2.0


def new_client(egress: Egress) -> httpx2.AsyncClient:
    """A client for the SDK's OAuth."""
    headers = {"user-agent": USER_AGENT}
    return httpx2.AsyncClient(headers=headers, timeout=TIMEOUT, transport=Pools(egress), trust_env=False)


class Pools(httpx2.AsyncBaseTransport):
    """A pool of connections for each origin. httpx2's own transport cannot be given our sockets."""

    def __init__(self, egress: Egress) -> None:
        self._egress = egress
        self._by_origin: dict[tuple[bytes, bytes, int | None], httpcore2.AsyncConnectionPool] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        if denial := self._egress(str(url)):
            raise DeniedError(denial._replace(detour="pointed"))
        origin = scheme, host, port = url.raw_scheme, url.raw_host, url.port
        if origin not in self._by_origin:
            self._by_origin[origin] = _new_pool(url)
        asked = httpcore2.Request(
            request.method,
            httpcore2.URL(scheme=scheme, host=host, port=port, target=url.raw_path),
            headers=request.headers.raw,
            content=request.stream,
            extensions=request.extensions,
        )
        try:
            got = await self._by_origin[origin].handle_async_request(asked)
        except httpcore2.ProxyError as fault:
            raise httpx2.ConnectError("the proxy made no connection") from fault
        except httpcore2.RemoteProtocolError as fault:
            raise httpx2.RemoteProtocolError("no whole response") from fault
        return _BoundedResponse(got.status, headers=got.headers, stream=_Body(got), request=request)

    async def aclose(self) -> None:
        for pool in self._by_origin.values():
            await pool.aclose()


def _new_pool(url: httpx2.URL) -> httpcore2.AsyncConnectionPool:
    proxy = None
    if address := proxy_for(url, os.environ):
        named = httpx2.Proxy(address)
        proxy = httpcore2.Proxy(str(named.url), auth=named.raw_auth)
    return httpcore2.AsyncConnectionPool(
        ssl_context=tls.trust() if url.scheme == "https" else None,  # Certificates are slow to load.
        proxy=proxy,
        max_connections=None,
        max_keepalive_connections=_MOST_IDLE,
        keepalive_expiry=_IDLE_SECONDS,
        network_backend=Sockets(),
    )


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: httpcore2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        assert isinstance(self._response.stream, AsyncIterable)
        try:
            async for chunk in self._response.stream:
                yield chunk
        except httpcore2.RemoteProtocolError as fault:
            raise httpx2.RemoteProtocolError("no whole body") from fault

    async def aclose(self) -> None:
        await self._response.aclose()


class _BoundedResponse(httpx2.Response):
    """The libraries read some bodies whole: those of OAuth, and a refusal that is retried with a new token."""

    async def aiter_bytes(self, chunk_size: int | None = None) -> AsyncGenerator[bytes]:
        size = 0
        async with aclosing(super().aiter_bytes(chunk_size)) as chunks:
            async for chunk in chunks:
                size += len(chunk)
                if size > MAX_BYTES:
                    raise MalformedError(MESSAGE_TOO_LARGE)
                yield chunk
