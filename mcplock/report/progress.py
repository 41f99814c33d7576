"""A live line on a terminal while servers are read. Rich is loaded only if there is something to wait for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mcplock.core.escaping import visible

if TYPE_CHECKING:
    from rich.status import Status


class LiveProgress:
    def __init__(self) -> None:
        self._status: Status | None = None

    def __call__(self, running: Sequence[str], done: int, total: int) -> None:
        if not running:
            if self._status:
                self._status.stop()
                self._status = None
            return
        from rich.console import Console
        from rich.text import Text

        text = Text(
            f"Reading {visible(', '.join(running))} ({done} of {total} done)", no_wrap=True, overflow="ellipsis"
        )
        if self._status is None:
            self._status = Console(stderr=True).status(text, spinner_style="cyan")
            self._status.start()
        self._status.update(text)
