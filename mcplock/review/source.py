"""Makes source text searchable: without its comments, and with its strings as the program will have them.

Only the edges of strings, comments and regular expressions matter here, so one pattern skips all else. Pygments,
which makes a token of every word, is left the small files of other languages. In doubt, text counts as code.
"""

import base64
import bisect
import contextlib
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

Language = Literal["javascript", "python", "json", "other"]
Span = tuple[int, int]

_MOST_LEXED = 50_000
_QUOTED = r""""(?:[^"\\\n]++|\\\r?[\s\S])*+"|'(?:[^'\\\n]++|\\\r?[\s\S])*+'"""
_JS_CODE = re.compile(rf"""(?:[^'"`/]++|{_QUOTED})*+""")
_JS_PLACEHOLDER = re.compile(rf"""(?:[^'"`/{{}}]++|{_QUOTED})*+""")
_JS_TEMPLATE = re.compile(r"(?:[^`\\$]++|\\[\s\S]|\$(?!\{))*+")
_JS_LINE = re.compile("[^\n\r\u2028\u2029]*+")
_JS_REGEX = re.compile(r"/(?:[^/\\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*+\])++/")
_JS_OPERATOR_WORD = re.compile(
    r"(?<![\w$.#])(?:return|typeof|case|in|of|do|else|void|delete|throw|new|yield|await|default|instanceof)$"
)
_JS_CONDITION = re.compile(r"(?<![\w$.])(?:if|while|for|with|await)\s*$")
_PY_CODE = re.compile(rf"""(?:[^'"#]++|(?!"{{3}}|'{{3}})(?:{_QUOTED}))*+""")
_PY_LONG = re.compile(r'''"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"""|\'\'\'(?:[^'\\]++|\\[\s\S]|'(?!''))*+\'\'\'''')
_PY_LINE = re.compile(r"[^\n\r]*+")
_PY_STATEMENT_START = re.compile(r"(?:\A|\n)[ \t]*[rRuU]?\Z")
_PY_STATEMENT_END = re.compile(r"[ \t]*+(?:#.*+)?\r?(?:\n\s*+(?![)\]},.%+])|\Z)")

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


def comments_in(text: str, language: Language, name: str) -> Iterator[Span]:
    if language == "javascript":
        return _javascript_comments(text)
    if language == "python":
        return _python_comments(text)
    return _lexed_comments(text, name) if language == "other" else iter(())


def _without(text: str, spans: Iterator[Span]) -> str:
    """Takes out all of each span but its line breaks."""
    parts: list[str] = []
    at = 0
    for start, end in spans:
        parts += (text[at:start], "\n" * text.count("\n", start, end) or " ")
        at = end
    return "".join([*parts, text[at:]])


def _end(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def _javascript_comments(text: str) -> Iterator[Span]:
    """Stops where it cannot tell what a character means, so that the rest is searched."""
    at = _end(_JS_LINE, text, 0) if text.startswith("#!") else 0
    # The open braces inside templates. True for one that began a placeholder.
    braces: list[bool] = []
    # The end of the last comment, and of the code before it.
    comment_end = code_end = 0
    # Telling a division from a regular expression is slow, and honest code has far fewer of them.
    slashes_left = 1000 + len(text) // 100
    while (at := _end(_JS_PLACEHOLDER if braces else _JS_CODE, text, start := at)) < len(text):
        character = text[at]
        if character == "/":
            if start != comment_end or text[start:at].strip():
                code_end = start + len(text[start:at].rstrip())
            if text.startswith(("//", "/*"), at):
                comment_end = _end(_JS_LINE, text, at) if text[at + 1] == "/" else text.find("*/", at + 2) + 2
                if comment_end < at + 2:
                    return
                yield at, comment_end
                at = comment_end
            elif (slashes_left := slashes_left - 1) < 0 or not (at := _after_slash(text, at, code_end)):
                return
        elif character == "{":
            braces.append(False)
            at += 1
        elif character == "`" or (character == "}" and braces.pop()):
            at = _end(_JS_TEMPLATE, text, at + 1) + 1
            if text.startswith("${", at - 1):
                braces.append(True)
                at += 1
        elif character == "}":
            at += 1
        else:
            return


def _after_slash(text: str, at: int, code_end: int) -> int:
    """Passes a division sign or a whole regular expression. Gives 0 if it matters which, and that is not plain."""
    before = text[max(code_end - 12, 0) : code_end]
    last = before[-1:]
    is_word = last.isalnum() or last in ("_", "$")
    if last in ("]", '"', "'", "`") or (is_word and not _JS_OPERATOR_WORD.search(before)):
        return at + 1
    if last == ")" and not _closes_condition(text, code_end):
        return at + 1
    if not (regex := _JS_REGEX.match(text, at)):
        return 0
    if last == "}" or before.endswith(("++", "--", "of", "yield", "await")):
        return 0 if re.search(r"""["'`]""", regex[0]) else regex.end()
    return regex.end()


def _closes_condition(text: str, end: int) -> bool:
    depth = 0
    for at in range(end - 1, max(end - 300, -1), -1):
        depth += (text[at] == ")") - (text[at] == "(")
        if not depth:
            return _JS_CONDITION.search(text, max(at - 20, 0), at) is not None
    return False


def _python_comments(text: str) -> Iterator[Span]:
    """A docstring counts as a comment, unless the module reads its own."""
    reads_own = re.search(r"__doc__(?<![.'\"]__doc__)", text) is not None
    at, last = 0, ""
    while (at := _end(_PY_CODE, text, start := at)) < len(text):
        code = text[start:at]
        if text[at] == "#":
            last = code.rstrip()[-1:] or last
            yield at, (at := _end(_PY_LINE, text, at))
            continue
        if (end := _end(_PY_LONG, text, at)) == at:
            return
        last = code.rstrip("rRuU").rstrip()[-1:] or last
        stands_alone = _PY_STATEMENT_START.search(text, max(at - 80, 0), at) and _PY_STATEMENT_END.match(text, end)
        if stands_alone and last not in tuple("([{,=+%\\") and (last or not reads_own):
            yield at, end
        at, last = end, '"'


def _lexed_comments(text: str, name: str) -> Iterator[Span]:
    if len(text) > _MOST_LEXED or not (lexer := _LEXERS.get(name.rpartition(".")[2])):
        return
    from pygments.lexers import get_lexer_by_name
    from pygments.token import Comment

    for at, kind, value in get_lexer_by_name(lexer).get_tokens_unprocessed(text):
        if kind in (Comment, Comment.Single, Comment.Multiline):
            yield at, at + len(value)


# By a file's extension. These hold comments with addresses often enough to be worth the time.
_LEXERS = {
    **dict.fromkeys(("sh", "bash", "zsh"), "bash"),
    **dict.fromkeys(("yml", "yaml"), "yaml"),
    **dict.fromkeys(("bat", "cmd"), "batch"),
    "ps1": "powershell",
    "toml": "toml",
}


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
