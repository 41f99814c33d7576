"""What a client makes of the tables of one id: the launch, whether it is off, and which table counts."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from mcplock.config.clients import launch_keys
from mcplock.config.clients.client import client_of
from mcplock.config.clients.dialects import DIALECT_BY_KEY, Dialect
from mcplock.config.clients.discovery import is_projects, repository_of
from mcplock.config.clients.launch_keys import DeclarationFault, obeyed_part, parse_launch
from mcplock.config.clients.wrapped import with_guard_facts, without_guard
from mcplock.config.syntax.document import Syntax, syntax_of
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.launch import Declaration

# These give a server nothing. A key that is not known might.
_HARMLESS = (
    *("startup_timeout_sec", "startup_timeout_ms", "tool_timeout_sec", "timeout", "output_token_limit"),
    *("required", "supports_parallel_tool_calls", "name", "enabled_tools", "enabled"),
)
_NARROWING = {"disabled": True, "default_tools_approval_mode": "prompt", "approval_mode": "prompt"}


def with_launch(declaration: Declaration, table: JsonObject, dialect: Dialect, syntax: Syntax) -> Declaration:
    """Add to a declaration what its table says. Raises `DeclarationFault`."""
    table, ignored = obeyed_part(table, dialect)
    declaration = _with_off_switch(declaration._replace(notes=(*declaration.notes, *ignored)), table, dialect)
    if dialect.merges and _only_overrides(table, declaration):
        loosens = loosening_keys(table) if is_projects(declaration) else ()
        return declaration._replace(off="disabled", overrides=table.get("enabled") is not False, loosens=loosens)
    try:
        declaration = with_guard_facts(declaration, table, dialect)
        table, guarded, added_variables = without_guard(declaration.id, table, dialect, syntax)
        launch, notes = parse_launch(table if table.get("command") else obeyed_part(table, dialect)[0], dialect)
    except DeclarationFault as fault:
        fault.off = declaration.off
        raise
    values = {name: value for name, value in added_variables.items() if isinstance(value, str)}
    launch = launch._replace(env={**launch.env, **values}, forwarded=(*launch.forwarded, *added_variables))
    return declaration._replace(launch=launch, guarded=guarded, notes=(*declaration.notes, *notes))


def laid_over(declaration: Declaration, below: Sequence[Declaration]) -> Declaration:
    """What the client makes of a declaration, given those of its id that it reads first."""
    lower = [each for each in below if each.table is not None]
    if declaration.table is None or not lower:
        return declaration
    client = client_of(declaration.client)
    plain = declaration._replace(
        launch=None, problem=None, off=None, guarded=False, overrides=False, loosens=(), unlisted_guard=()
    )
    if guard := next((each for each in lower if each.renamed), None):  # Keys for a guard's entry are its server's.
        plain = plain._replace(id=guard.id, renamed=guard.renamed)
    try:
        merged = with_launch(plain, client.merged([*lower, declaration]), client.dialect, syntax_of(declaration.path))
    except DeclarationFault as fault:
        cause = f"{declaration.place}: the entry, with what it takes over from {lower[-1].place}, {fault.cause}"
        return plain._replace(problem=ConfigError(cause, fault.hint), inherits_from=lower[-1].place)
    inherits = merged.launch is not None and merged.launch != declaration.launch
    return merged._replace(
        notes=tuple(dict.fromkeys(merged.notes)), inherits_from=lower[-1].place if inherits else None
    )


def _only_overrides(table: JsonObject, declaration: Declaration) -> bool:
    """A user's file may add to the launch of a project's server. A project's may not change a launch unseen."""
    if declaration.scope != "project":
        return bool(table) and not launch_keys.looks_like_declaration(table)
    return bool(table) and not table.keys() & {*launch_keys.LAUNCH_KEYS, "env_vars", "http_headers_helper"}


def _with_off_switch(declaration: Declaration, table: JsonObject, dialect: Dialect) -> Declaration:
    if declaration.off == "disabled":
        return declaration
    noted = declaration
    for switch in (("disabled", True), ("enabled", False)):
        key, off = switch
        if table.get(key) is not None and not isinstance(table[key], bool):
            raise DeclarationFault(key, f"has a `{key}` that is neither true nor false", "write it without quotes")
        if table.get(key) is off and switch == dialect.off_switch:
            return declaration._replace(off="disabled")
        if table.get(key) is off:
            note = f"{dialect.name} documents no `{key}` key, and may start it all the same"
            noted = declaration._replace(off="doubtfully-disabled", notes=(*declaration.notes, note))
    return noted


def loosening_keys(table: JsonObject) -> tuple[str, ...]:
    """Those that can spare the server an approval, or change how it is started or reached."""
    if table.get("enabled") is False:
        return ()
    return tuple(key for key, value in table.items() if not _only_narrows(key, value))


def loosened_against(table: JsonObject, below: Iterable[JsonObject]) -> tuple[str, ...]:
    """Keys that loosen only what the user has narrowed. Codex takes a list of tools in place of the one below it."""
    lower = {key: value for each in below for key, value in each.items()}

    def names(source: JsonObject, key: str) -> set[str]:
        return set(map(str, source[key])) if isinstance(source[key], list) else set()

    switched_on = ("enabled",) if table.get("enabled") is True and lower.get("enabled") is False else ()
    return switched_on + tuple(
        key
        for key, fewer, more in (("enabled_tools", table, lower), ("disabled_tools", lower, table))
        if key in table and key in lower and not names(fewer, key) <= names(more, key)
    )


def _only_narrows(key: str, value: Json) -> bool:
    if key == "tools":
        return all(_only_narrows(*pair) for tool in as_object(value).values() for pair in as_object(tool).items())
    if key == "disabled_tools":  # An empty one is only good for lifting another.
        return bool(value)
    return key in _HARMLESS or (key in _NARROWING and value == _NARROWING[key])


class Effective(NamedTuple):
    # Where the client merges, with what this one takes over from those that it shadows.
    declaration: Declaration
    # The declaration that the client takes in its place.
    shadowed_by: Declaration | None = None


def effective(declarations: Iterable[Declaration], folder: Path, repository: Path | None = None) -> list[Effective]:
    """`declarations` are the project's and the user's together, each in the order in which they were read.

    `repository` is the top of the folder's main work tree, if that is another folder.
    """
    considered = [each for each in declarations if each.scope != "folder" or each.workspace == (repository or folder)]
    rivals: dict[tuple[str, str], list[Declaration]] = {}
    for each in considered:
        rivals.setdefault((each.client, each.name), []).append(each)
    return [_outcome(each, rivals[each.client, each.name]) for each in considered]


def _outcome(declaration: Declaration, rivals: list[Declaration]) -> Effective:
    dialect = DIALECT_BY_KEY[declaration.client]
    ranked = [
        rival
        for scope in reversed(dialect.precedence)
        for rival in rivals
        if rival.scope == scope and (rival is declaration or rival.off != "disabled" or scope not in dialect.gives_way)
    ]
    if declaration.scope not in dialect.precedence:
        return Effective(declaration)
    winner = laid_over(ranked[-1], ranked[:-1]) if dialect.merges else ranked[-1]
    if ranked[-1] is declaration:
        return Effective(winner)
    stand_together = winner.path == declaration.path or not dialect.later_file_wins
    return Effective(declaration, None if winner.scope == declaration.scope and stand_together else winner)


def meant_in(folder: Path, declarations: Sequence[Declaration]) -> list[Declaration]:
    """Of one id's declarations, those in the section for this folder.

    Without such a section it is all of them, with the sections of other folders last.
    """
    sections = [each for each in declarations if each.scope == "folder"]
    if not sections:
        return list(declarations)
    start = Path(os.path.realpath(folder))
    for place in (repository_of(start), start):
        if here := [each for each in sections if Path(os.path.realpath(each.workspace)) == place]:
            return here
    return [*(each for each in declarations if each.scope != "folder"), *sections]
