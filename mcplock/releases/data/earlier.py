"""The installs that mcplock 0.2 left in the cache folder. It kept no record of whose data they hold."""

import contextlib
import os
from pathlib import Path

from mcplock.core.release import ReleaseError
from mcplock.releases.data.dataset import LEDGER, data_folder
from mcplock.releases.data.launcher import Launcher
from mcplock.releases.data.ledger import read_ledger
from mcplock.releases.turns import READY, attempts_in
from mcplock.system.folders import cache_folder


def installs_folder() -> Path:
    return cache_folder() / "installs"


def attempts_of(launcher: Launcher | None, starts: tuple[str, ...] = ("",)) -> list[Path]:
    """Lists those that hold the launcher's package, in the homes whose names have one of the `starts`."""
    readies = sorted(installs_folder().glob(f"*/{READY}"), key=os.path.getmtime)
    attempts = [each for ready in readies if ready.parent.name.startswith(starts) for each in attempts_in(ready.parent)]
    return [each for each in attempts if launcher and launcher.is_in(each / launcher.inside)]


def unclaimed(launcher: Launcher | None) -> list[Path]:
    """Lists those of the launcher's package whose data no server has taken over."""
    if not (attempts := attempts_of(launcher)):
        return []
    taken: set[str] = set()
    for ledger in data_folder().glob(f"*/{LEDGER}"):
        with contextlib.suppress(OSError, ReleaseError):
            taken.update(read_ledger(ledger.parent).seen)
    return [each for each in attempts if str(each) not in taken]
