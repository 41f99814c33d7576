"""Reads and checks receipts: those that this user's guards have left, and exported ones."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, get_args

from mcplock.airlock.folders import GRANT_FILE, PAYLOAD_FILE, REQUEST_FILE, read_part, receipts_folder, using
from mcplock.airlock.grant import Grant
from mcplock.airlock.payload import params_in
from mcplock.airlock.receipts import SIGNED_RECEIPT, VERSION, Outcome, guard_public_key, signature_file
from mcplock.airlock.request import ID, ApprovalRequest, Origin, read_time, reading_document
from mcplock.core.digests import DIGEST, digest_bytes
from mcplock.core.errors import AirlockError
from mcplock.core.jsontext import JsonObject
from mcplock.signing.signers import APPROVAL, GRANT, GUARD, NAME, RECEIPT, Signer, people_among, signer_of
from mcplock.signing.sshsig import Signature, split_signed

RECEIPT_FILE, RECEIPT_SIGNATURE = "receipt.json", "receipt.sig"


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
    # Version 1 has none of the rest.
    origin: Origin | None = None
    # The id of the grant that the approver signed in place of the request, and the digest of `grant.json`.
    grant: str | None = None
    grant_digest: str | None = None
    # The approvers whose key was known to sign without asking.
    unattended: Sequence[str] = ()

    def signature_file(self, signer: str) -> str:
        return signature_file(signer, granted=bool(self.grant))

    @classmethod
    def decoded(cls, data: bytes) -> "Receipt":
        with reading_document(data, "receipt", VERSION) as document:
            receipt = cls(*(document[key] for key in cls._fields if key not in cls._field_defaults))
            if document["version"] > 1:
                receipt = receipt._with_additions(document)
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

    def _with_additions(self, document: JsonObject) -> "Receipt":
        origin, grant, unattended = document["origin"], document["grant"], document["unattended"]
        if type(unattended) is not list or not set(unattended) <= set(self.approvals):
            raise ValueError
        receipt = self._replace(origin=None if origin is None else Origin.read(origin), unattended=unattended)
        if grant is None:
            return receipt
        if not (ID.fullmatch(grant["id"]) and DIGEST.fullmatch(grant["digest"])):
            raise ValueError
        return receipt._replace(grant=grant["id"], grant_digest=grant["digest"])


def past_receipts(most: int | None = None) -> tuple[list[Receipt], list[AirlockError]]:
    """Newest first, and the faults of those that are damaged. With `most`, only that many are read."""
    with using("the receipts"):
        entries = list(os.scandir(receipts_folder())) if receipts_folder().exists() else []
        written = {entry.name: entry.stat().st_mtime_ns for entry in entries if ID.fullmatch(entry.name)}
    found, faults = [], []
    key = guard_public_key() if written else b""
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
        files[name] = _stored_file(receipt_id, name)
        if digest_bytes(files[name]) != digest:
            raise AirlockError(f"the receipt is damaged: its {name} was changed")

    add(REQUEST_FILE, receipt.request)
    for name, digest in receipt.approvals.items():
        add(receipt.signature_file(name), digest)
    if receipt.grant_digest:
        add(GRANT_FILE, receipt.grant_digest)
    if with_payload:
        if not has_payload(receipt_id):
            raise AirlockError("the receipt's payload has been removed", "export it without --with-payload")
        add(PAYLOAD_FILE, ApprovalRequest.decoded(files[REQUEST_FILE]).payload)
    return files


def has_payload(receipt_id: str) -> bool:
    return os.path.lexists(receipts_folder() / receipt_id / PAYLOAD_FILE)


def existing_receipt(receipt_id: str) -> str:
    if not ID.fullmatch(receipt_id) or not os.path.isdir(receipts_folder() / receipt_id):
        raise AirlockError("there is no receipt with that id", "`mcplock receipts list` shows them")
    return receipt_id


def stored_receipt(receipt_id: str) -> tuple[Receipt, bytes, Signature]:
    """Reads a receipt, its `receipt.json` and its valid signature. The caller must judge whose key made that."""
    text, signature = split_signed(_stored_file(existing_receipt(receipt_id), SIGNED_RECEIPT))
    receipt = Receipt.decoded(text)
    signature.check(text, RECEIPT)
    if receipt.id != receipt_id:
        raise AirlockError("it is another request's receipt")
    return receipt, text, signature


def _stored_file(receipt_id: str, name: str) -> bytes:
    with using(f"the receipt's {name}"):
        return read_part(receipts_folder() / receipt_id / name)


class ReceiptCheck(NamedTuple):
    faults: list[str]
    # Both are None if there is a fault, since nothing that they say can then be relied on.
    receipt: Receipt | None = None
    request: ApprovalRequest | None = None
    has_payload: bool = False
    # Files that are no part of a receipt.
    ignored: Sequence[str] = ()


def is_evidence(name: str) -> bool:
    """Whether a reader could take a file of that name for a part of the receipt."""
    name = name.casefold()
    is_named = name in (RECEIPT_FILE, REQUEST_FILE, PAYLOAD_FILE, GRANT_FILE)
    return is_named or name.startswith("approval") or name.endswith(".sig")


def check_receipt(files: Mapping[str, bytes], signers: Sequence[Signer]) -> ReceiptCheck:
    """Checks an export as a whole. Keys come from the verifier alone, never from the receipt's files."""
    faults = [f"{name} is missing" for name in (RECEIPT_FILE, RECEIPT_SIGNATURE, REQUEST_FILE) if name not in files]
    if faults:
        return ReceiptCheck(faults)
    receipt = request = None
    with _noting(faults, RECEIPT_FILE):
        receipt = Receipt.decoded(files[RECEIPT_FILE])
    with _noting(faults, REQUEST_FILE):
        request = ApprovalRequest.decoded(files[REQUEST_FILE])
    if receipt is None or request is None:
        return ReceiptCheck(faults)

    decided, subject = read_time(receipt.decided), request.subject
    with _noting(faults, RECEIPT_SIGNATURE):
        _signer(GUARD, files[RECEIPT_SIGNATURE], files[RECEIPT_FILE], RECEIPT, signers, decided)
    if digest_bytes(files[REQUEST_FILE]) != receipt.request:
        faults.append(f"{REQUEST_FILE} is not the one that the receipt names")
    elif (receipt.id, receipt.server, receipt.tool, receipt.origin) != (
        request.id,
        subject.server,
        subject.tool,
        subject.origin,
    ):
        faults.append("the receipt and its request are about different calls")
    if not request.created <= decided <= request.expires:
        faults.append("the call was decided outside the request's life")
    if receipt.grant:
        with _noting(faults, GRANT_FILE):
            _check_grant(files.get(GRANT_FILE, b""), receipt, request)
    faults += _approval_faults(files, receipt, subject.needs, signers)
    if PAYLOAD_FILE in files:
        with _noting(faults, PAYLOAD_FILE):
            payload = files[PAYLOAD_FILE]
            if digest_bytes(payload) != request.payload or params_in(payload)["name"] != request.subject.tool:
                raise AirlockError("it is not the payload that the request names")
    parts = {
        RECEIPT_FILE,
        RECEIPT_SIGNATURE,
        REQUEST_FILE,
        PAYLOAD_FILE,
        *map(receipt.signature_file, receipt.approvals),
    }
    parts |= {GRANT_FILE} if receipt.grant else set()
    others = sorted(files.keys() - parts)
    faults += [f"{name} is not one that the receipt names" for name in others if is_evidence(name)]
    return ReceiptCheck(faults) if faults else ReceiptCheck([], receipt, request, PAYLOAD_FILE in files, others)


def _check_grant(data: bytes, receipt: Receipt, request: ApprovalRequest) -> None:
    if digest_bytes(data) != receipt.grant_digest or (grant := Grant.decoded(data)).id != receipt.grant:
        raise AirlockError("it is missing, or is not the one that the receipt names")
    if grant.id == request.id and grant.request != receipt.request:
        raise AirlockError("its signer saw another request with this id")
    if not grant.covers(request.subject, read_time(receipt.decided)):
        raise AirlockError("it does not cover this call at the time when it was sent")


def _approval_faults(files: Mapping[str, bytes], receipt: Receipt, needs: int, signers: Sequence[Signer]) -> list[str]:
    faults: list[str] = []
    signed, decided = [], read_time(receipt.decided)
    message, namespace = (files.get(GRANT_FILE, b""), GRANT) if receipt.grant else (files[REQUEST_FILE], APPROVAL)
    for name, digest in receipt.approvals.items():
        with _noting(faults, file := receipt.signature_file(name)):
            if file not in files:
                raise AirlockError("it is missing")
            if digest_bytes(files[file]) != digest:
                raise AirlockError("it is not the one that the receipt names")
            signed.append(_signer(name, files[file], message, namespace, signers, decided))
    people = people_among(signed, signers)
    if len(people) < len(signed):
        faults.append("two approvals are by the same person")
    if receipt.outcome != "denied" and len(people) < needs:
        faults.append(f"the call has valid approvals by {len(people)} of the {needs} that it needs")
    return faults


def _signer(name: str, armoured: bytes, message: bytes, namespace: str, signers: Sequence[Signer], when: int) -> Signer:
    """Finds who signed, as `ssh-keygen -Y verify -I NAME` does: the key must stand under that very name."""
    signature = Signature.read(armoured)
    if not any((each.name, each.key) == (name, signature.key) for each in signers):
        raise AirlockError(f"its key is not one that the signers file gives for `{name}`")
    return signer_of(signature, message, namespace, [each for each in signers if each.name in (name, GUARD)], when)


@contextlib.contextmanager
def _noting(faults: list[str], file: str) -> Iterator[None]:
    try:
        yield
    except AirlockError as error:
        faults.append(f"{file}: {error.message}")
