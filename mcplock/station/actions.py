"""What the page can ask for. Every value in a reply is escaped text, so no number passes through JavaScript's."""

import time

from mcplock.admission.revocations import read_revocations
from mcplock.airlock import control
from mcplock.airlock.archive import Receipt, existing_receipt, has_payload, past_receipts, receipt_files, stored_receipt
from mcplock.airlock.folders import PAYLOAD_FILE, REQUEST_FILE, receipts_folder
from mcplock.airlock.freeze import freeze_in_force
from mcplock.airlock.grant import Grant
from mcplock.airlock.grant_files import SignedGrant
from mcplock.airlock.payload import params_in
from mcplock.airlock.presence import is_in_hand
from mcplock.airlock.queue import OpenRequest, Queue
from mcplock.airlock.request import ID, Origin
from mcplock.core.errors import AirlockError, McplockError, UsageError
from mcplock.core.escaping import visible
from mcplock.core.jsontext import JsonObject
from mcplock.signing.signers import APPROVAL, GRANT
from mcplock.station import passkeys
from mcplock.station.changes import signers_state
from mcplock.station.drawing import Drawing, raw, sections
from mcplock.station.fields import number_in, signature_in, text_in
from mcplock.station.revoked import refuse_if_revoked, revoked_as
from mcplock.system.files import is_present

_MOST_RECEIPTS = 200
_USUAL_GRANTS = (5 * 60, 15 * 60, 3600)


class Actions:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._queue = Queue()

    def state(self, given: JsonObject) -> JsonObject:
        """Gives the page's state, without `requests` if they cannot be read: it must still be able to freeze."""
        freeze = freeze_in_force()
        frozen = {"frozen": bool(freeze), "frozenCalls": freeze}
        try:
            requests, faults = self._queue.open_requests()
            grants = list(map(_grant, self._queue.open_grants()))
            signers, revocations = signers_state(), read_revocations()
        except McplockError as fault:
            return {**frozen, "faults": [explained(fault)]}
        listed = [
            _summary(each) | {"revoked": revoked_as(each.request.subject, revocations) is not None} for each in requests
        ]
        revoked = [""] if revocations.everything else sorted(map(visible, revocations.servers))
        state = {"faults": list(map(explained, faults)), "requests": listed, "grants": grants, "revoked": revoked}
        return frozen | signers | state

    def request(self, given: JsonObject) -> JsonObject:
        """The challenge comes from the same reading as what is shown, so a signature fits nothing else."""
        call, status = self._queue.get(text_in(given, "id"))
        return {
            **_summary(status._replace(request=call.request)),
            "description": Drawing().node(call.description) if call.description else None,
            "payload": sections(call.params),
            "rawPayload": raw(call.payload),
            "rawRequest": raw(call.request.encoded()),
            "challenge": passkeys.challenge(call.request.encoded(), APPROVAL),
            "grantLengths": _grant_lengths(call.request.subject.max_grant),
        }

    def terms(self, given: JsonObject) -> JsonObject:
        """Drafts a grant that starts now, for the request whose challenge the page got with what it shows."""
        request = self._queue.get(text_in(given, "id"))[0].request
        if text_in(given, "shown") != passkeys.challenge(request.encoded(), APPROVAL):
            raise AirlockError(f"request {request.id} was changed after it was shown")
        grant = Grant.starting_with(request, int(time.time()), number_in(given, "seconds"))
        return {"created": grant.created, "challenge": passkeys.challenge(grant.encoded(), GRANT)}

    def grant(self, given: JsonObject) -> JsonObject:
        request = self._queue.get(text_in(given, "id"))[0].request
        grant = Grant.starting_with(request, number_in(given, "created"), number_in(given, "seconds"))
        refuse_if_revoked(request.subject)
        signer = self._queue.grant(grant, signature_in(given, grant.encoded(), GRANT, self._origin))
        return _summary(OpenRequest(request, {signer.name: b""}, grant=grant))

    def receipts(self, given: JsonObject) -> JsonObject:
        receipts, faults = past_receipts(_MOST_RECEIPTS)
        more = len(receipts) + len(faults) == _MOST_RECEIPTS
        return {"receipts": list(map(_receipt, receipts)), "more": more, "faults": list(map(explained, faults))}

    def receipt(self, given: JsonObject) -> JsonObject:
        """Gives what a call that was sent or denied held, once it is checked against the receipt's digests."""
        receipt_id = text_in(given, "id")
        files = receipt_files(receipt_id, with_payload=has_payload(existing_receipt(receipt_id)))
        if not (payload := files.get(PAYLOAD_FILE)):
            raise AirlockError("its payload has been removed", "the receipt keeps the digest, and still verifies")
        return {
            "payload": sections(params_in(payload)),
            "rawPayload": raw(payload),
            "rawRequest": raw(files[REQUEST_FILE]),
        }

    def outcome(self, given: JsonObject) -> JsonObject:
        """Says what became of a request that is no longer open. One that has expired leaves no trace."""
        if not ID.fullmatch(request_id := text_in(given, "id")):
            raise UsageError("that is not a request's id", "reload the page")
        was_in_hand = is_in_hand(request_id)  # First, since a guard lets go only once the receipt is final.
        if not is_present(receipts_folder() / request_id):
            closure = self._queue.closure(request_id)
            return {"outcome": "unknown" if closure == "sent" else closure, "hasReceipt": False}
        try:
            receipt = stored_receipt(request_id)[0]
        except AirlockError:
            return {"outcome": "unreadable", "hasReceipt": True}
        signed = {"approvals": sorted(receipt.approvals), "grant": receipt.grant}
        return {"outcome": _outcome(receipt, in_hand=was_in_hand), "hasReceipt": True, **signed}

    def approve(self, given: JsonObject) -> JsonObject:
        request = self._queue.get(text_in(given, "id"))[0].request
        refuse_if_revoked(request.subject)
        signature = signature_in(given, request.encoded(), APPROVAL, self._origin)
        return _summary(self._queue.approve(request.id, signature)[1])

    def deny(self, given: JsonObject) -> JsonObject:
        """Denies a request, or ends a grant. If that has been done already, all is as the person wants it."""
        some_id = text_in(given, "id")
        try:
            self._queue.refuse(some_id)
        except AirlockError:
            if not (ID.fullmatch(some_id) and self._queue.closure(some_id) == "denied"):
                raise
        return {}

    def end(self, given: JsonObject) -> JsonObject:
        """Ends a grant, unless it is over already."""
        grant_id = text_in(given, "id")
        self._queue.end_grants("denied", lambda grant: grant.id == grant_id)
        return {}

    def freeze(self, given: JsonObject) -> JsonObject:
        return {"voided": control.freeze()}


def explained(fault: McplockError) -> JsonObject:
    return {"message": visible(fault.message), "hint": visible(fault.hint or "")}


def _summary(status: OpenRequest) -> JsonObject:
    request, subject = status.request, status.request.subject
    return {
        "id": request.id,
        "server": visible(subject.server),
        "tool": visible(subject.tool),
        "pinned": subject.pinned,
        "needs": subject.needs,
        "expires": request.expires,
        "state": status.state,
        "awaited": status.is_awaited,
        "approvals": sorted(status.approvals),
        "rejected": list(map(visible, status.rejected)),
        "origin": _origin(subject.origin),
        "grant": status.grant and status.grant.id,
    }


def _receipt(receipt: Receipt) -> JsonObject:
    return {
        "id": receipt.id,
        "server": visible(receipt.server),
        "tool": visible(receipt.tool),
        "approvals": sorted(receipt.approvals),
        "outcome": _outcome(receipt, in_hand=is_in_hand(receipt.id)),
        "time": receipt.decided,
        "origin": _origin(receipt.origin),
        "grant": receipt.grant,
        "unattended": receipt.unattended,
    }


def _outcome(receipt: Receipt, *, in_hand: bool) -> str:
    return "running" if in_hand and receipt.outcome == "unknown" else receipt.outcome


def _grant(signed: SignedGrant) -> JsonObject:
    grant, subject = signed.grant, signed.grant.subject
    names = {"server": visible(subject.server), "tool": visible(subject.tool), "signer": signed.signer}
    return {"id": grant.id, **names, "expires": grant.expires, "origin": _origin(subject.origin)}


def _grant_lengths(longest: int) -> list[int]:
    return [*(each for each in _USUAL_GRANTS if each < longest), longest] if longest else []


def _origin(origin: Origin | None) -> JsonObject | None:
    if origin is None:
        return None
    texts = {"project": visible(origin.project), "client": visible(origin.client or ""), "runs": visible(origin.runs)}
    return {**texts, "variables": list(map(visible, origin.variables))}
