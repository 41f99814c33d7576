"""What is being waited for: a live line on a terminal. Rich is loaded only if there is something to wait for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mcplock.core.escaping import visible
from mcplock.report.terminal import stderr
from mcplock.system.threads import Progress

if TYPE_CHECKING:
    from rich.status import Status


class LiveProgress:
    def __init__(self, verb: str) -> None:
        self._verb = verb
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
            f"{self._verb} {visible(', '.join(running))} ({done} of {total} done)", no_wrap=True, overflow="ellipsis"
        )
        if self._status is None:
            self._status = Console(stderr=True).status(text, spinner_style="cyan")
            self._status.start()
        self._status.update(text)


def progress_of(verb: str) -> Progress:
    """Show the progress of work that may take minutes. A log gets one line for each server."""
    if stderr().interactive:
        return LiveProgress(verb)
    said: set[str] = set()

    def say(running: Sequence[str], done: int, total: int) -> None:
        stderr().show([f"{verb} {name}"] for name in dict.fromkeys(running) if name not in said)
        said.update(running)

    return say
