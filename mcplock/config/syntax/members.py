"""Adds, removes and renames a whole member of a document, in its own style, and leaves every other byte alone.

Each function parses its result, and gives None unless that holds exactly the intended values.
"""

import copy
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mcplock.config.syntax.document import Document, parse_file
from mcplock.config.syntax.editing import Editor, Splice, newline_of, spliced
from mcplock.config.syntax.spans import Key, KeyPath, Span
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import Json

_BARE_KEY = r"[A-Za-z_][A-Za-z0-9_-]*"
# What may follow a member on its line. The group is its comma.
_REST_OF_LINE = re.compile(r"[ \t]*(,?)[ \t]*(?:(?://|#)[^\r\n]*)?(?=\r?\n)")


def with_member(document: Document, file: Path, path: KeyPath, value: Json) -> str | None:
    """Add a value under a new key, or after the end of a list. The tables on the way are made if need be."""
    expected = copy.deepcopy(document.value)
    holder, depth = expected, 0
    while depth < len(path) - 1 and isinstance(holder, dict) and holder.get(path[depth]) is not None:
        holder, depth = holder[path[depth]], depth + 1
    nested = value
    for key in reversed(path[depth + 1 :]):
        nested = [nested] if isinstance(key, int) else {key: nested}
    if isinstance(holder, list) and isinstance(path[depth], int):
        holder.append(nested)
    elif isinstance(holder, dict):
        holder[path[depth]] = nested
    else:
        return None
    splices = _Writer(document).added(path[:depth], path[depth], nested)
    return _checked(document, file, splices, expected)


def without_member(document: Document, file: Path, path: KeyPath) -> str | None:
    """Take a member out, with the comments inside it. Those above it stay."""
    expected = copy.deepcopy(document.value)
    del _value_at(expected, path[:-1])[path[-1]]
    if path[-1] not in document.span.at(path[:-1]).children:  # A YAML alias brings it.
        return None
    return _checked(document, file, _Writer(document).removed(path), expected)


def with_table_renamed(document: Document, file: Path, path: KeyPath, name: str) -> str | None:
    """Give a TOML table another key, in each header and dotted key that spells it."""
    expected = copy.deepcopy(document.value)
    holder = _value_at(expected, path[:-1])
    holder[name] = holder.pop(path[-1])
    table, writer = document.span.at(path), _Writer(document)
    spelled = re.compile(rf"""(?<![\w-])(["']?){re.escape(str(path[-1]))}\1(?=[ \t]*[.=\]])""")
    keys = [(table.key_start, table.end)]
    if not table.bracketed:
        keys += [(child.key_start, child.start) for child in table.children.values()]
    # A key below a header does not repeat the table's name, and may be the same word.
    found = {match.span() for start, end in keys if (match := spelled.search(document.text, start, end))}
    return _checked(document, file, [Splice(*each, writer.key(name)) for each in found], expected)


def _value_at(value: Json, path: KeyPath) -> Json:
    for key in path:
        value = value[key]
    return value


def _checked(document: Document, file: Path, splices: list[Splice], expected: Json) -> str | None:
    text = spliced(document.text, splices)
    try:
        edited = parse_file(text, file, file.name)
    except ConfigError:
        return None
    return text if _without_empty_tables(edited.value) == _without_empty_tables(expected) else None


def _without_empty_tables(value: Json) -> Json:
    """A TOML table that has no header of its own goes with its last member."""
    if not isinstance(value, dict):
        return value
    members = {key: _without_empty_tables(child) for key, child in value.items()}
    return {key: child for key, child in members.items() if child != {}}


class _Writer:
    def __init__(self, document: Document) -> None:
        self._document, self._text, self._syntax = document, document.text, document.syntax
        self._newline = newline_of(document.text)
        self._editor = Editor(document.text, document.syntax, self._newline)
        first_indent = re.search(r"(?m)^([ \t]+)[\"\w-]", document.text)
        self._step = first_indent[1] if first_indent else "  "

    def key(self, name: Key) -> str:
        is_bare = self._syntax != "json" and re.fullmatch(_BARE_KEY, str(name))
        return str(name) if is_bare else self._editor.written(name)

    def added(self, table: KeyPath, key: Key, value: Json) -> list[Splice]:
        span = self._document.span.at(table)
        if empty := span.children.get(key):  # It is null, which YAML writes as nothing.
            gap = " " if empty.start == empty.end else ""
            return [Splice(empty.start, empty.end, gap + self._editor.written(value))]
        if span.start == span.end and self._syntax == "json":  # The file is empty, or only has comments.
            end = len(self._text)
            return [Splice(end, end, self._json({key: value}, "") + self._newline)]
        if span.bracketed and span.start < span.end:
            return self._between_brackets(span, key, value)
        if self._syntax == "toml":
            return [self._in_toml(span, table, key, value)]
        return [self._in_yaml_block(span, key, value)]

    def _between_brackets(self, table: Span, key: Key, value: Json) -> list[Splice]:
        outer = self._indent_at(table.start)
        if not table.children and self._syntax == "json":
            inside = self._text[table.start + 1 : table.end - 1]
            member = self._newline + outer + self._step + self._member(key, value, outer + self._step)
            return [Splice(table.start + 1 + len(inside.rstrip()), table.end - 1, member + self._newline + outer)]
        earlier = _predecessor(table, key)
        at = earlier.end if earlier else table.start + 1
        rest = _REST_OF_LINE.match(self._text, at)
        if not table.children:
            return [Splice(at, at, self._member(key, value, None))]
        if rest is None:
            member = self._member(key, value, None)
            return [Splice(at, at, f", {member}" if earlier else f"{member}, ")]
        indent = self._indent_at((earlier or next(iter(table.children.values()))).key_start)
        line = self._newline + indent + self._member(key, value, indent)
        if earlier and not rest[1]:
            return [Splice(at, rest.end(), f",{rest[0]}{line}")]
        return [Splice(rest.end(), rest.end(), f"{line},")]

    def _member(self, key: Key, value: Json, indent: str | None) -> str:
        """Write a member between brackets. With no `indent`, it stays on one line."""
        is_spread = self._syntax == "json" and indent is not None
        written = self._json(value, indent or "") if is_spread else self._editor.written(value)
        if isinstance(key, int):
            return written
        return f"{self.key(key)}{' = ' if self._syntax == 'toml' else ': '}{written}"

    def _json(self, value: Json, indent: str) -> str:
        if not value or not isinstance(value, dict):
            return self._editor.written(value)
        inner = indent + self._step
        members = ",".join(self._newline + inner + self._member(key, child, inner) for key, child in value.items())
        return f"{{{members}{self._newline}{indent}}}"

    def _in_toml(self, span: Span, table: KeyPath, key: Key, value: Json) -> Splice:
        """A table goes at the end of the file."""
        if not isinstance(value, dict):
            return self._toml_pair(span, table, key, value)
        path = [*table, key]
        while len(value) == 1 and isinstance(inner := next(iter(value.values())), dict):
            path, value = [*path, *value], inner
        lines = [
            self._header(path),
            *(self._member(name, each, None) for name, each in value.items()),
        ]
        return self._after(len(self._text), lines, gap=2)

    def _header(self, path: Sequence[Key]) -> str:
        return f"[{'.'.join(map(self.key, path))}]"

    def _toml_pair(self, table: Span, path: KeyPath, key: Key, value: Json) -> Splice:
        """Put `key = value` after its like, or else first: below the header, or the comment that opens the file."""
        if pairs := [name for name, child in table.children.items() if child.bracketed]:
            return self._editor.add_after(table, str(pairs[-1]), self.key(key), self._editor.written(value))
        line = self._member(key, value, None)
        if path and any(child.start == table.start for child in table.children.values()):  # It has no header yet.
            return Splice(table.start, table.start, self._newline.join([self._header(path), line, "", ""]))
        if path:
            return Splice(at := self._editor.line_end(table.start), at, self._newline + line)
        opening = re.match(r"(?:#[^\n]*\n)+(?=\r?\n|\Z)", self._text)
        at = opening.end() if opening else 0
        is_followed = re.match(r"[^\r\n]", self._text[at : at + 1])
        return Splice(at, at, line + self._newline * (2 if is_followed else 1))

    def _in_yaml_block(self, span: Span, key: Key, value: Json) -> Splice:
        if not span.children:
            return self._after(len(self._text), list(self._yaml_lines({key: value})), gap=1)
        indent = self._indent_at(next(iter(span.children.values())).key_start)
        if isinstance(key, int):
            first, *others = self._yaml_lines(value)
            lines = [f"- {first}", *(f"  {line}" for line in others)]
        else:
            lines = list(self._yaml_lines({key: value}))
        return self._after(span.end, [indent + line for line in lines], gap=1)

    def _yaml_lines(self, table: dict[Key, Json]) -> Iterator[str]:
        for key, value in table.items():
            if isinstance(value, dict) and value:
                yield f"{self.key(key)}:"
                yield from (self._step + line for line in self._yaml_lines(value))
            else:
                yield self._member(key, value, None)

    def _after(self, offset: int, lines: list[str], gap: int) -> Splice:
        """Put lines after the last one that has text before the offset. `gap` is the number of line breaks between."""
        if not self._text.strip():
            return Splice(0, 0, "".join(line + self._newline for line in lines))
        at = self._end_of_text_line(offset)
        return Splice(at, at, self._newline * gap + self._newline.join(lines))

    def removed(self, path: KeyPath) -> list[Splice]:
        table, member = self._document.span.at(path[:-1]), self._document.span.at(path)
        is_last = len(table.children) == 1
        if table.bracketed:
            around = self._text[table.start + 1 : member.key_start] + self._text[member.end : table.end - 1]
            if is_last and around.strip() in ("", ","):
                return [Splice(table.start + 1, table.end - 1)]
            cuts = self._editor.cut(table, path[-1])
            if cuts[0].end == cuts[-1].start:  # The member and its own comma.
                cuts = [Splice(cuts[0].start, cuts[-1].end)]
            return [self._with_its_line(each) for each in cuts]
        if self._syntax == "toml":
            return [self._lines_cut(start, end) for start, end in self._joined(sorted(set(self._statements(member))))]
        cut = self._lines_cut(member.key_start, member.end)
        if not is_last:
            return [cut]
        # YAML would read a key with nothing under it as null.
        colon = self._text.index(":", table.key_start) + 1
        return [Splice(colon, colon, " []" if isinstance(path[-1], int) else " {}"), cut]

    def _statements(self, span: Span) -> Iterator[tuple[int, int]]:
        """Find the headers and `key = value` lines of a TOML member, which need not stand together."""
        if span.bracketed:
            yield span.key_start, span.end
            return
        if self._text.startswith("[", span.start):
            yield span.start, self._editor.line_end(span.start)
        for child in span.children.values():
            yield from self._statements(child)

    def _joined(self, pieces: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Join the pieces between which there are only blanks and comments."""
        joined = pieces[:1]
        for start, end in pieces[1:]:
            if re.fullmatch(r"(?:\s|#[^\n]*+)*+", self._text[joined[-1][1] : start]):
                start = joined.pop()[0]
            joined.append((start, end))
        return joined

    def _lines_cut(self, start: int, end: int) -> Splice:
        """Cut whole lines, and the blank line above a header."""
        first, last = self._editor.line_start(start), self._end_of_text_line(end)
        if first == 0:
            return Splice(0, len(self._text) - len(self._text[last:].lstrip("\r\n")))
        before = self._text[:first].removesuffix("\n").removesuffix("\r")
        if self._text.startswith("[", start) and before.endswith("\n"):
            before = before.removesuffix("\n").removesuffix("\r")
        return Splice(len(before), last)

    def _with_its_line(self, cut: Splice) -> Splice:
        """Widen a cut to its line, if it would leave that blank."""
        start = self._editor.line_start(cut.start)
        beside = self._text[start : cut.start] + self._text[cut.end : self._editor.line_end(cut.end)]
        return self._lines_cut(cut.start, cut.end) if start and not beside.strip() else cut

    def _end_of_text_line(self, offset: int) -> int:
        return self._editor.line_end(len(self._text[:offset].rstrip()))

    def _indent_at(self, offset: int) -> str:
        line = self._text[self._editor.line_start(offset) : offset]
        return line[: len(line) - len(line.lstrip(" \t"))]


def _predecessor(table: Span, key: Key) -> Span | None:
    """Pick the member that a new one follows. Sorted keys stay sorted, so that two branches conflict less often."""
    keys = list(table.children)
    if isinstance(key, str) and len(keys) > 1 and keys == sorted(keys, key=str):
        keys = [each for each in keys if str(each) < key]
    return table.children[keys[-1]] if keys else None
