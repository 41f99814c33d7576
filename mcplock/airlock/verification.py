"""Checks an exported receipt as a whole. Keys come from the verifier alone, never from the receipt's files."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mcplock.airlock.archive import RECEIPT_FILE, RECEIPT_SIGNATURE, Receipt, approval_file
from mcplock.airlock.payload import params_in
from mcplock.airlock.queue import PAYLOAD_FILE, REQUEST_FILE
from mcplock.airlock.request import ApprovalRequest, read_time
from mcplock.core.digests import digest_bytes
from mcplock.core.errors import AirlockError
from mcplock.signing.signers import APPROVAL, GUARD, RECEIPT, Signer, people_among, signer_of
from mcplock.signing.sshsig import Signature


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
    return name in (RECEIPT_FILE, REQUEST_FILE, PAYLOAD_FILE) or name.startswith("approval") or name.endswith(".sig")


def check_receipt(files: Mapping[str, bytes], signers: Sequence[Signer]) -> ReceiptCheck:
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

    decided = read_time(receipt.decided)
    with _noting(faults, RECEIPT_SIGNATURE):
        _signer(GUARD, files[RECEIPT_SIGNATURE], files[RECEIPT_FILE], RECEIPT, signers, decided)
    if digest_bytes(files[REQUEST_FILE]) != receipt.request:
        faults.append(f"{REQUEST_FILE} is not the one that the receipt names")
    elif (receipt.id, receipt.server, receipt.tool) != (request.id, request.subject.server, request.subject.tool):
        faults.append("the receipt and its request are about different calls")
    if not request.created <= decided <= request.expires:
        faults.append("the call was decided outside the request's life")
    faults += _approval_faults(files, receipt, request.subject.needs, signers)
    if PAYLOAD_FILE in files:
        with _noting(faults, PAYLOAD_FILE):
            payload = files[PAYLOAD_FILE]
            if digest_bytes(payload) != request.payload or params_in(payload)["name"] != request.subject.tool:
                raise AirlockError("it is not the payload that the request names")
    parts = {RECEIPT_FILE, RECEIPT_SIGNATURE, REQUEST_FILE, PAYLOAD_FILE, *map(approval_file, receipt.approvals)}
    others = sorted(files.keys() - parts)
    faults += [f"{name} is not one that the receipt names" for name in others if is_evidence(name)]
    return ReceiptCheck(faults) if faults else ReceiptCheck([], receipt, request, PAYLOAD_FILE in files, others)


def _approval_faults(files: Mapping[str, bytes], receipt: Receipt, needs: int, signers: Sequence[Signer]) -> list[str]:
    faults: list[str] = []
    signed = []
    for name, digest in receipt.approvals.items():
        with _noting(faults, file := approval_file(name)):
            if file not in files:
                raise AirlockError("it is missing")
            if digest_bytes(files[file]) != digest:
                raise AirlockError("it is not the one that the receipt names")
            signed.append(
                _signer(name, files[file], files[REQUEST_FILE], APPROVAL, signers, read_time(receipt.decided))
            )
    people = people_among(signed, signers)
    if len(people) < len(signed):
        faults.append("two approvals are by the same person")
    if receipt.outcome != "denied" and len(people) < max(needs, 1):
        faults.append(f"the call has valid approvals by {len(people)} of the {max(needs, 1)} that it needs")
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
