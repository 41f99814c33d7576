"""Public keys that wait for a present signer to enrol them. Each is a `.pub` file, which gives no authority."""

import base64
import contextlib
import hashlib
import time
from pathlib import Path

from mcplock.airlock.folders import read_part, using
from mcplock.core.errors import AirlockError
from mcplock.signing import sshsig
from mcplock.signing.signers import NAME, Signer
from mcplock.system.files import make_private_folder, replace_file
from mcplock.system.folders import airlock_folder

_LASTS = 24 * 3600


def public_key_in(data: bytes) -> tuple[bytes, str] | None:
    """Parses the text of a `.pub` file into its key and comment."""
    with contextlib.suppress(ValueError):
        kind, encoded, *words = data.split()
        key = base64.b64decode(encoded, validate=True)
        if len(data.strip().splitlines()) == 1 and sshsig.key_type(key).encode() == kind:
            return key, b" ".join(words).decode(errors="replace")
    return None


def public_line(candidate: Signer) -> str:
    return f"{sshsig.key_type(candidate.key)} {base64.b64encode(candidate.key).decode()} {candidate.comment}".strip()


def file_of(candidate: Signer) -> Path:
    return _folder() / f"{candidate.name}-{hashlib.sha256(candidate.key).hexdigest()[:8]}.pub"


def propose(candidate: Signer) -> None:
    with using("the new key's file"):
        make_private_folder(_folder())
        replace_file(file_of(candidate), public_line(candidate).encode() + b"\n", private=True)


def withdraw(candidate: Signer) -> None:
    with contextlib.suppress(OSError):
        file_of(candidate).unlink()


def proposed() -> list[Signer]:
    """Lists those of the last day."""
    found = []
    for path in sorted(_folder().glob("*.pub")):
        with contextlib.suppress(OSError, AirlockError):
            name, is_recent = path.name.rpartition("-")[0], time.time() - path.stat().st_mtime < _LASTS
            if is_recent and NAME.fullmatch(name) and (public := public_key_in(read_part(path))):
                found.append(Signer(name, public[0], comment=public[1]))
    return found


def _folder() -> Path:
    return airlock_folder() / "passkeys"
