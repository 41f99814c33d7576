"""The client of one server: every request passes the egress policy, and redirects and retries are bounded."""

import asyncio
import base64
import os
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from mcplock.connect.channel import Egress
from mcplock.connect.http import tls
from mcplock.connect.http.direct import DirectTransport
from mcplock.connect.http.proxies import proxy_for
from mcplock.connect.http.tokens import signs_in
from mcplock.connect.http.transport import Request, Response, Transport
from mcplock.connect.http.urls import Url, parse_url, same_origin
from mcplock.core.errors import DeniedError, ServerError
from mcplock.core.launch import Target
from mcplock.core.version import __version__

USER_AGENT = f"mcplock/{__version__}"
EVENT_STREAM = "text/event-stream"

_REDIRECTS = 5
_RETRIES = 2
_LONGEST_RETRY_WAIT = 10.0
_RETRIED = (429, 503)
_REDIRECTED = (301, 302, 303, 307, 308)
_MOST_COOKIES = 50
_POSTING = {"content-type": "application/json", "accept": f"application/json, {EVENT_STREAM}"}


class Client:
    def __init__(self, target: Target, egress: Egress) -> None:
        self.url = parse_url(target.url)
        self._egress = egress
        self._transport = _transport_for(target, self.url, egress)
        self._headers = {"accept": "*/*", "accept-encoding": "gzip, deflate", "user-agent": USER_AGENT}
        self._headers |= {name.lower(): value for name, value in target.headers.items()}
        for name in ("content-length", "transfer-encoding"):
            self._headers.pop(name, None)
        # A load balancer may keep a session on one machine with a cookie. All requests go to one origin.
        self._cookies: dict[str, str] = {}

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        url: Url,
        headers: dict[str, str],
        body: bytes | None = None,
        *,
        retry: bool = True,
        leaving: Callable[[], None] = lambda: None,
    ) -> AsyncIterator[Response]:
        """Send a request, following redirects within its origin. With `retry`, wait out a brief 429 or 503."""
        redirects = retries = 0
        headers = headers if body is None else _POSTING | headers
        while True:
            if denial := self._egress(url.text):
                raise DeniedError(denial._replace(detour="pointed"))
            response = await self._transport.send(Request(method, url, self._usual(url) | headers, body, leaving))
            wait = None
            try:
                self._keep_cookies(response)
                if response.status in _REDIRECTED and "location" in response.headers:
                    redirects += 1
                    url = self._onward(method, url, response, redirects)
                elif not retry or (wait := _retry_wait(response, retries)) is None:
                    yield response
                    return
            finally:
                await response.close()
            if wait is not None:
                retries += 1
                await asyncio.sleep(wait)

    async def close(self) -> None:
        await self._transport.close()

    def _usual(self, url: Url) -> dict[str, str]:
        headers = {"host": url.authority}
        if self._cookies:
            headers["cookie"] = "; ".join(f"{name}={value}" for name, value in self._cookies.items())
        headers |= self._headers
        if url.login:
            headers["authorization"] = f"Basic {base64.b64encode(url.login.encode()).decode()}"
        return headers

    def _keep_cookies(self, response: Response) -> None:
        for cookie in response.cookies:
            name, _, value = (part.strip() for part in cookie.partition(";")[0].partition("="))
            self._cookies.pop(name, None)
            is_withdrawn = not value or re.search(r";\s*max-age=(-|0+\s*(;|$))", cookie, re.I)
            if name and not is_withdrawn and len(self._cookies) < _MOST_COOKIES:
                self._cookies[name] = value

    def _onward(self, method: str, url: Url, response: Response, count: int) -> Url:
        onward = url.join(response.headers["location"].encode("latin-1").decode(errors="replace"))
        if denial := self._egress(onward.text):
            raise DeniedError(denial._replace(detour="redirected"))
        keeps_method = method == "GET" or response.status in (307, 308)
        if count > _REDIRECTS or not keeps_method or not same_origin(url, onward):
            hint = "headers are never sent to another origin; put the server's final URL in the config"
            where = f"redirect to {onward.scheme}://{onward.authority}"
            raise ServerError("answered with a redirect that cannot be followed", hint, [where])
        return onward


def _transport_for(target: Target, url: Url, egress: Egress) -> Transport:
    tls.named_trust()
    signed_in = signs_in(target)
    upgraded = url._replace(scheme="https", port=443) if (url.scheme, url.port) == ("http", 80) else url
    if not (proxy_for(url, os.environ) or proxy_for(upgraded, os.environ) or signed_in):
        return DirectTransport()
    from mcplock.connect.http.library import LibraryTransport, new_client

    client = new_client(egress)
    if signed_in:
        from mcplock.connect.http import oauth

        oauth.authenticate(client, target, egress)
    return LibraryTransport(client, target.url)


def _retry_wait(response: Response, retries: int) -> float | None:
    if response.status not in _RETRIED or retries >= _RETRIES:
        return None
    from email.utils import parsedate_to_datetime

    asked = response.headers.get("retry-after", "").strip()
    try:
        wait = float(int(asked)) if asked.isdecimal() else parsedate_to_datetime(asked).timestamp() - time.time()
    except (ValueError, OverflowError):
        wait = 0.5 * 2**retries
    return max(wait, 0.0) if wait <= _LONGEST_RETRY_WAIT else None
