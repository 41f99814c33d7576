"""The legacy SSE transport: one event stream, which names the endpoint to post to."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import aclosing
from typing import Any, NamedTuple

from httpx2 import URL, TransportError

from mcplock.connect.channel import Listener
from mcplock.connect.http import errors
from mcplock.connect.http.bodies import body_of, events_of, media_type
from mcplock.connect.http.client import EVENT_STREAM, Client, same_origin
from mcplock.connect.http.events import EventParser
from mcplock.connect.http.outgoing import Outgoing
from mcplock.connect.http.replies import REFUSALS, SESSION_REFUSALS, addressed, session_is_gone
from mcplock.core.errors import ServerError, SessionExpiredError
from mcplock.core.jsontext import parse_leniently
from mcplock.core.protocol import error_code

# So that a server which ends every session at once is not asked for new ones without a pause.
_SHORTEST_SESSION = 1.0


class Owner(NamedTuple):
    """What a session needs from its channel."""

    listener: Listener
    spawn: Callable[[Coroutine[Any, Any, None]], object]
    # Sends nothing more, and tells the listener no sooner than after so many seconds.
    expire: Callable[[SessionExpiredError, float], None]


class LegacySse:
    def __init__(self, client: Client, owner: Owner) -> None:
        self._client, self._owner = client, owner
        self._post_url: URL | None = None
        self._opening = asyncio.Lock()
        self._has_spoken = False

    async def post(self, outgoing: Outgoing) -> None:
        async with self._client.exchange(
            "POST", await self.open(), {}, outgoing.data, retry=outgoing.may_repeat, leaving=outgoing.leaving
        ) as response:
            if response.is_success:
                return
            reply = parse_leniently(await body_of(response)) if response.status_code in SESSION_REFUSALS else {}
        if self._has_spoken and session_is_gone(response.status_code, reply, outgoing.id):
            outgoing.may_have_run = False
            raise errors.session_ended(response.status_code)
        if error_code(reply) is None or not outgoing.is_request:
            raise errors.refusal(response)
        self._owner.listener.on_message(addressed(reply, outgoing.id))

    async def open(self) -> URL:
        async with self._opening:
            if self._post_url is None:
                opened: asyncio.Future[URL] = asyncio.get_running_loop().create_future()
                self._owner.spawn(self._read(opened))
                self._post_url = await opened
            return self._post_url

    async def _read(self, opened: asyncio.Future[URL]) -> None:
        closed = NotSseError("closed the event stream", "check the URL and the entry's `type`")
        error: ServerError = closed
        began, is_lost = time.monotonic(), True
        try:
            await self._deliver(opened)
        except Exception as fault:
            error, is_lost = errors.explained(fault), isinstance(fault, TransportError)
        if not opened.done():
            opened.set_exception(error)
        elif is_lost and self._has_spoken:  # The stream is the session.
            pause = began + _SHORTEST_SESSION - time.monotonic()
            self._owner.expire(SessionExpiredError(closed.message, "try again"), pause)
        else:
            self._owner.listener.on_close(error)

    async def _deliver(self, opened: asyncio.Future[URL]) -> None:
        async with self._client.exchange("GET", self._client.url, {"accept": EVENT_STREAM}) as response:
            is_other_content = response.is_success and media_type(response) != EVENT_STREAM
            if is_other_content or response.status_code in (*REFUSALS, 406):
                hint = "check the URL and the entry's `type`"
                raise NotSseError(f"offers no event stream (HTTP {response.status_code})", hint)
            if not response.is_success:
                raise errors.refusal(response)
            async with aclosing(events_of(response, EventParser())) as events:
                async for kind, data in events:
                    if kind == b"endpoint" and not opened.done():
                        opened.set_result(self._endpoint(response.url.join(data.decode(errors="replace").strip())))
                    elif kind == b"message" and data and opened.done():
                        self._has_spoken = True
                        self._owner.listener.on_message(data)

    def _endpoint(self, endpoint: URL) -> URL:
        if not same_origin(self._client.url, endpoint):
            raise ServerError("named a message endpoint on another origin", "put the server's final URL in the config")
        return endpoint


class NotSseError(ServerError):
    """The URL is not a legacy SSE server's."""
