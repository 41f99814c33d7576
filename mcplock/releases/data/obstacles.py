"""What keeps data from an install: a server that is writing to it elsewhere, and files that are not carried."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from mcplock.core.release import ReleaseError
from mcplock.releases.data import earlier
from mcplock.releases.data.dataset import Dataset, served_mark
from mcplock.releases.data.launcher import Launcher
from mcplock.releases.data.ledger import read_ledger
from mcplock.releases.data.places import Place, key_of, open_files
from mcplock.releases.data.rules import is_disposable

# The seconds that a server in another folder gets to end, as it does when a client restarts it.
_ENDING = 3
# Of the files that were not carried, no more than these are named at a time.
_NAMED = 5


def wait_until_unused(dataset: Dataset, folder: Path) -> None:
    deadline = time.monotonic() + _ENDING
    while file := _data_in_use(dataset, folder):
        if time.monotonic() > deadline:
            hint = "stop that server, or give both one path for their data in their configs"
            raise ReleaseError(f"a server that runs from another folder has {file} open", hint)
        time.sleep(0.2)


def notes_on_left(left: Mapping[str, str], folder: Path, launcher: Launcher | None) -> list[str]:
    """Describes those of the files `left` behind that the install in the folder lacks."""
    place = Place(folder, "install", {}, [], ())
    # Another project may have taken one over since.
    unclaimed = earlier.unclaimed(launcher) if "" in left.values() else []
    notes = []
    for file, key in sorted(left.items()):
        if not os.path.lexists(file):
            continue
        if any(map(Path(file).is_relative_to, unclaimed)):
            notes.append(f"{file} was not carried over, since it may be another project's; if not, copy it")
        elif key and not os.path.lexists(place.path_of(key) or ""):
            notes.append(f"{file} was not carried over, since it could be code; move it elsewhere, or delete it")
    if notes[_NAMED:]:
        return [*notes[:_NAMED], f"{len(notes) - _NAMED:,} more were not carried over"]
    return notes


def _data_in_use(dataset: Dataset, folder: Path) -> str | None:
    """Finds a data file that a server which runs from another folder is writing to."""
    seen = {Path(name): each for name, each in read_ledger(dataset.folder).seen.items() if Path(name) != folder}
    used = [at for at, each in seen.items() if each.kind == "launcher" or served_mark(at).exists()]
    for at, paths in open_files(used, to_write=True).items():
        for path in sorted(paths):
            name = Path(os.path.relpath(path, os.path.realpath(at))).as_posix()
            if {key_of(name), key_of(f"env/{name}")} & seen[at].files.keys() and not is_disposable(name):
                return path
    return None
