"""Empty files that are set aside while there is room, so that calls can still be stopped on a full disk.

Renaming one takes neither a block nor an inode. So what must be stored then is said by a file's name alone.
"""

import contextlib
import errno
import functools
import os
from pathlib import Path

from mcplock.core.errors import McplockError
from mcplock.system.files import flush_names, make_private_folder
from mcplock.system.folders import reserve_folder

_SPARE = "spare-"
_SPARES = 32
# The last ones are for a freeze and for revoked ids, which nothing else can stand in for.
_MOST_NEEDED = 12


@functools.cache
def fill_once() -> None:
    """Top the reserve up, the first time that a process calls this. Nothing else depends on it."""
    with contextlib.suppress(OSError, McplockError):
        folder = reserve_folder()
        make_private_folder(folder)
        for name in {f"{_SPARE}{number}" for number in range(_SPARES)} - set(os.listdir(folder)):
            (folder / name).touch(mode=0o600)


def make_empty_file(path: Path, *, is_vital: bool = True) -> None:
    """Create an empty file, or else rename a spare one to it. Raises `OSError`."""
    try:
        make_private_folder(path.parent)
        path.touch(mode=0o600)
    except OSError as fault:
        if fault.errno == errno.ENAMETOOLONG or not _take_spare(path, leaving=0 if is_vital else _MOST_NEEDED):
            raise
    with contextlib.suppress(OSError):
        os.utime(path)
    flush_names(path.parent)


def _take_spare(path: Path, leaving: int) -> bool:
    for spare in sorted(reserve_folder().glob(f"{_SPARE}*"))[leaving:]:
        with contextlib.suppress(OSError):  # Another process may have taken this one.
            spare.replace(path)
            return True
    return False
