"""Turns a payload into the nodes that the page draws."""

import re

from mcplock.core.escaping import has_hidden, visible
from mcplock.core.jsontext import Json, JsonObject, Number, encode_exact

# Rows and escapes that a page can draw quickly. What is over that is shown as compact JSON, and never left out.
MOST_ELEMENTS = 3000
# A longer list would push what follows it far out of sight.
LONGEST_LIST = 100
# Further in, no room is left for a value.
DEEPEST = 8

_NOT_PLAIN = re.compile(r"[^ -~]")


def raw(data: bytes) -> JsonObject:
    """Shows a file's bytes. A guard writes printable ASCII, but a file in the queue could be anyone's work."""
    text = data.decode(errors="backslashreplace").removesuffix("\n")
    if not (text.isascii() and text.replace("\n", "").isprintable()):
        text = "\n".join(map(visible, text.split("\n")))
    return {"kind": "raw", "parts": [text]}


def sections(params: JsonObject) -> JsonObject:
    """Splits a payload into `arguments`, `_meta` and `other`. The tool's name is the page's heading."""
    drawing = Drawing()
    shown: JsonObject = {key: drawing.node(params[key]) for key in ("arguments", "_meta") if key in params}
    other = {key: value for key, value in params.items() if key not in ("name", "arguments", "_meta")}
    return {**shown, "other": drawing.node(other)} if other else shown


class Drawing:
    def __init__(self) -> None:
        self._left = MOST_ELEMENTS

    def node(self, value: Json, depth: int = 0) -> JsonObject:
        if isinstance(value, dict) and value and depth < DEEPEST and self._take(len(value)):
            rows = [[self.node(key), self.node(each, depth + 1)] for key, each in value.items()]
            return {"kind": "object", "rows": rows}
        if isinstance(value, list) and 0 < len(value) <= LONGEST_LIST and depth < DEEPEST and self._take(len(value)):
            return {"kind": "list", "items": [self.node(each, depth + 1) for each in value]}
        if isinstance(value, str) and not isinstance(value, Number) and (parts := self._parts(value)):
            return {"kind": "string", "parts": parts}
        is_literal = isinstance(value, Number) or not (value and isinstance(value, dict | list | str))
        return {"kind": "literal" if is_literal else "json", "parts": [encode_exact(value).decode()]}

    def _parts(self, value: str) -> list[str] | None:
        """Plain text and escapes in turn. None if there are too many escapes."""
        parts, start = [], 0
        for found in _NOT_PLAIN.finditer(value) if has_hidden(value) else ():
            if has_hidden(found[0]):
                parts += [value[start : found.start()], visible(found[0])]
                start = found.end()
                if len(parts) > 2 * self._left:
                    return None
        self._take(len(parts) // 2)
        return [*parts, value[start:]]

    def _take(self, count: int) -> bool:
        if fits := count <= self._left:
            self._left -= count
        return fits
