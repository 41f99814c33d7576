"""VS Code's own rules: a key with dots stands for nested objects, as it does for Amp, and workspace files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mcplock.config.clients.client import Client, ConfigFile, Entry
from mcplock.config.syntax.document import Document
from mcplock.config.syntax.spans import KeyPath
from mcplock.core.errors import ConfigError, Place
from mcplock.core.jsontext import Json, as_object


class VSCode(Client):
    def opened(self, file: ConfigFile, document: Document) -> ConfigFile:
        """In a workspace file, `${workspaceFolder}` is the first of its folders."""
        folders = document.value.get("folders")
        if file.path.suffix != ".code-workspace" or not isinstance(folders, list) or not folders:
            return file
        folder = as_object(folders[0]).get("path")
        if not isinstance(folder, str) or not folder.isprintable():
            return file
        return file._replace(workspace=Path(os.path.normpath(file.path.parent / folder)))

    def entries_outside(self, file: ConfigFile, document: Document, table: tuple[str, ...]) -> Iterator[Entry]:
        for path, below, value in _keys_below(document.value, table):
            if len(below) > 1:
                at = Place(file.shown, document.line(path))
                raise ConfigError(f"`{path[-1]}` sets a part of a server", "write each server as one object", at=at)
            yield below[0], path, value

    def owner_of(self, file: ConfigFile, path: KeyPath) -> str:
        """Amp's extension keeps its servers among VS Code's settings."""
        return "amp" if re.match(r"(\w+\.)*?amp\.mcpServers\.", ".".join(map(str, path))) else self.dialect.key


def _keys_below(value: Json, table: tuple[str, ...], path: KeyPath = ()) -> Iterator[tuple[KeyPath, list[str], Json]]:
    """Each dotted key that reaches past a table of servers: its path, its parts below the table, and its value."""
    for key, child in as_object(value).items():
        parts = key.split(".")
        if tuple(parts[: len(table)]) != table[: len(parts)]:
            continue
        if len(parts) > len(table):
            yield (*path, key), parts[len(table) :], child
        elif len(parts) < len(table):
            yield from _keys_below(child, table[len(parts) :], (*path, key))
