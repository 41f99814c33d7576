"""Edits to the text of a project's settings, in `mcplock.toml` or in `pyproject.toml`."""

import json
from collections.abc import Sequence
from pathlib import Path

from mcplock.config.clients.client import value_at
from mcplock.config.settings import PYPROJECT_NAME
from mcplock.config.syntax.document import Document, parse_document
from mcplock.config.syntax.editing import newline_of
from mcplock.config.syntax.members import with_member, with_table_renamed, without_member
from mcplock.config.syntax.spans import KeyPath
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import Json


class SettingsText:
    """Each method changes `text`, or raises `ConfigError` with what to write by hand."""

    def __init__(self, path: Path, shown: str, text: str) -> None:
        self._path, self._shown, self.text = path, shown, text
        self._top: KeyPath = ("tool", "mcplock") if path.name == PYPROJECT_NAME else ()

    def get(self, *path: str) -> Json:
        return value_at(self._document().value, (*self._top, *path))

    def set_default(self, path: Sequence[str], value: Json) -> None:
        if self.get(*path) is None:
            self._take(with_member(self._document(), self._path, (*self._top, *path), value), "add", path, value)

    def extend(self, path: Sequence[str], entries: Sequence[str]) -> None:
        """Add to a list those entries that it lacks."""
        self.set_default(path, list(entries))
        for entry in entries:
            if entry not in (present := self.get(*path)):
                place = (*self._top, *path, len(present))
                self._take(with_member(self._document(), self._path, place, entry), "add to", path)

    def remove(self, *path: str | int) -> None:
        self._take(without_member(self._document(), self._path, (*self._top, *path)), "remove", path)

    def rename_server(self, old: str, new: str) -> None:
        path = ("servers", old)
        self._take(with_table_renamed(self._document(), self._path, (*self._top, *path), new), "rename", path)

    def open_with(self, comment: Sequence[str]) -> None:
        """Put comment lines first in the settings, unless they are there."""
        newline = newline_of(self.text)
        if comment[0] not in self.text:
            at = self.text.rfind("\n", 0, self._document().span.at(self._top).key_start) + 1
            lines = "".join(f"# {line}{newline}" for line in comment)
            self.text = self.text[:at] + lines + self.text[at:]

    def _document(self) -> Document:
        return parse_document(self.text, "toml", self._shown)

    def _take(self, edited: str | None, verb: str, path: Sequence[str | int], value: Json = None) -> None:
        if edited is None:
            key = ".".join(map(str, path)) + ("" if value is None else f" = {json.dumps(value)}")
            raise ConfigError(
                f"cannot {verb} `{key}` in {self._shown} as that is written", "do that by hand, and try again"
            )
        self.text = edited
