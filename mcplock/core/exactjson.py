"""JSON whose numbers stay as they were written. To `json`, 1.10 is 1.1, and long decimals are rounded."""

import json
from functools import lru_cache

from mcplock.core.errors import MalformedError
from mcplock.core.jsontext import Json, unique_members


class Number(str):
    """A number's own characters."""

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
