"""Approving from another machine: the file that carries a request there, and the code that carries a signature back."""

import base64
import re

from mcplock.airlock.folders import LARGEST_PART
from mcplock.airlock.request import ID, HeldCall
from mcplock.core.errors import AirlockError, MalformedError
from mcplock.core.escaping import json_text
from mcplock.core.jsontext import as_object, parse
from mcplock.signing.sshsig import LONGEST_TEXT, Signature

_VERSION = 1
_PARTS = ("request", "payload", "description")
_MOST_STRINGS, _MOST_BETWEEN_STRINGS = 64, 4096
_CODE = re.compile(rf"mcplock1\.({ID.pattern})\.([A-Za-z0-9_-]+)")


def export_file(call: HeldCall) -> bytes:
    """Encodes a call for another machine. Each part is a string, so that its bytes arrive as they are."""
    texts = call.request.encoded().decode(), call.payload.decode(), call.description
    return json_text({"version": _VERSION, **dict(zip(_PARTS, texts, strict=True))}, indent=2).encode() + b"\n"


def call_in(export: bytes, now: float) -> HeldCall:
    """Reads an export.

    Raises `AirlockError` unless the parts belong together, and the request can still be approved.
    """
    try:
        document = as_object(parse(export)) if _has_few_values(export) else {}
        if document["version"] > _VERSION:
            raise AirlockError("the file was made by a newer mcplock", "upgrade mcplock")
        parts = [document[name].encode() for name in _PARTS]
    except (MalformedError, LookupError, TypeError, AttributeError, UnicodeError):
        hint = "make one with `mcplock airlock export ID --output FILE`"
        raise AirlockError("the file is damaged, or is not an exported request", hint) from None
    if max(map(len, parts)) > LARGEST_PART:
        raise AirlockError("the file is too large for an exported request", "check that this is the right file")
    call = HeldCall.checked(*parts)
    if now < call.request.created and call.request.has_expired(now):
        raise AirlockError(f"request {call.request.id} is dated in the future", "check both machines' clocks")
    if call.request.has_expired(now):
        raise AirlockError(f"request {call.request.id} has expired", "a repeat of the call makes a new request")
    return call


def _has_few_values(text: bytes) -> bool:
    """Whether it is a few strings with little between them. Megabytes of other JSON take far more memory to parse."""
    pieces = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 2 * _MOST_STRINGS)
    return sum(map(len, pieces[::2])) <= _MOST_BETWEEN_STRINGS


def code_for(request_id: str, signature: Signature) -> str:
    """The id only gives a better error. It is the signature that ties the code to one request."""
    return f"mcplock1.{request_id}.{base64.urlsafe_b64encode(signature.blob).decode().rstrip('=')}"


def read_code(code: str) -> tuple[str, Signature]:
    """The request's id, and a signature that is yet to be verified. A mail program may have broken the line."""
    code = "".join(code.split())
    try:
        if len(code) <= LONGEST_TEXT and (found := _CODE.fullmatch(code)):
            signature = Signature.parse(base64.urlsafe_b64decode(found[2] + "=="))
            if code_for(found[1], signature) == code:
                return found[1], signature
    except (ValueError, AirlockError):
        pass
    raise AirlockError("the code is damaged", "paste the whole line that `mcplock airlock sign` printed")
