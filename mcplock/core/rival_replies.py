"""Output that is not the reply we took, but that a more lenient client could take in its place."""

import re

from mcplock.core.jsontext import Json, JsonObject, as_object, batch_leniently
from mcplock.core.lookalikes import folded
from mcplock.core.protocol import LIST_KINDS

_LISTED = frozenset(map(folded, (*(kind.member for kind in LIST_KINDS), "nextCursor", "instructions", "capabilities")))
_OPENING = re.compile(rb'(?:^|\r)(?:\xef\xbb\xbf|[ \t\[])*+\{[ \t]*+"')
_ENVELOPE_MEMBER = re.compile(rb'[\s{,]*+"(jsonrpc|result)"\s*:', re.I)


def could_answer(message: JsonObject, last_id: int) -> bool:
    """Whether some client could take the message for the reply to one of our requests, numbered from 1.

    On an HTTP response stream the Python SDK takes a reply of any id, so a listing counts whatever its id.
    """
    members = [(folded(name), value) for name, value in message.items()]
    if any(name == "result" and not _LISTED.isdisjoint(map(folded, as_object(value))) for name, value in members):
        return True
    answers = "method" not in message and any(name in ("result", "error") for name, _ in members)
    return answers and any(name == "id" and 1 <= as_number(value) <= last_id for name, value in members)


def as_number(request_id: Json) -> float:
    """Read an id as Python's `int` or JavaScript's `Number` would. Return 0 if neither would."""
    if isinstance(request_id, int | float):
        return request_id
    try:
        return float(request_id) if isinstance(request_id, str) else 0
    except ValueError:
        try:
            return int(request_id, 0)
        except ValueError:
            return 0


def resembles_reply(line: bytes) -> bool:
    """Whether a line that we cannot parse looks like a reply. A log line that quotes one after other text does not."""
    if any({"jsonrpc", "id"} <= set(map(folded, message)) for message in batch_leniently(line)):
        return True
    return b'"jsonrpc"' in line and b'"result"' in line and _OPENING.search(line) is not None


def envelope_member(line: bytes) -> bytes | None:
    """`jsonrpc` or `result`, if the line begins with it. Go's decoder reads a reply that spans lines."""
    found = _ENVELOPE_MEMBER.match(line)
    return found[1].lower() if found else None
