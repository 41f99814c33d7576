"""Sockets for httpx2's connection pool, straight on asyncio.

The pool's own go through anyio, which yields to the loop around each read and write, and sends a request's head and
body apart. With them, a guarded call takes over a quarter more processor time.
"""

import asyncio
import select
import ssl
import sys
from typing import Any, cast

import httpcore2
import httpx2

_READ_AHEAD = 256 * 1024
_NEXT_ADDRESS_AFTER = 0.25


class Sockets(httpcore2.AsyncNetworkBackend):
    async def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *_: object, **__: object
    ) -> httpcore2.AsyncNetworkStream:
        loop, stream = asyncio.get_running_loop(), _Stream()
        try:
            async with asyncio.timeout(timeout):
                await loop.create_connection(lambda: stream, host, port, happy_eyeballs_delay=_NEXT_ADDRESS_AFTER)
        except OSError as fault:
            # asyncio merges the faults of several addresses into one that has no number.
            if host == "localhost" and type(fault) is OSError and fault.errno is None:
                fault.__cause__ = ConnectionRefusedError()
            raise httpx2.ConnectError("no connection") from fault
        return stream


class _Stream(asyncio.Protocol, httpcore2.AsyncNetworkStream):
    """Not a `BufferedProtocol`: with one, asyncio loses the end of a large reply when a TLS server closes."""

    def __init__(self) -> None:
        self._unsent: list[bytes] = []
        self._unread = bytearray()
        self._arrived = asyncio.Event()
        self._has_ended = False
        self._fault: Exception | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._unread += data
        if len(self._unread) > _READ_AHEAD:
            self._transport.pause_reading()
        self._arrived.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._has_ended, self._fault = True, exc
        self._arrived.set()

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        """Keeps it for the read that follows at once, so that a request leaves in one piece."""
        self._unsent.append(buffer)

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._unsent and not self._has_ended:
            self._transport.write(b"".join(self._unsent))
        self._unsent.clear()
        if not self._unread and not self._has_ended:
            self._transport.resume_reading()
            self._arrived.clear()
            try:
                await asyncio.wait_for(self._arrived.wait(), timeout)
            except TimeoutError:
                raise httpx2.ReadTimeout("no answer") from None
        if self._fault and not self._unread:
            raise httpx2.ReadError("the connection was lost") from self._fault
        data = bytes(self._unread[:max_bytes])
        del self._unread[:max_bytes]
        return data

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.AsyncNetworkStream:
        loop = asyncio.get_running_loop()
        try:
            if self._is_spent():  # What came before the handshake must not pass for the server's answer.
                raise ssl.SSLError
            async with asyncio.timeout(timeout):
                secured = await loop.start_tls(self._transport, self, ssl_context, server_hostname=server_hostname)
            if secured is None:
                raise ConnectionResetError
        except OSError as fault:
            await self.aclose()
            raise httpx2.ConnectError("no TLS handshake") from fault
        self._transport = secured
        return self

    async def aclose(self) -> None:
        self._transport.abort()
        self._unread.clear()  # A traceback may keep this object, but not what it had read.

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":  # How the pool asks whether an idle connection must be replaced.
            return self._is_spent()
        return self._transport.get_extra_info(info)

    def _is_spent(self) -> bool:
        """Whatever an idle connection has to read is its end, or bytes that answer nothing."""
        if self._unread or self._has_ended or self._transport.is_closing() or self._transport.get_write_buffer_size():
            return True
        self._transport.resume_reading()
        handle = self._transport.get_extra_info("socket")
        if sys.platform == "win32":
            return bool(select.select([handle], [], [], 0)[0])
        poll = select.poll()
        poll.register(handle, select.POLLIN)
        return bool(poll.poll(0))
