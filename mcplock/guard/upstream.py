"""One start of the server. It can come before the relay exists, so that the server boots while the gate is loaded."""

import threading
from collections.abc import Sequence
from typing import Protocol

from mcplock.connect.channel import Channel
from mcplock.connect.start import Step, start
from mcplock.core.errors import ServerError
from mcplock.core.jsontext import Json
from mcplock.core.launch import Target
from mcplock.guard.terms import Terms


class Owner(Protocol):
    """Hears what a channel's `Listener` hears, and from which start of the server."""

    def say(self, note: str) -> None: ...
    def server_sent(self, source: "Upstream", data: bytes) -> None: ...
    def request_failed(self, source: "Upstream", request_id: Json, error: ServerError) -> None: ...
    def notices_lost(self, source: "Upstream") -> None: ...
    def may_send(self, source: "Upstream") -> bool: ...
    def is_withdrawn(self, request_id: Json) -> bool: ...
    def server_ended(self, source: "Upstream", error: ServerError) -> None: ...


class Upstream:
    """Starts the server, and keeps what it says waiting until `attach`."""

    def __init__(self, target: Target, terms: Terms, steps: Sequence[Step] = ()) -> None:
        self._attached = threading.Event()
        self._failure: ServerError | None = None
        self.channel: Channel | None = None
        self._locked = terms.locked_start.run(self, self._say, terms.policy) if terms.locked_start else None
        steps = [*(each.step for each in (self._locked, terms.confinement) if each), *steps]
        try:
            self.channel = start(target, self, terms.egress_denial, steps, share_stderr=True)
        except ServerError as error:
            self._failure = error

    def attach(self, owner: Owner) -> None:
        self._attached_to = owner
        self._attached.set()
        if self._failure:
            self.on_close(self._failure)

    @property
    def _owner(self) -> Owner:
        if not self._attached.is_set():
            self._attached.wait()
        return self._attached_to

    def _say(self, note: str) -> None:
        self._owner.say(note)

    def on_message(self, data: bytes) -> None:
        if self._locked:
            self._locked.heard(data)
        self._owner.server_sent(self, data)

    def on_failure(self, request_id: Json, error: ServerError) -> None:
        self._owner.request_failed(self, request_id, error)

    def on_gap(self) -> None:
        self._owner.notices_lost(self)

    def may_send(self) -> bool:
        return self._owner.may_send(self)

    def is_withdrawn(self, request_id: Json) -> bool:
        return self._owner.is_withdrawn(request_id)

    def on_close(self, error: ServerError) -> None:
        if self._locked:
            self._locked.lost(error)
        self._owner.server_ended(self, error)
