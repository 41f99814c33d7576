"""Keeps text from a server or a config text, wherever it is written."""

import json
import re
import shlex
from collections.abc import Sequence

from mcplock.core.jsontext import Json

# Printable to Python, yet drawn as nothing: fillers, joiners, the blank Braille cell and variation selectors.
_DRAWN_AS_NOTHING = "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
_SHORT_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}


def visible(text: str) -> str:
    """Make one line that no CI runner obeys, with escapes for control, bidi and invisible characters."""
    if has_hidden(text):
        text = "".join(_escape(character) if has_hidden(character) else character for character in text)
    return inert(text)


def has_hidden(text: str) -> bool:
    return not text.isprintable() or (not text.isascii() and re.search(_DRAWN_AS_NOTHING, text) is not None)


def inert(line: str) -> str:
    """Escape what a CI runner takes for a command: `::` at the start of a line, and `##[` or `##vso[` anywhere."""
    if line.lstrip().startswith("::"):
        line = line.replace("::", "\\x3a:", 1)
    return line.replace("##[", "##\\x5b").replace("##vso[", "##vso\\x5b")


def json_text(value: Json, *, indent: int | None = None) -> str:
    """Write JSON in printable ASCII that no CI runner obeys."""
    text = json.dumps(value, indent=indent, separators=None if indent else (",", ":"))
    return text.replace("##[", "##\\u005b").replace("##vso[", "##vso\\u005b")


def markdown_code(text: str) -> str:
    """Make a code span that the text cannot leave, even in a table. It holds no `<`, so no reader finds HTML."""
    shown = re.sub("[`|<]", lambda found: _escape(found[0]), visible(text))
    return f"`{shown}`" if shown.strip() else '`""`'


def command_line(name: str, ids: Sequence[str], flags: Sequence[str] = (), key_flags: str = "") -> str:
    """Write a command that can be pasted into a shell. `key_flags` is quoted already."""
    start = ["mcplock", *name.split()]
    if any(server.startswith("-") for server in ids):
        return f"{shlex.join([*start, *flags])}{key_flags} -- {shlex.join(ids)}"
    return shlex.join([*start, *ids, *flags]) + key_flags


def _escape(character: str) -> str:
    code = ord(character)
    if character in _SHORT_ESCAPES:
        return _SHORT_ESCAPES[character]
    if code < 0x100:
        return f"\\x{code:02x}"
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"
