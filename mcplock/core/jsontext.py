"""JSON as it is on the wire: parsed so that nothing ambiguous gets through."""

import json
from typing import Any

from mcplock.core.errors import MalformedError
from mcplock.core.jsonsize import envelope_of, has_more_values
from mcplock.core.limits import MAX_DEPTH, MAX_VALUES

Json = Any
JsonObject = dict[str, Any]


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
