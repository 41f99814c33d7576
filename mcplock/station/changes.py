"""What the page can ask for that needs a present signer: who the signers are, and lifting a freeze or revocation."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import NamedTuple

from mcplock.admission.revocations import read_revocations
from mcplock.airlock import asking, candidates, control
from mcplock.core.errors import AirlockError
from mcplock.core.escaping import visible
from mcplock.core.jsontext import JsonObject, parse_exact
from mcplock.signing import sshsig
from mcplock.signing.enrolled import administrator_lists, enrolled_signers
from mcplock.signing.keygen import signs_unasked
from mcplock.signing.own_keys import enrolled_key, path_word
from mcplock.signing.signers import GUARD, LOCK, Signer, signer_of
from mcplock.signing.sshsig import Signature
from mcplock.signing.unattended import known_unattended
from mcplock.station import passkeys, revoked, statements
from mcplock.station.drawing import Drawing
from mcplock.station.fields import bytes_in, signature_in, text_in

_PATIENCE = 600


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


class SignerActions:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._changes = Changes()

    def thaw(self, given: JsonObject) -> JsonObject:
        return _asked(self._changes.begin(control.thaw))

    def unrevoke(self, given: JsonObject) -> JsonObject:
        """Lifts the revocation that the page lists under that name. The empty one stands for all servers."""
        name = text_in(given, "server")
        ids = [each for each in read_revocations().servers if visible(each) == name]
        if name and not ids:
            raise AirlockError("that server is no longer revoked")
        return _asked(self._changes.begin(lambda sign: revoked.lift(ids, sign)))

    def remove(self, given: JsonObject) -> JsonObject:
        name = text_in(given, "name")
        return _asked(self._changes.begin(lambda sign: control.remove_signer(name, sign)))

    def enrol(self, given: JsonObject) -> JsonObject:
        """Proposes a key to the present signers. The first is enrolled at once."""
        new, signers = _new_signer(given), enrolled_signers()
        line = control.line_for(new.name, new.key, new.comment).strip()
        if administrator_lists():  # Only a browser can make a passkey, so its line is handed over.
            return {"line": line, "fingerprint": new.fingerprint}
        if any((each.name, each.key) == (new.name, new.key) for each in signers):
            raise AirlockError(f"`{new.name}` is enrolled with that key already")
        candidates.propose(new)
        if not new.comment and signs_unasked(candidates.file_of(new), new.key):
            candidates.withdraw(new)
            raise AirlockError(
                "that key signs without asking, so an agent could approve its own calls with it",
                "give it a passphrase; or for automation, run `mcplock signers add --unattended` in a terminal",
            )
        if all(each.name == GUARD for each in signers):
            self._add(new)
        return {"fingerprint": new.fingerprint}

    def admit(self, given: JsonObject) -> JsonObject:
        return _asked(self._add(_candidate_named(given)))

    def discard(self, given: JsonObject) -> JsonObject:
        candidates.withdraw(_candidate_named(given))
        return {}

    def confirm(self, given: JsonObject) -> JsonObject:
        self._changes.finish(text_in(given, "ticket"), partial(signature_in, given, origin=self._origin))
        return {}

    def answer(self, given: JsonObject) -> JsonObject:
        """Hands a signature to the command that waits for it."""
        asked = _asked_by_command(given)
        signature = signature_in(given, asked.statement, asked.namespace, self._origin)
        signer_of(signature, asked.statement, asked.namespace, enrolled_signers())
        asking.answer(asked, signature)
        return {}

    def decline(self, given: JsonObject) -> JsonObject:
        asking.answer(_asked_by_command(given), None)
        return {}

    def _add(self, new: Signer) -> Question | None:
        comment = new.comment if passkeys.credential_of(new) else ""
        return self._changes.begin(lambda sign: control.add_signer(new.name, new.key, sign, comment=comment))


def signers_state() -> JsonObject:
    """Gives the signers, and all that waits for one of them."""
    signers, lists = [each for each in enrolled_signers() if each.name != GUARD], administrator_lists()
    enrolled, unattended = {(each.name, each.key) for each in signers}, known_unattended(signers)
    proposed = [] if lists else [each for each in candidates.proposed() if (each.name, each.key) not in enrolled]
    return {
        "signers": [_signer(each) | {"unattended": each.key in unattended} for each in signers],
        "administratorLists": [visible(str(path)) for path in lists],
        "candidates": [_candidate(each, signers) for each in proposed],
        "asked": [shown for each in asking.waiting() if (shown := _command(each, signers))],
    }


def _signer(signer: Signer) -> JsonObject:
    return {
        "name": signer.name,
        "person": signer.person,
        "fingerprint": signer.fingerprint,
        "passkey": sshsig.is_passkey(signer.key),
        "credential": passkeys.credential_of(signer),
    }


def _candidate(new: Signer, signers: Sequence[Signer]) -> JsonObject:
    """Describes a proposed key, with the command for a signer who has an SSH key."""
    keys = [each.key for each in signers if not sshsig.is_passkey(each.key)]
    file, key = path_word(str(candidates.file_of(new))), enrolled_key(keys) or "YOUR_SSH_KEY"
    command = visible(f"mcplock signers add {new.name} {file} --key {key}") if keys else None
    return _signer(new) | {"words": statements.enrolment(new.name, new.fingerprint, signers), "command": command}


def _command(asked: asking.Asked, signers: Sequence[Signer]) -> JsonObject | None:
    """The challenge comes from the same reading as the words, so a signature fits nothing else."""
    if not (words := statements.in_words(asked.namespace, asked.statement, signers)):
        return None
    entry = Drawing().node(parse_exact(asked.statement)["entry"]) if asked.namespace == LOCK else None
    challenge = passkeys.challenge(asked.statement, asked.namespace)
    return {"id": asked.id, "words": words, "entry": entry, "challenge": challenge}


def _new_signer(given: JsonObject) -> Signer:
    name = text_in(given, "name")
    if "sshKey" not in given:
        comment = passkeys.ID_PREFIX + passkeys.encoded(bytes_in(given, "credential"))
        return Signer(name, passkeys.ssh_key(bytes_in(given, "publicKey")), comment=comment)
    if not (public := candidates.public_key_in(text_in(given, "sshKey").encode(errors="replace"))):
        raise AirlockError("that is not one public SSH key", "paste the line of a .pub file, never a private key")
    return Signer(name, public[0])


def _candidate_named(given: JsonObject) -> Signer:
    for each in candidates.proposed():
        if (each.name, each.fingerprint) == (text_in(given, "name"), text_in(given, "fingerprint")):
            return each
    raise AirlockError("that key no longer waits to be enrolled")


def _asked_by_command(given: JsonObject) -> asking.Asked:
    for each in asking.waiting():
        if each.id == text_in(given, "id") and statements.in_words(each.namespace, each.statement, []):
            return each
    raise AirlockError("that command no longer waits", "run it again")


def _asked(question: Question | None) -> JsonObject:
    if question is None:
        return {}
    return {"ticket": question.ticket, "challenge": passkeys.challenge(question.statement, question.namespace)}
