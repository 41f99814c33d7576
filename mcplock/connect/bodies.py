"""HTTP bodies and event streams, in bounded memory."""

import asyncio
import traceback
from collections.abc import AsyncGenerator, AsyncIterator

import httpx2

from mcplock.connect.turns import PAUSE, Arrival
from mcplock.core.errors import MalformedError
from mcplock.core.limits import MAX_BYTES, MESSAGE_TOO_LARGE


async def body_of(response: httpx2.Response) -> bytes:
    """The limit applies after decompression, which httpx2 does a mebibyte at a time."""
    parts, arrival = [], Arrival()
    try:
        async for chunk in _in_turn(response, arrival):
            if arrival.size > MAX_BYTES:
                raise MalformedError(MESSAGE_TOO_LARGE)
            parts.append(chunk)
        return b"".join(parts).removeprefix(b"\xef\xbb\xbf")
    finally:
        parts.clear()  # A traceback would keep them.
        arrival.end()


async def events_of(response: httpx2.Response) -> AsyncGenerator[httpx2.ServerSentEvent]:
    arrival = Arrival()
    paced = httpx2.Response(
        response.status_code,
        headers={"content-type": response.headers["content-type"]},
        content=_in_turn(response, arrival),
        request=response.request,
    )
    try:
        async for event in httpx2.EventSource(paced, max_event_size=MAX_BYTES):
            arrival.end()
            yield event
    except Exception as fault:
        traceback.clear_frames(fault.__traceback__)  # They hold the unfinished event.
        raise
    finally:
        arrival.end()


async def _in_turn(response: httpx2.Response, arrival: Arrival) -> AsyncIterator[bytes]:
    async for chunk in response.aiter_bytes():
        arrival.size += len(chunk)
        while arrival.must_wait():
            await asyncio.sleep(PAUSE)
        yield chunk
