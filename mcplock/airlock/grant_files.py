"""The grants on disk: one file each, with its signature. Whoever changes them holds the queue's lock."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mcplock.airlock.folders import closed_folder, grants_folder, read_part
from mcplock.airlock.grant import Grant
from mcplock.airlock.request import ID
from mcplock.core.errors import AirlockError
from mcplock.signing.signers import GRANT, Signer, signer_of
from mcplock.signing.sshsig import Signature, split_signed
from mcplock.system.files import flush_names, is_present, make_private_folder, replace_file


class SignedGrant(NamedTuple):
    grant: Grant
    signer: str
    signature: bytes


def stored_grants() -> dict[str, tuple[Grant, Signature]]:
    """Reads the grants that have not been ended, by id. A damaged one approves nothing, so it is left out."""
    found = {}
    for name in sorted(filter(ID.fullmatch, _names())):
        with contextlib.suppress(AirlockError, FileNotFoundError):
            text, signature = split_signed(read_part(grants_folder() / name))
            if (grant := Grant.decoded(text)).id == name and not has_ended(name):
                found[name] = grant, signature
    return found


def open_grants(signers: Sequence[Signer]) -> list[SignedGrant]:
    """Lists the grants that hold now, the soonest to expire first. Each signature is verified anew."""
    found, now = [], time.time()
    for grant, signature in stored_grants().values():
        with contextlib.suppress(AirlockError):
            if grant.is_open(now):
                signer = signer_of(signature, grant.encoded(), GRANT, signers)
                found.append(SignedGrant(grant, signer.name, signature.armoured))
    return sorted(found, key=lambda each: each.grant.expires)


def store_grant(grant: Grant, signature: Signature) -> None:
    make_private_folder(grants_folder())
    replace_file(grants_folder() / grant.id, grant.encoded() + signature.armoured, private=True)


def has_ended(grant_id: str) -> bool:
    return is_present(_end_file(grant_id))


def end_grant(grant: Grant) -> None:
    """Ends a grant, even if its file is put back. A rename needs no room; on the fullest disk, the file just goes."""
    path, end = grants_folder() / grant.id, _end_file(grant.id)
    try:
        path.replace(end)
        os.utime(end, (grant.expires, grant.expires))  # Closures are removed by their age.
    except OSError:
        path.unlink(missing_ok=True)
    flush_names(grants_folder())
    flush_names(closed_folder())


def remove_expired_grants(now: float) -> None:
    kept = {name for name, (grant, _) in stored_grants().items() if not grant.has_expired(now)}
    for name in set(_names()) - kept:
        with contextlib.suppress(OSError):
            (grants_folder() / name).unlink()


def _names() -> list[str]:
    return os.listdir(grants_folder()) if is_present(grants_folder()) else []


def _end_file(grant_id: str) -> Path:
    return closed_folder() / f"{grant_id}.grant"
