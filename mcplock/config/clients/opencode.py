"""What OpenCode does that no other client does."""

import re
from collections.abc import Iterator

from mcplock.config.syntax.document import Document
from mcplock.config.syntax.spans import KeyPath, line_at
from mcplock.core.errors import ConfigError, Place
from mcplock.core.jsontext import Json, as_object

_REFERENCE = re.compile(r"\{(?:env|file):[^}]+\}")
_REST_OF_STRING = re.compile(r'[^"\n]*+(?P<ends_key>"\s*+:)?')


def check_references(document: Document, shown: str) -> None:
    """It fills in variables before it parses, so one could hide a key, or swallow a part of the file."""
    text, rest = document.text, None
    for found in _REFERENCE.finditer(text, 0, text.rfind("}") + 1):
        if rest is None or rest.end() < found.end():  # Once for each string, however many variables it has.
            rest = _REST_OF_STRING.match(text, found.end())
        if re.search(r'["\n]|\*/|.\{', found[0]) or (rest and rest["ends_key"]):
            raise ConfigError(
                "a variable stands in a key or reaches beyond one value, so OpenCode may read other servers",
                "use `{env:NAME}` and `{file:PATH}` only inside a value",
                at=Place(shown, line_at(document.text, found.start())),
            )


def servers(table: Json) -> Iterator[tuple[str, KeyPath, Json]]:
    """Newer files have their servers under `mcp.servers`, and shared timeouts under `mcp.timeout`."""
    for name, value in as_object(table).items():
        is_server = any(not isinstance(as_object(value).get(key, {}), dict) for key in ("type", "enabled", "command"))
        if name == "servers" and isinstance(value, dict) and not is_server:
            yield from ((inner, ("mcp", name, inner), entry) for inner, entry in value.items())
        elif (name != "timeout" or is_server) and (
            isinstance(value, dict) or not name.startswith(("/", "_", "$", "#"))
        ):
            yield name, ("mcp", name), value
