"""Whether a guard could use its state now."""

import os
from pathlib import Path

from mcplock.audit.log import default_log
from mcplock.core.errors import McplockError, StoreError, cause_of
from mcplock.system.files import is_present
from mcplock.system.folders import revocations_file, state_folder

# More than any file system keeps in an inode, so that it needs a block.
_PROBE = bytes(4096)


def state_fault() -> McplockError | None:
    """Says why a guard could not write its state or its log now, as on a full disk. It leaves nothing behind."""
    try:
        folders, log = dict.fromkeys((state_folder(), revocations_file().parent)), default_log()
    except McplockError as fault:
        return fault
    for folder in folders:
        try:
            _write_in(_nearest_present(folder))
        except OSError as fault:
            return _unwritable(folder, fault)
    try:
        if is_present(log):
            os.close(os.open(log, os.O_WRONLY | os.O_APPEND))
    except OSError as fault:
        return _unwritable(log, fault)
    return None


def _nearest_present(folder: Path) -> Path:
    """A guard would create the folders below it."""
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each)), folder)


def _write_in(folder: Path) -> None:
    # Not `tempfile`, which on Windows keeps trying other names where it may not write.
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    path = folder / f".probe-{os.urandom(6).hex()}.tmp"
    descriptor = os.open(path, flags, 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(_PROBE)
    finally:
        path.unlink()


def _unwritable(path: Path, fault: OSError) -> StoreError:
    hint = "free some space there, or make it writable"
    return StoreError(f"a guard cannot write to {path}: {cause_of(fault)}", hint)
