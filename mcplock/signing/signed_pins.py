"""Signatures on the lock's entries."""

import base64
from collections.abc import Sequence

from mcplock.core.errors import AirlockError
from mcplock.core.lock import ServerPin
from mcplock.signing.signers import LOCK, Signer, signer_of
from mcplock.signing.sshsig import Signature
from mcplock.store.lockfile import signed_message


class NotSignedError(Exception):
    """`lack` follows the server's name."""

    def __init__(self, lack: str) -> None:
        super().__init__(lack)
        self.lack = lack


def as_written(signature: Signature) -> str:
    return base64.b64encode(signature.blob).decode()


def signature_of(server: str, pin: ServerPin) -> Signature:
    """Returns the entry's signature, or raises `NotSignedError` unless some key has signed this very entry."""
    if pin.signature is None:
        raise NotSignedError("has no signature")
    try:
        signature = Signature.parse(base64.b64decode(pin.signature, validate=True))
        signature.check(signed_message(server, pin), LOCK)
    except (ValueError, AirlockError):
        raise NotSignedError("has a signature that is not valid for its entry in the lock") from None
    return signature


def signer_of_pin(server: str, pin: ServerPin, signers: Sequence[Signer]) -> Signer:
    """Finds which of the signers signed the entry. Raises `NotSignedError`."""
    signature = signature_of(server, pin)
    try:
        return signer_of(signature, signed_message(server, pin), LOCK, signers)
    except AirlockError:
        known = any(each.key == signature.key for each in signers)
        why = (
            "may not sign pins now" if known else "is not enrolled" if signers else "is not enrolled, as nobody is here"
        )
        raise NotSignedError(f"is signed with a key that {why}") from None
