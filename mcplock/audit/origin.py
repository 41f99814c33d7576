"""Who and where a record comes from. No variable decides the user or the host, since a config can set variables."""

import functools
import threading
from collections.abc import Callable
from pathlib import Path

from mcplock.core.escaping import visible
from mcplock.core.jsontext import JsonObject
from mcplock.system import native

_LONGEST_CLIENT = 80
# A denied server is judged before the client's first message is read. That message is normally in the pipe already.
_CLIENT_WAIT = 1.0


class GuardOrigin:
    """What holds for every record of a guard's process."""

    def __init__(self, project: Path | None) -> None:
        self.project = project
        # Gives the keys that name the server's package or host.
        self.code_keys: Callable[[], JsonObject] = dict
        self.heard = threading.Event()
        self._client: str | None = None

    def note_client(self, name: str | None) -> None:
        """The client has sent something, or will not."""
        self._client = name
        if not self.heard.is_set():
            self.heard.set()

    def client(self) -> str | None:
        self.heard.wait(_CLIENT_WAIT)
        self.heard.set()
        return self._client and visible(self._client[:_LONGEST_CLIENT])[:_LONGEST_CLIENT]


_guard: GuardOrigin | None = None


def enter_guard(project: Path | None) -> GuardOrigin:
    global _guard
    _guard = GuardOrigin(project)
    return _guard


def of_guard() -> GuardOrigin:
    assert _guard
    return _guard


def origin_keys(project: Path | None) -> JsonObject:
    folder = _guard.project if _guard else project
    keys = {"user": _user(), "host": visible(native.host_name()), "project": folder and visible(str(folder))}
    return {**_guard.code_keys(), **keys, "client": _guard.client()} if _guard else keys


@functools.cache
def _user() -> str:
    return visible(native.account_name())
