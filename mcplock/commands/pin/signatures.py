"""Signs the entries that `pin` is about to write."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mcplock.core.errors import UsageError
from mcplock.core.jsontext import JsonObject
from mcplock.core.lock import Lock, ServerPin
from mcplock.core.pinning import PinResult, not_read
from mcplock.report.wording import command_line
from mcplock.signing.enrolled import enrolled_signers
from mcplock.signing.signed_pins import NotSignedError, as_written, signature_of, signer_of_pin
from mcplock.signing.signers import Signer
from mcplock.signing.sshsig import Signature
from mcplock.store.lock_tables import signed_message


class Unconfirmed(NamedTuple):
    """What a signature would vouch for, although neither this run nor an earlier signature does."""

    server: str
    variants: list[str]
    launches: int
    # The parts that no review has shown.
    ignored: list[str]


class Signed(NamedTuple):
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


def to_sign(planned: PinResult) -> tuple[Lock, list[Unconfirmed]]:
    """Choose the entries that no enrolled signer has signed, and find what in them this run has not confirmed."""
    signers, rows = enrolled_signers(), planned.report.fully_read()
    entries = {
        server: planned.lock[server]
        for server in rows
        if planned.actions[server] != "kept" and _signer(server, planned.lock[server], signers) is None
    }
    unconfirmed = []
    for server, pin in entries.items():
        first = rows[server][0]
        old = first.expectation.entry
        vouched = first.expectation.pin if old and _signer(server, old, signers) else None
        # What a guard saw comes from a file of the user's, and shows neither a launch nor a release.
        if not first.declarations and not (vouched and pin.launches <= vouched.launches):
            hint = f"first sign it as it is read now: run `{command_line('diff', [server])}`"
            raise UsageError(f"--seen can only add to a signed entry of {server}, and cannot add a launch", hint)
        # Under a required signature, a project's `ignore` hides nothing from the review.
        ignored = [] if first.expectation.needs_signature else sorted(first.expectation.ignore)
        variants, launches = ([], 0) if vouched else not_read(pin, rows[server])
        if variants or launches or ignored:
            unconfirmed.append(Unconfirmed(server, variants, launches, ignored))
    return entries, unconfirmed


def sign(entries: Lock, sign_all: Callable[[Sequence[bytes]], list[Signature]]) -> Signed:
    if not entries:
        return Signed({})
    signatures = sign_all([signed_message(server, pin) for server, pin in entries.items()])
    signed = {
        server: pin if _key_of(server, pin) == signature.key else pin._replace(signature=as_written(signature))
        for (server, pin), signature in zip(entries.items(), signatures, strict=True)
    }
    signer = _signer(*next(iter(signed.items())), enrolled_signers())
    new = {server: pin for server, pin in signed.items() if pin != entries[server]}
    return Signed(new, Signer("", signatures[0].key).fingerprint, signer)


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
