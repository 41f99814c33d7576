"""Whether this user's guards are frozen. Every guard reads this, so it loads nothing of the airlock."""

from mcplock.core.errors import McplockError
from mcplock.store import state
from mcplock.store.audit import timestamp
from mcplock.system.files import is_present
from mcplock.system.folders import freeze_files, thaw_files


def is_frozen() -> bool:
    """The file need only be there. Where that cannot be known, it is taken to be."""
    try:
        return any(map(is_present, freeze_files()))
    except McplockError:
        return True


def set_frozen() -> None:
    """A file that cannot be written is no fault if the guards take it for a freeze all the same."""
    try:
        state.save(freeze_files()[0], {"time": timestamp()})
    except McplockError:
        if not any(map(is_present, freeze_files())):
            raise


def record_thaw() -> None:
    """So that a guard which did not look during the freeze still learns of it."""
    for frozen, thawed in zip(freeze_files(), thaw_files(), strict=True):
        if is_present(frozen):
            state.save(thawed, {"time": timestamp()})
