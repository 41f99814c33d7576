"""Codex's own rules: its folders, and the two entries of a remote server that is wrapped for it.

Codex merges the entries of one name in all its files, and loads no config if that puts a `command` beside a `url`. So
the guard's entry gets a name of its own. A stand-in keeps the old name remote and switched off, which also keeps a
teammate's entry of that name from reaching the server past the guard.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from mcplock.config import guard_command
from mcplock.config.clients.client import Client, Location
from mcplock.config.clients.side_files import agents_below, lenient_table, system_folder
from mcplock.config.clients.wrapped import command_words
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.system.folders import home


class Codex(Client):
    has_system_defaults = True
    guard_suffix = "-guarded"

    def user_layers(self) -> list[Location]:
        system = system_folder("codex", None, "OpenAI/Codex")
        return [
            Location(system, "config.toml", "user"),
            Location(_folder(), "config.toml", "user"),
            Location(_folder() if sys.platform == "win32" else system, "managed_config.toml", "system"),
        ]

    def user_extras(self) -> list[Location]:
        return [Location(_folder(), "*.config.toml", "profile"), *agents_below(_folder() / "agents", "*.toml")]

    def project_extras(self, root: Path, folders: Sequence[Path]) -> list[Location]:
        return [found for folder in folders for found in agents_below(folder / ".codex/agents", "*.toml")]

    def recognise(self, path: Path) -> tuple[Path, Location] | None:
        if path.parent == _folder() and path.name.endswith(".config.toml"):
            return home(), Location(path.parent, path.name, "profile")
        return None

    def unread(self, root: Path | None) -> Iterator[str]:
        path = (root / ".codex" if root else _folder()) / "config.toml"
        shown = ".codex/config.toml" if root else path
        plugins = as_object(lenient_table(path).get("plugins"))
        if on := ", ".join(name for name, table in plugins.items() if as_object(table).get("enabled", True)):
            yield f"{shown} switches on plugins, whose servers were not checked: {on}; name their files with --config"

    def server_of(self, name: str, table: Json) -> str:
        server = name.removesuffix(self.guard_suffix)
        return server if server != name and self._guarded_url(server, table) else name

    def stand_in_changes(self, name: str, entries: JsonObject) -> JsonObject | None:
        """A stand-in is a remote entry that is off, beside its guard's."""
        entry = as_object(entries.get(name))
        if entry.get("enabled") is not False or "url" not in entry or "command" in entry:
            return None
        url = self._guarded_url(name, entries.get(name + self.guard_suffix))
        if url is None:
            return None
        return {key: value for key, value in entry.items() if stand_in(url).get(key) != value}

    def _guarded_url(self, server: str, table: Json) -> str | None:
        """The URL of the guard in a server's second entry. After a rename, that guard still has the old id."""
        guard = guard_command.parse(command_words(as_object(table), self.dialect))
        return guard.options.get("--url") if guard and guard.server != server + self.guard_suffix else None


def stand_in(url: str) -> JsonObject:
    return {"url": url, "enabled": False}


def _folder() -> Path:
    return Path(os.environ.get("CODEX_HOME") or home() / ".codex")
