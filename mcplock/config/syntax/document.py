"""A config file, parsed by the syntax that its name says."""

from pathlib import Path
from typing import Literal, NamedTuple

from mcplock.config.syntax.spans import KeyPath, Span, SyntaxFault, line_at
from mcplock.core.errors import ConfigError, Place
from mcplock.core.jsontext import Json, JsonObject, as_object

Syntax = Literal["json", "toml", "yaml"]
_SYNTAXES: dict[str, Syntax] = {".toml": "toml", ".yaml": "yaml", ".yml": "yaml"}


class Document(NamedTuple):
    text: str
    syntax: Syntax
    value: Json
    span: Span

    def line(self, path: KeyPath) -> int:
        return line_at(self.text, self.span.at(path).key_start)


class Fragment(NamedTuple):
    """One declaration cut out of a config. `lead` was put before it so that it parses; `span` counts from there."""

    table: JsonObject
    span: Span
    lead: str


def parse_fragment(text: str, syntax: Syntax) -> Fragment:
    lead = "entry = " if syntax == "toml" and text.startswith("{") else ""
    _, _, value, span = parse_document(lead + text, syntax, "the entry")
    # A TOML declaration is nested under the keys of its header.
    while syntax == "toml" and len(as_object(value)) == 1 and isinstance(next(iter(value.values())), dict):
        ((key, value),) = value.items()
        span = span.children[key]
    return Fragment(as_object(value), span, lead)


def parse_file(text: str, path: Path, shown: str) -> Document:
    if path.suffix.lower() != ".md":
        return parse_document(text, syntax_of(path), shown)
    from mcplock.config.syntax import front_matter

    try:
        return Document(text, "yaml", *front_matter.scan(text))
    except SyntaxFault as fault:
        raise ConfigError(fault.cause, "fix the front matter there", at=Place(shown, fault.line)) from None


def syntax_of(path: Path) -> Syntax:
    return _SYNTAXES.get(path.suffix.lower(), "json")


def parse_document(text: str, syntax: Syntax, shown: str) -> Document:
    if syntax == "toml":
        from mcplock.config.syntax.tomlspans import scan
    elif syntax == "yaml":
        from mcplock.config.syntax.yamlspans import scan
    else:
        from mcplock.config.syntax.jsonc import scan
    try:
        return Document(text, syntax, *scan(text))
    except SyntaxFault as fault:
        line = "".join(text.split("\n")[fault.line - 1 : fault.line])
        hint = _paste_mistake(line) or f"fix the {syntax.upper()} there"
        raise ConfigError(fault.cause, hint, at=Place(shown, fault.line)) from None


def _paste_mistake(line: str) -> str | None:
    """A hint if the line holds a character that came from pasting, and is hard to see in an editor."""
    mistakes = {
        "```": "remove the Markdown fence",
        **dict.fromkeys("\u00a0\u2007\u202f", "replace the no-break space on that line with a plain one"),
        "\u201c": "replace the curly quotes on that line with straight ones",
        "\r": "save the file with LF or CRLF line ends",
    }
    return next((advice for sign, advice in mistakes.items() if sign in line.rstrip("\r")), None)
