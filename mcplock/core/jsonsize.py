"""What a JSON text would cost once parsed, found without parsing it. `[{},{},…]` takes 24 times its length."""

import re
from collections.abc import Iterator

_PIECE = 64 * 1024
_VALUE_COST = 100
_SHORT = 4096
_STRING = rb'"(?:[^"\\]|\\.)*+"'
_PLAIN_MEMBER = rb"\s*+%s\s*+:\s*+(?:%s|[\w.+-]++)\s*+" % (_STRING, _STRING)
_HEAD = rb"\s*+\{(?:%s,)*+\s*+%s\s*+:" % (_PLAIN_MEMBER, _STRING)
_TAIL = rb"[\]}]\s*+((?:,%s)*+\})\s*+\Z" % _PLAIN_MEMBER


def has_more_values(data: bytes, most: int) -> bool:
    """Whether it has more than so many items and members. An empty array or object counts twice."""
    return len(data) > most and _values_in(data) > most and _count_values(data) > most


def parsed_size(data: bytes) -> int:
    """About how many bytes of memory its values take."""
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
