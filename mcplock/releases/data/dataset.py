"""Which data a server has, and whether an install already holds all of it.

Servers share data as they do under their launcher: when they ask it for the same packages in the same words. A server
then stays with its data when those words change, as they do when the config names the next version.
"""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mcplock.core.digests import bare, digest
from mcplock.system import native
from mcplock.system.files import make_private_folder, replace_file
from mcplock.system.folders import revocations_file

LEDGER, SUMMARY = "ledger.json", "summary.json"
_SERVED = ".served"
OWN_PATH = "move it to a path of its own, and give the server that path in its config"


def data_folder() -> Path:
    return revocations_file().with_name("data")


def served_mark(folder: Path) -> Path:
    """The file that a guard touches when it starts the install in that folder."""
    return folder.with_suffix(_SERVED)


class Dataset(NamedTuple):
    folder: Path
    # The files that remember it: for the server, and for what its launch asks for.
    pointers: tuple[Path, ...] = ()
    # One more, for the lock as the file that it is now. That stays the same when the project is moved.
    trace: Path | None = None
    # The server is new to its id, so what the first pointer says is of an earlier server.
    is_renamed: bool = False

    @classmethod
    def of(cls, lock_path: Path, server: str, package: str, request: str, formerly: str | None = None) -> "Dataset":
        by_server, by_request = _server_pointer(lock_path, server, package), _pointer([package, request])
        stamp = watch_stamp(lock_path)
        trace = _pointer([stamp, server, package]) if stamp else None
        by_old_id = _server_pointer(lock_path, formerly, package) if formerly else None
        known = (_name_in(pointer) for pointer in (by_old_id, by_server, trace, by_request) if pointer)
        new = f"{re.sub(r'[^A-Za-z0-9]+', '-', package)[-40:].strip('-')}-{by_request.name[:8]}"
        return cls(
            data_folder() / next(filter(None, known), new), (by_server, by_request), trace, is_renamed=bool(formerly)
        )

    @classmethod
    def last_used(cls, lock_path: Path, server: str, package: str) -> "Dataset | None":
        name = _name_in(_server_pointer(lock_path, server, package))
        return cls(data_folder() / name) if name else None

    @property
    def store(self) -> Path:
        return self.folder / "files"

    @property
    def is_new(self) -> bool:
        return not os.path.exists(self.folder / LEDGER)

    @property
    def has_launchers_copy(self) -> bool:
        """Whether the launcher's copy is its own. It is not once the server has moved to other servers' request."""
        return _name_in(self.pointers[1]) in (None, self.folder.name)

    def remember(self) -> None:
        for pointer in filter(None, (*self.pointers, self.trace)):
            if _name_in(pointer) is None or (self.is_renamed and pointer == self.pointers[0]):
                make_private_folder(pointer.parent)
                replace_file(pointer, self.folder.name.encode(), private=True)

    def is_current_in(self, install: Path) -> bool:
        """Whether nothing can have been written elsewhere since the install was given the data. A few `stat` calls."""
        summary, own = self._summary(), str(install)
        if own not in summary.get("current", ()) or set(summary["running"]) - {own}:
            return False
        is_known = all(map(os.path.exists, self.pointers))
        return is_known and all(_stand(stamps) for place, stamps in summary["stamps"].items() if place != own)

    def has_news_to_share(self) -> bool:
        """Whether something was written in one of several folders that servers may be running from."""
        summary = self._summary()
        stamps = (each for place in summary.get("stamps", {}).values() for each in place.items())
        # That a guard has started is news to another start only.
        return bool(summary.get("shared")) and not _stand(
            {path: at for path, at in stamps if not path.endswith(_SERVED)}
        )

    def left_behind(self) -> dict[str, str]:
        """The files that the last carrying did not take, each with its key, or none if it may be another project's."""
        return dict(self._summary().get("left", {}))

    def _summary(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError):
            return dict(json.loads(native.when_free((self.folder / SUMMARY).read_bytes)))
        return {}


def _server_pointer(lock_path: Path, server: str, package: str) -> Path:
    return _pointer([os.path.realpath(lock_path), server, package])


def _pointer(key: list[str]) -> Path:
    return data_folder() / "names" / bare(digest([*key]))[:32]


def _name_in(pointer: Path) -> str | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return native.when_free(pointer.read_bytes).decode(errors="replace") or None
    return None


def _stand(stamps: Mapping[str, str]) -> bool:
    return all(watch_stamp(path) == known for path, known in stamps.items())


def watch_stamp(path: str | Path) -> str:
    """Changes when the file does. With a separator at its end, when the names in the folder do."""
    try:
        if str(path).endswith(os.sep):
            return digest([*map(ascii, sorted(os.listdir(path)))])
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"
