"""Revocations that are stored in the names of empty files, because the list itself could not be written."""

import base64
import contextlib
import os
import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from mcplock.core.digests import PREFIX, bare
from mcplock.core.errors import StoreError, cause_of
from mcplock.store.reserve import make_empty_file
from mcplock.system.files import is_present

# Stands for every server. No id is empty.
ALL = ""

# The id in base32, which every file system can spell, and perhaps the key of one of its launches.
_MARK = re.compile(r"revoked\.((?:[A-Z2-7=]{8})*)(?:\.([0-9a-f]{64}))?\.mark")


def read_marks(folder: Path) -> dict[str, frozenset[str]]:
    """Each id that is marked as revoked, with the keys of its launches."""
    marks: dict[str, frozenset[str]] = {}
    try:
        for mark in _marks_in(folder):
            server = base64.b32decode(mark[1]).decode(errors="surrogatepass")
            marks[server] = marks.get(server, frozenset()) | ({PREFIX + mark[2]} if mark[2] else set())
    except OSError as fault:
        raise StoreError(f"cannot read {folder}: {cause_of(fault)}", "check its permissions") from None
    except ValueError:
        raise StoreError(f"a file in {folder} has a damaged name", "delete that file") from None
    return marks


def add_marks(folder: Path, servers: Iterable[str], launches: Mapping[str, frozenset[str]]) -> None:
    """Raises `OSError` if one of them cannot be stored."""
    try:
        for server in servers:
            make_empty_file(folder / f"revoked.{_spelled(server)}.mark")
        for server, keys in launches.items():
            for key in sorted(keys):
                make_empty_file(folder / f"revoked.{_spelled(server)}.{bare(key)}.mark", is_vital=False)
    finally:
        # Guards watch the folder's time, and the one that the system gives it may not show two changes in a row.
        with contextlib.suppress(OSError):
            os.utime(folder, ns=(time.time_ns(), time.time_ns()))


def remove_marks(folder: Path) -> None:
    for mark in _marks_in(folder):
        (folder / mark[0]).unlink()


def _marks_in(folder: Path) -> list[re.Match[str]]:
    return list(filter(None, map(_MARK.fullmatch, os.listdir(folder)))) if is_present(folder) else []


def _spelled(server: str) -> str:
    return base64.b32encode(server.encode(errors="surrogatepass")).decode()
