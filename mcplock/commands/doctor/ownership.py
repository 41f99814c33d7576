"""Whether this user could replace a file that should be an administrator's alone."""

import contextlib
import os
import stat
import sys
from pathlib import Path


def weak_point(path: Path) -> Path | None:
    """The file, or a folder above it, that this user can change. None for root, who can change anything."""
    if sys.platform == "win32":
        import ctypes

        # `os.access` knows nothing of access control lists, and a folder cannot be tried without writing to it.
        with contextlib.suppress(OSError):
            if not ctypes.windll.shell32.IsUserAnAdmin():
                os.close(os.open(path, os.O_WRONLY))
                return path
        return None
    user = os.geteuid()
    for each in (Path(os.path.realpath(path)), path) if user else ():
        for place, inside in zip((each, *each.parents), (None, each, *each.parents), strict=False):
            with contextlib.suppress(OSError):
                found = place.stat()
                # In a sticky folder, such as /tmp, only its owner can replace an entry.
                is_kept = inside and found.st_mode & stat.S_ISVTX and inside.lstat().st_uid != user
                is_ours = found.st_uid == user and not os.statvfs(place).f_flag & os.ST_RDONLY
                if is_ours or (os.access(place, os.W_OK) and not is_kept):
                    return place
    return None
