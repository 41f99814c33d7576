"""The YAML at the top of a Markdown file. Positions count from the start of the file."""

import re

from mcplock.config.syntax.spans import Span, SyntaxFault, line_at
from mcplock.core.jsontext import Json

_OPENING = re.compile(r"\s*---")
_CLOSING = re.compile(r"^---[ \t]*\r?$", re.M)
# An escape could spell the key.
_MAY_DECLARE = re.compile(r"mcp[_-]?servers|\\[xu\r\n]", re.I)
_PROSE = re.compile(r"^description: +([^\s\"'|>\[{&*!][^\r\n\x85\u2028\u2029]*)", re.M)


def scan(text: str) -> tuple[Json, Span]:
    """Front matter that cannot declare a server is not parsed: clients accept much there that is not YAML."""
    opening = _OPENING.match(text)
    closing = opening and _CLOSING.search(text, opening.end())
    head = text[: closing.start()] if closing else text
    if not opening or not _MAY_DECLARE.search(head):
        return {}, Span(0, 0, 0)
    from mcplock.config.syntax import yamlspans

    try:
        value, span = yamlspans.scan(head)
    except SyntaxFault:  # Claude Code takes a description with a colon in it as text.
        value, span = yamlspans.scan(_PROSE.sub(lambda line: line[0].replace(line[1], "x" * len(line[1])), head))
    declares = isinstance(value, dict) and value.keys() & {"mcpServers", "mcp_servers", "mcp-servers"}
    if declares and (inner := head.find("---", opening.end())) >= 0:
        raise SyntaxFault(line_at(text, inner), "`---` inside the front matter, where a client may take it to end")
    return value if isinstance(value, dict) else {}, span
