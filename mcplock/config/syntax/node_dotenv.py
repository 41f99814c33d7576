"""A `.env` file as Node's `dotenv` package reads it. Unlike Python's, that takes `NAME: value` and backticks."""

import re

_SPACE = r"[\s\ufeff]"
_PADDING = " \t\v\f\xa0\ufeff"
_LINE_START, _LINE_END = r"(?<![^\n\u2028\u2029])(?:[^\S\n]|\ufeff)*+", r"(?![^\n\u2028\u2029])"
_QUOTED = "|".join(rf"{mark}(?:\\{mark}|[^{mark}])*{mark}" for mark in "'\"`")
_ASSIGNMENT = (
    rf"{_LINE_START}(?:export{_SPACE}+)?(?P<name>[A-Za-z0-9_.-]++)(?:{_SPACE}*+=|:{_SPACE})"
    rf"(?:{_SPACE}*+(?P<quoted>{_QUOTED})(?={_SPACE}*(?:#|{_LINE_END}))|(?P<bare>[^#\n]*))"
)


def parse_dotenv(text: str) -> dict[str, str]:
    found = re.finditer(_ASSIGNMENT, re.sub(r"\r\n?", "\n", text))
    return {each["name"]: _value(each["quoted"] or each["bare"].strip(_PADDING)) for each in found}


def _value(written: str) -> str:
    is_quoted = len(written) > 1 and written[0] == written[-1] and written[0] in "'\"`"
    text = written[1:-1] if is_quoted else written
    return text.replace("\\n", "\n").replace("\\r", "\r") if written.startswith('"') else text
