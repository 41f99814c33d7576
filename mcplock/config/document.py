"""A config file, parsed by the syntax that its name says."""

from pathlib import Path
from typing import Literal, NamedTuple

from mcplock.config.spans import KeyPath, Span, SyntaxFault, line_at
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import Json

Syntax = Literal["json", "toml", "yaml"]


class Document(NamedTuple):
    text: str
    syntax: Syntax
    value: Json
    span: Span

    def line(self, path: KeyPath) -> int:
        return line_at(self.text, self.span.at(path).key_start)


def syntax_of(path: Path) -> Syntax:
    suffix = path.suffix.lower()
    return "toml" if suffix == ".toml" else "yaml" if suffix in (".yaml", ".yml") else "json"


def parse_document(text: str, syntax: Syntax, shown: str) -> Document:
    if syntax == "toml":
        from mcplock.config.tomlspans import scan
    elif syntax == "yaml":
        from mcplock.config.yamlspans import scan
    else:
        from mcplock.config.jsonc import scan
    try:
        return Document(text, syntax, *scan(text))
    except SyntaxFault as fault:
        raise ConfigError(f"{shown}:{fault.line}: {fault.cause}", f"fix the {syntax.upper()} at that line") from None
