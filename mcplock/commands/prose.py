"""A server's own text, laid out so that nothing in it is out of sight. Only reviews use this."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from mcplock.commands.diff.edits import PUSHED_OUT_OF_SIGHT, Missing
from mcplock.core.jsontext import Json, as_object
from mcplock.report.terminal import Line, Styled, wrapped

_LONGEST = 20_000
_TAGS = re.compile("[\U000e0020-\U000e007e]{2,}")


class Layout(NamedTuple):
    width: int
    # Cut nothing and fold nothing.
    everything: bool = False


def revealed(text: str, layout: Layout) -> str:
    """Turn long blanks into counts, and follow Unicode tag characters with what they spell."""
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
    """Show a value in full: text as a quoted block, a schema as a line for each parameter."""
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
