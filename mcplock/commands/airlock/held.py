"""What other commands show of the airlock. Code that verifies signatures is loaded only if there is one to verify."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

from mcplock.airlock.folders import grants_folder, requests_folder, using
from mcplock.core.digests import digest_bytes
from mcplock.core.errors import McplockError
from mcplock.signing.enrolled import administrator_lists, enrolled_signers, has_only_passkeys, has_passkey_signer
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


def unattended_warnings() -> list[str]:
    """Names each signer whose key is known to sign without asking. Whoever needs the list reports a fault in it."""
    from mcplock.signing.unattended import known_unattended

    try:
        signers = enrolled_signers()
        keys = known_unattended(signers)
    except McplockError:
        return []
    return [
        f"the signer `{name}` is unattended: their key signs without asking, so an agent could approve its own calls"
        for name in dict.fromkeys(each.name for each in signers if each.key in keys)
    ]


def end_revoked_grants(servers: Callable[[], Collection[str]], log: Path | None) -> None:
    """Ends the grants of these servers, or of all if none is named. Calls `servers` only if there is a grant."""
    with using("the grants"):
        if not (is_present(grants_folder()) and os.listdir(grants_folder())):
            return
    from mcplock.airlock.queue import Queue

    ids = servers()
    Queue(log).end_grants("revocation", lambda grant: not ids or grant.subject.server in ids)


def key_flags() -> str:
    """Gives the flags of a command that needs a present signer. Whatever is broken, the hint is still shown."""
    try:
        if has_only_passkeys():
            return ""
        return f" --key {own_key()}" if administrator_lists() or enrolled_people() else ""
    except (McplockError, ImportError):
        return " --key KEY"


def approving_way(request_id: str = "", besides: Collection[str] = ()) -> str:
    """Says how to approve, with the kinds of key that are enrolled."""
    if has_only_passkeys(besides):
        return "use a passkey in `mcplock station`"
    command = " ".join(filter(None, ["mcplock airlock approve", request_id, "--key", own_key(besides)]))
    return f"run `{command}`" + ", or use `mcplock station`" * has_passkey_signer(besides)


def own_key(besides: Collection[str] = ()) -> str:
    """The file of an enrolled key in ~/.ssh, or a placeholder. `besides` are names that have signed already."""
    from mcplock.signing.own_keys import enrolled_key

    return enrolled_key([each.key for each in enrolled_signers() if each.name not in besides]) or "KEY"
