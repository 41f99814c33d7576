"""How processes take turns at a folder, and how an install's home says which attempt counts."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mcplock.system import native
from mcplock.system.files import make_private_folder, replace_file

READY = "ready"


class Ready(NamedTuple):
    key: str
    attempt: str
    # The stamp of its manifest. A copy from elsewhere has another.
    seal: str


def read_ready(home: Path) -> Ready | None:
    try:
        words = native.when_free((home / READY).read_bytes).decode(errors="replace").split(" ", 2)
    except OSError:
        return None
    return Ready(*words) if len(words) == len(Ready._fields) and words[1].isalnum() else None


def write_ready(home: Path, ready: Ready) -> None:
    replace_file(home / READY, " ".join(ready).encode(), private=True)


def is_ready(folder: Path) -> bool:
    """False for an attempt that a later one has replaced."""
    ready = read_ready(folder.parent)
    return ready is not None and ready.attempt == folder.name


@contextlib.contextmanager
def held(folder: Path, *, wait: bool) -> Iterator[bool]:
    """The system releases it if the process dies. The file outlasts the folder, so that all lock the same one."""
    make_private_folder(folder.parent / "locks")
    descriptor = os.open(folder.parent / "locks" / folder.name, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        while not (taken := native.try_lock_file(descriptor)) and wait:
            time.sleep(0.05)
        yield taken
    finally:
        os.close(descriptor)
