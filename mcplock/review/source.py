"""Makes source text searchable: without its comments, and with its strings as the program will have them."""

import base64
import bisect
import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from mcplock.review.comments import Language, Span, comments_in

_ESCAPE = re.compile(
    r"\\(?:x([\da-fA-F]{2})|u([\da-fA-F]{4})|u\{([\da-fA-F]{1,6})\}|U([\da-fA-F]{8})|([0-7]{2,3})|(.))"
)
_PLAIN = r"""(?:"[^"\\\n]{0,200}+"|'[^'\\\n]{0,200}+')"""
_JOINED = re.compile(rf"\[((?:\s*+{_PLAIN}\s*+,?){{2,40}}+)\s*+\]\.join\(({_PLAIN})\)")
_PY_JOINED = re.compile(rf"({_PLAIN})\.join\([\[(]((?:\s*+{_PLAIN}\s*+,?){{2,40}}+)\s*+[\])]\)")
_CONSTANT_PLACEHOLDER = re.compile(rf"\$\{{ *({_PLAIN}) *\}}")
_CHARACTER_CODES = re.compile(r"String\.fromC(?:harCode|odePoint)\(((?: *(?:0x[\da-fA-F]{2}|\d{2,3}) *,?){3,400}+)\)")
_ENCODED = re.compile(r"""(?:atob|Buffer\.from|b64decode|fromhex)\(\s*b?["'`]([\w+/=]{8,2000}+)["'`][^()\n]{0,20}\)""")
# What lies between two strings that the program joins.
_SEAMS: dict[Language, str] = {
    "javascript": r"""["'`]\s*+\+\s*+["'`]""",
    "python": r"""["'](?:\s*+\+\s*+|[\s\\]++)[rbfu]?["']""",
}


class Source(NamedTuple):
    text: str
    # The offsets at which joining two strings took out a line break, once for each.
    breaks: list[int]

    def lines_at(self, offsets: list[int]) -> Iterator[int]:
        """Gives the file's line number for each of these ascending offsets."""
        line, counted = 1, 0
        for offset in offsets:
            line, counted = line + self.text.count("\n", counted, offset), offset
            yield line + bisect.bisect_right(self.breaks, offset)


def searchable(text: str, language: Language, name: str) -> Source:
    text = _decoded(_without(text, comments_in(text, language, name)))
    if language not in _SEAMS:
        return Source(text, [])
    parts: list[str] = []
    breaks: list[int] = []
    at = length = 0
    is_continued = "\\\n" in text or "\\\r\n" in text
    for seam in re.finditer(_SEAMS[language] + r"|\\\r?\n" * is_continued, text):
        if seam[0][0] == seam[0][-1] and seam[0][1:-1].strip(" ") in ("", "+") and text[seam.start() - 1] in " (,=[":
            continue  # This is one string, such as "+".
        parts.append(text[at : seam.start()])
        length, at = length + len(parts[-1]), seam.end()
        breaks += [length] * seam[0].count("\n")
    return Source("".join([*parts, text[at:]]), breaks)


def _without(text: str, spans: Iterator[Span]) -> str:
    """Takes out all of each span but its line breaks."""
    parts: list[str] = []
    at = 0
    for start, end in spans:
        parts += (text[at:start], "\n" * text.count("\n", start, end) or " ")
        at = end
    return "".join([*parts, text[at:]])


def _decoded(text: str) -> str:
    """Spells out what a constant expression stands for. Every line keeps its number."""
    if "\\" in text:
        text = _ESCAPE.sub(_unescaped, text)
    if "].join(" in text:
        text = _JOINED.sub(lambda found: _join(found, found[1], found[2]), text)
    if re.search(r"""\.join\((?<=["']\.join\()[\[(]\s*["']""", text):
        text = _PY_JOINED.sub(lambda found: _join(found, found[2], found[1]), text)
    text = _CONSTANT_PLACEHOLDER.sub(lambda found: found[1][1:-1], text)
    text = _CHARACTER_CODES.sub(_characters, text)
    if any(word in text for word in ("atob(", "Buffer.from(", "b64decode(", "fromhex(")):
        text = _ENCODED.sub(_unpacked, text)
    return text


def _unescaped(escape: re.Match[str]) -> str:
    if escape[6]:
        return escape[6] if escape[6] in "/.@-_:" else escape[0] + " " * (escape[6] in "nrt")
    code = int(escape[5], 8) if escape[5] else int(escape[escape.lastindex or 0], 16)
    return chr(code) if 32 <= code < 127 else " "


def _join(whole: re.Match[str], items: str, separator: str) -> str:
    joined = separator[1:-1].join(item[1:-1] for item in re.findall(_PLAIN, items))
    return f'"{joined}"' + "\n" * whole[0].count("\n")


def _characters(call: re.Match[str]) -> str:
    codes = [int(each, 16 if "x" in each else 10) for each in re.findall(r"\w+", call[1]) if len(each) <= 4]
    return '"' + "".join(chr(code) if 32 <= code < 127 else " " for code in codes) + '"'


def _unpacked(call: re.Match[str]) -> str:
    with contextlib.suppress(ValueError):
        is_hex = "hex" in call[0].replace(call[1], "")
        text = (bytes.fromhex(call[1]) if is_hex else base64.b64decode(call[1] + "==")).decode("ascii")
        return '"' + " ".join(text.split()) + '"' + "\n" * call[0].count("\n")
    return call[0]
