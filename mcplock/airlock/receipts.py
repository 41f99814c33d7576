"""What a held call leaves: records in the audit log, and a receipt that is signed with this user's guard key."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mcplock.airlock.folders import GRANT_FILE, PAYLOAD_FILE, REQUEST_FILE, read_part, using
from mcplock.airlock.grant import Grant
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

# `unknown` is written before the call is sent, and stays if neither a reply nor the end of its task is seen.
Outcome = Literal["unknown", "ok", "error", "not-sent", "denied"]

VERSION = 2
# `receipt.json` and then `receipt.sig`, in one file so that they are replaced together.
SIGNED_RECEIPT = "receipt.signed"


class Decision(NamedTuple):
    """A call that may now be sent once, or that was denied, with the evidence."""

    call: HeldCall
    # The signature files by signer: of the grant if there is one, else of the request.
    approvals: Mapping[str, bytes]
    time: float
    grant: Grant | None = None
    # The signers whose key is known to sign without asking.
    unattended: Sequence[str] = ()

    def files(self) -> dict[str, bytes]:
        """Gives what is stored beside the receipt."""
        files = {REQUEST_FILE: self.call.request.encoded(), PAYLOAD_FILE: self.call.payload}
        files |= {signature_file(name, granted=bool(self.grant)): each for name, each in self.approvals.items()}
        return files | {GRANT_FILE: self.grant.encoded()} if self.grant else files


def signature_file(signer: str, *, granted: bool) -> str:
    return f"{'grant' if granted else 'approval'}-{signer}.sig"


def about(request: ApprovalRequest) -> JsonObject:
    """Gives a record's facts about a request. They name the payload only by its salted digest."""
    subject = request.subject
    facts = {"server": subject.server, "tool": subject.tool, "toolDigest": subject.tool_digest}
    return {**facts, "request": request.id, "payloadDigest": request.payload}


def log_event(path: Path | None, event: str, **facts: Json) -> Link | None:
    """Returns the chain's new head. A log that was asked for must be written; the default one is a courtesy."""
    return _logged([{"event": event, **facts}], path)


def log_head(path: Path | None) -> Link | None:
    """Returns the chain's head. As `log_event` does, it raises if a log that was asked for cannot be written."""
    return _logged([], path)


def _logged(events: Sequence[JsonObject], path: Path | None) -> Link | None:
    try:
        return writer.write(events, path)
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
    folder: Path, decision: Decision, outcome: Outcome, head: Link | None, reply: bytes | None = None
) -> None:
    """Signs and writes a call's receipt."""
    call, approvals, decided, grant, unattended = decision
    request, origin, result = call.request, call.request.subject.origin, None
    if reply is not None:  # With the payload's salt, so that a shared receipt confirms no guess at the result.
        result = digest_bytes(str(parse_exact(call.payload).get("salt")).encode() + reply)
    document = {
        "version": VERSION,
        "id": request.id,
        "server": request.subject.server,
        "tool": request.subject.tool,
        "origin": origin and origin._asdict(),
        "outcome": outcome,
        "decided": written_time(decided),
        "time": written_time(time.time()),
        "request": digest_bytes(request.encoded()),
        "approvals": {name: digest_bytes(approvals[name]) for name in sorted(approvals)},
        "grant": grant and {"id": grant.id, "digest": digest_bytes(grant.encoded())},
        "unattended": sorted(unattended),
        "result": result,
        "auditHead": head and head._asdict(),
    }
    text = json_text(document, indent=2).encode() + b"\n"
    replace_file(folder / SIGNED_RECEIPT, text + sshsig.sign(guard_key(), text, RECEIPT).armoured, private=True)
