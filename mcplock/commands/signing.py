"""Getting a person's signature, on a change or on the entries that `pin` writes, and saying how to give one."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mcplock.airlock.asking import ask_station
from mcplock.airlock.control import Sign
from mcplock.commands.airlock.held import own_key
from mcplock.commands.common import at_terminal, confirm
from mcplock.core.errors import McplockError, UsageError
from mcplock.core.jsontext import JsonObject
from mcplock.core.lock import Lock, ServerPin
from mcplock.core.pinning import PinResult, not_read
from mcplock.core.result import Result
from mcplock.report.terminal import Line, stderr
from mcplock.report.text import hint, labelled
from mcplock.report.wording import command_line, count
from mcplock.signing.enrolled import enrolled_signers, has_passkey_signer, has_ssh_signer
from mcplock.signing.keygen import Signed, sign_all, sign_with
from mcplock.signing.own_keys import path_word
from mcplock.signing.signed_pins import NotSignedError, as_written, signature_of, signer_of_pin
from mcplock.signing.signers import LOCK, SIGNERS, Signer, SignersFile
from mcplock.signing.sshsig import Signature
from mcplock.signing.unattended import note_signature
from mcplock.store.lockfile import signed_message

_MOST_WARNINGS = 20


def signature_by(key: Path, message: bytes, namespace: str) -> Signature:
    signed = sign_with(key.expanduser(), message, namespace)
    _warn_if_unattended(key, signed)
    return signed.signature


def _warn_if_unattended(key: Path, signed: Signed) -> None:
    with contextlib.suppress(McplockError):  # Signing for another machine needs no list here.
        if any(each.key == signed.signature.key for each in enrolled_signers()):
            note_signature(signed.signature.key, unattended=signed.unattended)
    if signed.unattended:
        warning = labelled("warning", "yellow", "the key signed without asking here, so an agent could use it too")
        stderr().show([warning, hint(making_it_ask(key))])


def making_it_ask(key: Path) -> str:
    private = path_word(str(key).removesuffix(".pub"))
    return f"give it a passphrase (`ssh-keygen -p -f {private}`); in ssh-agent, load it with `ssh-add -c`"


def warn_of_lines_passed_over(file: SignersFile, shown: str) -> None:
    texts = [f"{shown}:{number} is passed over: {why}" for number, why in file.passed_over[:_MOST_WARNINGS]]
    if (more := len(file.passed_over) - _MOST_WARNINGS) > 0:
        texts.append(f"{shown} has {count(more, 'further line')} that cannot be used")
    stderr().show([labelled("warning", "yellow", text) for text in texts])


def present_signer(key: Path | None, change: str) -> Sign:
    """Returns how to sign a change that is free while nobody is enrolled, so `--key` is missed only if needed."""

    def sign(message: bytes, namespace: str) -> Signature:
        if key:
            return signature_by(key, message, namespace)
        ways = [f"add `--key {own_key()}`"] if has_ssh_signer() or not has_passkey_signer() else []
        if has_passkey_signer():
            if at_terminal():
                return _by_passkey(change, message, namespace)
            place = "under Signers" if namespace == SIGNERS else "at the top of the page"
            ways.append(f"do it with a passkey in `mcplock station`, {place}")
        raise UsageError(f"{change} needs the key of a present signer", ", or ".join(ways))

    return sign


def _by_passkey(change: str, message: bytes, namespace: str) -> Signature:
    lines: list[Line] = [[f"Waiting for a passkey to confirm {change}. Stop with Ctrl-C."]]
    lines.append(
        hint("confirm it in the station, under Signers; if none is open, run `mcplock station` in another terminal")
    )
    if has_ssh_signer():
        lines.append(hint(f"for an SSH key, run this again with `--key {own_key()}`"))
    stderr().show(lines)
    return ask_station(message, namespace)


def _entry_signatures(key: Path | None, messages: Mapping[str, bytes]) -> list[Signature]:
    if key is None:
        return [_by_passkey(f"the entry of {server}", message, LOCK) for server, message in messages.items()]
    made = sign_all(key.expanduser(), list(messages.values()), LOCK)
    _warn_if_unattended(key, made[0])
    return [each.signature for each in made]


class SignedPins(NamedTuple):
    entries: Lock
    fingerprint: str = ""
    # None if the key may not sign pins on this machine.
    signer: str | None = None

    def events(self, written: Lock) -> list[JsonObject]:
        return [
            {"event": "pin_signed", "server": server, "signer": self.signer, "key": self.fingerprint}
            for server, pin in self.entries.items()
            if written.get(server) == pin
        ]


def signed_pins(key: Path | None, planned: PinResult) -> SignedPins:
    """Sign the entries that no enrolled signer has signed, after a warning of what this run has not confirmed."""
    signers, rows = enrolled_signers(), planned.report.fully_read()
    entries = {
        server: planned.lock[server]
        for server in rows
        if planned.actions[server] != "kept" and _signer(server, planned.lock[server], signers) is None
    }
    if not entries:
        return SignedPins({})
    warnings = [text for server, pin in entries.items() if (text := _unconfirmed(server, pin, rows[server], signers))]
    stderr().show(labelled("warning", "yellow", text) for text in warnings)
    if warnings and at_terminal() and not confirm("Sign that too?"):
        raise UsageError("nothing was signed or pinned", "`mcplock diff --base REF` shows what the lock has gained")
    made = _entry_signatures(key, {server: signed_message(server, pin) for server, pin in entries.items()})
    new = {
        server: pin._replace(signature=as_written(each))
        for (server, pin), each in zip(entries.items(), made, strict=True)
        if _key_of(server, pin) != each.key
    }
    signer = _signer(*next(iter({**entries, **new}.items())), enrolled_signers())
    if signer is None:
        text = "that key is not enrolled to sign pins here, so its signature counts only where it is"
        stderr().show([labelled("warning", "yellow", text)])
    return SignedPins(new, Signer("", made[0].key).fingerprint, signer)


def _unconfirmed(server: str, pin: ServerPin, rows: list[Result], signers: Sequence[Signer]) -> str:
    """Say what a signature would vouch for, although neither this run nor an earlier signature does."""
    expectation = rows[0].expectation
    vouched = expectation.pin if expectation.entry and _signer(server, expectation.entry, signers) else None
    # What a guard saw comes from a file of the user's, and shows neither a launch nor a release.
    if not rows[0].declarations and not (vouched and pin.launches <= vouched.launches):
        hint = f"first sign it as it is read now: run `{command_line('diff', [server])}`"
        raise UsageError(f"--seen can only add to a signed entry of {server}, and cannot add a launch", hint)
    variants, launches = ([], 0) if vouched else not_read(pin, rows)
    parts = [f"variant {name}" for name in variants]
    if launches:
        parts.append(count(launches, "further launch digest"))
    if not expectation.needs_signature:  # Under a required one, a project's `ignore` hides nothing from the review.
        parts += [f"the ignored {part}" for part in sorted(expectation.ignore)]
    return f"the signature on {server} also approves what this run did not read: {', '.join(parts)}" if parts else ""


def _signer(server: str, pin: ServerPin, signers: Sequence[Signer]) -> str | None:
    try:
        return signer_of_pin(server, pin, signers).name
    except NotSignedError:
        return None


def _key_of(server: str, pin: ServerPin) -> bytes | None:
    """Find the key that signed an entry. Some never give the same signature twice, which must not make a diff."""
    try:
        return signature_of(server, pin).key
    except NotSignedError:
        return None
