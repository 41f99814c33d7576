"""Finds the comments of source text. In doubt, text counts as code.

Only the edges of strings, comments and regular expressions matter here, so one pattern skips all else. Pygments,
which makes a token of every word, is left the small files of other languages.
"""

import re
from collections.abc import Iterator
from typing import Literal

Language = Literal["javascript", "python", "json", "other"]
Span = tuple[int, int]

_MOST_LEXED = 50_000
_QUOTED = r""""(?:[^"\\\n]++|\\\r?[\s\S])*+"|'(?:[^'\\\n]++|\\\r?[\s\S])*+'"""
# A script takes `<!--` and `-->` for comments, so a file that has them is passed more carefully.
_NO_HTML = "<(?!!--)|(?<!--)>"
# By whether it is inside a template, where braces count, and whether the file has those.
_JS_CODE = {
    (False, False): re.compile(rf"""(?:[^'"`/]++|{_QUOTED})*+"""),
    (True, False): re.compile(rf"""(?:[^'"`/{{}}]++|{_QUOTED})*+"""),
    (False, True): re.compile(rf"""(?:[^'"`/<>]++|{_NO_HTML}|{_QUOTED})*+"""),
    (True, True): re.compile(rf"""(?:[^'"`/<>{{}}]++|{_NO_HTML}|{_QUOTED})*+"""),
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
# An f-string whose placeholders all close before its quote does.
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
# By a file's extension. These hold comments with addresses often enough to be worth the time.
_LEXERS = {
    **dict.fromkeys(("sh", "bash", "zsh"), "bash"),
    **dict.fromkeys(("yml", "yaml"), "yaml"),
    **dict.fromkeys(("bat", "cmd"), "batch"),
    "ps1": "powershell",
    "toml": "toml",
}


def comments_in(text: str, language: Language, name: str) -> Iterator[Span]:
    if language == "javascript":
        return _javascript_comments(text)
    if language == "python":
        return _python_comments(text)
    return _lexed_comments(text, name) if language == "other" else iter(())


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
        elif character == "{":
            braces.append(False)
            end = at + 1
        elif character == "}":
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
