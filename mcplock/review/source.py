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
_JS_PLAIN = {False: r"""[^'"`/{}]++""", True: r"""[^'"`/<>{}]++|<(?!!--)|(?<!--)>"""}
# By whether it is inside a template, and whether the file may have HTML's comments, which a script takes for its own.
_JS_CODE = {
    (in_template, has_html): re.compile(rf"(?:{plain if in_template else plain.replace('{}', '')}|{_QUOTED})*+")
    for has_html, plain in _JS_PLAIN.items()
    for in_template in (False, True)
}
_JS_TEMPLATE = re.compile(r"(?:[^`\\$]++|\\[\s\S]|\$(?!\{))*+")
_JS_LINE = re.compile("[^\n\r\u2028\u2029]*+")
_JS_REGEX = re.compile(r"/(?:[^/\\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*+\])++/")
_JS_OPERATOR_WORD = re.compile(
    r"(?<![\w$.#])(?:return|typeof|case|in|of|do|else|void|delete|throw|new|yield|await|default|instanceof|extends)$"
)
_JS_CONDITION = re.compile(r"(?<![\w$.])(?:if|while|for|with|await)\s*$")
_JS_VALUE_END = re.compile(r"""[\w$)\]"'`]|[^\0-\x7f]""")
# A slash after which both readings agree: no other follows on its line, or nothing that opens lies between them.
_JS_EITHER = re.compile(r"""/(?:[^/\n]*+(?!/)|[^/\n"'`\[\\{}]*+/(?!\*))""")
_JS_QUOTED_BRACKET = re.compile(r"""["'`/][^"'`/\n]*[()][^"'`/\n]*["'`/\n]""")
# What could open something that outlasts its line.
_JS_GOES_ON = re.compile(r"`|/\*|\\$")
_PY_GOES_ON = re.compile(r"""\"{3}|'{3}|\\$""")
_PY_FORMATTED = "|".join(
    rf"{quote}(?:[^{quote}\\\n{{]++|\\[^{{]?|\{{\{{|\{{(?:[^{quote}{{}}\n]++|\{{[^{quote}{{}}\n]*+\}})*+\}})*+{quote}"
    for quote in "\"'"
)
_PY_CODE = re.compile(
    rf"""(?:[^'"#]++|(?!"{{3}}|'{{3}})(?:(?<![fFtT])(?<![fFtT][rR])(?:{_QUOTED})|{_PY_FORMATTED}))*+"""
)
_PY_LONG = re.compile(r'''"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"""|\'\'\'(?:[^'\\]++|\\[\s\S]|'(?!''))*+\'\'\'''')
_PY_LINE = re.compile(r"[^\n\r]*+")
_PY_STATEMENT_START = re.compile(r"(?:\A|\n)[ \t]*[rRuU]?\Z")
_PY_STATEMENT_END = re.compile(r"[ \t]*+(?:#.*+)?\r?(?:\n(?:\s++|#.*+)*+(?![)\]},%+]|\.(?!\.)|(?:or|and)\b)|\Z)")
_PY_OPERATOR = re.compile(r"(?:[(\[{,=+%\\]|\b(?:else|or|and|in|if))\Z")
_PY_OWN_DOC = re.compile(r"__doc__(?<![.'\"]__doc__)")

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
    """Where it cannot tell what a character means, the rest of that line is code, or else the rest of the file."""
    at = _end(_JS_LINE, text, 0) if text.startswith("#!") else 0
    # The open braces inside templates. True for one that began a placeholder.
    braces: list[bool] = []
    # The end of the last comment, and of the code before it.
    comment_end = code_end = 0
    # Telling a division from a regular expression is slow, and honest code has far fewer of them.
    slashes_left = 1000 + len(text) // 100
    has_html = "<!--" in text or "-->" in text
    while (at := _end(_JS_CODE[bool(braces), has_html], text, start := at)) < len(text):
        character, end = text[at], 0
        if character == "/":
            if start != comment_end or text[start:at].strip():
                code_end = start + len(text[start:at].rstrip())
            if text.startswith(("//", "/*"), at):
                end = comment_end = _end(_JS_LINE, text, at) if text[at + 1] == "/" else text.find("*/", at + 2) + 2
                if end < at + 2:
                    return
                yield at, end
            elif (slashes_left := slashes_left - 1) >= 0:
                end = _after_slash(text, at, code_end)
        elif character == "`" or (character == "}" and braces.pop()):
            end = _end(_JS_TEMPLATE, text, at + 1) + 1
            if text.startswith("${", end - 1):
                braces.append(True)
                end += 1
        elif character in "{}":
            braces += [False] * (character == "{")
            end = at + 1
        if not end:
            end = _end(_JS_LINE, text, at)
            if braces or _JS_GOES_ON.search(text, at, end):
                return
        at = end


def _after_slash(text: str, at: int, code_end: int) -> int:
    """Passes a division sign or a whole regular expression. Gives 0 if it matters which, and that is not plain."""
    is_regex = _starts_regex(text, at, code_end)
    if is_regex is None:
        return at + 1 if _JS_EITHER.match(text, at) else 0
    if not is_regex:
        return at + 1
    regex = _JS_REGEX.match(text, at)
    return regex.end() if regex else 0


def _starts_regex(text: str, at: int, code_end: int) -> bool | None:
    """Judges a slash by the code before it. None if only a parser could tell."""
    before = text[max(code_end - 12, 0) : code_end]
    if before.endswith(("}", "++", "--", ".", "/", "of", "yield", "await")):
        return None
    if not _JS_VALUE_END.match(before[-1:]) or _JS_OPERATOR_WORD.search(before):
        return True
    if "\n" in text[code_end:at]:  # The statement may have ended without a semicolon.
        return None
    return before.endswith(")") and _closes_condition(text, code_end)


def _closes_condition(text: str, end: int) -> bool | None:
    depth = 0
    for at in range(end - 1, max(end - 300, -1), -1):
        depth += (text[at] == ")") - (text[at] == "(")
        if not depth:
            # A bracket in a string, a comment or a regular expression was counted too.
            is_miscounted = _JS_QUOTED_BRACKET.search(text, max(at - 40, 0), end)
            return None if is_miscounted else _JS_CONDITION.search(text, max(at - 20, 0), at) is not None
    return None


def _python_comments(text: str) -> Iterator[Span]:
    """A docstring counts as a comment, unless the module may read its own."""
    at, last = 0, ""
    while (at := _end(_PY_CODE, text, start := at)) < len(text):
        if text[at] == "#":
            last = text[start:at].rstrip()[-8:] or last
            yield at, (at := _end(_PY_LINE, text, at))
        elif (end := _end(_PY_LONG, text, at)) > at:
            last = text[start:at].rstrip("rRuU").rstrip()[-8:] or last
            starts_line = _PY_STATEMENT_START.search(text, max(at - 80, 0), at)
            stands_alone = starts_line and _PY_STATEMENT_END.match(text, end) and not _PY_OPERATOR.search(last)
            if stands_alone and (last or not _PY_OWN_DOC.search(text)):
                yield at, end
            at, last = end, '"'
        else:
            # Since Python 3.12, an f-string's placeholders may hold its own quotes.
            rest = text[at : (at := _end(_PY_LINE, text, at))]
            if not rest or _PY_GOES_ON.search(rest) or rest.count("{") != rest.count("}"):
                return
            last = rest[-8:]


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
