"""Reads the values that the page sends."""

import base64

from mcplock.core.errors import UsageError
from mcplock.core.jsontext import JsonObject
from mcplock.signing.enrolled import enrolled_signers
from mcplock.signing.sshsig import Signature
from mcplock.station import passkeys


def text_in(given: JsonObject, key: str) -> str:
    if not isinstance(value := given.get(key), str):
        raise UsageError(f"`{key}` must be a string", "reload the page")
    return value


def number_in(given: JsonObject, key: str) -> int:
    if type(value := given.get(key)) is not int or not 0 < value < 2**33:
        raise UsageError(f"`{key}` must be a number of seconds", "reload the page")
    return value


def bytes_in(given: JsonObject, key: str) -> bytes:
    try:
        if data := base64.b64decode(text_in(given, key), validate=True):
            return data
    except ValueError:
        pass
    raise UsageError(f"`{key}` must be base64", "reload the page")


def signature_in(given: JsonObject, message: bytes, namespace: str, origin: str) -> Signature:
    fields = (bytes_in(given, key) for key in ("credential", "authenticatorData", "clientData", "signature"))
    return passkeys.signature_of(passkeys.Assertion(*fields), message, namespace, enrolled_signers(), origin)
