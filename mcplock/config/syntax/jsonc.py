"""JSON with comments and trailing commas. One scan gives the values and their positions, for reading and editing."""

import json
import re

from mcplock.config.syntax.spans import Span, SyntaxFault, line_at
from mcplock.core.jsontext import Json
from mcplock.core.limits import MAX_DEPTH

MAX_VALUES = 250_000

_BLANK = re.compile(r"(?:[ \t\r\n\u00a0\ufeff]++|//[^\r\n]*+|/\*.*?\*/)*+", re.S)
_STRING = re.compile(r'"(?:[^"\\\r\n]++|\\.)*+"')
_LITERAL = re.compile(r"true|false|null|-?(?:0|[1-9][0-9]{0,400})(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_decode = json.JSONDecoder(strict=False).decode


def scan(text: str) -> tuple[Json, Span]:
    scanner = _Scanner(text)
    if scanner.peek() == "":
        return {}, Span(0, 0, 0)
    result = scanner.value(1)
    if scanner.peek():
        raise scanner.fault("text after the end of the JSON value")
    return result


class _Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._values = 0

    def fault(self, cause: str) -> SyntaxFault:
        return SyntaxFault(line_at(self._text, self._at), cause)

    def peek(self) -> str:
        if blank := _BLANK.match(self._text, self._at):
            self._at = blank.end()
        return self._text[self._at : self._at + 1]

    def value(self, depth: int) -> tuple[Json, Span]:
        first = self.peek()
        self._values += 1
        if self._values > MAX_VALUES:
            raise self.fault(f"more values than the limit of {MAX_VALUES:,}")
        span = Span(self._at, self._at, self._at)
        if first and first in "{[":
            if depth > MAX_DEPTH:
                raise self.fault(f"nested deeper than the limit of {MAX_DEPTH}")
            self._at += 1
            value: Json = self._members(span, depth) if first == "{" else self._items(span, depth)
        else:
            value = self._token(_STRING if first == '"' else _LITERAL, "a value")
        span.end = self._at
        return value, span

    def _members(self, span: Span, depth: int) -> dict[str, Json]:
        members: dict[str, Json] = {}
        while self._more("}", first=not members):
            key_start = self._at
            key = self._token(_STRING, "a key in straight double quotes")
            if self.peek() != ":":
                raise self._expected("`:`")
            self._at += 1
            if key in members:
                span.repeated.append((key, key_start))
            members[key], span.children[key] = self.value(depth + 1)
            span.children[key].key_start = key_start
        return members

    def _items(self, span: Span, depth: int) -> list[Json]:
        items: list[Json] = []
        while self._more("]", first=not items):
            item, span.children[len(items)] = self.value(depth + 1)
            items.append(item)
        return items

    def _more(self, closer: str, *, first: bool) -> bool:
        if not first and self.peek() != closer:
            if self.peek() != ",":
                raise self._expected(f"`,` or `{closer}`")
            self._at += 1
        if self.peek() == closer:
            self._at += 1
            return False
        return True

    def _token(self, pattern: re.Pattern[str], what: str) -> Json:
        token = pattern.match(self._text, self._at)
        if token is None:
            raise self.fault("a string that is never closed") if self.peek() == '"' else self._expected(what)
        try:
            value = _decode(token[0])
        except ValueError:
            raise self.fault("a bad escape in a string; write a backslash as `\\\\`") from None
        self._at = token.end()
        return value

    def _expected(self, what: str) -> SyntaxFault:
        if self._text.startswith(("<<<<<<<", "=======", ">>>>>>>"), self._at):
            return self.fault("unresolved merge conflict")
        return self.fault(f"expected {what}" + ("" if self.peek() else ", but the file ends"))
