"""Whether this user's guards are frozen. Every guard reads this, so it loads nothing of the airlock."""

import contextlib
import os
from pathlib import Path

from mcplock.airlock.rules import Freeze
from mcplock.core.errors import McplockError
from mcplock.store import state
from mcplock.store.reserve import make_empty_file
from mcplock.system.clock import timestamp
from mcplock.system.files import flush_names, is_present, make_private_folder, replace_file
from mcplock.system.folders import freeze_files, thaw_files

# Any other content stops every call, and so does none, which takes no room on the disk.
_ALLOWS_READS = b'{"allowReads":true}\n'


def freeze_in_force() -> Freeze | None:
    """Says which calls are frozen. Where that cannot be known, all are."""
    try:
        files = list(filter(is_present, freeze_files()))
    except McplockError:
        return "all"
    if not files:
        return None
    return "writes" if all(map(_allows_reads, files)) else "all"


def is_frozen() -> bool:
    return freeze_in_force() is not None


def set_frozen(*, allow_reads: bool = False) -> None:
    """Freezes the guards, on a full disk too. It needs no key, so it never narrows a freeze that is in force."""
    path = freeze_files()[0]
    if allow_reads and _freeze_writes(path):
        return
    try:
        if _allows_reads(path):
            os.truncate(path, 0)
        make_empty_file(path)
    except OSError as fault:
        if freeze_in_force() != "all":
            raise state.unwritable(path, fault) from None


def _freeze_writes(path: Path) -> bool:
    """Returns whether there is a freeze now. Unlike a rename, a link never replaces one that came meanwhile."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with contextlib.suppress(OSError):
        make_private_folder(path.parent)
        try:
            replace_file(draft, _ALLOWS_READS, private=True)
            os.link(draft, path)
        finally:
            draft.unlink(missing_ok=True)
        flush_names(path.parent)
    return os.path.lexists(path)


def _allows_reads(path: Path) -> bool:
    try:
        return path.stat().st_size == len(_ALLOWS_READS) and path.read_bytes() == _ALLOWS_READS
    except OSError:
        return False


def record_thaw() -> None:
    """Notes the end of a freeze, so that a guard which did not look during it still learns of it."""
    for frozen, thawed in zip(freeze_files(), thaw_files(), strict=True):
        if is_present(frozen):
            state.save(thawed, {"time": timestamp()})
