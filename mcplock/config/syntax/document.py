"""Reads a config or a file that one names, and parses it. A checkout can put anything at such a path."""

import os
import stat
import sys
from pathlib import Path
from typing import Literal, NamedTuple

from mcplock.config.syntax.spans import KeyPath, Span, SyntaxFault, line_at
from mcplock.core.errors import ConfigError, Place
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.system.files import TextFile, for_system, read_text

Syntax = Literal["json", "toml", "yaml"]
_SYNTAXES: dict[str, Syntax] = {".toml": "toml", ".yaml": "yaml", ".yml": "yaml"}

# For what is slow to parse or is read for each server: TOML, YAML, variables, and one declaration.
SMALL_BYTES = 1024 * 1024
SMALL_BYTES_TEXT = "1 MiB"
MAX_SERVERS = 5_000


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


def read_file(path: Path, shown: str, *, small: bool = False) -> TextFile:
    check_file(path, shown, small=small)
    return read_text(path, shown, ConfigError)


def read_document(path: Path, shown: str) -> TextFile:
    """Read a file that is parsed by the syntax of its name."""
    return read_file(path, shown, small=path.suffix.lower() in (".toml", ".yaml", ".yml", ".md"))


def read_env_file(path: Path, shown: str) -> dict[str, str]:
    """Read a file of variables as Node's `dotenv` does. VS Code's reader agrees with that on ordinary lines."""
    from mcplock.config.syntax.node_dotenv import parse_dotenv

    return parse_dotenv(read_file(path, shown, small=True).text)


def check_file(path: Path, shown: str, *, small: bool) -> None:
    """Refuse a pipe or a device, on which a reader could wait for ever, and a `small` file that is not."""
    try:
        status = os.stat(for_system(str(path)))
    except OSError:
        return  # Whoever opens it says why.
    # Sandboxes hide a file behind the null device.
    is_null = sys.platform != "win32" and stat.S_ISCHR(status.st_mode) and status.st_rdev == os.stat(os.devnull).st_rdev
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode) or is_null):
        raise ConfigError(f"{shown} is not a regular file", "put a file in place of the pipe, socket or device")
    if small and status.st_size > SMALL_BYTES:
        raise ConfigError(f"{shown} is over the limit of {SMALL_BYTES_TEXT}", "check that this is the right file")
