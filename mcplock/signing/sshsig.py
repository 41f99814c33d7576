"""OpenSSH's signature format, SSHSIG. This is only its encoding: `cryptography` does all signing and verifying."""

import base64
import functools
import hashlib
import json
import re
import struct
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature, encode_dss_signature

from mcplock.core.errors import AirlockError

PASSKEY_TYPE = "sk-ecdsa-sha2-nistp256@openssh.com"
PASSKEY_APPLICATION = "localhost"

_MAGIC = b"SSHSIG"
_BEGIN, _END = "-----BEGIN SSH SIGNATURE-----", "-----END SSH SIGNATURE-----"
_ARMOURED = re.compile(rf"{_BEGIN}\r?\n([^-]*)\n{_END}\s*".encode())
_LARGEST = 16 * 1024
# Of a signature as text, in a file or in a code.
LONGEST_TEXT = 2 * _LARGEST
_SECURITY_KEY_ED25519 = "sk-ssh-ed25519@openssh.com"
_WEBAUTHN = f"webauthn-{PASSKEY_TYPE}"
_CURVES: dict[str, tuple[ec.EllipticCurve, hashes.HashAlgorithm]] = {
    "ecdsa-sha2-nistp256": (ec.SECP256R1(), hashes.SHA256()),
    "ecdsa-sha2-nistp384": (ec.SECP384R1(), hashes.SHA384()),
    "ecdsa-sha2-nistp521": (ec.SECP521R1(), hashes.SHA512()),
    PASSKEY_TYPE: (ec.SECP256R1(), hashes.SHA256()),
}
_RSA_HASHES: dict[str, hashes.HashAlgorithm] = {"rsa-sha2-256": hashes.SHA256(), "rsa-sha2-512": hashes.SHA512()}
_FEWEST_RSA_BITS, _MOST_RSA_BITS = 2048, 16384
_USER_PRESENT, _USER_VERIFIED, _HAS_CREDENTIAL, _HAS_EXTENSIONS = 0x01, 0x04, 0x40, 0x80
_STATION_ORIGIN = re.compile(r"http://localhost(:[0-9]{1,5})?")
_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
    struct.error,
    UnsupportedAlgorithm,
    RecursionError,
)

_PublicKey = ed25519.Ed25519PublicKey | ec.EllipticCurvePublicKey | rsa.RSAPublicKey


class Signature(NamedTuple):
    # In SSH's wire format.
    key: bytes
    namespace: str
    hash_name: str
    value: bytes

    @classmethod
    def parse(cls, blob: bytes) -> "Signature":
        try:
            fields = _Fields(blob)
            if fields.take(len(_MAGIC)) != _MAGIC or fields.take(4) != b"\0\0\0\1" or len(blob) > _LARGEST:
                raise ValueError
            key, namespace, reserved, hash_name, value = (fields.string() for _ in range(5))
            fields.end()
            if reserved or hash_name not in (b"sha256", b"sha512"):
                raise ValueError
            return cls(key, namespace.decode("ascii"), hash_name.decode(), value)
        except _DAMAGE:
            raise AirlockError("the signature is damaged", "sign it again") from None

    @classmethod
    def read(cls, armoured: bytes) -> "Signature":
        try:
            if len(armoured) > LONGEST_TEXT or not (found := _ARMOURED.fullmatch(armoured)):
                raise ValueError
            return cls.parse(base64.b64decode(b"".join(found[1].split()), validate=True))
        except ValueError:
            raise AirlockError("the signature is damaged", "sign it again") from None

    @property
    def blob(self) -> bytes:
        return (
            _MAGIC + b"\0\0\0\1" + _strings(self.key, self.namespace.encode(), b"", self.hash_name.encode(), self.value)
        )

    @property
    def armoured(self) -> bytes:
        text = base64.b64encode(self.blob).decode()
        return "\n".join([_BEGIN, *(text[at : at + 70] for at in range(0, len(text), 70)), _END, ""]).encode()

    def check(self, message: bytes, namespace: str) -> None:
        """Checks that `self.key` signed the message, or raises `AirlockError`. Whose key that is, `signers` knows."""
        if self.namespace != namespace:
            raise AirlockError(f"the signature was made for another purpose than `{namespace}`")
        try:
            _verify(self.key, self.value, signed_data(message, namespace, self.hash_name))
        except InvalidSignature:
            raise AirlockError("the signature is not for this request or file, or one of the two was changed") from None
        except _DAMAGE:
            raise AirlockError("the signature is damaged", "sign it again") from None


def split_signed(data: bytes) -> tuple[bytes, Signature]:
    """Reads a file that holds a text and then its signature, which is yet to be checked."""
    text, separator, rest = data.rpartition(f"\n{_BEGIN}".encode())
    return text + b"\n", Signature.read(separator[1:] + rest)


def signed_data(message: bytes, namespace: str, hash_name: str = "sha512") -> bytes:
    """Builds what a key really signs. For a passkey, this is the challenge."""
    return _MAGIC + _strings(namespace.encode(), b"", hash_name.encode(), hashlib.new(hash_name, message).digest())


def sign(key: ed25519.Ed25519PrivateKey, message: bytes, namespace: str) -> Signature:
    value = _strings(b"ssh-ed25519", key.sign(signed_data(message, namespace)))
    return Signature(ed25519_key(key.public_key()), namespace, "sha512", value)


def ed25519_key(key: ed25519.Ed25519PublicKey) -> bytes:
    return _strings(b"ssh-ed25519", key.public_bytes_raw())


def key_type(key: bytes) -> str:
    """Reads a key's type. Raises `AirlockError` for a key that could not be used."""
    return _usable_key(key)[0]


def key_identity(key: bytes) -> object:
    """Equal for one key in any encoding, as when a plain key is passed off as a security key."""
    public = _usable_key(key)[1]
    if isinstance(public, ed25519.Ed25519PublicKey):
        return public.public_bytes_raw()
    return public.public_numbers().n if isinstance(public, rsa.RSAPublicKey) else public.public_numbers().x


def is_passkey(key: bytes) -> bool:
    return _load_key(key)[2] == PASSKEY_APPLICATION.encode()


def passkey(point: bytes) -> bytes:
    """The SSH key for a browser's ES256 credential, from its uncompressed point."""
    return _strings(PASSKEY_TYPE.encode(), b"nistp256", point, PASSKEY_APPLICATION.encode())


def passkey_signature(
    key: bytes, namespace: str, authenticator_data: bytes, client_data: bytes, der: bytes
) -> Signature:
    """Puts a WebAuthn assertion whose challenge was `signed_data` into the form that `ssh-keygen` verifies."""
    try:
        numbers = _strings(*(number.to_bytes(number.bit_length() // 8 + 1) for number in decode_dss_signature(der)))
        origin = json.loads(client_data)["origin"].encode()
    except _DAMAGE:
        raise AirlockError("the signature is damaged", "sign it again") from None
    value = (
        _strings(_WEBAUTHN.encode(), numbers)
        + authenticator_data[32:37]
        + _strings(origin, client_data, authenticator_data[37:])
    )
    return Signature(key, namespace, "sha512", value)


@functools.lru_cache(maxsize=1)  # A key's type and identity are asked for together.
def _usable_key(key: bytes) -> tuple[str, _PublicKey, bytes | None]:
    try:
        return _load_key(key)
    except _DAMAGE:
        raise AirlockError("that is not a whole public key", "give the key's .pub file") from None


def _load_key(key: bytes) -> tuple[str, _PublicKey, bytes | None]:
    """Parses a key into its type, the key itself, and a security key's application."""
    fields = _Fields(key)
    kind = fields.string().decode("ascii")
    public: _PublicKey
    if kind in ("ssh-ed25519", _SECURITY_KEY_ED25519):
        public = ed25519.Ed25519PublicKey.from_public_bytes(fields.string())
    elif kind in _CURVES:
        curve, point = fields.string(), fields.string()
        if curve != f"nistp{_CURVES[kind][0].key_size}".encode() or point[0] != 4:  # OpenSSH takes no other form.
            raise ValueError
        public = ec.EllipticCurvePublicKey.from_encoded_point(_CURVES[kind][0], point)
    elif kind == "ssh-rsa":
        public = rsa.RSAPublicNumbers(fields.number(), fields.number()).public_key()
        if public.key_size < _FEWEST_RSA_BITS:
            raise AirlockError(
                f"an RSA key needs at least {_FEWEST_RSA_BITS} bits", "make one with `ssh-keygen -t ed25519`"
            )
        if public.key_size > _MOST_RSA_BITS:  # OpenSSH takes no larger one.
            raise ValueError
    else:
        raise AirlockError("certificates and keys of that type are not supported", "use an Ed25519, ECDSA or RSA key")
    application = fields.string() if kind.startswith("sk-") else None
    fields.end()
    if application and b"\0" in application:
        raise ValueError
    return kind, public, application


def _verify(key: bytes, value: bytes, data: bytes) -> None:
    kind, public, application = _load_key(key)
    fields = _Fields(value)
    algorithm, signature = fields.string().decode("ascii"), fields.string()
    if application is not None:
        data = _security_key_data(fields, application, data, webauthn=algorithm == _WEBAUTHN)
    fields.end()
    if isinstance(public, rsa.RSAPublicKey):
        public.verify(signature, data, padding.PKCS1v15(), _RSA_HASHES[algorithm])
    elif algorithm.removeprefix("webauthn-" if kind == PASSKEY_TYPE else "") != kind:
        raise InvalidSignature
    elif isinstance(public, ed25519.Ed25519PublicKey):
        public.verify(signature, data)
    else:
        numbers = _Fields(signature)
        der = encode_dss_signature(numbers.number(), numbers.number())
        numbers.end()
        public.verify(der, data, ec.ECDSA(_CURVES[kind][1]))


def _security_key_data(fields: "_Fields", application: bytes, data: bytes, *, webauthn: bool) -> bytes:
    """Builds what the authenticator signed. `ssh-keygen` checks neither the flags nor the origin, so we must."""
    flags_and_counter, extensions = fields.take(5), b""
    needed = _USER_PRESENT | (_USER_VERIFIED if webauthn or application == PASSKEY_APPLICATION.encode() else 0)
    if flags_and_counter[0] & needed != needed:
        raise AirlockError(
            "the key signed without a touch or a check of its owner", "sign it again, and confirm on the key"
        )
    if webauthn:
        origin, client_data, extensions = fields.string().decode(), fields.string(), fields.string()
        if not _STATION_ORIGIN.fullmatch(origin) or json.loads(client_data).get("crossOrigin"):
            raise AirlockError("the passkey signed for another page than the station")
        if flags_and_counter[0] & (_HAS_CREDENTIAL | _HAS_EXTENSIONS) != (_HAS_EXTENSIONS if extensions else 0):
            raise ValueError  # `ssh-keygen` would refuse it in the receipt.
        challenge = base64.urlsafe_b64encode(data).decode().rstrip("=")
        if not client_data.startswith(
            f'{{"type":"webauthn.get","challenge":"{challenge}","origin":"{origin}"'.encode()
        ):
            raise InvalidSignature
        data = client_data
    return hashlib.sha256(application).digest() + flags_and_counter + extensions + hashlib.sha256(data).digest()


def _strings(*values: bytes) -> bytes:
    return b"".join(struct.pack(">I", len(value)) + value for value in values)


class _Fields:
    def __init__(self, data: bytes) -> None:
        self._rest = data

    def take(self, size: int) -> bytes:
        if size > len(self._rest):
            raise ValueError
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def string(self) -> bytes:
        return self.take(struct.unpack(">I", self.take(4))[0])

    def number(self) -> int:
        if (number := int.from_bytes(self.string(), signed=True)) < 0:
            raise ValueError
        return number

    def end(self) -> None:
        if self._rest:
            raise ValueError
