"""What other commands show of the airlock. Code that verifies signatures is loaded only if there is one to verify."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from mcplock.airlock.folders import requests_folder, using
from mcplock.core.digests import digest_bytes
from mcplock.core.errors import McplockError
from mcplock.signing.enrolled import administrator_lists, enrolled_signers
from mcplock.system.files import is_present

if TYPE_CHECKING:
    from mcplock.airlock.queue import OpenRequest


def open_requests(lock_path: Path | None = None) -> tuple[list["OpenRequest"], list[McplockError]]:
    """Lists the requests that may still run, of one project or of all, and whatever could not be read."""
    try:
        with using("the airlock's queue"):
            names = os.listdir(requests_folder()) if is_present(requests_folder()) else []
        if all(name.startswith(".") for name in names):
            return [], []
        from mcplock.airlock.queue import Queue

        requests, faults = Queue().open_requests()
    except McplockError as fault:
        return [], [fault]
    project = lock_path and digest_bytes(os.fsencode(os.path.realpath(lock_path)))
    return [each for each in requests if not each.denied and project in (None, each.request.subject.project)], [*faults]


def enrolled_people() -> int:
    if not (signers := enrolled_signers()):
        return 0
    from mcplock.signing.signers import approvers

    return len(approvers(signers))


def key_flags() -> str:
    """Gives the flags of a command that needs a present signer. Whatever is broken, the hint is still shown."""
    try:
        return f" --key {own_key()}" if administrator_lists() or enrolled_people() else ""
    except (McplockError, ImportError):
        return " --key KEY"


def own_key(besides: Collection[str] = ()) -> str:
    """The file of an enrolled key in ~/.ssh, or a placeholder. `besides` are names that have signed already."""
    from mcplock.signing.own_keys import enrolled_key

    return enrolled_key([each.key for each in enrolled_signers() if each.name not in besides]) or "KEY"
