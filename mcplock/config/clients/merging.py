"""Codex and OpenCode lay the declarations of one id over one another, key by key."""

import re
from collections.abc import Sequence
from dataclasses import replace

from mcplock.config.clients.dialects import DIALECT_BY_KEY
from mcplock.config.clients.launch_keys import DeclarationFault, looks_like_declaration
from mcplock.config.clients.tables import with_launch
from mcplock.config.clients.wrapped import REMOTE_KEYS
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import Json, JsonObject
from mcplock.core.launch import Declaration


def laid_over(declaration: Declaration, below: Sequence[Declaration]) -> Declaration:
    """What the client makes of a declaration, given those of its id that it reads first."""
    lower = [each for each in below if each.table is not None]
    if declaration.table is None or not lower:
        return declaration
    dialect = DIALECT_BY_KEY[declaration.client]
    table: JsonObject = {}
    for layer in (*lower, declaration):
        assert layer.table is not None
        # OpenCode may switch a whole declaration on by itself, so only its own `enabled` is certain.
        if dialect.key == "opencode" and looks_like_declaration(layer.table):
            table.pop("enabled", None)
        table = _merged(table, layer.table)
    if dialect.key == "opencode" and table.get("type") == "local":  # It passes over what a remote entry below had.
        table = {key: value for key, value in table.items() if key not in REMOTE_KEYS or key in declaration.table}
    plain = replace(
        declaration, launch=None, problem=None, off=None, guarded=False, overrides=False, loosens=(), unlisted_guard=()
    )
    if guard := next((each for each in lower if each.renamed), None):  # Keys for a guard's entry are its server's.
        plain = replace(plain, id=guard.id, renamed=guard.renamed)
    try:
        if dialect.key == "opencode":
            _check_opencode(declaration, lower, table)
        merged = with_launch(plain, table, dialect, "toml" if dialect.key == "codex" else "json")
    except DeclarationFault as fault:
        cause = f"{declaration.place}: the entry, with what it takes over from {lower[-1].place}, {fault.cause}"
        return replace(plain, problem=ConfigError(cause, fault.hint), inherits_from=lower[-1].place)
    inherits = merged.launch is not None and merged.launch != declaration.launch
    return replace(
        merged, notes=tuple(dict.fromkeys(merged.notes)), inherits_from=lower[-1].place if inherits else None
    )


def _merged(lower: Json, upper: Json) -> Json:
    if not isinstance(lower, dict) or not isinstance(upper, dict):
        return upper
    return lower | {key: _merged(lower.get(key), value) for key, value in upper.items()}


def _check_opencode(declaration: Declaration, lower: Sequence[Declaration], table: JsonObject) -> None:
    """OpenCode reads `{file:…}` from the folder of the file that holds it."""
    relative = re.compile(r"\{file:(?![/~])[^}]*\}")
    for layer in lower:
        kept = set(relative.findall(str(layer.table))) & set(relative.findall(str(table)))
        if kept and layer.path.parent != declaration.path.parent:
            raise DeclarationFault("", "has a `{file:…}` that is relative to another folder", "declare it in one file")
