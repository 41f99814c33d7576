"""Whether this user's guards are frozen. Every guard reads this, so it loads nothing of the airlock."""

from mcplock.core.errors import McplockError
from mcplock.store import state
from mcplock.store.reserve import make_empty_file
from mcplock.system.clock import timestamp
from mcplock.system.files import is_present
from mcplock.system.folders import freeze_files, thaw_files


def is_frozen() -> bool:
    """The file need only be there. Where that cannot be known, it is taken to be."""
    try:
        return any(map(is_present, freeze_files()))
    except McplockError:
        return True


def set_frozen() -> None:
    """Freezes the guards, on a full disk too. They need only find the file, so it is empty."""
    path = freeze_files()[0]
    try:
        make_empty_file(path)
    except OSError as fault:
        if not any(map(is_present, freeze_files())):
            raise state.unwritable(path, fault) from None


def record_thaw() -> None:
    """Notes the end of a freeze, so that a guard which did not look during it still learns of it."""
    for frozen, thawed in zip(freeze_files(), thaw_files(), strict=True):
        if is_present(frozen):
            state.save(thawed, {"time": timestamp()})
