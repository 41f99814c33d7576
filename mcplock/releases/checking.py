"""Holds an install to its manifest."""

import os
import re
import threading
from pathlib import Path

from mcplock.core.errors import SERVER_ID
from mcplock.core.release import ReleaseError, Tree
from mcplock.releases.data.dataset import OWN_PATH, served_mark
from mcplock.releases.data.places import altered_in, open_files
from mcplock.releases.manifest import BYTECODE, differences, read_manifest, record_generated, seal_of

# Threads that hand each other the interpreter at every `stat` take longer together than one after another.
_one_at_a_time = threading.Lock()


def is_sound(folder: Path, seal: str, tree: Tree, *, is_trial: bool) -> bool:
    """Whether it need not be installed again. Raises `ReleaseError` for code that the lock lacks, or `OSError`.

    An install on trial is rid of all that earlier trials have added.
    """
    # A manifest that was not written here, as one from a CI cache, vouches for nothing.
    if (manifest := read_manifest(folder)) is None or seal_of(folder) != seal:
        return False
    with _one_at_a_time:
        found = differences(folder, manifest)
    generated = set(found.generated)
    # Added bytecode has no fixed digest, so it is removed and never trusted. The usual kind is in the manifest.
    needless = {name for name in found.code if re.search(BYTECODE, name)}
    if is_trial:
        needless = {*found.code, *found.data, *found.links}
    for name in needless:
        (folder / name).unlink(missing_ok=True)
    added = [folder / name for name in sorted({*found.code} - needless - generated)]
    if tree.release.ecosystem == "npm":
        from mcplock.releases.npm.fence import gaps_in_fence

        added += gaps_in_fence(folder)
    faults = [f"{folder / name} was changed" for name in found.changed] + [f"{path} was added" for path in added]
    if faults and not is_trial:
        more = f", and {len(faults) - 1:,} more" if faults[1:] else ""
        hint = (
            f"run `mcplock install --reinstall {SERVER_ID}`, which keeps the server's data and leaves that file aside"
        )
        if served_mark(folder).exists() and (altered := altered_in(folder, manifest, found)):
            hint = (
                f"if {altered[0]} holds data, {OWN_PATH}; if not, delete it; "
                f"then run `mcplock install --reinstall {SERVER_ID}`"
            )
        raise ReleaseError(f"its install is not the locked release: {faults[0]}{more}", hint)
    return not (faults or found.missing)


def accept_generated(folder: Path) -> None:
    """Accepts the code that has appeared in an install which was sound before a reading. Raises `OSError`."""
    if (manifest := read_manifest(folder)) is None:
        return
    with _one_at_a_time:
        found = differences(folder, manifest)
    top, links = os.path.realpath(folder), (name for name in found.code if os.path.islink(folder / name))
    added = {*found.code} - {name for name in links if not Path(os.path.realpath(folder / name)).is_relative_to(top)}
    # A server that a client is using may have written it at a tool's call.
    if added - {*found.generated} and not open_files([folder]):
        record_generated(folder, added)
