"""What a held call leaves: records in the audit log, and a receipt that is signed with this user's guard key."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mcplock.airlock.folders import read_part, using
from mcplock.airlock.request import ApprovalRequest, HeldCall, written_time
from mcplock.audit import writer
from mcplock.audit.log import Link
from mcplock.core.digests import digest_bytes
from mcplock.core.errors import AirlockError, StoreError
from mcplock.core.escaping import json_text
from mcplock.core.jsontext import Json, JsonObject, parse_exact
from mcplock.signing import sshsig
from mcplock.signing.signers import RECEIPT
from mcplock.system.files import exclusive, make_private_folder, replace_file
from mcplock.system.folders import airlock_folder

# `unknown` is written before the call is sent, and stays if no reply is seen.
Outcome = Literal["unknown", "ok", "error", "not-sent", "denied"]

VERSION = 1
# `receipt.json` and then `receipt.sig`, in one file so that they are replaced together.
SIGNED_RECEIPT = "receipt.signed"


def about(request: ApprovalRequest) -> JsonObject:
    """Gives a record's facts about a request. They name the payload only by its salted digest."""
    subject = request.subject
    facts = {"server": subject.server, "tool": subject.tool, "toolDigest": subject.tool_digest}
    return {**facts, "request": request.id, "payloadDigest": request.payload}


def log_event(path: Path | None, event: str, **facts: Json) -> Link | None:
    """Returns the chain's new head. A log that was asked for must be written; the default one is a courtesy."""
    try:
        return writer.write([{"event": event, **facts}], path)
    except StoreError:
        if path:
            raise
        return None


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


def guard_public_key() -> bytes:
    return sshsig.ed25519_key(guard_key().public_key())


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
    request, result = call.request, None
    if reply is not None:  # With the payload's salt, so that a shared receipt confirms no guess at the result.
        result = digest_bytes(str(parse_exact(call.payload).get("salt")).encode() + reply)
    document = {
        "version": VERSION,
        "id": request.id,
        "server": request.subject.server,
        "tool": request.subject.tool,
        "outcome": outcome,
        "decided": written_time(decided),
        "time": written_time(time.time()),
        "request": digest_bytes(request.encoded()),
        "approvals": {name: digest_bytes(approvals[name]) for name in sorted(approvals)},
        "result": result,
        "auditHead": head and head._asdict(),
    }
    text = json_text(document, indent=2).encode() + b"\n"
    replace_file(folder / SIGNED_RECEIPT, text + sshsig.sign(guard_key(), text, RECEIPT).armoured, private=True)
