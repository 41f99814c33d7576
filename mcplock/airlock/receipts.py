"""Writes the receipt of a call that was sent or denied, signed with this user's guard key."""

import hashlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mcplock.airlock.exports import read_part
from mcplock.airlock.folders import using
from mcplock.airlock.request import HeldCall, written_time
from mcplock.audit.log import Link
from mcplock.core.digests import PREFIX, digest_bytes
from mcplock.core.errors import AirlockError
from mcplock.core.escaping import json_text
from mcplock.core.exactjson import parse_exact
from mcplock.signing import sshsig
from mcplock.signing.signers import RECEIPT
from mcplock.system.files import exclusive, make_private_folder, replace_file
from mcplock.system.folders import airlock_folder

# `unknown` is written before the call is sent, and stays if no reply is seen.
Outcome = Literal["unknown", "ok", "error", "not-sent", "denied"]

# `receipt.json` and then `receipt.sig`, in one file so that they are replaced together.
SIGNED_RECEIPT = "receipt.signed"
_SEPARATOR = b"-----BEGIN SSH SIGNATURE-----"


def guard_key() -> Ed25519PrivateKey:
    """Made at first use. Its user can read it, so it is the approvers' signatures that are the evidence."""
    path = airlock_folder() / "key" / "guard"
    with using("the guard's key"):
        if not path.exists():
            make_private_folder(path.parent)
            with exclusive(path):
                if not path.exists():
                    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
                    replace_file(path, Ed25519PrivateKey.generate().private_bytes(*form), private=True)
        data = read_part(path)
    try:
        if isinstance(key := serialization.load_pem_private_key(data, None), Ed25519PrivateKey):
            return key
    except (ValueError, TypeError):
        pass
    raise AirlockError("the guard's key is damaged", f"restore {path}, or move it away to have a new one made")


def write_receipt(
    folder: Path,
    call: HeldCall,
    approvals: Mapping[str, bytes],
    outcome: Outcome,
    head: Link | None,
    *,
    decided: float,
    reply: bytes | None = None,
) -> None:
    """Signs and writes a call's receipt.

    `approvals` are the signature files by signer. `decided` is when the call was sent or denied.
    """
    request = call.request
    document = {
        "version": 1,
        "id": request.id,
        "server": request.subject.server,
        "tool": request.subject.tool,
        "outcome": outcome,
        "decided": written_time(decided),
        "time": written_time(time.time()),
        "request": digest_bytes(request.encoded()),
        "approvals": {name: digest_bytes(approvals[name]) for name in sorted(approvals)},
        "result": None if reply is None else result_digest(call.payload, reply),
        "auditHead": head and head._asdict(),
    }
    text = json_text(document, indent=2).encode() + b"\n"
    replace_file(folder / SIGNED_RECEIPT, text + sshsig.sign(guard_key(), text, RECEIPT).armoured, private=True)


def split_receipt(signed: bytes) -> tuple[bytes, bytes]:
    """Splits a signed receipt into `receipt.json` and `receipt.sig`."""
    text, separator, signature = signed.rpartition(b"\n" + _SEPARATOR)
    return text + b"\n", separator[1:] + signature


def result_digest(payload: bytes, reply: bytes) -> str:
    """Hashes the payload's salt and the server's reply, so that a shared receipt confirms no guess at the result."""
    return PREFIX + hashlib.sha256(str(parse_exact(payload).get("salt")).encode() + reply).hexdigest()
