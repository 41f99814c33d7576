"""OpenCode's own rules, and those of them that its fork Kilo has too."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mcplock.config.clients.client import Client, ConfigFile, Entry, Location, deep_merged
from mcplock.config.clients.discovery import OPENCODE_TEXT
from mcplock.config.clients.launch_keys import DeclarationFault, looks_like_declaration
from mcplock.config.clients.side_files import system_folder
from mcplock.config.clients.wrapped import REMOTE_KEYS
from mcplock.config.syntax.document import Document
from mcplock.config.syntax.spans import KeyPath, line_at
from mcplock.core.errors import ConfigError, Place
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.launch import Declaration
from mcplock.system.folders import home

_NAMES = ("opencode.json", "opencode.jsonc")
_SERVER_KEYS = ("type", "enabled", "command")
_REFERENCE = re.compile(r"\{(?:env|file):[^}]+\}")
_REST_OF_STRING = re.compile(r'[^"\n]*+(?P<ends_key>"\s*+:)?')
_RELATIVE_FILE = r"\{file:(?![/~])[^}]*\}"


class OpenCodeFamily(Client):
    def opened(self, file: ConfigFile, document: Document) -> ConfigFile:
        """It fills in variables before it parses, so one could hide a key, or swallow a part of the file."""
        text, rest = document.text, None
        for found in _REFERENCE.finditer(text, 0, text.rfind("}") + 1):
            if rest is None or rest.end() < found.end():  # Once for each string, however many variables it has.
                rest = _REST_OF_STRING.match(text, found.end())
            if re.search(r'["\n]|\*/|.\{', found[0]) or (rest and rest["ends_key"]):
                raise ConfigError(
                    "a variable stands in a key or reaches beyond one value, so OpenCode may read other servers",
                    "use `{env:NAME}` and `{file:PATH}` only inside a value",
                    at=Place(file.shown, line_at(text, found.start())),
                )
        return file

    def entries_in(self, file: ConfigFile, path: KeyPath, servers: Json) -> Iterable[Entry] | None:
        """Newer files have their servers under `mcp.servers`, and shared timeouts under `mcp.timeout`."""
        if path != ("mcp",) or not isinstance(servers, dict):
            return None
        entries: list[Entry] = []
        for name, value in servers.items():
            is_table = isinstance(value, dict)
            is_server = any(not isinstance(as_object(value).get(key, {}), dict) for key in _SERVER_KEYS)
            is_comment = not is_table and name.startswith(("/", "_", "$", "#"))
            if name == "servers" and is_table and not is_server:
                entries += ((inner, ("mcp", name, inner), entry) for inner, entry in value.items())
            elif (name != "timeout" or is_server) and not is_comment:
                entries.append((name, ("mcp", name), value))
        return entries


class OpenCode(OpenCodeFamily):
    nested_tables = (("mcp", "servers"),)

    def user_layers(self) -> list[Location]:
        usual = Path(os.environ.get("XDG_CONFIG_HOME") or home() / ".config", "opencode")
        found = [Location(usual, name, "user") for name in ("config.json", *_NAMES)]
        if named := os.environ.get("OPENCODE_CONFIG"):
            found.append(Location(Path(named).absolute().parent, Path(named).name, "user"))
        for folder in (home() / ".opencode", os.environ.get("OPENCODE_CONFIG_DIR")):
            if folder:
                found += (Location(Path(folder).absolute(), name, "overriding") for name in _NAMES)
        system = system_folder("opencode", "opencode", "opencode")
        return found + [Location(system, name, "system") for name in _NAMES]

    def unread(self, root: Path | None) -> Iterator[str]:
        if root is None and "mcp" in os.environ.get(OPENCODE_TEXT, ""):
            yield f"servers in {OPENCODE_TEXT} were not checked; move them to a file"

    def merged(self, layers: Sequence[Declaration]) -> JsonObject:
        table: JsonObject = {}
        for layer in layers:
            # It may switch a whole declaration on by itself, so only that one's own `enabled` is certain.
            if looks_like_declaration(layer.table):
                table.pop("enabled", None)
            table = deep_merged(table, layer.table)
        *lower, top = layers
        if table.get("type") == "local":  # It passes over what a remote entry below had.
            own = as_object(top.table)
            table = {key: value for key, value in table.items() if key not in REMOTE_KEYS or key in own}
        files = set(re.findall(_RELATIVE_FILE, str(table)))
        for layer in lower:  # It reads `{file:…}` from the folder of the file that holds it.
            if layer.path.parent != top.path.parent and files & set(re.findall(_RELATIVE_FILE, str(layer.table))):
                cause = "has a `{file:…}` that is relative to another folder"
                raise DeclarationFault("", cause, "declare it in one file")
        return table
