"""What the page can ask for. Every value in a reply is escaped text, so no number passes through JavaScript's."""

import base64
import contextlib
import hashlib
import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import NamedTuple

from mcplock.airlock import control
from mcplock.airlock.archive import past_receipts, stored_receipt
from mcplock.airlock.folders import receipts_folder, using
from mcplock.airlock.freeze import freeze_in_force
from mcplock.airlock.grant import Grant
from mcplock.airlock.grant_files import SignedGrant
from mcplock.airlock.queue import OpenRequest, Queue
from mcplock.airlock.request import ID, Origin
from mcplock.core.errors import AirlockError, McplockError, UsageError
from mcplock.core.escaping import has_hidden, visible
from mcplock.core.jsontext import Json, JsonObject, Number, encode_exact
from mcplock.signing import sshsig
from mcplock.signing.enrolled import administrator_lists, enrolled_signers
from mcplock.signing.own_keys import enrolled_key, path_word
from mcplock.signing.signers import APPROVAL, GRANT, GUARD, Signer
from mcplock.signing.sshsig import Signature
from mcplock.station import passkeys
from mcplock.system.files import is_present, make_private_folder, replace_file
from mcplock.system.folders import airlock_folder

_PATIENCE = 600
_MOST_RECEIPTS = 200
_USUAL_GRANTS = (5 * 60, 15 * 60, 3600)
# Rows and escapes that a page can draw quickly. What is over that is shown as compact JSON, and never left out.
MOST_ELEMENTS = 3000
# A longer list would push what follows it far out of sight.
LONGEST_LIST = 100
# Further in, no room is left for a value.
DEEPEST = 8

_NOT_PLAIN = re.compile(r"[^ -~]")


class Question(NamedTuple):
    ticket: str
    statement: bytes
    namespace: str
    answers: SimpleQueue[Signature | None]
    ended: Future[None]


class Changes:
    """Runs a change that may ask for a signature half-way, across two requests from the page.

    One waits at a time, on a thread of its own. Its statement can be answered once.
    """

    def __init__(self) -> None:
        self._waiting: Question | None = None
        self._lock = threading.Lock()

    def begin(self, change: Callable[[control.Sign], object]) -> Question | None:
        """Starts a change, and returns what must be signed. None if the change was made without a signature."""
        answers, ended = SimpleQueue[Signature | None](), Future[None]()
        questions: SimpleQueue[Question | None] = SimpleQueue()

        def sign(statement: bytes, namespace: str) -> Signature:
            questions.put(Question(os.urandom(16).hex(), statement, namespace, answers, ended))
            with contextlib.suppress(Empty):
                if signature := answers.get(timeout=_PATIENCE):
                    return signature
            raise _too_late()

        def work() -> None:
            try:
                change(sign)
                ended.set_result(None)
            except Exception as fault:
                ended.set_exception(fault)
            questions.put(None)

        threading.Thread(target=work, daemon=True).start()
        if (question := questions.get()) is None:
            return ended.result()
        with self._lock:
            if self._waiting:
                self._waiting.answers.put(None)
            self._waiting = question
        return question

    def finish(self, ticket: str, sign: control.Sign) -> None:
        """Completes a change with its signature. If `sign` raises, the change goes on waiting."""
        with self._lock:
            if (question := self._waiting) is None or question.ticket != ticket:
                raise _too_late()
            question.answers.put(sign(question.statement, question.namespace))
            self._waiting = None
        question.ended.result()


def _too_late() -> AirlockError:
    return AirlockError("that change no longer waits for a signature", "start it again")


class Actions:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._queue = Queue()
        self._changes = Changes()

    def state(self, given: JsonObject) -> JsonObject:
        """Gives the page's state, without `requests` if they cannot be read: it must still be able to freeze."""
        freeze = freeze_in_force()
        frozen = {"frozen": bool(freeze), "frozenCalls": freeze}
        try:
            requests, faults = self._queue.open_requests()
            grants = list(map(_grant, self._queue.open_grants()))
            signers = [_signer(each) for each in enrolled_signers() if each.name != GUARD]
            lists = [visible(str(path)) for path in administrator_lists()]
        except McplockError as fault:
            return {**frozen, "faults": [explained(fault)]}
        listed = {"requests": list(map(_summary, requests)), "signers": signers, "administratorLists": lists}
        return {**frozen, "faults": list(map(explained, faults)), "grants": grants, **listed}

    def request(self, given: JsonObject) -> JsonObject:
        """The challenge comes from the same reading as what is shown, so a signature fits nothing else."""
        call, status = self._queue.get(_text(given, "id"))
        return {
            **_summary(status._replace(request=call.request)),
            "description": Drawing().node(call.description) if call.description else None,
            "payload": sections(call.params),
            "rawPayload": _raw(call.payload),
            "rawRequest": _raw(call.request.encoded()),
            "challenge": passkeys.challenge(call.request.encoded(), APPROVAL),
            "grantLengths": _grant_lengths(call.request.subject.max_grant),
        }

    def terms(self, given: JsonObject) -> JsonObject:
        """Drafts a grant that starts now, for the request whose challenge the page got with what it shows."""
        request = self._queue.get(_text(given, "id"))[0].request
        if _text(given, "shown") != passkeys.challenge(request.encoded(), APPROVAL):
            raise AirlockError(f"request {request.id} was changed after it was shown")
        grant = Grant.starting_with(request, int(time.time()), _number(given, "seconds"))
        return {"created": grant.created, "challenge": passkeys.challenge(grant.encoded(), GRANT)}

    def grant(self, given: JsonObject) -> JsonObject:
        request = self._queue.get(_text(given, "id"))[0].request
        grant = Grant.starting_with(request, _number(given, "created"), _number(given, "seconds"))
        signer = self._queue.grant(grant, self._signature(given, grant.encoded(), GRANT))
        return _summary(OpenRequest(request, {signer.name: b""}, grant=grant))

    def receipts(self, given: JsonObject) -> JsonObject:
        receipts, faults = past_receipts(_MOST_RECEIPTS)
        listed = [
            {"server": visible(each.server), "tool": visible(each.tool), "approvals": sorted(each.approvals)}
            | {"id": each.id, "outcome": each.outcome, "time": each.decided}
            | {"origin": _origin(each.origin), "grant": each.grant, "unattended": each.unattended}
            for each in receipts
        ]
        more = len(receipts) + len(faults) == _MOST_RECEIPTS
        return {"receipts": listed, "more": more, "faults": list(map(explained, faults))}

    def outcome(self, given: JsonObject) -> JsonObject:
        """Says what became of a closed request. One that expired or was voided has no receipt."""
        request_id = _text(given, "id")
        if not ID.fullmatch(request_id) or not is_present(receipts_folder() / request_id):
            return {"outcome": None}
        try:
            return {"outcome": stored_receipt(request_id)[0].outcome}
        except AirlockError:
            return {"outcome": "unreadable"}

    def approve(self, given: JsonObject) -> JsonObject:
        request = self._queue.get(_text(given, "id"))[0].request
        return _summary(self._queue.approve(request.id, self._signature(given, request.encoded(), APPROVAL))[1])

    def deny(self, given: JsonObject) -> JsonObject:
        self._queue.refuse(_text(given, "id"))
        return {}

    def freeze(self, given: JsonObject) -> JsonObject:
        return {"voided": control.freeze()}

    def thaw(self, given: JsonObject) -> JsonObject:
        return _asked(self._changes.begin(control.thaw))

    def enrol(self, given: JsonObject) -> JsonObject:
        name, key = _text(given, "name"), passkeys.ssh_key(_bytes(given, "publicKey"))
        comment = passkeys.ID_PREFIX + passkeys.encoded(_bytes(given, "credential"))
        if administrator_lists():  # Only a browser can make a passkey, so its line is handed over.
            return {"line": control.line_for(name, key, comment).strip(), "fingerprint": Signer(name, key).fingerprint}
        question = self._changes.begin(lambda sign: control.add_signer(name, key, sign, comment=comment))
        return _asked(question) | (_for_the_terminal(name, key, comment) if question else {})

    def confirm(self, given: JsonObject) -> JsonObject:
        self._changes.finish(_text(given, "ticket"), lambda *signed: self._signature(given, *signed))
        return {}

    def _signature(self, given: JsonObject, message: bytes, namespace: str) -> Signature:
        fields = (_bytes(given, key) for key in ("credential", "authenticatorData", "clientData", "signature"))
        signers = enrolled_signers()
        return passkeys.signature_of(passkeys.Assertion(*fields), message, namespace, signers, self._origin)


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
        "approvals": sorted(status.approvals),
        "rejected": list(map(visible, status.rejected)),
        "origin": _origin(subject.origin),
        "grant": status.grant and status.grant.id,
    }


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


def _signer(signer: Signer) -> JsonObject:
    return {
        "name": signer.name,
        "fingerprint": signer.fingerprint,
        "passkey": sshsig.is_passkey(signer.key),
        "credential": passkeys.credential_of(signer),
    }


def _raw(data: bytes) -> JsonObject:
    """Shows a file's bytes. A guard writes printable ASCII, but a file in the queue could be anyone's work."""
    text = data.decode(errors="backslashreplace").removesuffix("\n")
    if not (text.isascii() and text.replace("\n", "").isprintable()):
        text = "\n".join(map(visible, text.split("\n")))
    return {"kind": "raw", "parts": [text]}


def _asked(question: Question | None) -> JsonObject:
    if question is None:
        return {}
    return {"ticket": question.ticket, "challenge": passkeys.challenge(question.statement, question.namespace)}


def _for_the_terminal(name: str, key: bytes, comment: str) -> JsonObject:
    """Prepares an enrolment for a signer who has only an SSH key. The file that it names gives no authority."""
    line = f"{sshsig.PASSKEY_TYPE} {passkeys.encoded(key)} {comment}"
    path = airlock_folder() / "passkeys" / f"{name}-{hashlib.sha256(key).hexdigest()[:8]}.pub"
    with using("the new passkey's file"):
        make_private_folder(path.parent)
        replace_file(path, line.encode() + b"\n", private=True)
    ssh_key = enrolled_key([each.key for each in enrolled_signers()]) or "YOUR_SSH_KEY"
    command = f"mcplock signers add {name} {path_word(str(path))} --key {ssh_key}"
    return {"publicKey": line, "fingerprint": Signer(name, key).fingerprint, "command": visible(command)}


def _text(given: JsonObject, key: str) -> str:
    if not isinstance(value := given.get(key), str):
        raise UsageError(f"`{key}` must be a string", "reload the page")
    return value


def _number(given: JsonObject, key: str) -> int:
    if type(value := given.get(key)) is not int or not 0 < value < 2**33:
        raise UsageError(f"`{key}` must be a number of seconds", "reload the page")
    return value


def _bytes(given: JsonObject, key: str) -> bytes:
    try:
        if data := base64.b64decode(_text(given, key), validate=True):
            return data
    except ValueError:
        pass
    raise UsageError(f"`{key}` must be base64", "reload the page")


def sections(params: JsonObject) -> JsonObject:
    """Splits a payload into `arguments`, `_meta` and `other`. The tool's name is the page's heading."""
    drawing = Drawing()
    shown: JsonObject = {key: drawing.node(params[key]) for key in ("arguments", "_meta") if key in params}
    other = {key: value for key, value in params.items() if key not in ("name", "arguments", "_meta")}
    return {**shown, "other": drawing.node(other)} if other else shown


class Drawing:
    def __init__(self) -> None:
        self._left = MOST_ELEMENTS

    def node(self, value: Json, depth: int = 0) -> JsonObject:
        if isinstance(value, dict) and value and depth < DEEPEST and self._take(len(value)):
            rows = [[self.node(key), self.node(each, depth + 1)] for key, each in value.items()]
            return {"kind": "object", "rows": rows}
        if isinstance(value, list) and 0 < len(value) <= LONGEST_LIST and depth < DEEPEST and self._take(len(value)):
            return {"kind": "list", "items": [self.node(each, depth + 1) for each in value]}
        if isinstance(value, str) and not isinstance(value, Number) and (parts := self._parts(value)):
            return {"kind": "string", "parts": parts}
        is_literal = isinstance(value, Number) or not (value and isinstance(value, dict | list | str))
        return {"kind": "literal" if is_literal else "json", "parts": [encode_exact(value).decode()]}

    def _parts(self, value: str) -> list[str] | None:
        """Plain text and escapes in turn. None if there are too many escapes."""
        parts, start = [], 0
        for found in _NOT_PLAIN.finditer(value) if has_hidden(value) else ():
            if has_hidden(found[0]):
                parts += [value[start : found.start()], visible(found[0])]
                start = found.end()
                if len(parts) > 2 * self._left:
                    return None
        self._take(len(parts) // 2)
        return [*parts, value[start:]]

    def _take(self, count: int) -> bool:
        if fits := count <= self._left:
            self._left -= count
        return fits
