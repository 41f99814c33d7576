"""A payload as rows for a person to read. Nothing is left out, and two different payloads never look the same."""

import json
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from mcplock.core.escaping import visible
from mcplock.core.exactjson import Number
from mcplock.core.jsontext import Json, JsonObject

_PLAIN_NAME = re.compile(r"[A-Za-z_][\w./-]*", re.A)
_BLANK_RUN = re.compile(" {4,}")


class PayloadRow(NamedTuple):
    depth: int
    # A member's name, in quotes unless it is plain, or an item's place such as `[0]`.
    label: str
    kind: Literal["object", "array", "string", "number", "literal"]
    # One escaped line. Empty for an object or array whose content follows, one level deeper.
    text: str


def payload_rows(params: JsonObject) -> list[PayloadRow]:
    """Lays a payload out as rows.

    `params` is as `HeldCall.params` gives it, so each number is shown as it was written.
    """
    return list(_children(params, 0))


def quoted(text: str) -> str:
    """Quotes a text. A backslash of the text's own is doubled, so any other starts an escape of ours."""
    escaped = visible(text.replace("\\", "\\\\").replace('"', '\\"'))
    return '"' + without_blank_runs(escaped) + '"'


def without_blank_runs(text: str) -> str:
    """Shortens runs of spaces, which could push the rest out of sight or pass it off as another row."""
    return _BLANK_RUN.sub(lambda run: f"\\{{{len(run[0])} spaces}}", text)


def _children(parent: JsonObject | list[Json], depth: int) -> Iterator[PayloadRow]:
    if isinstance(parent, dict):
        labelled = [(key if _PLAIN_NAME.fullmatch(key) else quoted(key), value) for key, value in parent.items()]
    else:
        labelled = [(f"[{index}]", value) for index, value in enumerate(parent)]
    for label, value in labelled:
        if isinstance(value, dict | list):
            text = "" if value else json.dumps(value)
            yield PayloadRow(depth, label, "object" if isinstance(value, dict) else "array", text)
            yield from _children(value, depth + 1)
        elif isinstance(value, Number):
            yield PayloadRow(depth, label, "number", str(value))
        elif isinstance(value, str):
            yield PayloadRow(depth, label, "string", quoted(value))
        else:
            yield PayloadRow(depth, label, "literal", json.dumps(value))
