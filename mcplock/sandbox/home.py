"""A confined server's own home. What it is granted in the user's is linked there, so that `~` leads to it."""

import contextlib
import json
import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from mcplock.system.files import make_private_folder, replace_file

# Beside the home, where the server cannot write.
_RECORD = "links.json"


def furnish(home: Path, users: str, names: Collection[str]) -> None:
    """Make the home, with a link for each of these names in the user's, and none that is left from earlier grants."""
    make_private_folder(home)
    wanted = sorted({name for name in names if not any(name.startswith(f"{other}/") for other in names)})
    record, earlier = home.with_name(_RECORD), []
    with contextlib.suppress(FileNotFoundError, ValueError):
        earlier = json.loads(record.read_bytes())
    for name in set(earlier) - set(wanted):
        with contextlib.suppress(OSError), _folder_of(home, name) as folder:
            os.readlink(os.path.basename(name), dir_fd=folder)
            os.unlink(os.path.basename(name), dir_fd=folder)
    for name in wanted:
        # The server may have put anything on the way. Then it does without the link.
        with contextlib.suppress(OSError), _folder_of(home, name) as folder:
            _link(folder, os.path.basename(name), os.path.join(users, name))
    if wanted != earlier:
        replace_file(record, json.dumps(wanted).encode(), private=True, durable=False)


def _link(folder: int, name: str, target: str) -> None:
    with contextlib.suppress(OSError):
        if os.readlink(name, dir_fd=folder) == target:
            return
    with contextlib.suppress(FileNotFoundError):  # What the server made there before it had the grant is kept.
        os.rename(name, f"{name}.before-{os.urandom(3).hex()}", src_dir_fd=folder, dst_dir_fd=folder)
    os.symlink(target, name, dir_fd=folder)


@contextlib.contextmanager
def _folder_of(home: Path, name: str) -> Iterator[int]:
    """Open the folder that holds a name. No link is followed, since the server could lead us out of its home."""
    if sys.platform == "win32":
        raise NotImplementedError("Windows has no sandbox")
    with contextlib.ExitStack() as opened:
        folder = os.open(home, os.O_RDONLY)
        opened.callback(os.close, folder)
        for part in name.split("/")[:-1]:
            with contextlib.suppress(FileExistsError):
                os.mkdir(part, 0o700, dir_fd=folder)
            folder = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            opened.callback(os.close, folder)
        yield folder
