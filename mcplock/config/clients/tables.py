"""From one server's table to its launch, and whether it is switched off; also where a client merges several."""

from collections.abc import Sequence
from dataclasses import replace

from mcplock.config.clients.client import client_of
from mcplock.config.clients.dialects import Dialect
from mcplock.config.clients.discovery import is_projects
from mcplock.config.clients.launch_keys import (
    LAUNCH_KEYS,
    DeclarationFault,
    looks_like_declaration,
    obeyed_part,
    parse_launch,
)
from mcplock.config.clients.overrides import loosening_keys
from mcplock.config.clients.wrapped import with_guard_facts, without_guard
from mcplock.config.syntax.document import Syntax, syntax_of
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import JsonObject
from mcplock.core.launch import Declaration


def with_launch(declaration: Declaration, table: JsonObject, dialect: Dialect, syntax: Syntax) -> Declaration:
    """Add to a declaration what its table says. Raises `DeclarationFault`."""
    table, ignored = obeyed_part(table, dialect)
    declaration = _with_off_switch(replace(declaration, notes=(*declaration.notes, *ignored)), table, dialect)
    if dialect.merges and _only_overrides(table, declaration):
        loosens = loosening_keys(table) if is_projects(declaration) else ()
        return replace(declaration, off="disabled", overrides=table.get("enabled") is not False, loosens=loosens)
    try:
        declaration = with_guard_facts(declaration, table, dialect)
        table, guarded, added_variables = without_guard(declaration.id, table, dialect, syntax)
        launch, notes = parse_launch(table if table.get("command") else obeyed_part(table, dialect)[0], dialect)
    except DeclarationFault as fault:
        fault.off = declaration.off
        raise
    values = {name: value for name, value in added_variables.items() if isinstance(value, str)}
    launch = replace(launch, env={**launch.env, **values}, forwarded=(*launch.forwarded, *added_variables))
    return replace(declaration, launch=launch, guarded=guarded, notes=(*declaration.notes, *notes))


def laid_over(declaration: Declaration, below: Sequence[Declaration]) -> Declaration:
    """What the client makes of a declaration, given those of its id that it reads first."""
    lower = [each for each in below if each.table is not None]
    if declaration.table is None or not lower:
        return declaration
    client = client_of(declaration.client)
    plain = replace(
        declaration, launch=None, problem=None, off=None, guarded=False, overrides=False, loosens=(), unlisted_guard=()
    )
    if guard := next((each for each in lower if each.renamed), None):  # Keys for a guard's entry are its server's.
        plain = replace(plain, id=guard.id, renamed=guard.renamed)
    try:
        merged = with_launch(plain, client.merged([*lower, declaration]), client.dialect, syntax_of(declaration.path))
    except DeclarationFault as fault:
        cause = f"{declaration.place}: the entry, with what it takes over from {lower[-1].place}, {fault.cause}"
        return replace(plain, problem=ConfigError(cause, fault.hint), inherits_from=lower[-1].place)
    inherits = merged.launch is not None and merged.launch != declaration.launch
    return replace(
        merged, notes=tuple(dict.fromkeys(merged.notes)), inherits_from=lower[-1].place if inherits else None
    )


def _only_overrides(table: JsonObject, declaration: Declaration) -> bool:
    """A user's file may add to the launch of a project's server. A project's may not change a launch unseen."""
    if declaration.scope != "project":
        return bool(table) and not looks_like_declaration(table)
    return bool(table) and not table.keys() & {*LAUNCH_KEYS, "env_vars", "http_headers_helper"}


def _with_off_switch(declaration: Declaration, table: JsonObject, dialect: Dialect) -> Declaration:
    if declaration.off == "disabled":
        return declaration
    noted = declaration
    for switch in (("disabled", True), ("enabled", False)):
        key, off = switch
        if table.get(key) is not None and not isinstance(table[key], bool):
            raise DeclarationFault(key, f"has a `{key}` that is neither true nor false", "write it without quotes")
        if table.get(key) is off and switch == dialect.off_switch:
            return replace(declaration, off="disabled")
        if table.get(key) is off:
            note = f"{dialect.name} documents no `{key}` key, and may start it all the same"
            noted = replace(declaration, off="doubtfully-disabled", notes=(*declaration.notes, note))
    return noted
