"""Files and folders that must go even if the command is interrupted, which unwinds no thread but the main one."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

_in_use: set[Path] = set()


@contextlib.contextmanager
def temporary(path: Path) -> Iterator[Path]:
    _in_use.add(path)
    try:
        yield path
    finally:
        _remove(path)
        _in_use.discard(path)


def remove_temporaries() -> None:
    for path in list(_in_use):
        _remove(path)


def _remove(path: Path) -> None:
    import shutil

    try:
        path.unlink()
    except OSError:
        with contextlib.suppress(RecursionError):  # A server can nest folders deeper than Python 3.11 follows.
            shutil.rmtree(path, ignore_errors=True)
