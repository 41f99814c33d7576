"""Which keys are known to sign without asking, so that any program of this user's could approve with them.

Nothing here signs, or makes a key ask.
"""

import base64
import contextlib
import hashlib
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mcplock.core.errors import McplockError
from mcplock.system.files import make_private_folder
from mcplock.system.folders import airlock_folder, home

if TYPE_CHECKING:
    from mcplock.signing.signers import Signer

# The comment of a key that was enrolled for automation.
UNATTENDED = "unattended"

_LARGEST_KEY = 64 * 1024
# OpenSSH's private key up to its public half, if there is no passphrase: no cipher, no derivation, and one key.
_IN_THE_CLEAR = b"openssh-key-v1\0" + b"\0\0\0\4none" * 2 + b"\0\0\0\0" + b"\0\0\0\1"


def known_unattended(signers: Sequence["Signer"]) -> set[bytes]:
    """Finds the keys that were enrolled as such, that last signed here without asking, or that lie open in ~/.ssh."""
    files = own_key_files() if signers else []
    return {
        each.key
        for each in signers
        if UNATTENDED in each.comment.split()
        or _note(each.key).exists()
        or any(lies_open(file, each.key) for file in files)
    }


def note_signature(key: bytes, *, unattended: bool) -> None:
    """Remembers how a key signed, which is all that can be known of one in an agent or in another folder."""
    with contextlib.suppress(OSError, McplockError):
        if unattended:
            make_private_folder(_note(key).parent)
            _note(key).touch(mode=0o600)
        else:
            _note(key).unlink(missing_ok=True)


def own_key_files() -> list[Path]:
    with contextlib.suppress(OSError, McplockError):
        return sorted((home() / ".ssh").iterdir())
    return []


def lies_open(file: Path, key: bytes) -> bool:
    """Whether the file is that key's private half, without a passphrase. A security key still needs its touch."""
    header, _, body = _start_of(file).strip().partition(b"\n")
    if b"PRIVATE KEY-----" not in header or key[4:].startswith(b"sk-"):
        return False
    if b"OPENSSH" not in header:  # The older formats show no public half.
        return b"ENCRYPTED" not in header + body and base64.b64encode(key) in _start_of(Path(f"{file}.pub")).split()
    try:
        return base64.b64decode(body.partition(b"-")[0]).startswith(_IN_THE_CLEAR + struct.pack(">I", len(key)) + key)
    except ValueError:
        return False


def _start_of(file: Path) -> bytes:
    with contextlib.suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.read(_LARGEST_KEY)
    return b""


def _note(key: bytes) -> Path:
    return airlock_folder() / "unattended" / hashlib.sha256(key).hexdigest()
