"""Signatures as security keys and browsers make them, built from the formats' own descriptions with keys made here."""

import base64
import hashlib
import json
import struct

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

from mcplock.airlock.request import ApprovalRequest, Origin, Subject

APPROVAL = "mcplock-approval"
SK_ECDSA, SK_ED25519 = b"sk-ecdsa-sha2-nistp256@openssh.com", b"sk-ssh-ed25519@openssh.com"
_DIGEST = "sha256:" + "0" * 64
SUBJECT = Subject("s", _DIGEST, None, _DIGEST, "t", _DIGEST, _DIGEST, True, 1)
GRANTABLE = SUBJECT._replace(max_grant=3600, origin=Origin("/shop", "editor", "db-server", ("DB=staging",)))
REQUEST = ApprovalRequest("a" * 12, SUBJECT, _DIGEST, _DIGEST, "nonce", 1_800_000_000, 1_800_003_600)


def strings(*values):
    return b"".join(struct.pack(">I", len(value)) + value for value in values)


def armoured(blob):
    return b"-----BEGIN SSH SIGNATURE-----\n" + base64.encodebytes(blob) + b"-----END SSH SIGNATURE-----\n"


class Key:
    """`kind` is ed25519, sk-ed25519, sk-ecdsa or passkey."""

    def __init__(self, kind="ed25519", private=None):
        self.kind, self.application = kind, b"localhost" if kind == "passkey" else b"ssh:"
        if kind.endswith("ed25519"):
            self.private = private or ed25519.Ed25519PrivateKey.generate()
            self.type = b"ssh-ed25519" if kind == "ed25519" else SK_ED25519
            parts = [self.private.public_key().public_bytes_raw()]
        else:
            self.private, self.type = ec.generate_private_key(ec.SECP256R1()), SK_ECDSA
            form = serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint
            parts = [b"nistp256", self.private.public_key().public_bytes(*form)]
        self.public = strings(self.type, *parts, *([] if kind == "ed25519" else [self.application]))

    def line(self, name, options=""):
        return (
            " ".join(filter(None, [name, options, self.type.decode(), base64.b64encode(self.public).decode()])) + "\n"
        )

    def sign(self, message, namespace=APPROVAL, flags=5, origin="http://localhost:7000", extensions=b"", **client):
        """The signature's blob. `client` replaces members of a browser's client data, or with `raw` all of it."""
        about = strings(namespace.encode(), b"", b"sha512")
        data, algorithm, rest = b"SSHSIG" + about + strings(hashlib.sha512(message).digest()), self.type, b""
        if self.kind == "passkey":
            challenge = base64.urlsafe_b64encode(data).decode().rstrip("=")
            members = {"type": "webauthn.get", "challenge": challenge, "origin": origin, "crossOrigin": False}
            data = client.get("raw") or json.dumps(members | client, separators=(",", ":")).encode()
            algorithm, rest = b"webauthn-" + self.type, strings(origin.encode(), data, extensions)
        if self.kind != "ed25519":
            state = bytes([flags]) + struct.pack(">I", 7)
            data = hashlib.sha256(self.application).digest() + state + extensions + hashlib.sha256(data).digest()
            rest = state + rest
        if self.type == SK_ECDSA:
            numbers = decode_dss_signature(self.private.sign(data, ec.ECDSA(hashes.SHA256())))
            value = strings(*(number.to_bytes(number.bit_length() // 8 + 1) for number in numbers))
        else:
            value = self.private.sign(data)
        return b"SSHSIG\0\0\0\1" + strings(self.public) + about + strings(strings(algorithm, value) + rest)
