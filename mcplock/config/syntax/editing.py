"""Small edits to a config's text that leave every other byte alone."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mcplock.config.syntax.document import Syntax
from mcplock.config.syntax.spans import Key, Span
from mcplock.core.jsontext import Json

_COMMENT = r"//[^\r\n]*|/\*.*?\*/|#[^\r\n]*"


class Splice(NamedTuple):
    start: int
    end: int
    text: str = ""


def spliced(text: str, splices: Iterable[Splice]) -> str:
    parts, at = [], 0
    for start, end, new in sorted(splices):
        parts += [text[at:start], new]
        at = end
    return "".join(parts) + text[at:]


def newline_of(text: str) -> str:
    """Give the line end for what is added to a text."""
    return "\r\n" if "\r\n" in text else "\n"


class Editor:
    """Works out splices in the style of the text around them."""

    def __init__(self, text: str, syntax: Syntax, newline: str) -> None:
        self.text = text
        self._syntax = syntax
        self._newline = newline

    def written(self, value: Json) -> str:
        if isinstance(value, dict):
            pairs = ", ".join(self._member(key, child, quoted=True) for key, child in value.items())
            return f"{{ {pairs} }}" if pairs else "{}"
        if isinstance(value, list):
            return f"[{', '.join(map(self.written, value))}]"
        if self._syntax == "toml":
            import tomlkit

            return str(tomlkit.item(value).as_string())
        return json.dumps(value, ensure_ascii=False)

    def source(self, span: Span) -> str:
        return self.text[span.start : span.end]

    def prepend(self, items: Span, own: Sequence[str], moved: Sequence[str] = ()) -> Splice:
        """Insert quoted words at the start of a list: `own` on one line if the syntax allows, then `moved`."""
        if not items.children:  # The space tells `unwrap` that the empty list was there before.
            return Splice(items.start + 1, items.start + 1, ", ".join([*own, *moved]) + " ")
        first = items.children[0].start
        if not items.bracketed:
            lead = self._newline + self.text[self.line_start(first) : first]
            return Splice(first, first, "".join(word + lead for word in (*own, *moved)))
        gap = self._gap_before(first)
        return Splice(first, first, "".join(part + gap for part in (", ".join(own), *moved)))

    def drop_first(self, items: Span, count: int) -> Splice:
        """The reverse of `prepend`."""
        if count < len(items.children):
            return Splice(items.children[0].start, items.children[count].start)
        end = items.children[count - 1].end
        if not items.bracketed:
            return Splice(items.start, end, "[]")
        marker = re.match(r"\s*,| ?", self.text[end : items.end])
        return Splice(items.start + 1, end + len(marker[0] if marker else ""))

    def add_after(self, table: Span, key: str, new_key: str, written: str) -> Splice:
        member = table.children[key]
        before, _, after = self.text[member.key_start : member.start].rpartition(key)
        text = before + new_key + after + written
        at = member.end if table.bracketed else self.line_end(member.end)
        return Splice(at, at, self._separator(table, member) + text)

    def replace(self, table: Span, key: str, members: Mapping[str, Json]) -> Splice:
        member = table.children[key]
        written = (self._member(name, value, quoted=self._syntax == "json") for name, value in members.items())
        return Splice(member.key_start, member.end, self._separator(table, member).join(written))

    def cut(self, table: Span, key: Key) -> list[Splice]:
        """Take a member out, and leave the comments around it. The reverse of `add_after`."""
        member, members = table.children[key], table.children.values()
        earlier = max((other.end for other in members if other.end <= member.key_start), default=None)
        later = min((other.key_start for other in members if other.key_start >= member.end), default=None)
        if table.bracketed:
            return self._cut_between_commas(table, member, earlier, later)
        if later and earlier is None and not self.text[member.end : later].strip():
            return [Splice(member.key_start, later)]
        start = self.line_start(member.key_start)
        beside = self.text[start : member.key_start] + self.text[member.end : self.line_end(member.end)]
        if start and not beside.strip():
            return [Splice(start - 1 - self.text.endswith("\r\n", 0, start), member.end)]
        return [Splice(member.key_start, member.end)]

    def _cut_between_commas(self, table: Span, member: Span, earlier: int | None, later: int | None) -> list[Splice]:
        """`earlier` is where the member before it ends, and `later` where the next one starts."""
        comment_follows = re.match(r",?[ \t]*(//|/\*|#)", self.text[member.end : member.end + 200])
        if earlier and self.text[earlier : member.key_start].strip() == "," and not comment_follows:
            return [Splice(earlier, member.end)]
        if later and self.text[member.end : later].strip() == ",":
            return [Splice(member.key_start, later)]
        comma = self._comma(member.end, later or table.end)
        if comma is None and earlier is not None:
            comma = self._comma(earlier, member.key_start)
        cut = Splice(member.key_start, member.end)
        return [cut] if comma is None else [cut, Splice(comma, comma + 1)]

    def _member(self, key: str, value: Json, *, quoted: bool) -> str:
        name = self.written(key) if quoted else key
        return f"{name}{' = ' if self._syntax == 'toml' else ': '}{self.written(value)}"

    def _separator(self, table: Span, member: Span) -> str:
        if table.bracketed:
            return self._gap_before(member.key_start)
        return self._newline + re.sub(r"\S", " ", self.text[self.line_start(member.key_start) : member.key_start])

    def _gap_before(self, offset: int) -> str:
        indent = self.text[self.line_start(offset) : offset]
        return ", " if indent.strip() else f",{self._newline}{indent}"

    def _comma(self, start: int, end: int) -> int | None:
        tokens = re.compile(f"{_COMMENT}|,", re.S).finditer(self.text, start, end)
        return next((token.start() for token in tokens if token[0] == ","), None)

    def line_start(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def line_end(self, offset: int) -> int:
        end = re.compile(r"\r?\n|\Z").search(self.text, offset)
        return end.start() if end else len(self.text)
