"""Reads the receipts that this user's guards have left."""

import os
from typing import NamedTuple, get_args

from mcplock.airlock.exports import read_part
from mcplock.airlock.folders import receipts_folder, using
from mcplock.airlock.queue import PAYLOAD_FILE, REQUEST_FILE
from mcplock.airlock.receipts import SIGNED_RECEIPT, Outcome, guard_key, split_receipt
from mcplock.airlock.request import ID, ApprovalRequest, read_time, reading_document
from mcplock.core.digests import DIGEST, digest_bytes
from mcplock.core.errors import AirlockError
from mcplock.signing import sshsig
from mcplock.signing.signer_lines import NAME
from mcplock.signing.signers import RECEIPT
from mcplock.signing.sshsig import Signature

RECEIPT_FILE, RECEIPT_SIGNATURE = "receipt.json", "receipt.sig"

_VERSION = 1


class Receipt(NamedTuple):
    """What `receipt.json` says."""

    id: str
    server: str
    tool: str
    outcome: Outcome
    # When the call was sent or denied, and when the receipt was last written; both as `2026-01-31T12:00:00Z`.
    decided: str
    time: str
    # The digests of `request.json`, and of each approver's signature file.
    request: str
    approvals: dict[str, str]

    @property
    def approvers(self) -> list[str]:
        return sorted(self.approvals)

    @classmethod
    def decoded(cls, data: bytes) -> "Receipt":
        with reading_document(data, "receipt", _VERSION) as document:
            receipt = cls(*(document[key] for key in cls._fields))
            read_time(receipt.decided), read_time(receipt.time)
            if (
                ID.fullmatch(receipt.id)
                and (type(receipt.server), type(receipt.tool), type(receipt.approvals)) == (str, str, dict)
                and receipt.outcome in get_args(Outcome)
                and all(map(NAME.fullmatch, receipt.approvals))
                and all(map(DIGEST.fullmatch, [receipt.request, *receipt.approvals.values()]))
            ):
                return receipt
            raise ValueError


def past_receipts(most: int | None = None) -> tuple[list[Receipt], list[AirlockError]]:
    """Newest first, and the faults of those that are damaged. With `most`, only that many are read."""
    with using("the receipts"):
        entries = list(os.scandir(receipts_folder())) if receipts_folder().exists() else []
        written = {entry.name: entry.stat().st_mtime_ns for entry in entries if ID.fullmatch(entry.name)}
    found, faults = [], []
    key = sshsig.ed25519_key(guard_key().public_key()) if written else b""
    for receipt_id in sorted(written, key=written.__getitem__, reverse=True)[:most]:
        try:
            receipt, _, signature = stored_receipt(receipt_id)
            if signature.key != key:
                raise AirlockError("it is signed by another key than this guard's")
            found.append(receipt)
        except AirlockError as fault:
            faults.append(AirlockError(f"receipt {receipt_id}: {fault.message}"))
    return sorted(found, key=lambda each: each.decided, reverse=True), faults


def receipt_files(receipt_id: str, *, with_payload: bool) -> dict[str, bytes]:
    """The content of an exported folder. Only what the receipt names goes in, and only if it is unchanged."""
    receipt, text, signature = stored_receipt(receipt_id)
    files = {RECEIPT_FILE: text, RECEIPT_SIGNATURE: signature.armoured}

    def add(name: str, digest: str) -> None:
        files[name] = stored_file(receipt_id, name)
        if digest_bytes(files[name]) != digest:
            raise AirlockError(f"the receipt is damaged: its {name} was changed")

    add(REQUEST_FILE, receipt.request)
    for name, digest in receipt.approvals.items():
        add(approval_file(name), digest)
    if with_payload:
        add(PAYLOAD_FILE, ApprovalRequest.decoded(files[REQUEST_FILE]).payload)
    return files


def approval_file(signer: str) -> str:
    return f"approval-{signer}.sig"


def stored_receipt(receipt_id: str) -> tuple[Receipt, bytes, Signature]:
    """Reads a receipt, its `receipt.json` and its valid signature. The caller must judge whose key made that."""
    if not ID.fullmatch(receipt_id) or not os.path.isdir(receipts_folder() / receipt_id):
        raise AirlockError("there is no receipt with that id", "`mcplock receipts list` shows them")
    text, armoured = split_receipt(stored_file(receipt_id, SIGNED_RECEIPT))
    receipt, signature = Receipt.decoded(text), Signature.read(armoured)
    signature.check(text, RECEIPT)
    if receipt.id != receipt_id:
        raise AirlockError("it is another request's receipt")
    return receipt, text, signature


def stored_file(receipt_id: str, name: str) -> bytes:
    with using(f"the receipt's {name}"):
        return read_part(receipts_folder() / receipt_id / name)
