"""HTTP bodies and event streams, in bounded memory. The limit applies after decompression."""

import asyncio
import io
from collections.abc import AsyncGenerator
from contextlib import aclosing

from httpx2 import DecodingError, Response

from mcplock.connect.http.events import BOM, Event, EventParser
from mcplock.connect.large_messages import PAUSE, PartialMessage
from mcplock.core.errors import MalformedError
from mcplock.core.limits import MAX_BYTES, MESSAGE_TOO_LARGE

_MOST_CODINGS = 3
_UNREADABLE = "sent a body that cannot be decompressed"


def media_type(response: Response) -> str:
    content_type: str = response.headers.get("content-type", "")
    return content_type.partition(";")[0].strip().lower()


async def body_of(response: Response) -> bytes:
    body, message = io.BytesIO(), PartialMessage()
    try:
        async with aclosing(_chunks(response)) as chunks:
            async for chunk in chunks:
                message.size += len(chunk)
                if message.size > MAX_BYTES:
                    raise MalformedError(MESSAGE_TOO_LARGE)
                body.write(chunk)
                while message.must_wait():
                    await asyncio.sleep(PAUSE)
        return body.getvalue().removeprefix(BOM)
    except DecodingError:
        raise MalformedError(_UNREADABLE) from None
    finally:
        body.close()  # A traceback would keep its bytes.
        message.end()


async def events_of(response: Response, parser: EventParser) -> AsyncGenerator[Event]:
    message = PartialMessage()
    try:
        async with aclosing(_chunks(response)) as chunks:
            async for chunk in chunks:
                for event in parser.feed(chunk):
                    message.end()
                    yield event
                message.size = parser.size
                while message.must_wait():
                    await asyncio.sleep(PAUSE)
    except DecodingError:
        raise MalformedError(_UNREADABLE) from None
    finally:
        parser.end()
        message.end()


def _chunks(response: Response) -> AsyncGenerator[bytes]:
    """The body, which httpx2 decompresses a megabyte at a time."""
    if codings := response.headers.get("content-encoding", "").lower().replace(",", " ").split():
        if len(codings) > _MOST_CODINGS or "br" in codings or "zstd" in codings:  # Neither is asked for.
            raise MalformedError(_UNREADABLE)
        response.headers["content-encoding"] = ",".join(codings).replace("x-gzip", "gzip")
    # Not the response's own method, which bounds the whole body: an event stream has no end.
    return Response.aiter_bytes(response)
