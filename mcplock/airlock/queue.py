"""The requests on disk: one folder each, shared by all of this user's guards and commands.

Invariants:
- Whatever changes a request does so under one cross-process lock.
- A request is closed by a file in `closed/`, which reaches the disk before its call is sent and outlasts its expiry.
  So an approval is spent once, even if the request's folder is put back.
- Each use checks the files again. Signatures are verified whenever they are counted.
"""

import contextlib
import functools
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, cast

from mcplock.airlock import grant_files, presence, retention
from mcplock.airlock.folders import (
    LARGEST_PART,
    PAYLOAD_FILE,
    REQUEST_FILE,
    closed_folder,
    grants_folder,
    receipts_folder,
    requests_folder,
    using,
)
from mcplock.airlock.freeze import is_frozen
from mcplock.airlock.grant import Grant
from mcplock.airlock.grant_files import SignedGrant, open_grants
from mcplock.airlock.payload import payload_file, repeat_key
from mcplock.airlock.receipts import Decision, Outcome, about, guard_key, log_event, log_head, write_receipt
from mcplock.airlock.request import ID, LIFETIME, ApprovalRequest, HeldCall, Subject, written_time
from mcplock.audit.log import Link
from mcplock.audit.warnings import warn_once
from mcplock.core.digests import digest_bytes
from mcplock.core.errors import AirlockError, McplockError
from mcplock.core.jsontext import JsonObject
from mcplock.signing.enrolled import administrator_lists, enrolled_signers
from mcplock.signing.signers import APPROVAL, GRANT, Signer, approvers, people_among, signer_of
from mcplock.signing.sshsig import Signature
from mcplock.signing.unattended import known_unattended
from mcplock.store.reserve import make_empty_file
from mcplock.system import native
from mcplock.system.files import exclusive, flush_names, is_present, make_private_folder, replace_file

MOST_OPEN = 100
DENIAL_LASTS = 15 * 60
DESCRIPTION_FILE = "description.txt"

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
    # If a grant approves it, `approvals` has the signature of that.
    grant: Grant | None = None

    @property
    def state(self) -> Literal["pending", "approved", "denied"]:
        return (
            "denied" if self.denied else "approved" if len(self.approvals) >= self.request.subject.needs else "pending"
        )

    @property
    def is_awaited(self) -> bool | None:
        """Whether a client still waits for the call. None if its guard is too old to say."""
        return presence.is_in_hand(self.request.id) if self.request.subject.origin else None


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
            grants = open_grants(signers)
            for request_id in self._remove_old():
                try:
                    found.append(self._status(self._request(request_id), signers, grants))
                except AirlockError as fault:
                    faults.append(
                        AirlockError(f"request {request_id}: {fault.message}", "it cannot run, and will be removed")
                    )
            found.sort(key=lambda each: (each.request.created, _arrival(each.request.id)))
        return found, faults

    def open_grants(self) -> list[SignedGrant]:
        with using("the grants"):
            return open_grants(enrolled_signers()) if is_present(grants_folder()) else []

    def get(self, request_id: str) -> tuple[HeldCall, OpenRequest]:
        """Reads a request with its call. Raises `AirlockError` if it is damaged, or neither open nor lately denied."""
        with using("the airlock's queue"):
            call = self._call(request_id, may_be_denied=True)
            return call, self._status(call.request, enrolled_signers(), self.open_grants())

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

    def grant(self, grant: Grant, signature: Signature) -> Signer:
        """Keeps a grant if its signature is valid. The calls that wait for it then run."""
        signers = enrolled_signers()
        with self._locked():
            refuse_if_frozen()
            request = self._call(grant.id).request
            if grant != Grant.starting_with(request, grant.created, grant.expires - grant.created):
                raise AirlockError(f"request {grant.id} was changed after it was shown")
            if not grant.is_open(time.time()) or grant_files.has_ended(grant.id):
                raise AirlockError(f"grant {grant.id} is over", "approve this call alone, and grant the next")
            signer = signer_of(signature, grant.encoded(), GRANT, signers)
            until = written_time(grant.expires)
            log_event(self._log, "grant_opened", **_about_grant(grant), signer=signer.name, expires=until)
            grant_files.store_grant(grant, signature)
            for request_id in self._remove_old():
                _wake_guards(request_id)
        return signer

    def end_grants(self, cause: str, chosen: Callable[[Grant], bool] = lambda grant: True) -> list[Grant]:
        """Ends the chosen grants, and returns those that were open. Like a denial, it needs no key and no room."""
        if not is_present(grants_folder()):
            return []
        with self._locked():
            grants = [grant for grant, _ in grant_files.stored_grants().values() if chosen(grant)]
            for grant in grants:
                grant_files.end_grant(grant)
        ended = [grant for grant in grants if not grant.has_expired(time.time())]
        for grant in ended:
            try:
                log_event(self._log, "grant_ended", **_about_grant(grant), cause=cause)
            except McplockError as fault:
                warn_once(grant.id, f"grant {grant.id} has ended, but that is not in the log: {fault.message}")
        return ended

    def end_unsigned_grants(self) -> None:
        """Ends those that no present signer has signed, so that enrolling a key again brings none back."""
        signed = functools.cache(self.open_grants)  # Verified once, and under the lock that `end_grants` takes.
        self.end_grants("signer", lambda grant: all(each.grant != grant for each in signed()))

    def refuse(self, some_id: str) -> tuple[ApprovalRequest | None, Grant | None]:
        """Denies the request and ends the grant of that id. Raises `AirlockError` if neither is open."""
        grant = next(iter(self.end_grants("denied", lambda grant: grant.id == some_id)), None)
        try:
            return self.deny(some_id), grant
        except AirlockError:
            if grant is None and ID.fullmatch(some_id) and grant_files.has_ended(some_id):
                raise AirlockError(
                    f"grant {some_id} has ended already", "`mcplock airlock list` shows the open ones"
                ) from None
            if grant is None:
                raise
            return None, grant

    def deny(self, request_id: str) -> ApprovalRequest:
        """Refuses a request. That needs no key, no readable signers file and no room: saying no must always work."""
        with self._locked():
            call = self._call(request_id)
            self._close(request_id, "denied")
            decision = Decision(call, {}, time.time())
            with contextlib.suppress(McplockError):
                signers = enrolled_signers()
                decision = _decision(call, self._status(call.request, signers), signers)
            try:
                with using("the receipt's folder"):
                    head = self._log_decision("mcp_call_denied", decision)
                    retention.forget_at_expiry(call.request)
                    _leave_receipt(decision, "denied", head)
            except AirlockError as fault:
                warn_once(request_id, f"request {request_id} is denied, but has no receipt: {fault.message}")
        return call.request

    def void_all(self) -> int:
        """Closes every grant and open request, so that no signature made so far can be used. Counts the requests."""
        self.end_grants("freeze")
        if not is_present(requests_folder()):
            return 0
        with self._locked():
            voided = [request_id for request_id in self._remove_old() if self.closure(request_id) is None]
            for request_id in voided:
                self._close(request_id, "void")
                shutil.rmtree(requests_folder() / request_id, ignore_errors=True)
        return len(voided)

    def tidy(self) -> None:
        """Removes what has expired. Whatever lists or adds requests does so too."""
        if is_present(requests_folder()):
            with contextlib.suppress(McplockError), self._locked():
                self._remove_old()

    # For guards.

    def hold(self, subject: Subject, params: JsonObject, description: str) -> tuple[ApprovalRequest, bool]:
        """The request for this call, and whether it is new. Raises `AirlockError` if there can be none."""
        _refuse_if_unsatisfiable(subject.needs)
        key, shown = repeat_key(params), description.encode(errors="replace")
        with self._locked():
            refuse_if_frozen()
            open_count = 0
            left, closed = self._remove_old(), set(os.listdir(closed_folder()))
            grant = next((each.grant for each in self.open_grants() if each.grant.covers(subject, time.time())), None)
            for request_id in filter(self._seen.__contains__, left):  # A damaged one is as if it were not there.
                seen, seen_key = self._seen[request_id]
                with contextlib.suppress(AirlockError):
                    if seen_key == key and _may_join(subject, seen, grant, is_denied=request_id in closed):
                        request = self._request(request_id)
                        if request.subject == seen.subject and self._is_repeat(request, key, shown):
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
                return self._status(request, enrolled_signers(), self.open_grants())
            finally:  # Last, since without the lock its files may have gone because another guard has just sent it.
                self._refuse_if_closed(request.id, may_be_denied=True)

    def spend(self, request: ApprovalRequest) -> Decision:
        """Use up the approvals, and record the call as sent. Raises `AirlockError` unless it may be sent."""
        signers = enrolled_signers()
        guard_key()  # Before anything is used up, in case it cannot be had.
        with self._locked():
            refuse_if_frozen()
            call = self._call(request.id)
            now = time.time()
            status = self._status(request, signers, open_grants(signers), now)
            if call.request != request or status.state != "approved":
                raise AirlockError(f"request {request.id} or its approvals changed while it waited")
            decision, head = _decision(call, status, signers)._replace(time=now), log_head(self._log)
            self._close(request.id, "sent")
            self._sent.add(request.id)
            try:
                _leave_receipt(decision, "unknown", head)
                self._log_decision("mcp_call_sent", decision)  # Last, so that nothing here can make it untrue.
            except (OSError, McplockError):
                with contextlib.suppress(OSError, McplockError):
                    write_receipt(receipts_folder() / request.id, decision, "not-sent", head)
                with contextlib.suppress(McplockError):
                    log_event(self._log, "mcp_call_finished", **about(request), outcome="not-sent")
                raise
            finally:
                shutil.rmtree(requests_folder() / request.id, ignore_errors=True)
        return decision

    def finish(self, decision: Decision, outcome: Outcome, reply: bytes | None) -> None:
        request = decision.call.request
        head = log_event(self._log, "mcp_call_finished", **about(request), outcome=outcome)
        with using("the receipt"):
            write_receipt(receipts_folder() / request.id, decision, outcome, head, reply)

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
        if self.closure(request.id) == "denied":
            return True  # Its payload may be gone, and joining it sends nothing.
        return request.description == digest_bytes(description) and repeat_key(self._call(request.id).params) == key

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

    def _log_decision(self, event: str, decision: Decision) -> Link | None:
        granted = {"grant": decision.grant.id} if decision.grant else {}
        return log_event(
            self._log, event, **about(decision.call.request), signers=sorted(decision.approvals), **granted
        )

    def _close(self, request_id: str, closure: Closure) -> None:
        path = closed_folder() / request_id
        try:
            replace_file(path, closure.encode(), private=True)
        except OSError:
            if closure == "sent":
                raise
            _close_without_room(request_id, closure)
        native.flush_folder(closed_folder())
        _wake_guards(request_id)

    def closure(self, request_id: str) -> Closure | None:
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
        closure = self.closure(request_id)
        if closure == "denied" and (requests_folder() / request_id).exists():
            if not may_be_denied:
                hint = f"repeats are refused for {DENIAL_LASTS // 60} minutes from then, and later make a new request"
                raise AirlockError(f"request {request_id} was denied already", hint)
        elif closure == "sent":
            raise AirlockError(
                f"request {request_id} {_WHY_CLOSED[closure]}", "`mcplock receipts list` shows how it ended"
            )
        elif closure:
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
        if request.has_expired(time.time()) and self.closure(request_id) != "denied":  # A denial has its own time.
            raise AirlockError(f"request {request_id} has expired", "a repeat of the call makes a new request")
        return request

    def _call(self, request_id: str, *, may_be_denied: bool = False) -> HeldCall:
        self._refuse_if_closed(request_id, may_be_denied=may_be_denied)
        request = self._request(request_id).encoded()
        if self.closure(request_id) and not is_present(requests_folder() / request_id / PAYLOAD_FILE):
            raise AirlockError(f"request {request_id} was denied, and its payload has been removed")
        return HeldCall.checked(request, self._read(request_id, PAYLOAD_FILE), self._read(request_id, DESCRIPTION_FILE))

    def _status(
        self,
        request: ApprovalRequest,
        signers: Sequence[Signer],
        grants: Sequence[SignedGrant] = (),
        now: float | None = None,
    ) -> OpenRequest:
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
        status = OpenRequest(request, approvals, self.closure(request.id) == "denied", tuple(rejected))
        for each in grants if status.state == "pending" else ():
            if each.grant.covers(request.subject, now or time.time()):
                return status._replace(approvals={each.signer: each.signature}, grant=each.grant)
        return status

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
        grant_files.remove_expired_grants(now)
        retention.forget_expired(now)
        return sorted(left)

    def _is_over(self, entry: os.DirEntry[str], now: float) -> bool:
        if closure := self.closure(entry.name):
            return closure != "denied" or now - (closed_folder() / entry.name).stat().st_mtime > DENIAL_LASTS
        try:
            return ApprovalRequest.decoded(self._read(entry.name, REQUEST_FILE)).has_expired(now)
        except AirlockError:
            return now - entry.stat().st_mtime > LIFETIME


def _may_join(subject: Subject, request: ApprovalRequest, grant: Grant | None, *, is_denied: bool) -> bool:
    """Whether a call with the request's payload is a repeat of it. `grant` is the one that covers the call."""
    if grant and is_denied:  # Otherwise the grant would let another client run it unasked.
        return request.subject.is_same_for_a_grant(subject)
    if grant and request.id != grant.id and request.created >= grant.created:
        return False  # Under a grant nobody is told to repeat a call, so an equal one is meant to run too.
    return request.subject == subject


def _decision(call: HeldCall, status: OpenRequest, signers: Sequence[Signer]) -> Decision:
    keys = {name: Signature.read(signature).key for name, signature in status.approvals.items()}
    unattended = known_unattended([each for each in signers if each.key in keys.values()])
    return Decision(
        call, status.approvals, time.time(), status.grant, [name for name in keys if keys[name] in unattended]
    )


def _about_grant(grant: Grant) -> JsonObject:
    subject = grant.subject
    return {"server": subject.server, "tool": subject.tool, "toolDigest": subject.tool_digest, "grant": grant.id}


def _leave_receipt(decision: Decision, outcome: Outcome, head: Link | None) -> None:
    with _new_folder(receipts_folder() / decision.call.request.id) as folder:
        for name, data in decision.files().items():
            replace_file(folder / name, data, private=True)
        write_receipt(folder, decision, outcome, head)
    flush_names(receipts_folder())


def _wake_guards(request_id: str) -> None:
    """Touches a request's folder, which the guards that wait for it watch."""
    with contextlib.suppress(OSError):
        os.utime(requests_folder() / request_id)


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
