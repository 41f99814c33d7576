"""Streamable HTTP, with its fallback to legacy SSE.

The SDK's own transports parse before we could look: they hide repeated keys, give any reply the id of its POST,
turn NaN into null and read a JSON body of any size.
"""

import asyncio
import os
import re
import time
from collections.abc import Callable, Coroutine
from contextlib import aclosing, suppress
from typing import Any, NamedTuple

from httpx2 import URL, Response, TransportError

from mcplock.connect.channel import Listener
from mcplock.connect.http import errors
from mcplock.connect.http.bodies import body_of, events_of, media_type
from mcplock.connect.http.client import EVENT_STREAM, Client, same_origin
from mcplock.connect.http.events import EventParser
from mcplock.connect.http.headers import VERSION_HEADER, modern_headers
from mcplock.connect.http.outgoing import Outgoing
from mcplock.connect.http.replies import REFUSALS, SESSION_REFUSALS, Answer, addressed, answer_in, session_is_gone
from mcplock.core import protocol
from mcplock.core.errors import MalformedError, ServerError, SessionExpiredError
from mcplock.core.jsontext import JsonObject, encode, parse_leniently

_SESSION_HEADER = "mcp-session-id"
_RECONNECTS = 3
_PASSING_REFUSALS = (408, 409, 429)
_MOST_DOUBLINGS = 6
_PING_PATIENCE = 5.0
# How long a stream that has answered another id may still bring the right reply.
_REPLY_PATIENCE = 2.0
# How long a stream may take to end after its reply, for its connection to be used again.
_END_PATIENCE = 0.05
# So that a legacy server which ends every session at once is not asked for new ones without a pause.
_SHORTEST_SESSION = 1.0
_CHECK_TYPE = "check the URL and the entry's `type`"


class Owner(NamedTuple):
    """What a session needs from its channel."""

    listener: Listener
    spawn: Callable[[Coroutine[Any, Any, None]], object]
    # Sends nothing more, and tells the listener no sooner than after so many seconds.
    expire: Callable[[SessionExpiredError, float], None]


class _Stream(EventParser):
    was_open = False


class HttpSession:
    def __init__(self, client: Client, transport: str, owner: Owner) -> None:
        self._client, self._transport, self._owner = client, transport, owner
        self._listener = owner.listener
        self._sse = _LegacySse(client, owner)
        self._session_headers: dict[str, str] = {}
        self._listening = False

    @property
    def is_sse(self) -> bool:
        return self._transport == "sse"

    async def send(self, outgoing: Outgoing) -> None:
        """Posts the message. For a request on Streamable HTTP, returns when the reply has been delivered."""
        if self.is_sse:
            await self._sse.post(outgoing)
        else:
            await self._post(outgoing)

    async def end(self) -> None:
        if _SESSION_HEADER in self._session_headers:
            async with self._client.exchange("DELETE", self._client.url, self._session_headers):
                pass

    async def _post(self, outgoing: Outgoing) -> None:
        method = outgoing.method
        if method == "initialize":
            self._session_headers.clear()
        modern = modern_headers(outgoing.message, outgoing.schema)
        headers = modern or dict(self._session_headers)
        async with self._client.exchange(
            "POST", self._client.url, headers, outgoing.data, retry=outgoing.may_repeat, leaving=outgoing.leaving
        ) as response:
            if not response.is_success:
                await self._refused(response, outgoing, in_session=_SESSION_HEADER in headers)
                return
            self._transport, outgoing.accepted = "http", True
            if method == "initialize" and _SESSION_HEADER in response.headers:
                self._session_headers[_SESSION_HEADER] = response.headers[_SESSION_HEADER]
            if method == "notifications/initialized" and not self._listening:
                self._listening = True
                self._owner.spawn(self._listen())
            if not outgoing.is_request:
                return
            if media_type(response) == "application/json":
                if not (answer := self._deliver(await body_of(response), outgoing)).is_reply:
                    self._settle_for(answer, outgoing)
                return
            if media_type(response) != EVENT_STREAM:
                hint = "check that the URL is an MCP endpoint"
                raise ServerError("answered with neither JSON nor an event stream", hint)
            if await self._await_reply(response, stream := _Stream(), outgoing):
                return
        if modern or not await self._resume(stream, outgoing):
            raise ServerError("closed the event stream before it answered", "try again")

    async def _refused(self, response: Response, outgoing: Outgoing, *, in_session: bool) -> None:
        status, method = response.status_code, outgoing.method
        refused = status in REFUSALS
        # To a reading, any other status is a fault whatever its body says. A client may want a call's own error.
        answered = refused or (method not in protocol.READING_METHODS and status not in (401, 403))
        reply = parse_leniently(await body_of(response)) if answered else {}
        code = protocol.error_code(reply)
        gone = in_session and session_is_gone(status, reply, outgoing.id)
        if gone or (gone is None and await self._ping() == (status, code)):
            outgoing.may_have_run = False
            raise errors.session_ended(status)
        if method == "server/discover" and refused and code is None:  # How an older server declines the probe.
            code = protocol.INVALID_REQUEST
            reply = protocol.failure(None, code, f"HTTP {status}")
        may_be_sse = self._transport == "auto" and method == "initialize" and code not in protocol.MODERN_ERRORS
        if refused and may_be_sse and await self._falls_back_to_sse():
            await self._sse.post(outgoing)
            return
        if code is None or not outgoing.is_request:
            raise errors.refusal(response)
        self._listener.on_message(addressed(reply, outgoing.id))

    async def _falls_back_to_sse(self) -> bool:
        try:
            await self._sse.open()
        except _NotSseError:
            return False
        self._transport = "sse"
        return True

    async def _ping(self) -> tuple[int, int | None]:
        """The status and error code that a ping gets. A server that has lost the session refuses everything alike."""
        ping = encode(protocol.request(2**30 + int.from_bytes(os.urandom(3)), "ping", {}))
        with suppress(TransportError, TimeoutError):
            async with (
                asyncio.timeout(_PING_PATIENCE),
                self._client.exchange("POST", self._client.url, self._session_headers, ping, retry=False) as response,
            ):
                reply: JsonObject = {} if response.is_success else parse_leniently(await body_of(response))
                return response.status_code, protocol.error_code(reply)
        return 0, None

    def _deliver(self, data: bytes, request: Outgoing) -> Answer:
        answer = answer_in(data, request.id)
        if request.method == "initialize" and re.fullmatch(r"[!-~]{1,64}", str(answer.version or "")):
            self._session_headers[VERSION_HEADER] = str(answer.version)
        if not answer.unaddressed:
            self._listener.on_message(data)
        return answer

    def _settle_for(self, answer: Answer, request: Outgoing) -> None:
        """No reply with the request's id will come."""
        if not answer.unaddressed:
            raise MalformedError("answered a request with something other than its reply")
        self._listener.on_message(addressed(answer.unaddressed, request.id))

    async def _await_reply(self, response: Response, stream: _Stream, request: Outgoing) -> bool:
        """Deliver a stream's messages. Returns whether the request has been answered."""
        other, answered, now = None, False, asyncio.get_running_loop().time
        with suppress(TransportError, TimeoutError):
            async with asyncio.timeout(None) as patience, aclosing(events_of(response, stream)) as events:
                async for kind, data in events:
                    if answered or kind != b"message" or not data:
                        continue
                    answer = self._deliver(data, request)
                    if answer.is_reply:
                        answered = True
                        patience.reschedule(now() + _END_PATIENCE)
                    elif answer.is_other_reply and not other:
                        other = answer
                        patience.reschedule(now() + _REPLY_PATIENCE)
        if other and not answered:
            self._settle_for(other, request)
        return answered or other is not None

    async def _get(self, stream: _Stream, request: Outgoing | None) -> bool:
        """Opens the stream, or takes it up again, and delivers from it. Returns whether `request` is answered."""
        headers = {"accept": EVENT_STREAM, **self._session_headers}
        if last_id := stream.last_id.strip():
            headers["last-event-id"] = last_id.decode("latin-1")
        async with self._client.exchange("GET", self._client.url, headers) as response:
            status = response.status_code
            if status in SESSION_REFUSALS and (stream.was_open or request) and _SESSION_HEADER in headers:
                pinged, code = await self._ping()
                if pinged in SESSION_REFUSALS and code != protocol.METHOD_NOT_FOUND:
                    raise errors.session_ended(status)
            if status >= 500 or status in _PASSING_REFUSALS:
                raise TransportError("no stream for now")
            if not response.is_success or media_type(response) != EVENT_STREAM:
                raise errors.refusal(response)
            if request:
                return await self._await_reply(response, stream, request)
            if stream.was_open:
                self._listener.on_gap()
            stream.was_open = True
            with suppress(TransportError):
                async with aclosing(events_of(response, stream)) as events:
                    async for kind, data in events:
                        if kind == b"message" and data:
                            self._listener.on_message(data)
        return False

    async def _resume(self, stream: _Stream, request: Outgoing) -> bool:
        """A server may close the stream as often as it likes, and have us poll."""
        failures = 0
        while stream.last_id and failures < _RECONNECTS:
            await asyncio.sleep(stream.wait)
            try:
                if await self._get(stream, request):
                    return True
                failures = failures + 1 if stream.was_cut else 0
            except TransportError:
                failures += 1
        return False

    async def _listen(self) -> None:
        """The optional stream for what a server says unasked. One that is refused at once is not asked for again."""
        stream, failures = _Stream(), 0
        while True:
            try:
                await self._get(stream, None)
                failures = 0
            except SessionExpiredError as error:
                self._owner.expire(error, 0)
                return
            except Exception as fault:
                if not stream.was_open and not isinstance(fault, TransportError):
                    return
                failures = min(failures + 1, _MOST_DOUBLINGS)
            self._listener.on_gap()
            await asyncio.sleep(max(stream.wait, 0.5 * 2**failures if failures else 0))


class _LegacySse:
    """The legacy transport: one event stream, which names the endpoint to post to."""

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
        if protocol.error_code(reply) is None or not outgoing.is_request:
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
        closed = _NotSseError("closed the event stream", _CHECK_TYPE)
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
                raise _NotSseError(f"offers no event stream (HTTP {response.status_code})", _CHECK_TYPE)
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


class _NotSseError(ServerError):
    """The URL is not a legacy SSE server's."""
