"""The client of one server: its headers, cookies and login, with bounded redirects and retries."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import partial

import httpx2
from httpx2 import URL, Request, Response

from mcplock.connect.channel import Egress
from mcplock.connect.http import tls
from mcplock.connect.http.pools import TIMEOUT, USER_AGENT, Pools, new_client
from mcplock.connect.http.proxies import proxy_for
from mcplock.connect.http.tokens import signs_in
from mcplock.core.errors import DeniedError, ServerError
from mcplock.core.launch import Target

EVENT_STREAM = "text/event-stream"

_REDIRECTS = 5
_RETRIES = 2
_LONGEST_RETRY_WAIT = 10.0
_RETRIED = (429, 503)
_MOST_COOKIES = 50
_POSTING = {"content-type": "application/json", "accept": f"application/json, {EVENT_STREAM}"}
# Each character of a header's value is one byte, so that what a server has sent goes back unchanged.
_BYTES = "latin-1"


class Client:
    def __init__(self, target: Target, egress: Egress) -> None:
        self.url = URL(target.url)
        self._egress = egress
        # Unusable certificates and proxies are reported before anything is sent.
        tls.named_trust()
        proxy_for(self.url, os.environ)
        host = Request("GET", self.url).headers.get("host", "")  # No request goes to another.
        self._headers = {"host": host, "accept": "*/*", "accept-encoding": "gzip, deflate", "user-agent": USER_AGENT}
        self._headers |= {name.lower(): value.strip(" \t") for name, value in target.headers.items()}
        for name in ("content-length", "transfer-encoding"):
            self._headers.pop(name, None)
        # A load balancer may keep a session on one machine with a cookie.
        self._cookies: httpx2.Cookies | None = None
        # The SDK's OAuth sends a token only with a request that names the server it is for.
        self._extensions = {"mcp.server_url": target.url, "timeout": TIMEOUT.as_dict()}
        self._send: Callable[[Request], Awaitable[Response]]
        if signs_in(target):
            from mcplock.connect.http import oauth

            client = new_client(egress)
            oauth.authenticate(client, target, egress)
            self._send, self.close = partial(client.send, stream=True, follow_redirects=False), client.aclose
        else:  # httpx2's client would only add to the time of a call.
            pools = Pools(egress)
            self._send, self.close = pools.handle_async_request, pools.aclose

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        url: URL,
        headers: dict[str, str],
        body: bytes | None = None,
        *,
        retry: bool = True,
        leaving: Callable[[], None] | None = None,
    ) -> AsyncIterator[Response]:
        """Send a request, following redirects within its origin. With `retry`, wait out a brief 429 or 503.

        `leaving` is called once connected, just before the first byte is sent. It raises to keep the request back.
        """
        redirects = retries = 0
        while True:
            response = await self._send(self._request(method, url, headers, body, leaving))
            response.headers.encoding = _BYTES
            wait = _retry_wait(response, retries) if retry else None
            try:
                self._keep_cookies(response)
                if response.has_redirect_location:
                    redirects += 1
                    url = self._onward(method, url, response, redirects)
                elif wait is None:
                    yield response
                    await _skip_what_has_arrived(response)
                    return
            finally:
                await response.aclose()
            if wait is not None:
                retries += 1
                await asyncio.sleep(wait)

    def _request(
        self, method: str, url: URL, own: dict[str, str], body: bytes | None, leaving: Callable[[], None] | None
    ) -> Request:
        if body is not None:
            own = _POSTING | own | {"content-length": str(len(body))}
        headers = [(name.encode(_BYTES), value.encode(_BYTES)) for name, value in (self._headers | own).items()]
        login = url if url.userinfo else self.url
        if url.userinfo:
            url = url.copy_with(userinfo=b"")
        # Given a stream, httpx2 takes the headers as they are, and does not work them out again for each call.
        stream = httpx2.ByteStream(body or b"")
        request = Request(method, url, headers=headers, stream=stream, extensions=self._extensions)
        request.headers.encoding = _BYTES
        if leaving:
            request.extensions["trace"] = partial(_before_first_byte, leaving)
        if self._cookies is not None:
            self._cookies.set_cookie_header(request)
        if login.userinfo:
            request = next(httpx2.BasicAuth(login.username, login.password).auth_flow(request))
        return request

    def _keep_cookies(self, response: Response) -> None:
        if "set-cookie" not in response.headers:
            return
        self._cookies = self._cookies or httpx2.Cookies()
        self._cookies.extract_cookies(response)
        for cookie in list(self._cookies.jar)[_MOST_COOKIES:]:
            self._cookies.jar.clear(cookie.domain, cookie.path, cookie.name)

    def _onward(self, method: str, url: URL, response: Response, count: int) -> URL:
        onward = url.join(response.headers["location"].encode(_BYTES).decode(errors="replace"))
        if denial := self._egress(str(onward.copy_with(userinfo=b"")), is_server=True):
            raise DeniedError(denial._replace(detour="redirected"))
        keeps_method = method == "GET" or response.status_code in (307, 308)
        if count > _REDIRECTS or not keeps_method or not same_origin(url, onward):
            hint = "headers are never sent to another origin; put the server's final URL in the config"
            where = f"redirect to {onward.scheme}://{onward.netloc.decode()}"
            raise ServerError("answered with a redirect that cannot be followed", hint, [where])
        return onward


def same_origin(url: URL, other: URL) -> bool:
    """Whether the headers for `url` may go to `other`. An upgrade from http to https on the default ports counts."""
    if url.raw_host != other.raw_host:
        return False
    here, there = (url.scheme, url.origin.port), (other.scheme, other.origin.port)
    return here == there or (here, there) == (("http", 80), ("https", 443))


async def _before_first_byte(leaving: Callable[[], None], step: str, details: dict[str, object]) -> None:
    """The pool tells of each step that it takes. A request for a proxy's tunnel is not yet ours."""
    if step == "http11.send_request_headers.started" and getattr(details["request"], "method", None) != b"CONNECT":
        leaving()


async def _skip_what_has_arrived(response: Response) -> None:
    """A connection is used again only once its body has been read, even an empty one. That is not worth a wait."""
    if not response.is_stream_consumed:
        with suppress(TimeoutError, httpx2.TransportError):
            async with asyncio.timeout(0):
                async for _ in response.aiter_raw():
                    pass


def _retry_wait(response: Response, retries: int) -> float | None:
    """The seconds to wait before another try, or None if there is to be none."""
    if response.status_code not in _RETRIED or retries >= _RETRIES:
        return None
    asked = response.headers.get("retry-after", "").strip()
    try:
        wait = float(int(asked)) if asked.isdecimal() else parsedate_to_datetime(asked).timestamp() - time.time()
    except (ValueError, OverflowError):
        wait = 0.5 * 2**retries
    return max(wait, 0.0) if wait <= _LONGEST_RETRY_WAIT else None
