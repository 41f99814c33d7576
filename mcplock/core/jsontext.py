"""JSON as it is on the wire: sized before it is parsed, and parsed so that nothing ambiguous gets through."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from mcplock.core.errors import MalformedError
from mcplock.core.limits import MAX_DEPTH, MAX_VALUES

Json = Any
JsonObject = dict[str, Any]
_PIECE = 64 * 1024
_VALUE_COST = 100
_SHORT = 4096
_STRING = rb'"(?:[^"\\]|\\.)*+"'
_PLAIN_MEMBER = rb"\s*+%s\s*+:\s*+(?:%s|[\w.+-]++)\s*+" % (_STRING, _STRING)
_HEAD = rb"\s*+\{(?:%s,)*+\s*+%s\s*+:" % (_PLAIN_MEMBER, _STRING)
_TAIL = rb"[\]}]\s*+((?:,%s)*+\})\s*+\Z" % _PLAIN_MEMBER


class NotJsonError(MalformedError):
    """The bytes are not JSON at all, like a start-up banner."""


def object_in(text: str) -> dict[str, Any]:
    """Parse another program's output. Return an empty object if that is no JSON object."""
    try:
        return as_object(json.loads(text))
    except (ValueError, RecursionError):
        return {}


def unique_members(pairs: list[tuple[str, Json]]) -> JsonObject:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise MalformedError("sent JSON with a repeated object key")
    return members


_decode = json.JSONDecoder(object_pairs_hook=unique_members).raw_decode
_encode = json.JSONEncoder(separators=(",", ":")).encode


def parse(data: bytes) -> Json:
    if has_more_values(data, MAX_VALUES):
        raise MalformedError(f"sent more JSON values than fit in memory: the limit is {MAX_VALUES:,}")
    try:
        text = data.decode().strip(" \t\r\n")
        value, end = _decode(text)
    except UnicodeDecodeError:
        raise NotJsonError("sent bytes that are not UTF-8") from None
    except json.JSONDecodeError:
        raise NotJsonError("sent something that is not JSON") from None
    except ValueError:
        raise MalformedError("sent a number too large for a double") from None
    except RecursionError:
        raise MalformedError(f"sent JSON nested deeper than the limit of {MAX_DEPTH}") from None
    except MemoryError:
        raise MalformedError("sent more JSON values than fit in memory") from None
    if end < len(text):
        raise NotJsonError("sent something that is not JSON")
    return value


def parse_leniently(data: bytes) -> JsonObject:
    """Read a refused message as a careless parser would, only to learn whose request it spoiled."""
    return as_object(_lenient(data))


def batch_leniently(data: bytes) -> list[JsonObject]:
    parsed = _lenient(data)
    return list(map(as_object, parsed if isinstance(parsed, list) else [parsed]))


def _lenient(data: bytes) -> Json:
    if has_more_values(data, MAX_VALUES):
        data = envelope_of(data)
    try:
        return json.loads(data.decode(errors="replace"), parse_int=lambda digits: int(digits[:30]))
    except (ValueError, RecursionError, MemoryError):
        return None


def encode(value: Json) -> bytes:
    return _encode(value).encode()


def as_object(value: Json) -> JsonObject:
    """The value if it is an object, else an empty one, for looking into what may be anything."""
    return value if isinstance(value, dict) else {}


class Number(str):
    """A number's own characters. To `json`, 1.10 is 1.1, and long decimals are rounded."""

    __slots__ = ()


def parse_exact(data: bytes) -> Json:
    """Parse JSON with each number as a `Number`. Raises `MalformedError`."""
    number = lru_cache(1024)(Number)  # Else each `0,` of a long list would take 90 bytes.
    try:
        return json.loads(
            data.decode(), parse_int=number, parse_float=number, parse_constant=number, object_pairs_hook=unique_members
        )
    except (ValueError, RecursionError):
        raise MalformedError("is not JSON") from None


def encode_exact(value: Json, *, sort: bool = False) -> bytes:
    """Write JSON as one line of ASCII. Raises `MalformedError`."""

    def written(value: Json) -> str:
        if isinstance(value, dict):
            keys = sorted(value) if sort else value
            return "{" + ",".join([f"{json.dumps(key)}:{written(value[key])}" for key in keys]) + "}"
        if isinstance(value, list):
            return "[" + ",".join([written(item) for item in value]) + "]"
        return value if isinstance(value, Number) else json.dumps(value)

    try:
        return written(value).encode()
    except RecursionError:
        raise MalformedError("is nested too deeply") from None


def has_more_values(data: bytes, most: int) -> bool:
    """Whether it has more than so many items and members. An empty array or object counts twice."""
    return len(data) > most and _values_in(data) > most and _count_values(data) > most


def parsed_size(data: bytes) -> int:
    """About how many bytes of memory its values would take. `[{},{},…]` takes 24 times its length."""
    return len(data) + _VALUE_COST * (_values_in(data) if len(data) < _SHORT else _count_values(data))


def size_outside_strings(data: bytes) -> int:
    """Count the bytes outside strings and white space. No way to write the same values and numbers is shorter."""
    return sum(len(piece.translate(None, b" \t\r\n")) for piece in _outside_strings(data))


def envelope_of(data: bytes) -> bytes:
    """The message with `{}` for its parameters or result, to tell whose it is. Empty if it has no such form."""
    head, tail = re.match(_HEAD, data[:_SHORT]), re.search(_TAIL, data[-_SHORT:])
    return head[0] + b"{}" + tail[1] if head and tail else b""


def _count_values(data: bytes) -> int:
    return sum(map(_values_in, _outside_strings(data)))


def _values_in(text: bytes) -> int:
    return text.count(b",") + text.count(b"]") + text.count(b"}")


def _outside_strings(data: bytes) -> Iterator[bytes]:
    """The text in pieces, with at most a quote in place of each string."""
    in_string, cut_escape = False, b""
    for start in range(0, len(data), _PIECE):
        piece = (cut_escape + data[start : start + _PIECE]).replace(b"\\\\", b"").replace(b'\\"', b"")
        cut_escape = b"\\" if piece.endswith(b"\\") else b""
        parts = piece.split(b'"')
        yield b'"'.join(parts[in_string::2])
        in_string ^= len(parts) % 2 == 0
