"""Warnings that can arise in any thread, and change no result. Each is told once in a process."""

from collections.abc import Callable


def _to_logging(text: str) -> None:
    import logging

    logging.getLogger("mcplock").warning("%s", text)


_show: Callable[[str], None] = _to_logging
_told: dict[object, object] = {}


def show_with(show: Callable[[str], None]) -> None:
    global _show
    _show = show


def warn_once(subject: object, text: str) -> None:
    if _told.setdefault(subject, mine := object()) is mine:
        _show(text)
