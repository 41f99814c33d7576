"""One start of the server. It can come before the relay exists, so that the server boots while the gate is loaded."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mcplock.admission.start import Step, start
from mcplock.connect.channel import Channel
from mcplock.core.errors import ServerError
from mcplock.core.jsontext import Json
from mcplock.core.launch import Target
from mcplock.guard.watch import Watch

if TYPE_CHECKING:
    from mcplock.guard.relay import Relay


class Upstream:
    """What the server says waits until `attach`."""

    def __init__(self, target: Target, watch: Watch, steps: Sequence[Step] = ()) -> None:
        self._attached = threading.Event()
        self._failure: ServerError | None = None
        self.channel: Channel | None = None
        self._locked = watch.locked_start.run(self, self._say, watch.policy) if watch.locked_start else None
        if self._locked:
            steps = [self._locked.step, *steps]
        try:
            # The policy may change during the session.
            self.channel = start(target, self, lambda url: watch.policy.egress_denial(url), steps, share_stderr=True)
        except ServerError as error:
            self._failure = error

    def attach(self, relay: "Relay") -> None:
        self._owner = relay
        self._attached.set()
        if self._failure:
            self.on_close(self._failure)

    @property
    def _relay(self) -> "Relay":
        if not self._attached.is_set():
            self._attached.wait()
        return self._owner

    def _say(self, note: str) -> None:
        self._relay.say(note)

    def on_message(self, data: bytes) -> None:
        if self._locked:
            self._locked.heard(data)
        self._relay.server_sent(self, data)

    def on_failure(self, request_id: Json, error: ServerError) -> None:
        self._relay.request_failed(self, request_id, error)

    def on_gap(self) -> None:
        self._relay.notices_lost(self)

    def may_send(self) -> bool:
        return self._relay.may_send(self)

    def is_withdrawn(self, request_id: Json) -> bool:
        return self._relay.is_withdrawn(request_id)

    def on_close(self, error: ServerError) -> None:
        if self._locked:
            self._locked.lost(error)
        self._relay.server_ended(self, error)
