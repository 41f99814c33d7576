"""The stdio channel: one message a line."""

import contextlib
import threading
from functools import partial
from typing import IO

from mcplock.connect.channel import Listener
from mcplock.connect.stdio.pipes import Outbox, chunks, lines
from mcplock.connect.stdio.processes import ProcessTree
from mcplock.core.errors import EndedError, MalformedError, ServerError
from mcplock.core.jsontext import Json, JsonObject
from mcplock.core.launch import Target
from mcplock.system.threads import start_thread

_STDERR = 2
_STDERR_BYTES = 16 * 1024
_STDERR_LINES = 10
_SETTLE = 1.0


class StdioChannel:
    def __init__(self, target: Target, listener: Listener, *, share_stderr: bool) -> None:
        self._listener = listener
        # Our stderr may be a terminal or a log, which a confined server must not get to read or to cut short.
        self._copies_stderr = share_stderr and target.is_confined
        self._tree = ProcessTree(target, share_stderr=share_stderr and not self._copies_stderr)
        self._process = process = self._tree.process
        self.pid: int | None = process.pid
        assert process.stdin and process.stdout
        stdout, stderr = process.stdout, process.stderr
        self._outbox = Outbox(process.stdin.fileno(), listener.may_send)
        self._stderr = b""
        self._announced = threading.Lock()
        self._delivering = self._closing = False
        self.exit_status: int | None = None
        self._stderr_thread = start_thread(lambda: self._drain(stderr), shallow=True) if stderr else None
        self._stdout_thread = start_thread(lambda: self._read(stdout))
        start_thread(self._watch)

    def send(self, data: bytes, message: JsonObject, schema: Json = None) -> None:
        is_call = message.get("method") == "tools/call"
        self._outbox.write(data + b"\n", partial(self._listener.is_withdrawn, message.get("id")) if is_call else None)

    def wait_for_room(self, seconds: float) -> bool:
        return self._outbox.wait_for_room(seconds)

    def last_words(self) -> list[str]:
        if self._stderr_thread and self._tree.exited.is_set():
            self._stderr_thread.join(_SETTLE / 4)
        said = self._stderr.decode(errors="replace").splitlines()
        # A line that lost its start may hold the end of a secret, which masking would not know.
        whole = said[1:] if len(self._stderr) == _STDERR_BYTES else said
        return [line for line in whole if line.strip()][-_STDERR_LINES:]

    def close(self, grace: float) -> None:
        self._tree.note_strays()
        self._close_input(grace)
        if self._tree.exited.wait(grace):
            self._ending()
        self._closing = True
        self._tree.end()
        self._close_input(_SETTLE / 4)  # A write that the server left waiting has failed by now.
        self._stdout_thread.join(grace)
        if self._copies_stderr and self._stderr_thread:
            self._stderr_thread.join(_SETTLE / 4)

    def _close_input(self, patience: float) -> None:
        if self._outbox.finish(patience) and self._process.stdin:
            self._process.stdin.close()

    def _read(self, stdout: IO[bytes]) -> None:
        with stdout:
            try:
                for line in lines(chunks(stdout.fileno())):
                    if line and not line.isspace():
                        self._delivering = True
                        self._listener.on_message(line)
                        self._delivering = False
            except MalformedError as error:
                self._announce(error)
                return
        self._tree.exited.wait(_SETTLE)
        self._announce(self._ending())

    def _watch(self) -> None:
        """A child of the server may hold stdout open after the server has gone."""
        self._tree.exited.wait()
        self._stdout_thread.join(_SETTLE)
        while self._delivering and self._stdout_thread.is_alive():
            self._stdout_thread.join(_SETTLE)
        self._announce(self._ending())

    def _drain(self, stderr: IO[bytes]) -> None:
        with stderr:
            for chunk in chunks(stderr.fileno()):
                self._stderr = (self._stderr + chunk)[-_STDERR_BYTES:]
                if self._copies_stderr:
                    with contextlib.suppress(OSError), open(_STDERR, "wb", closefd=False) as ours:
                        ours.write(chunk)

    def _ending(self) -> ServerError:
        status = self._process.returncode
        hint = "run its command by hand to see why"
        if status is None:
            return EndedError("closed its output before it answered", hint)
        if not self._closing:  # Otherwise it is our doing.
            self.exit_status = status if status >= 0 else 128 - status
        how = f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
        return EndedError(f"{how} before it answered", hint)

    def _announce(self, error: ServerError) -> None:
        if self._announced.acquire(blocking=False):
            self._listener.on_close(error)
