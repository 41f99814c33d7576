"""Where the airlock's files are, and how a fault with them is reported."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from mcplock.core.errors import AirlockError, cause_of
from mcplock.system.folders import airlock_folder


def requests_folder() -> Path:
    return airlock_folder() / "requests"


def closed_folder() -> Path:
    return airlock_folder() / "closed"


def receipts_folder() -> Path:
    return airlock_folder() / "receipts"


@contextlib.contextmanager
def using(what: str) -> Iterator[None]:
    """The message has no path, since it may reach a model."""
    try:
        yield
    except OSError as fault:
        hint = f"check the free space and the permissions of {fault.filename or airlock_folder()}"
        raise AirlockError(f"cannot use {what}: {cause_of(fault)}", hint) from None
