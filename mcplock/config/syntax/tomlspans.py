"""TOML with positions. tomllib checks the syntax and gives the values; a second pass finds where they stand."""

import re
import tomllib

from mcplock.config.syntax.spans import Key, Span, SyntaxFault
from mcplock.core.errors import toml_fault
from mcplock.core.jsontext import Json

_BLANK = re.compile(r"(?:[ \t\r\n,]++|#[^\n]*+)*+")
_ONE_LINE_STRING = r""""(?:[^"\\]++|\\.)*+"|'[^']*+'"""
_KEYS = re.compile(rf"(?:{_ONE_LINE_STRING}|[\w. \t-]++)++")
_SCALAR = re.compile(
    r'"""(?:[^"\\]++|\\.|"(?!""))*+"{3,5}'
    + rf"|'''.*?'{{3,5}}|{_ONE_LINE_STRING}|[^\s,\]}}#]++(?: [0-9][^\s,\]}}#]*+)?",
    re.S,
)


def scan(text: str) -> tuple[Json, Span]:
    try:
        return tomllib.loads(text), _Locator(text).document()
    except (ValueError, RecursionError) as fault:
        raise SyntaxFault(*toml_fault(fault, text)) from None


class _Locator:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def document(self) -> Span:
        root = Span(0, len(self._text), 0, bracketed=False)
        open_tables = [root]
        while first := self._peek():
            if first == "[":
                open_tables = self._header(root)
            else:
                self._pair(open_tables[-1])
            for table in open_tables[1:]:
                table.end = self._at
        return root

    def _header(self, root: Span) -> list[Span]:
        start = self._at
        brackets = 2 if self._text.startswith("[[", start) else 1
        self._at += brackets
        tables = [root]
        keys = self._keys()
        for position, key in enumerate(keys, start=1):
            table = self._table(tables[-1], key, start)
            tables.append(table)
            if brackets == 2 and position == len(keys):
                tables.append(self._table(table, len(table.children), start))
            elif 0 in table.children:
                tables.append(table.children[len(table.children) - 1])
        self._at += brackets
        return tables

    def _pair(self, table: Span) -> None:
        start = self._at
        *parents, last = self._keys()
        self._at += 1
        value = self._value()
        value.key_start = start
        for key in parents:
            table = self._table(table, key, start)
            table.end = value.end
        table.children[last] = value

    def _value(self) -> Span:
        first = self._peek()
        span = Span(self._at, self._at, self._at)
        if first in ("[", "{"):
            self._at += 1
            while self._peek() not in ("]", "}"):
                if first == "{":
                    self._pair(span)
                else:
                    span.children[len(span.children)] = self._value()
            self._at += 1
        else:
            self._take(_SCALAR)
        span.end = self._at
        return span

    @staticmethod
    def _table(parent: Span, key: Key, start: int) -> Span:
        return parent.children.setdefault(key, Span(start, start, start, bracketed=False))

    def _keys(self) -> list[str]:
        written = self._take(_KEYS)
        if '"' not in written and "'" not in written:
            return [key.strip() for key in written.split(".")]
        keys, table = [], tomllib.loads(f"{written} = 0")
        while table:
            ((key, table),) = table.items()
            keys.append(key)
        return keys

    def _peek(self) -> str:
        self._take(_BLANK)
        return self._text[self._at : self._at + 1]

    def _take(self, pattern: re.Pattern[str]) -> str:
        token = pattern.match(self._text, self._at)
        if token is None:
            raise ValueError("syntax newer than TOML 1.0")
        self._at = token.end()
        return token[0]
