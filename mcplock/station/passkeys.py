"""From what a browser's passkey gives to SSH keys and signatures."""

import base64
import json
from collections.abc import Sequence
from typing import NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mcplock.core.errors import AirlockError
from mcplock.signing import sshsig
from mcplock.signing.signers import Signer
from mcplock.signing.sshsig import Signature

# A signer's comment keeps the credential's id, so that the browser offers only passkeys that would count.
ID_PREFIX = "passkey:"


class Assertion(NamedTuple):
    credential: bytes
    authenticator_data: bytes
    client_data: bytes
    signature: bytes


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def challenge(message: bytes, namespace: str) -> str:
    return encoded(sshsig.signed_data(message, namespace))


def credential_of(signer: Signer) -> str | None:
    try:
        if signer.comment.startswith(ID_PREFIX):
            return encoded(base64.b64decode(signer.comment.removeprefix(ID_PREFIX), validate=True)) or None
    except ValueError:
        pass
    return None


def ssh_key(public_key: bytes) -> bytes:
    """Converts what the browser's `getPublicKey` gives into an SSH key."""
    try:
        key = serialization.load_der_public_key(public_key)
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, ec.SECP256R1):
        raise AirlockError("that passkey is not an ES256 key", "use another device or password manager")
    return sshsig.passkey(key.public_bytes(serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint))


def signature_of(
    assertion: Assertion, message: bytes, namespace: str, signers: Sequence[Signer], origin: str
) -> Signature:
    """Converts an assertion into a signature. It holds no public key, so that is found among the signers'."""
    try:
        signed_at = json.loads(assertion.client_data)["origin"]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise AirlockError("the signature is damaged", "sign it again") from None
    if signed_at != origin:  # A passkey for `localhost` signs on every port.
        raise AirlockError("the passkey signed for another page than this station")
    fault = AirlockError("that passkey is not enrolled", "choose another, or enrol it under Signers")
    for signer in signers:
        if sshsig.is_passkey(signer.key) and credential_of(signer) in (None, encoded(assertion.credential)):
            signature = sshsig.passkey_signature(
                signer.key, namespace, assertion.authenticator_data, assertion.client_data, assertion.signature
            )
            try:
                signature.check(message, namespace)
                return signature
            except AirlockError as error:
                fault = error
    raise fault
