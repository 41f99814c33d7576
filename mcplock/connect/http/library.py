"""HTTP on httpx2, for what needs it: a proxy, or the SDK's OAuth."""

import contextlib
import os
from collections.abc import AsyncGenerator, Iterator

import httpx2

from mcplock.connect.channel import Egress
from mcplock.connect.http import tls
from mcplock.connect.http.client import USER_AGENT
from mcplock.connect.http.proxies import proxy_for
from mcplock.connect.http.transport import (
    CONNECT_TIMEOUT,
    IDLE_SECONDS,
    MOST_IDLE,
    NetworkError,
    Request,
    Response,
    UnreachableError,
)
from mcplock.connect.http.urls import parse_url
from mcplock.core.errors import DeniedError, MalformedError
from mcplock.core.limits import MAX_BYTES, MESSAGE_TOO_LARGE

_TIMEOUT = httpx2.Timeout(None, connect=CONNECT_TIMEOUT)


def new_client(egress: Egress) -> httpx2.AsyncClient:
    """A client whose every request, OAuth's included, passes the egress policy first."""
    return httpx2.AsyncClient(
        headers={"user-agent": USER_AGENT}, timeout=_TIMEOUT, transport=_Router(egress), trust_env=False
    )


class _BoundedResponse(httpx2.Response):
    """The libraries read some bodies whole: those of OAuth, and a refusal that is retried with a new token."""

    async def aiter_bytes(self, chunk_size: int | None = None) -> AsyncGenerator[bytes]:
        size = 0
        async for chunk in super().aiter_bytes(chunk_size):
            if (size := size + len(chunk)) > MAX_BYTES:
                raise MalformedError(MESSAGE_TOO_LARGE)
            yield chunk


class _Router(httpx2.AsyncBaseTransport):
    def __init__(self, egress: Egress) -> None:
        self._egress = egress
        self._by_proxy: dict[str | None, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if denial := self._egress(str(request.url)):
            raise DeniedError(denial._replace(detour="pointed"))
        proxy = proxy_for(parse_url(str(request.url)), os.environ)
        if proxy not in self._by_proxy:
            limits = httpx2.Limits(
                max_connections=None, max_keepalive_connections=MOST_IDLE, keepalive_expiry=IDLE_SECONDS
            )
            self._by_proxy[proxy] = httpx2.AsyncHTTPTransport(verify=tls.trust(), proxy=proxy, limits=limits)
        got = await self._by_proxy[proxy].handle_async_request(request)
        return _BoundedResponse(got.status_code, headers=got.headers, stream=got.stream, extensions=got.extensions)

    async def aclose(self) -> None:
        for transport in self._by_proxy.values():
            await transport.aclose()


class LibraryTransport:
    def __init__(self, client: httpx2.AsyncClient, configured_url: str) -> None:
        self._client, self._configured_url = client, configured_url

    async def send(self, request: Request) -> Response:
        async def trace(step: str, details: dict[str, object]) -> None:
            is_tunnel = getattr(details.get("request"), "method", None) == b"CONNECT"
            if step == "http11.send_request_headers.started" and not is_tunnel:
                request.leaving()

        # The SDK's OAuth sends a token only with a request that names the server it is for.
        extensions = {"mcp.server_url": self._configured_url, "trace": trace, "timeout": _TIMEOUT.as_dict()}
        built = httpx2.Request(
            request.method, request.url.text, headers=request.raw_headers, content=request.body, extensions=extensions
        )
        with _network_errors():
            response = await self._client.send(built, stream=True, follow_redirects=False)
        if response.is_stream_consumed:  # The SDK has read it, and so decompressed it.
            response.headers.pop("content-encoding", None)
        chunks = response.aiter_bytes() if response.is_stream_consumed else response.aiter_raw()

        async def read() -> bytes:
            with _network_errors():
                return await anext(chunks, b"")

        sent = "authorization" in response.request.headers
        return Response(
            request.url, response.status_code, response.headers.raw, read, response.aclose, sent_credentials=sent
        )

    async def close(self) -> None:
        await self._client.aclose()


@contextlib.contextmanager
def _network_errors() -> Iterator[None]:
    try:
        yield
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as fault:
        raise UnreachableError from fault
    except (httpx2.NetworkError, httpx2.RemoteProtocolError, httpx2.TimeoutException) as fault:
        raise NetworkError from fault
