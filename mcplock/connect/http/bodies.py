"""HTTP bodies and event streams, in bounded memory. The limit applies after decompression."""

import asyncio
import io
import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable

from mcplock.connect.http.events import BOM, Event, EventParser
from mcplock.connect.http.transport import Response
from mcplock.connect.large_messages import PAUSE, PartialMessage
from mcplock.core.errors import MalformedError
from mcplock.core.limits import MAX_BYTES, MESSAGE_TOO_LARGE

Read = Callable[[], Awaitable[bytes]]

_STEP = 1024 * 1024
_MOST_CODINGS = 3
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_UNREADABLE = "sent a body that cannot be decompressed"


async def body_of(response: Response) -> bytes:
    body, message, read = io.BytesIO(), PartialMessage(), _decompressed(response)
    try:
        while chunk := await read():
            message.size += len(chunk)
            if message.size > MAX_BYTES:
                raise MalformedError(MESSAGE_TOO_LARGE)
            body.write(chunk)
            while message.must_wait():
                await asyncio.sleep(PAUSE)
        return body.getvalue().removeprefix(BOM)
    finally:
        body.close()  # A traceback would keep its bytes.
        message.end()


async def events_of(response: Response, parser: EventParser) -> AsyncGenerator[Event]:
    message, read = PartialMessage(), _decompressed(response)
    try:
        while chunk := await read():
            for event in parser.feed(chunk):
                message.end()
                yield event
            message.size = parser.size
            while message.must_wait():
                await asyncio.sleep(PAUSE)
    finally:
        parser.end()
        message.end()


def _decompressed(response: Response) -> Read:
    read = response.read
    named = response.headers.get("content-encoding", "").lower().replace(",", " ").split()
    if len(named) > _MOST_CODINGS or "br" in named or "zstd" in named:  # Neither is asked for.
        raise MalformedError(_UNREADABLE)
    for coding in reversed(named):
        if coding in ("gzip", "x-gzip", "deflate"):
            read = _Inflater(read, may_be_bare=coding == "deflate").read
    return read


class _Inflater:
    def __init__(self, read: Read, *, may_be_bare: bool) -> None:
        self._read, self._may_be_bare = read, may_be_bare
        self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._was_full = False

    async def read(self) -> bytes:
        while True:
            packed = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
            if not packed and not self._was_full and not (packed := await self._read()):
                return b""
            if self._zlib.eof:  # A gzip body may have several members.
                self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
            if self._may_be_bare and packed[0] & 0x0F != zlib.DEFLATED:  # Some servers leave out zlib's header.
                self._zlib = zlib.decompressobj(-zlib.MAX_WBITS)
            self._may_be_bare = False
            try:
                chunk = self._zlib.decompress(packed, _STEP)
            except zlib.error:
                raise MalformedError(_UNREADABLE) from None
            self._was_full = len(chunk) == _STEP
            if chunk:
                return chunk
