"""A payload as rows of text. Nothing is left out, and two payloads never look the same."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from mcplock.core.escaping import visible
from mcplock.core.jsontext import Json, JsonObject, Number

_PLAIN_NAME = re.compile(r"[A-Za-z_][\w./-]*", re.A)
_BLANK_RUN = re.compile(" {4,}")
# Code is indented and lined up, so only blanks count that are too many for that, or that could not be seen.
_BLANK_RUN_IN_CODE = re.compile(r" {33,}|(?<! ) +\Z")
_MOST_EMPTY_LINES = 3


class Row(NamedTuple):
    depth: int
    label: str
    text: str
    # It is a line of the text above, and `label` is its number.
    is_line: bool = False


def payload_rows(parent: JsonObject | list[Json], depth: int = 0) -> Iterator[Row]:
    if isinstance(parent, dict):
        members = [(key if _PLAIN_NAME.fullmatch(key) else quoted(key), value) for key, value in parent.items()]
    else:
        members = [(f"[{index}]", value) for index, value in enumerate(parent)]
    for label, value in members:
        if value and isinstance(value, dict | list):
            yield Row(depth, label, "")
            yield from payload_rows(value, depth + 1)
        elif isinstance(value, Number):  # As it was written.
            yield Row(depth, label, str(value))
        elif isinstance(value, str) and "\n" in value[:-1]:
            yield from _line_rows(depth, label, value.split("\n"))
        elif isinstance(value, str):
            yield Row(depth, label, quoted(value))
        else:
            yield Row(depth, label, json.dumps(value))


def _line_rows(depth: int, label: str, lines: list[str]) -> Iterator[Row]:
    """Numbers a text's lines. They stand as written unless one needs an escape; then each backslash is doubled."""
    heading, width, number = f"{len(lines)} lines", len(str(len(lines))), 1
    if any(code_line(line) != line for line in lines):
        heading, lines = f"{heading}, with escapes", [code_line(line.replace("\\", "\\\\")) for line in lines]
    yield Row(depth, label, heading)
    for line, equal in groupby(lines):
        numbers = range(number, number := number + len(list(equal)))
        if not line and len(numbers) > _MOST_EMPTY_LINES:  # They could push the rest off the screen.
            yield Row(depth + 1, f"{numbers[0]}-{numbers[-1]}", "", is_line=True)
        else:
            yield from (Row(depth + 1, str(each).rjust(width), line, is_line=True) for each in numbers)


def code_line(line: str) -> str:
    return _BLANK_RUN_IN_CODE.sub(_counted, visible(line))


def quoted(text: str) -> str:
    """Quotes a text. A backslash of the text's own is doubled, so any other starts an escape of ours."""
    escaped = visible(text.replace("\\", "\\\\").replace('"', '\\"'))
    return '"' + without_blank_runs(escaped) + '"'


def without_blank_runs(text: str) -> str:
    """Shortens runs of spaces, which could push the rest out of sight or pass it off as another row."""
    return _BLANK_RUN.sub(_counted, text)


def _counted(blanks: re.Match[str]) -> str:
    return "\\{1 space}" if len(blanks[0]) == 1 else f"\\{{{len(blanks[0])} spaces}}"
