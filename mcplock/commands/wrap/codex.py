"""The edits that rename a remote server's guard for Codex and put a stand-in before it; see `clients/codex.py`."""

import contextlib
import re

from mcplock.config.clients import codex
from mcplock.config.clients.declarations import Config, RawDeclaration
from mcplock.config.clients.launch_keys import DeclarationFault
from mcplock.config.syntax.document import parse_fragment
from mcplock.config.syntax.editing import Editor, Splice
from mcplock.config.syntax.spans import Span
from mcplock.core.errors import ConfigError

_TABLE = r"""["']?mcp_servers["']?[ \t]*\.[ \t]*["']?"""


def with_headers_renamed(fragment: str, old: str, new: str) -> str:
    """Rename a declaration in its header, and in those of its sub-tables."""
    header = rf"""(?m)^([ \t]*\[+[ \t]*{_TABLE}){re.escape(old)}(?=["']?[ \t]*[.\]])"""
    return re.sub(header, lambda found: found[1] + new, fragment)


class StandInEditor:
    """Edits what lies outside the declaration's own span: its stand-in, and the key of an inline table."""

    def __init__(self, config: Config, server: RawDeclaration, editor: Editor, newline: str) -> None:
        self._editor, self._newline, self._id = editor, newline, server.id
        self._client = config.client
        self._entries = config.entries_beside(server)
        self._parent = config.document.span.at(server.path[:-1])
        self._span = config.document.span.at(server.path)
        self._name = server.id + config.client.guard_suffix

    def add(self, url: str) -> Splice:
        if self._name in self._entries:
            raise DeclarationFault("", f"needs the name `{self._name}` for its guard", "rename the entry of that name")
        editor, span = self._editor, self._span
        indent = re.sub(r"\S", " ", editor.text[editor.text.rfind("\n", 0, span.key_start) + 1 : span.key_start])
        line_break = self._newline + indent
        members = [f"{key} = {editor.written(value)}" for key, value in codex.stand_in(url).items()]
        if span.bracketed:
            gap = ", " if self._parent.bracketed else line_break
            entry = f"{self._key()}{{ {', '.join(members)} }}"
            return Splice(span.key_start, span.start, entry + gap + self._renamed_key(self._id, self._name))
        why = "# Keep this off. The next entry starts the server behind mcplock."
        name = self._id if re.fullmatch(r"[\w-]+", self._id, re.A) else editor.written(self._id)
        lines = line_break.join([f"[mcp_servers.{name}]", why, *members])
        return Splice(span.start, span.start, lines + self._newline + line_break)

    def remove(self) -> list[Splice]:
        span, own = self._span, self._parent.children.get(self._id)
        key = [Splice(span.key_start, span.start, self._renamed_key(self._name, self._id))] if span.bracketed else []
        if own is None:
            return key
        if self._client.stand_in_changes(self._id, self._entries) is None or not self._is_in_one_piece(own):
            cause = f"cannot take its name back from the entry `{self._id}`"
            raise DeclarationFault("", cause, f"move what you need from it to `{self._name}`, and remove it")
        if own.end <= span.key_start and self._editor.text[own.end : span.key_start].strip() in ("", ","):
            return [Splice(own.key_start, span.key_start), *key]
        return [*self._editor.cut(self._parent, self._id), *key]

    def _is_in_one_piece(self, stand_in: Span) -> bool:
        """Otherwise other tables lie within its span, and would go with it."""
        with contextlib.suppress(ConfigError):
            return bool(parse_fragment(self._editor.source(stand_in), "toml").table == self._entries[self._id])
        return False

    def _key(self) -> str:
        return self._editor.text[self._span.key_start : self._span.start]

    def _renamed_key(self, old: str, new: str) -> str:
        return new.join(self._key().rsplit(old, 1))
