"""`H(x)`: the SHA-256 of the RFC 8785 form of `x`, written `sha256:<hex>`."""

import hashlib
import json
import math
import re

from mcplock.core.errors import MalformedError
from mcplock.core.jsontext import Json
from mcplock.core.limits import MAX_DEPTH

PREFIX = "sha256:"
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")

_EXACT_INTEGERS = 2**53
_encode_sorted = json.JSONEncoder(
    ensure_ascii=False, sort_keys=True, separators=(",", ":"), check_circular=False
).encode


def digest(value: Json) -> str:
    return digest_bytes(canonical(value))


def digest_bytes(data: bytes) -> str:
    return PREFIX + hashlib.sha256(data).hexdigest()


def key_of(*parts: object) -> str:
    """The digest under which the state folder knows a launch or an id."""
    return digest_bytes(json.dumps(parts).encode())


def bare(written: str) -> str:
    return written.removeprefix(PREFIX)


def utf16_order(text: str) -> bytes:
    return text.encode("utf-16-be", "surrogatepass")


def canonical(value: Json) -> bytes:
    """The RFC 8785 form. Raises `MalformedError` for what has none."""
    try:
        # Without floats, huge integers or astral keys the standard encoder gives the same bytes, far faster.
        if _is_plain(value, 1):
            return _encode_sorted(value).encode()
        import rfc8785

        return rfc8785.dumps(_as_doubles(value))
    except OverflowError:
        raise MalformedError("sent a number too large for a double") from None
    except ValueError:
        raise MalformedError("sent text with a lone surrogate") from None


def _is_plain(value: Json, depth: int) -> bool:
    if isinstance(value, dict):
        plain = all(map(str.isascii, value)) or all(max(key, default="") <= "\uffff" for key in value)
        children = value.values()
    elif isinstance(value, list):
        plain, children = True, value  # type: ignore[assignment]
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise MalformedError("sent NaN or an infinite number")
        return False
    else:
        return not isinstance(value, int) or abs(value) < _EXACT_INTEGERS
    if depth > MAX_DEPTH:
        raise MalformedError(f"sent JSON nested deeper than the limit of {MAX_DEPTH}")
    for child in children:
        if not isinstance(child, str) and not _is_plain(child, depth + 1):
            plain = False
    return plain


def _as_doubles(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _as_doubles(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_as_doubles(child) for child in value]
    if isinstance(value, int) and abs(value) >= _EXACT_INTEGERS:
        return float(value)
    return value
