"""The remote channel: an HTTP session on an event loop in a thread of its own."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from typing import Any

from mcplock.connect.channel import Egress, Listener
from mcplock.connect.http import errors
from mcplock.connect.http.client import Client
from mcplock.connect.http.outgoing import CONNECTIONS, Backlog, Outgoing, WithheldError
from mcplock.connect.http.streamable import HttpSession, Owner
from mcplock.core.errors import ServerError, SessionExpiredError
from mcplock.core.jsontext import Json, JsonObject
from mcplock.core.launch import Target
from mcplock.core.protocol import VERSION_KEY, meta_of, params_of
from mcplock.system.threads import start_thread

_GOODBYE = 2.0
# How long other requests on a session that has ended get to be refused too.
_LAST_REFUSALS = 1.0
_GLANCE = 0.01

# Their records can quote a URL or carry a traceback.
for _library in ("asyncio", "httpx2", "httpcore2", "mcp"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class RemoteChannel:
    def __init__(self, target: Target, listener: Listener, egress: Egress) -> None:
        self.exit_status: int | None = None
        self.pid: int | None = None
        self._listener = listener
        try:
            self._client = Client(target, egress)
        except Exception as fault:
            raise errors.explained(fault) from None
        self._session = HttpSession(self._client, target.transport, Owner(listener, self._spawn, self._expire))
        self._backlog = Backlog()
        self._in_order: asyncio.Queue[Outgoing] = asyncio.Queue()
        # How many of those are waiting or being sent.
        self._ahead = 0
        self._connections = {kind: asyncio.Semaphore(most) for kind, most in CONNECTIONS.items()}
        self._expired = self._withholding = False
        self._closing = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._requests: dict[str, tuple[Outgoing, asyncio.Task[None]]] = {}
        self._modern = False
        self._loop = asyncio.new_event_loop()
        self._thread = start_thread(self._run)

    def send(self, data: bytes, message: JsonObject, schema: Json = None) -> None:
        outgoing = Outgoing(data, message, schema, self._leaving)
        with contextlib.suppress(RuntimeError):  # Closed meanwhile.
            if self._backlog.add(outgoing):
                self._loop.call_soon_threadsafe(self._take, outgoing)
            elif outgoing.is_request:
                error = ServerError("has too many requests waiting for it", "try again when it has answered them")
                self._loop.call_soon_threadsafe(self._listener.on_failure, outgoing.id, error)

    def wait_for_room(self, seconds: float) -> bool:
        return self._backlog.wait_for_room(seconds)

    def last_words(self) -> list[str]:
        return []

    def close(self, grace: float) -> None:
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(2 * _GOODBYE)

    def _run(self) -> None:
        with contextlib.closing(self._loop), contextlib.suppress(Exception):
            self._loop.run_until_complete(self._serve())

    async def _serve(self) -> None:
        self._spawn(self._send_in_order())
        await self._closing.wait()
        for task in self._tasks:
            task.cancel()
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_GOODBYE):
                await asyncio.gather(*self._tasks, return_exceptions=True)
                await self._session.end()
        async with asyncio.timeout(_GOODBYE):  # Also if the server never answered the goodbye.
            await self._client.close()
            await self._loop.shutdown_asyncgens()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _take(self, outgoing: Outgoing) -> None:
        if outgoing.method is None:  # The server may be waiting for it before it answers what is ahead in the queue.
            self._spawn(self._send(outgoing))
        elif outgoing.overlaps and not self._ahead:
            self._start_request(outgoing)
        else:
            self._ahead += 1
            self._in_order.put_nowait(outgoing)

    async def _send_in_order(self) -> None:
        """Requests overlap. Anything else is waited for, so that `initialized` arrives before what follows it."""
        while True:
            outgoing = await self._in_order.get()
            if outgoing.overlaps:
                self._start_request(outgoing)
            elif outgoing.method == "notifications/cancelled":
                await self._cancel(outgoing)
            else:
                self._modern = self._modern and outgoing.method != "initialize"
                await self._send(outgoing)
            self._ahead -= 1

    def _start_request(self, request: Outgoing) -> None:
        self._modern |= VERSION_KEY in meta_of(request.message) and not self._session.is_sse
        key = repr(request.id)
        entry = self._requests[key] = request, self._spawn(self._send_unless_cancelled(request))
        entry[1].add_done_callback(lambda _: self._requests.get(key) is entry and self._requests.pop(key))

    async def _send_unless_cancelled(self, request: Outgoing) -> None:
        # A task that ends as cancelled keeps its traceback, which holds the request and refers back to the task.
        with contextlib.suppress(asyncio.CancelledError):
            await self._send(request)

    async def _cancel(self, notice: Outgoing) -> None:
        request, task = self._requests.get(repr(params_of(notice.message).get("requestId")), (None, None))
        if request and task:
            self._backlog.remove(request)
            if not request.may_have_run:
                task.cancel()
        if self._modern:  # In the 2026 protocol, closing a request's stream is all that cancels it.
            self._backlog.remove(notice)
        else:
            await self._send(notice)
        if task:
            task.cancel()

    async def _send(self, outgoing: Outgoing) -> None:
        try:
            async with self._connections[outgoing.kind]:
                if not self._expired and not self._withholding:
                    await self._session.send(outgoing)
        except WithheldError:
            pass
        except SessionExpiredError as error:
            self._expire(error, 0)
        except Exception as fault:
            if outgoing.is_request and (outgoing.may_have_run or not self._expired):
                self._listener.on_failure(outgoing.id, errors.explained(fault))
        finally:
            if outgoing.may_have_run or not self._expired:  # The others are still to be reported.
                self._backlog.remove(outgoing)

    def _leaving(self, outgoing: Outgoing) -> None:
        if self._expired or not self._listener.may_send():
            self._withholding = True
            raise WithheldError
        if outgoing.method == "tools/call" and self._listener.is_withdrawn(outgoing.id):
            self._backlog.remove(outgoing)
            raise WithheldError
        outgoing.may_have_run = True
        self._backlog.note_sent(outgoing)

    def _expire(self, error: SessionExpiredError, pause: float) -> None:
        if not self._expired:
            self._expired = True
            self._spawn(self._report_expiry(error, pause))

    async def _report_expiry(self, error: SessionExpiredError, pause: float) -> None:
        deadline = self._loop.time() + _LAST_REFUSALS
        await asyncio.sleep(pause)
        while self._loop.time() < deadline and any(
            request.may_have_run and not request.accepted for request in self._backlog.requests()
        ):
            await asyncio.sleep(_GLANCE)
        not_run = [request.id for request in self._backlog.requests() if not request.may_have_run]
        self._listener.on_close(SessionExpiredError(error.message, error.hint, not_run))
