"""The station's HTTP: its port on loopback, who may talk to it, the page's files, and a route for each action."""

import asyncio
import contextlib
import errno
import hashlib
import secrets
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator
from importlib import resources
from typing import ClassVar

import uvicorn
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from mcplock.core.errors import MalformedError, McplockError, UsageError, cause_of
from mcplock.core.escaping import json_text
from mcplock.core.jsontext import JsonObject, parse
from mcplock.station.actions import Actions, explained
from mcplock.station.changes import SignerActions

_TRIES = 20
_MOST_TABS = 100
_TOKEN_HEADER = "x-station-token"
_LARGEST_BODY = 64 * 1024
_MOST_CONNECTIONS = 128
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_NEWEST_LINK = "open the newest link in the terminal where `mcplock station` runs"

_Action = Callable[[JsonObject], JsonObject]


@contextlib.contextmanager
def listening(port: int | None) -> Iterator[socket.socket]:
    """Listens on 127.0.0.1 alone. Without `port`, on one that is free."""
    for tries_left in reversed(range(1 if port else _TRIES)):
        with contextlib.ExitStack() as sockets:
            address = "127.0.0.1"
            try:
                listener = sockets.enter_context(socket.create_server((address, port or 0)))
                address = "[::1]"
                _reserve_twin(listener.getsockname()[1], sockets)
            except OSError as fault:
                if tries_left:
                    continue
                hint = "choose another port with --port, or leave that out to get a free one"
                raise UsageError(f"cannot use {address}:{port or 0}: {cause_of(fault)}", hint) from None
            yield listener
            return


def _reserve_twin(port: int, sockets: contextlib.ExitStack) -> None:
    """Browsers try [::1] first for `localhost`, so a program that listened there could pose as the station.

    This socket keeps others off that port, and accepts nothing.
    """
    try:
        twin = sockets.enter_context(socket.socket(socket.AF_INET6))
        if exclusive := getattr(socket, "SO_EXCLUSIVEADDRUSE", None):
            twin.setsockopt(socket.SOL_SOCKET, exclusive, 1)
        twin.bind(("::1", port))
    except OSError as fault:
        if fault.errno not in (errno.EAFNOSUPPORT, errno.EPROTONOSUPPORT, errno.EADDRNOTAVAIL):  # No IPv6 here.
            raise


class Access:
    """A link works once, and buys one tab a token. A fresh link is then announced, as the way back in.

    This keeps web pages and other users out; it is not what approves a call.
    """

    def __init__(self, port: int, announce: Callable[[str], None]) -> None:
        # Passkeys refuse an IP address. Browsers leave the default port out.
        self.host = "localhost" if port == 80 else f"localhost:{port}"
        self.origin = f"http://{self.host}"
        self._announce = announce
        self._code = secrets.token_urlsafe(24)
        self._tokens: deque[bytes] = deque(maxlen=_MOST_TABS)
        self._lock = threading.Lock()

    @property
    def link(self) -> str:
        """Builds the page's link. A fragment is never sent to a server, or logged by one."""
        return f"{self.origin}/#{self._code}"

    def trade(self, code: str) -> str | None:
        with self._lock:
            if _digest(code) != _digest(self._code):
                return None
            self._code, token = secrets.token_urlsafe(24), secrets.token_urlsafe(32)
            self._tokens.append(_digest(token))
            self._announce(self.link)
        return token

    def admits(self, token: str) -> bool:
        return _digest(token) in self._tokens


def _digest(secret: str) -> bytes:
    """Digests are compared, so that the time taken tells nothing about the secret."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


class _RefusedError(McplockError):
    def __init__(self, status: int, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.status = status


class _Connection(H11Protocol):
    """Over the limit the oldest is closed. To refuse the newest would let idle ones keep a person from freezing."""

    _open: ClassVar[dict["_Connection", None]] = {}

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._open[self] = None
        if len(self._open) > _MOST_CONNECTIONS:
            del self._open[oldest := next(iter(self._open))]
            oldest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._open.pop(self, None)
        super().connection_lost(exc)


def serve(listener: socket.socket, access: Access) -> None:
    config = uvicorn.Config(
        Station(access),
        loop="asyncio",
        http=_Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="critical",
        proxy_headers=False,
        server_header=False,
    )
    uvicorn.Server(config).run([listener])


class Station:
    """One entry point, so that no route can miss a check or a header."""

    def __init__(self, access: Access) -> None:
        self._access = access
        actions, signed = Actions(access.origin), SignerActions(access.origin)
        reads = [actions.state, actions.request, actions.outcome, actions.receipts, actions.receipt]
        writes = [actions.approve, actions.deny, actions.freeze, actions.terms, actions.grant, actions.end]
        writes += [signed.thaw, signed.unrevoke, signed.remove, signed.enrol, signed.admit, signed.discard]
        writes += [signed.confirm, signed.answer, signed.decline]
        self._actions: dict[str, tuple[str, _Action]] = {
            f"/api/{action.__name__}": (method, action)
            for method, group in (("GET", reads), ("POST", writes))
            for action in group
        }
        self._files = {
            "/" + file.name.removesuffix("index.html"): (file.read_bytes(), _TYPES[suffix])
            for file in (resources.files("mcplock.station") / "page").iterdir()
            if (suffix := file.name.rpartition(".")[2]) in _TYPES
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Request(scope, receive))
        except ClientDisconnect:
            return
        except _RefusedError as refusal:
            response = _json(explained(refusal), refusal.status)
        except McplockError as fault:
            response = _json(explained(fault), 400 if isinstance(fault, UsageError) else 409)
        except Exception as fault:
            response = _json(explained(McplockError(f"internal error ({type(fault).__name__})", "report it")), 500)
        response.headers.update(_HEADERS)
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        access, path, origins = self._access, request.scope["path"], request.headers.getlist("origin")
        if request.headers.getlist("host") != [access.host]:
            raise _RefusedError(403, f"the station answers only as {access.origin}", _NEWEST_LINK)
        if origins != [access.origin] and (origins or request.method != "GET"):
            raise _RefusedError(403, "the station answers only its own page")
        if request.method == "GET" and path in self._files:
            content, media_type = self._files[path]
            return Response(content, media_type=media_type)
        token = request.headers.get(_TOKEN_HEADER, "")
        if (request.method, path) == ("POST", "/api/session"):
            await _body(request)
            if traded := await run_in_threadpool(access.trade, token):
                return _json({"token": traded})
            raise _RefusedError(401, "this link has been used, or is from an earlier station", _NEWEST_LINK)
        if not access.admits(token):
            raise _RefusedError(401, "this tab is not connected to the station", _NEWEST_LINK)
        if path not in self._actions:
            raise _RefusedError(404, "there is no such page")
        method, action = self._actions[path]
        if request.method != method:
            raise _RefusedError(405, f"this needs a {method}")
        given = await _body(request) if method == "POST" else dict(request.query_params)
        return _json(await run_in_threadpool(action, given))


async def _body(request: Request) -> JsonObject:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise _RefusedError(415, "the body must be JSON")
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _LARGEST_BODY:
            raise _RefusedError(413, "the body is too large")
    try:
        if isinstance(given := parse(body), dict):
            return given
    except MalformedError:
        pass
    raise _RefusedError(400, "the body must be a JSON object")


def _json(content: JsonObject, status: int = 200) -> Response:
    return Response(json_text(content), status, media_type="application/json")
