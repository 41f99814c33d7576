"""A channel carries whole JSON-RPC messages as bytes, so that what is judged is exactly what was sent."""

from typing import Protocol

from mcplock.core.errors import ServerError
from mcplock.core.jsontext import Json, JsonObject
from mcplock.core.policy import Denial


class Egress(Protocol):
    """Says why a URL may not be contacted. `is_server` if it would take the place of the server's own."""

    def __call__(self, url: str, /, *, is_server: bool = False) -> Denial | None: ...


class Listener(Protocol):
    """Called from the channel's own threads."""

    def on_message(self, data: bytes) -> None: ...

    def on_failure(self, request_id: Json, error: ServerError) -> None:
        """One request will get no reply. The channel stays open."""

    def on_gap(self) -> None:
        """What the server said unasked may have been lost."""

    def may_send(self) -> bool:
        """Asked just before a message that had to wait is sent. If not, the channel is about to be closed."""

    def is_withdrawn(self, request_id: Json) -> bool:
        """Asked after `may_send`, of a tool call. If so, only that call is dropped, and nothing is reported."""

    def on_close(self, error: ServerError) -> None:
        """Nothing more will come."""


class Channel(Protocol):
    exit_status: int | None
    # Of a local server.
    pid: int | None

    def send(self, data: bytes, message: JsonObject, schema: Json = None) -> None:
        """Sends `data` without waiting. `message` is it parsed; `schema` is the called tool's input schema."""

    def wait_for_room(self, seconds: float) -> bool:
        """Wait while too much is still unsent. Returns whether there is room."""

    def last_words(self) -> list[str]:
        """The server's last lines on stderr."""

    def close(self, grace: float) -> None:
        """End the server's processes or session, giving it `grace` seconds to go by itself."""
