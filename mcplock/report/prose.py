"""A server's own text, laid out so that nothing in it is out of sight. Only `diff` and `trust --text` use this."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from mcplock.core.jsontext import Json, as_object
from mcplock.report.edits import PUSHED_OUT_OF_SIGHT, Missing
from mcplock.report.terminal import Line, Styled, wrapped
from mcplock.report.worddiff import Run

_CONTEXT = 48
_LONGEST = 20_000
_TAGS = re.compile("[\U000e0020-\U000e007e]{2,}")
_DIFF_MARKS = {"[-": "\\x5b-", "-]": "-\\x5d", "{+": "\\x7b+", "+}": "+\\x7d"}


class Layout(NamedTuple):
    width: int
    # Cut nothing and fold nothing.
    everything: bool = False


def revealed(text: str, layout: Layout) -> str:
    """Long blanks become counts, and Unicode tag characters are followed by what they spell."""
    if len(text) > _LONGEST and not layout.everything:
        shown = revealed(text[:_LONGEST], layout)
        return f"{shown}<{len(text) - _LONGEST:,} MORE CHARACTERS NOT SHOWN: use --all>"

    def counted(blank: re.Match[str]) -> str:
        breaks = blank[0].count("\n")
        return f"<{breaks} line breaks>" if breaks else f"<{len(blank[0])} spaces>"

    def spelled(tags: re.Match[str]) -> str:
        return f"{tags[0]} <hidden text: {''.join(chr(ord(tag) - 0xE0000) for tag in tags[0])}>"

    return _TAGS.sub(spelled, PUSHED_OUT_OF_SIGHT.sub(counted, text))


def short(value: Json, layout: Layout) -> str:
    if isinstance(value, Missing):
        return f"({value.value})"
    written = json.dumps(value, ensure_ascii=False)
    return revealed(re.sub(r"(?:\\n){4,}", lambda breaks: "\n" * (len(breaks[0]) // 2), written), layout)


def whole_lines(path: str, value: Json, layout: Layout, indent: str, style: str = "") -> Iterator[Line]:
    """A value in full: text as a quoted block, a schema as a line for each parameter."""
    if isinstance(value, str):
        yield [indent, Styled(f"{path}:", "cyan")]
        gutter: Line = [indent, Styled("  | ", "dim")]
        for text in revealed(value, layout).split("\n"):
            yield from wrapped([Styled(text, style)], layout.width, gutter, gutter)
        return
    parameters = as_object(as_object(value).get("properties")) if path.endswith("Schema") else {}
    rest = {key: child for key, child in value.items() if key != "properties"} if parameters else value
    for label, part in ((path, rest), *((f"{path}.properties.{name}", schema) for name, schema in parameters.items())):
        line: Line = [Styled(f"{label}:", "cyan"), " ", Styled(short(part, layout), style)]
        yield from wrapped(line, layout.width, [indent], [indent, "  "])


def word_diff_line(runs: list[Run], layout: Layout) -> Line:
    """Readable without colour. Marks in the server's own text are escaped, so that it cannot fake a deletion."""
    line: list[str | Styled] = []
    for index, (kind, text) in enumerate(runs):
        if kind == "same" and not layout.everything:
            text = _centred(text, before_change=index < len(runs) - 1, after_change=index > 0)
        shown = re.sub(r"\[-|-\]|\{\+|\+\}", lambda found: _DIFF_MARKS[found[0]], revealed(text, layout))
        line.append(
            {"old": Styled(f"[-{shown}-]", "red"), "new": Styled(f"{{+{shown}+}}", "bold green")}.get(kind, shown)
        )
    return line


def _centred(text: str, *, before_change: bool, after_change: bool) -> str:
    if len(text) <= _CONTEXT * (before_change + after_change) + 20:
        return text
    start = text[:_CONTEXT].rpartition(" ")[0] + " " if after_change else ""
    end = " " + text[-_CONTEXT:].partition(" ")[2] if before_change else ""
    return f"{start}...{end}"
