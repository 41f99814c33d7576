"""How processes take turns at a folder, and how an install's home says which attempt counts."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mcplock.core.release import ReleaseError
from mcplock.system import native
from mcplock.system.files import make_private_folder, stamp
from mcplock.system.temporary import temporary
from mcplock.system.threads import start_thread

DAY = 24 * 3600
# In a home: the name of its dataset.
DATASET = "dataset"
# Beside an attempt until it is complete. No server has run from such a one.
UNFINISHED = ".unfinished"
READY = "ready"
_LOCKS = "locks"
# In seconds: between a waiter's looks, between a holder's signs of life, and how long those may be missing.
_LOOK, _BEAT, _SILENCE = 0.05, 0.5, 10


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


def is_ready(folder: Path) -> bool:
    """Whether its home names this attempt, and not a later one that has replaced it."""
    ready = read_ready(folder.parent)
    return ready is not None and ready.attempt == folder.name


def attempts_in(home: Path) -> list[Path]:
    """Lists the finished attempts, oldest first."""
    found = (each for each in home.glob("*") if each.name.isalnum() and each.is_dir())
    return sorted((each for each in found if not each.with_suffix(UNFINISHED).exists()), key=os.path.getmtime)


@contextlib.contextmanager
def held(folder: Path, *, wait: bool) -> Iterator[bool]:
    """Takes the folder's turn, and yields whether it did. Raises `ReleaseError` if it waits for a stopped process.

    The system ends a turn if its process dies. The lock file outlasts the folder, so that all lock the same one.
    """
    with _opened(folder.parent / _LOCKS / folder.name) as descriptor:
        holder = folder.parent / _LOCKS / f"{folder.name}.holder"
        if wait:
            _wait_for(descriptor, holder)
        elif not native.try_lock_file(descriptor):
            yield False
            return
        with _beating(holder):
            yield True


def _wait_for(descriptor: int, holder: Path) -> None:
    # Looks are counted, and not seconds, since both processes stand still while a laptop sleeps.
    last, unchanged = stamp(holder), 0
    while not native.try_lock_file(descriptor):
        time.sleep(_LOOK)
        unchanged += 1
        if (now := stamp(holder)) != last:
            last, unchanged = now, 0
        if unchanged * _LOOK > _SILENCE:
            pid = holder.read_text("ascii", "replace") if holder.is_file() else ""
            who = f"mcplock process {pid}" if pid.isdigit() else "another mcplock process"
            raise ReleaseError(
                f"it waited for {who}, which is at work on the same files and has stood still for {_SILENCE} seconds",
                "if you stopped that with Ctrl-Z, resume it with `fg`; or end it, and try again",
            )


@contextlib.contextmanager
def _beating(holder: Path) -> Iterator[None]:
    """Names this process in the file, and touches that as a sign of life. An install may rightly take minutes."""
    over = threading.Event()

    def beat() -> None:
        while not over.wait(_BEAT):
            with contextlib.suppress(OSError):
                holder.touch()

    with contextlib.suppress(OSError):  # On a full disk, the holder may be the one who makes room.
        holder.write_text(str(os.getpid()), "ascii")
    start_thread(beat, shallow=True)
    try:
        yield
    finally:
        over.set()


@contextlib.contextmanager
def running_from(attempt: Path) -> Iterator[None]:
    """Keeps an attempt from being pruned. A command line does not show that it is in use: a server can rewrite it."""
    lease = attempt.parents[1] / _LOCKS / f"{attempt.parent.name}.{attempt.name}.{os.urandom(6).hex()}"
    with temporary(lease), _opened(lease) as descriptor:
        native.try_lock_file(descriptor)
        yield


def is_run_from(attempt: Path) -> bool:
    """Whether a process that is still alive is `running_from` it. The leases of dead ones are removed."""
    for lease in (attempt.parents[1] / _LOCKS).glob(f"{attempt.parent.name}.{attempt.name}.*"):
        with _opened(lease) as descriptor:
            if not native.try_lock_file(descriptor):
                return True
        lease.unlink(missing_ok=True)
    return False


@contextlib.contextmanager
def _opened(lock: Path) -> Iterator[int]:
    make_private_folder(lock.parent)
    descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
