"""Requests and their replies over a channel, one at a time, until a deadline."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from mcplock.connect.channel import Channel, Listener
from mcplock.core import protocol
from mcplock.core.digests import digest_bytes
from mcplock.core.errors import MalformedError, NoAnswerError, ServerError
from mcplock.core.jsontext import Json, JsonObject, NotJsonError, as_object, encode, parse
from mcplock.core.limits import MAX_BYTES, MAX_BYTES_TEXT, MAX_STRAY_MESSAGES
from mcplock.core.protocol import could_answer, envelope_member, resembles_reply


class Conversation:
    def __init__(self, start: Callable[[Listener], Channel], workspace: Path, timeout: float) -> None:
        self._workspace = workspace
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._changed = threading.Condition()
        self._awaited = 0
        self._greeting = False
        self._reply: tuple[JsonObject, int] | None = None
        self._error: ServerError | None = None
        # Why the awaited request alone will get no reply.
        self._failure: ServerError | None = None
        # Digests of the replies taken, and ids that are no longer waited for.
        self._taken: set[str] = set()
        self._given_up: set[int] = set()
        self._spread_members: set[bytes] = set()
        self._stray_bytes = self._strays = 0
        self.skipped_lines = 0
        self.notices: set[str] = set()
        with self._changed:  # The server may speak before `channel` is set.
            self.channel: Channel = start(self)

    def ask(self, method: str, params: JsonObject, patience: float | None = None) -> tuple[JsonObject, int]:
        """Sends a request, and returns its reply and that reply's size. Waits at most `patience` seconds, if given."""
        with self._changed:
            self._awaited += 1
            self._reply, self._failure, self._greeting = None, None, method in protocol.GREETINGS
            self.tell(protocol.request(self._awaited, method, params))
            left = self._deadline - time.monotonic()
            self._changed.wait_for(lambda: self._reply or self._error or self._failure, min(left, patience or left))
            if self._reply:
                return self._reply
            self._given_up.add(self._awaited)
            hint = "if it is only slow to start, raise `--timeout`"
            if self.skipped_lines:
                hint = "it wrote text that is not JSON-RPC to stdout, which may have spoiled its reply; " + hint
            raise (
                self._error
                or self._failure
                or NoAnswerError(f"did not answer {method} within {self._timeout:g} s", hint)
            )

    def stay(self, seconds: float) -> None:
        """Go on answering the server, unless it leaves."""
        with self._changed:
            self._changed.wait_for(lambda: self._error, seconds)

    def pause(self, seconds: float, until_notice: str | None = None) -> None:
        """Like `stay`, in the middle of a reading. The time is not counted against the deadline."""
        with self._changed:
            began = time.monotonic()
            self._changed.wait_for(lambda: self._error or until_notice in self.notices, seconds)
            self._deadline += time.monotonic() - began

    def check(self) -> None:
        """Raises `MalformedError` for what came after the last reply, such as a second one."""
        if isinstance(self._error, MalformedError):
            raise self._error

    def tell(self, message: JsonObject) -> None:
        self.channel.send(encode(message), message)

    def on_message(self, data: bytes) -> None:
        if self._error:
            return
        try:
            parsed = parse(data)
        except MalformedError as error:
            if member := envelope_member(data):
                self._spread_members.add(member)
            is_message = not isinstance(error, NotJsonError) and b'"jsonrpc"' in data
            if is_message or resembles_reply(data) or len(self._spread_members) > 1:
                self.on_close(error)
                return
            parsed = None
        with self._changed:
            for message in parsed if isinstance(parsed, list) and parsed else [parsed]:
                self._take(as_object(message), data, batched=message is not parsed)

    def on_failure(self, request_id: Json, error: ServerError) -> None:
        with self._changed:
            if request_id == self._awaited:
                self._failure = error
                self._changed.notify_all()

    def on_gap(self) -> None:
        """A reading is too short for that to matter."""

    def is_withdrawn(self, request_id: Json) -> bool:
        return False

    def may_send(self) -> bool:
        return True

    def on_close(self, error: ServerError) -> None:
        with self._changed:
            self._error = self._error or error
            self._changed.notify_all()

    def _take(self, message: JsonObject, data: bytes, *, batched: bool) -> None:
        if self._error:
            return
        reply_id = message.get("id")
        is_late = type(reply_id) is int and reply_id in self._given_up
        # Some clients drop a reply in a batch, and would take a later one instead.
        if not self._reply and not batched and self._is_awaited(message):
            self._reply = message, len(data)
            self._taken.add(digest_bytes(data))
            self._changed.notify_all()
        elif could_answer(message, self._awaited) and not is_late and digest_bytes(data) not in self._taken:
            cause = "sent a reply that only some clients would take: a second one, or one with a wrong id or form"
            self.on_close(MalformedError(cause, "each request must get one JSON-RPC 2.0 reply, under exactly its id"))
        else:
            self._take_stray(message, len(data))

    def _is_awaited(self, message: JsonObject) -> bool:
        """Whether it is the reply to the open request, in a form that every client takes."""
        if message.get("jsonrpc") != "2.0" or message.get("method") is not None:
            return False
        reply_id = message.get("id")
        if reply_id is None:  # After the greeting, an error without an id may be about a notification.
            return self._greeting and "error" in message
        return type(reply_id) is int and reply_id == self._awaited and ("result" in message or "error" in message)

    def _take_stray(self, message: JsonObject, size: int) -> None:
        method = message.get("method")
        self._strays += 1
        self._stray_bytes += size
        if self._strays > MAX_STRAY_MESSAGES or self._stray_bytes > MAX_BYTES:
            limit = f"{MAX_STRAY_MESSAGES:,} lines or {MAX_BYTES_TEXT}"
            self.on_close(MalformedError(f"wrote more than the limit of {limit} without answering"))
        elif "jsonrpc" not in message:
            self.skipped_lines += 1
        elif isinstance(method, str) and "id" in message:
            self.tell(self._answer(message["id"], method))
        elif isinstance(method, str) and method in protocol.KIND_BY_NOTICE:
            self.notices.add(method)
            self._changed.notify_all()

    def _answer(self, request_id: Json, method: str) -> JsonObject:
        if method == "ping":
            return protocol.success(request_id, {})
        if method == "roots/list":
            return protocol.success(request_id, {"roots": [{"uri": self._workspace.as_uri(), "name": "workspace"}]})
        return protocol.failure(request_id, protocol.METHOD_NOT_FOUND, "mcplock only lists what a server offers")
