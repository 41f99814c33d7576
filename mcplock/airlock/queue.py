"""The requests on disk: one folder each, shared by all of this user's guards and commands.

Invariants:
- Whatever changes a request does so under one cross-process lock.
- A request is closed by a file in `closed/`, which reaches the disk before its call is sent and outlasts its expiry.
  So an approval is spent once, even if the request's folder is put back.
- Each use checks the files again. Signatures are verified whenever they are counted.
"""

import contextlib
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, cast

from mcplock.airlock.folders import LARGEST_PART, closed_folder, receipts_folder, requests_folder, using
from mcplock.airlock.freeze import is_frozen
from mcplock.airlock.payload import payload_file, repeat_key
from mcplock.airlock.receipts import Outcome, about, guard_key, log_event, write_receipt
from mcplock.airlock.request import ID, LIFETIME, ApprovalRequest, HeldCall, Subject
from mcplock.audit.warnings import warn_once
from mcplock.core.digests import digest_bytes
from mcplock.core.errors import AirlockError, McplockError
from mcplock.core.jsontext import JsonObject
from mcplock.signing.enrolled import administrator_lists, enrolled_signers
from mcplock.signing.signers import APPROVAL, Signer, approvers, people_among, signer_of
from mcplock.signing.sshsig import Signature
from mcplock.store.reserve import make_empty_file
from mcplock.system import native
from mcplock.system.files import exclusive, flush_names, is_present, make_private_folder, replace_file

MOST_OPEN = 100
DENIAL_LASTS = 15 * 60
REQUEST_FILE, PAYLOAD_FILE, DESCRIPTION_FILE = "request.json", "payload.json", "description.txt"

Closure = Literal["sent", "denied", "void"]

# Only a hint at which payload to compare, so that a repeat need not read them all.
_REPEAT_FILE = "repeat-key"
_APPROVAL_FILE = re.compile(r"approval-(.+)\.sig")
_CLOSURE_LASTS = 24 * 3600
_WHY_CLOSED = {"sent": "has been sent already", "denied": "was denied", "void": "was voided by a freeze"}


class OpenRequest(NamedTuple):
    request: ApprovalRequest
    # The signature files that are valid now, by signer, with one for each person.
    approvals: dict[str, bytes]
    denied: bool = False
    # Why each other signature in its folder does not count.
    rejected: tuple[str, ...] = ()

    @property
    def state(self) -> Literal["pending", "approved", "denied"]:
        return (
            "denied" if self.denied else "approved" if len(self.approvals) >= self.request.subject.needs else "pending"
        )


class Spent(NamedTuple):
    """A call that may now be sent, once."""

    call: HeldCall
    approvals: dict[str, bytes]
    time: float


class Queue:
    def __init__(self, audit_log: Path | None = None) -> None:
        self._log = audit_log
        # So that a running guard repeats no call even if every record of it is removed.
        self._sent: set[str] = set()
        # Each request and its repeat key as first read, so that a new call need not read all the others again.
        self._seen: dict[str, tuple[ApprovalRequest, str]] = {}
        self._arrived = 0

    # For people.

    def open_requests(self) -> tuple[list[OpenRequest], list[AirlockError]]:
        """Oldest first, and the faults of those that are damaged."""
        found, faults, signers = [], [], enrolled_signers()
        with self._locked():
            for request_id in self._remove_old():
                try:
                    found.append(self._status(self._request(request_id), signers))
                except AirlockError as fault:
                    faults.append(
                        AirlockError(f"request {request_id}: {fault.message}", "it cannot run, and will be removed")
                    )
            found.sort(key=lambda each: (each.request.created, _arrival(each.request.id)))
        return found, faults

    def get(self, request_id: str) -> tuple[HeldCall, OpenRequest]:
        """Reads a request with its call. Raises `AirlockError` if it is damaged, or neither open nor lately denied."""
        with using("the airlock's queue"):
            call = self._call(request_id, may_be_denied=True)
            return call, self._status(call.request, enrolled_signers())

    def approve(self, request_id: str, signature: Signature) -> tuple[Signer, OpenRequest]:
        """Keep a signature if it is valid. That alone sends nothing."""
        signers = enrolled_signers()
        with self._locked():
            refuse_if_frozen()
            request = self._call(request_id).request
            signer = signer_of(signature, request.encoded(), APPROVAL, signers)
            before = self._status(request, signers).approvals
            if len(people_among([signer, *(each for each in signers if each.name in before)], signers)) == len(before):
                missing = request.subject.needs - len(before)
                hint = "it needs a different person" if missing > 0 else "the call runs when the client repeats it"
                raise AirlockError(f"`{signer.name}` has approved request {request_id} already", hint)
            log_event(self._log, "mcp_call_approved", **about(request), signer=signer.name)
            replace_file(
                requests_folder() / request_id / f"approval-{signer.name}.sig", signature.armoured, private=True
            )
            return signer, self._status(request, signers)

    def deny(self, request_id: str) -> ApprovalRequest:
        """Refuses a request. That needs no key, no readable signers file and no room: saying no must always work."""
        with self._locked():
            call = self._call(request_id)
            self._close(request_id, "denied")
            approvals: dict[str, bytes] = {}
            with contextlib.suppress(McplockError):
                approvals = self._status(call.request, enrolled_signers()).approvals
            try:
                with using("the receipt's folder"):
                    self._leave_receipt(call, approvals, "denied", "mcp_call_denied", time.time())
            except AirlockError as fault:
                warn_once(request_id, f"request {request_id} is denied, but has no receipt: {fault.message}")
        return call.request

    def void_all(self) -> int:
        """Close every open request, so that no signature made so far can be used. Returns how many there were."""
        if not is_present(requests_folder()):
            return 0
        with self._locked():
            voided = [request_id for request_id in self._remove_old() if self._closure(request_id) is None]
            for request_id in voided:
                self._close(request_id, "void")
                shutil.rmtree(requests_folder() / request_id, ignore_errors=True)
        return len(voided)

    # For guards.

    def hold(self, subject: Subject, params: JsonObject, description: str) -> tuple[ApprovalRequest, bool]:
        """The request for this call, and whether it is new. Raises `AirlockError` if there can be none."""
        _refuse_if_unsatisfiable(subject.needs)
        key, shown = repeat_key(params), description.encode(errors="replace")
        with self._locked():
            refuse_if_frozen()
            open_count = 0
            left, closed = self._remove_old(), set(os.listdir(closed_folder()))
            for request_id in filter(self._seen.__contains__, left):  # A damaged one is as if it were not there.
                seen, seen_key = self._seen[request_id]
                with contextlib.suppress(AirlockError):
                    if (seen.subject, seen_key) == (subject, key):
                        request = self._request(request_id)
                        if request.subject == subject and self._is_repeat(request, key, shown):
                            return request, False
                    is_ours = (seen.subject.project, seen.subject.server) == (subject.project, subject.server)
                    open_count += is_ours and request_id not in closed
            if open_count >= MOST_OPEN:
                raise AirlockError(
                    f"{MOST_OPEN} requests are open for this server, which is the limit", "approve or deny some"
                )
            return self._add(subject, params, key, shown), True

    def look(self, request: ApprovalRequest) -> OpenRequest:
        """Reads how a request stands. Raises `AirlockError` if it is no longer the one that was held, or is closed."""
        with using("the airlock's queue"):
            try:
                if self._request(request.id) != request:
                    raise AirlockError(f"request {request.id} was changed while it waited")
                return self._status(request, enrolled_signers())
            finally:  # Last, since without the lock its files may have gone because another guard has just sent it.
                self._refuse_if_closed(request.id, may_be_denied=True)

    def spend(self, request: ApprovalRequest) -> Spent:
        """Use up the approvals, and record the call as sent. Raises `AirlockError` unless it may be sent."""
        signers = enrolled_signers()
        guard_key()  # Before anything is used up, in case it cannot be had.
        with self._locked():
            refuse_if_frozen()
            call = self._call(request.id)
            status = self._status(request, signers)
            if call.request != request or status.state != "approved":
                raise AirlockError(f"request {request.id} or its approvals changed while it waited")
            spent = Spent(call, status.approvals, time.time())
            self._close(request.id, "sent")
            self._sent.add(request.id)
            self._leave_receipt(call, spent.approvals, "unknown", "mcp_call_sent", spent.time)
            shutil.rmtree(requests_folder() / request.id, ignore_errors=True)
        return spent

    def finish(self, spent: Spent, outcome: Outcome, reply: bytes | None) -> None:
        request = spent.call.request
        head = log_event(self._log, "mcp_call_finished", **about(request), outcome=outcome)
        with using("the receipt"):
            folder = receipts_folder() / request.id
            write_receipt(folder, spent.call, spent.approvals, outcome, head, decided=spent.time, reply=reply)

    # The files.

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with using("the airlock's queue"):
            for folder in (requests_folder(), closed_folder(), receipts_folder()):
                make_private_folder(folder)
            with exclusive(requests_folder()):
                yield

    def _is_repeat(self, request: ApprovalRequest, key: str, description: bytes) -> bool:
        """Whether a call may join the request. Anyone can write one, so it must show the same description too."""
        is_as_shown = request.description == digest_bytes(description) or self._closure(request.id) == "denied"
        return is_as_shown and repeat_key(self._call(request.id, may_be_denied=True).params) == key

    def _add(self, subject: Subject, params: JsonObject, key: str, description: bytes) -> ApprovalRequest:
        payload, now = payload_file(params, os.urandom(16).hex()), int(time.time())
        digests = digest_bytes(payload), digest_bytes(description)
        request = ApprovalRequest(os.urandom(6).hex(), subject, *digests, os.urandom(16).hex(), now, now + LIFETIME)
        log_event(self._log, "mcp_call_held", **about(request), needs=subject.needs)
        files = {REQUEST_FILE: request.encoded(), PAYLOAD_FILE: payload, DESCRIPTION_FILE: description}
        with _new_folder(requests_folder() / request.id) as folder:
            for name, data in {**files, _REPEAT_FILE: key.encode()}.items():
                replace_file(folder / name, data, private=True, durable=False)
            # `created` is in whole seconds, and the time that the system gives a file may be coarse too.
            self._arrived = max(time.time_ns(), self._arrived + 1000)
            with contextlib.suppress(OSError):
                os.utime(folder / REQUEST_FILE, ns=(self._arrived, self._arrived))
        return request

    def _leave_receipt(
        self, call: HeldCall, approvals: dict[str, bytes], outcome: Outcome, event: str, now: float
    ) -> None:
        head = log_event(self._log, event, **about(call.request), signers=sorted(approvals))
        files = {REQUEST_FILE: call.request.encoded(), PAYLOAD_FILE: call.payload}
        with _new_folder(receipts_folder() / call.request.id) as folder:
            for name, data in (files | {f"approval-{name}.sig": each for name, each in approvals.items()}).items():
                replace_file(folder / name, data, private=True)
            write_receipt(folder, call, approvals, outcome, head, decided=now)
        flush_names(receipts_folder())

    def _close(self, request_id: str, closure: Closure) -> None:
        path = closed_folder() / request_id
        try:
            replace_file(path, closure.encode(), private=True)
        except OSError:
            if closure == "sent":
                raise
            _close_without_room(request_id, closure)
        native.flush_folder(closed_folder())
        with contextlib.suppress(OSError):
            os.utime(requests_folder() / request_id)  # Waiting guards watch this folder.

    def _closure(self, request_id: str) -> Closure | None:
        try:
            text = native.when_free((closed_folder() / request_id).read_bytes).decode(errors="replace")
        except FileNotFoundError:
            return "sent" if request_id in self._sent or (receipts_folder() / request_id).exists() else None
        if not text:
            return "denied"  # On a full disk.
        return cast(Closure, text) if text in _WHY_CLOSED else "void"

    def _refuse_if_closed(self, request_id: str, *, may_be_denied: bool) -> None:
        if not ID.fullmatch(request_id):
            raise AirlockError("that is not a request's id", "`mcplock airlock list` shows the open ones")
        closure = self._closure(request_id)
        if closure and not (closure == "denied" and may_be_denied and (requests_folder() / request_id).exists()):
            raise AirlockError(
                f"request {request_id} {_WHY_CLOSED[closure]}", "a repeat of the call makes a new request"
            )

    def _read(self, request_id: str, name: str) -> bytes:
        try:
            path = requests_folder() / request_id / name
            if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would wait for ever.
                raise FileNotFoundError
            with native.when_free(lambda: open(path, "rb")) as file:
                return file.read(LARGEST_PART)
        except (FileNotFoundError, NotADirectoryError):
            if (requests_folder() / request_id).exists():
                raise AirlockError(f"the request is damaged: it has no {name}") from None
            hint = "it may have expired; `mcplock airlock list` shows the open ones"
            raise AirlockError(f"there is no request {request_id}", hint) from None

    def _request(self, request_id: str) -> ApprovalRequest:
        request = ApprovalRequest.decoded(self._read(request_id, REQUEST_FILE))
        if request.id != request_id:
            raise AirlockError("the request is damaged: it has another request's id")
        if request.has_expired(time.time()) and self._closure(request_id) != "denied":  # A denial has its own time.
            raise AirlockError(f"request {request_id} has expired", "a repeat of the call makes a new request")
        return request

    def _call(self, request_id: str, *, may_be_denied: bool = False) -> HeldCall:
        self._refuse_if_closed(request_id, may_be_denied=may_be_denied)
        request = self._request(request_id).encoded()
        return HeldCall.checked(request, self._read(request_id, PAYLOAD_FILE), self._read(request_id, DESCRIPTION_FILE))

    def _status(self, request: ApprovalRequest, signers: Sequence[Signer]) -> OpenRequest:
        signed: dict[Signer, bytes] = {}
        rejected = []
        for name in sorted(filter(_APPROVAL_FILE.fullmatch, os.listdir(requests_folder() / request.id))):
            try:
                signature = Signature.read(self._read(request.id, name))
                signed[signer_of(signature, request.encoded(), APPROVAL, signers)] = signature.armoured
            except AirlockError as error:
                rejected.append(f"{name}: {error.message}")
        people = people_among(signed, signers) if signed else []
        approvals = {signer.name: signature for signer, signature in signed.items() if signer.name in people}
        return OpenRequest(request, approvals, self._closure(request.id) == "denied", tuple(rejected))

    def _remove_old(self) -> list[str]:
        """Remove what has expired, with its payload. Returns the ids that are left. Needs the lock."""
        now, left = time.time(), []
        closed, earlier, self._seen = set(os.listdir(closed_folder())), self._seen, {}
        for entry in os.scandir(requests_folder()):
            if (seen := earlier.get(entry.name)) and entry.name not in closed and not seen[0].has_expired(now):
                self._seen[entry.name] = seen
                left.append(entry.name)
            elif ID.fullmatch(entry.name) and not self._is_over(entry, now):
                with contextlib.suppress(AirlockError):
                    key = self._read(entry.name, _REPEAT_FILE).decode(errors="replace")
                    self._seen[entry.name] = self._request(entry.name), key
                left.append(entry.name)
            else:
                shutil.rmtree(entry.path, ignore_errors=True)
        for entry in os.scandir(closed_folder()):
            if now - entry.stat().st_mtime > _CLOSURE_LASTS:
                os.unlink(entry.path)
        return sorted(left)

    def _is_over(self, entry: os.DirEntry[str], now: float) -> bool:
        if closure := self._closure(entry.name):
            return closure != "denied" or now - (closed_folder() / entry.name).stat().st_mtime > DENIAL_LASTS
        try:
            return ApprovalRequest.decoded(self._read(entry.name, REQUEST_FILE)).has_expired(now)
        except AirlockError:
            return now - entry.stat().st_mtime > LIFETIME


@contextlib.contextmanager
def _new_folder(folder: Path) -> Iterator[Path]:
    """Yields a folder to fill.

    It appears whole or not at all. What a crash leaves is among the requests, and is removed with the expired.
    """
    temporary = requests_folder() / f".{folder.name}.tmp"
    shutil.rmtree(temporary, ignore_errors=True)
    temporary.mkdir(mode=0o700)
    try:
        yield temporary
        native.when_free(lambda: temporary.rename(folder))
    except BaseException:
        shutil.rmtree(temporary, ignore_errors=True)
        raise


def _close_without_room(request_id: str, closure: Closure) -> None:
    """Closes a request on a full disk.

    An empty file stands for a denial. Failing that, a file of the request's own will do: other text voids it.
    """
    path = closed_folder() / request_id
    if closure == "denied":
        with contextlib.suppress(OSError):
            make_empty_file(path, is_vital=False)
            return
    native.replace(requests_folder() / request_id / REQUEST_FILE, path)
    os.utime(path)


def _arrival(request_id: str) -> int:
    try:
        return (requests_folder() / request_id / REQUEST_FILE).stat().st_mtime_ns
    except OSError:
        return 0


def refuse_if_frozen() -> None:
    if is_frozen():
        raise AirlockError("calls are frozen on this machine", "`mcplock freeze --undo` lifts that")


def _refuse_if_unsatisfiable(needs: int) -> None:
    enrolled = len(approvers(enrolled_signers()))
    if enrolled < needs:
        lack = (
            "it needs two different people, and only one is enrolled"
            if enrolled
            else "nobody is enrolled to approve it"
        )
        if administrator_lists():
            raise AirlockError(f"{lack}. Only an administrator can enrol a person; `mcplock signers list` says where")
        way = "`mcplock signers add NAME KEY.pub`, or with a passkey in `mcplock station`"
        raise AirlockError(f"{lack}. A person can enrol with {way}")
