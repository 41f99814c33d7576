"""Reads the server's own declaration out of one that `wrap` has put the guard in.

A local server's command moves behind `--`. A remote declaration must become a local one, so its original text moves to
`MCPLOCK_REMOTE` in `env`: the only place that every client keeps and tolerates.
"""

from dataclasses import replace
from typing import NamedTuple

from mcplock.config import guard_command
from mcplock.config.clients.dialects import Dialect
from mcplock.config.clients.discovery import is_projects
from mcplock.config.clients.launch_keys import TYPE_KEYS, URL_KEYS, DeclarationFault, flattened, refuse_unpassable
from mcplock.config.clients.variables import REFERENCE, input_variable
from mcplock.config.server_variables import restored
from mcplock.config.syntax.document import Syntax, parse_fragment
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.launch import Declaration
from mcplock.core.masking import MASK, masked_url

REMOTE_VARIABLE = "MCPLOCK_REMOTE"
REMOTE_KEYS = (
    *URL_KEYS,
    *(
        "headers",
        "headersHelper",
        "http_headers",
        "env_http_headers",
        "bearer_token_env_var",
        "apiKey",
        "requestOptions",
    ),
    *("oauth", "auth", "scopes", "oauth_resource", "oauthScopes", "oauthClientId", "authProviderType"),
)

# These obey `cwd` and have no variable for the project's folder. So that the guard starts in the project, a `cwd` that
# leads out of it moves to `--cwd` and leaves `HERE` behind.
MOVES_CWD = ("codex", "gemini", "qwen", "opencode", "copilot", "continue")
HERE = "."

_UNWRAP_FIRST = "restore the entry from version control, and edit it only after `mcplock unwrap`"


class Unwrapped(NamedTuple):
    table: JsonObject
    # Whether a guard stands in front of it, under its own id.
    guarded: bool = False
    # Variables of a wrapped remote declaration that `wrap` did not put there. They are part of its launch.
    added_variables: tuple[str, ...] = ()


def shown_url(url: str) -> str:
    """The URL for a command line, which every user of the machine can read: no secret, and nothing to expand."""
    return REFERENCE.sub(MASK, masked_url(url))


def command_words(table: JsonObject, dialect: Dialect) -> list[Json]:
    command, args = table.get(dialect.command_key) or table.get("command"), table.get("args")
    return [*(command if isinstance(command, list) else [command]), *(args if isinstance(args, list) else ())]


def with_guard_facts(declaration: Declaration, table: JsonObject, dialect: Dialect) -> Declaration:
    """Adds how the guard is started, if the table as the file holds it starts one."""
    guard = guard_command.parse(command_words(flattened(table), dialect))
    if guard is None:
        return declaration
    refuse_unpassable(" ".join([*guard.program, *map(str, guard.options.values())]), "args")
    notes = declaration.notes
    if guard_command.needs_listing(guard.program, in_project=is_projects(declaration)):
        declaration = replace(declaration, unlisted_guard=guard.program)
        shown = " ".join(masked_url(word) if "://" in word else word for word in guard.program)
        notes += (f"its guard is whatever `{shown}` runs, which the lock does not cover",)
    return replace(declaration, guard_program=guard.program[0], guard_options=guard.options, notes=notes)


def without_guard(server: str, table: JsonObject, dialect: Dialect, syntax: Syntax) -> Unwrapped:
    flat = flattened(table)
    guard = guard_command.parse(command_words(flat, dialect))
    if guard is None:
        return Unwrapped(table)
    guarded = guard.server == server
    flat = flat | {key: restored(flat[key]) for key in (dialect.env_key, "env") if isinstance(flat.get(key), dict)}
    if "--cwd" in guard.options:
        if dialect.key not in MOVES_CWD or not guard.server_command or flat.get("cwd", HERE) != HERE:
            raise DeclarationFault("args", "has a `--cwd` that does not stand for its own `cwd`", _UNWRAP_FIRST)
        flat["cwd"] = guard.options["--cwd"]
    if guard.server_command:
        return Unwrapped(
            {**flat, dialect.command_key: guard.server_command[0], "args": guard.server_command[1:]}, guarded
        )

    env, url = as_object(flat.get(dialect.env_key)), guard.options["--url"]
    if any(flat.get(key) for key in URL_KEYS):  # The client might go there, and never start the guard.
        raise DeclarationFault("", "has both a guard and a URL of its own", _UNWRAP_FIRST)
    if REMOTE_VARIABLE not in env:  # Written by hand.
        kept = {key: value for key, value in flat.items() if key not in (*TYPE_KEYS, "command", dialect.command_key)}
        transport = guard.options.get("--transport", "auto").replace("auto", "remote")
        return Unwrapped({**kept, "url": url, "type": transport}, guarded, tuple(env))
    original = saved_remote(env, syntax)
    if url not in (shown_url(str(original.get(key, "")).strip()) for key in URL_KEYS):
        raise DeclarationFault("args", f"has a `--url` that is not the one in {REMOTE_VARIABLE}", _UNWRAP_FIRST)
    expected = {
        **as_object(original.get(dialect.env_key)),
        **forwarded_variables(original, dialect),
        REMOTE_VARIABLE: env[REMOTE_VARIABLE],
    }
    return Unwrapped(original, guarded, tuple(name for name, value in env.items() if expected.get(name) != value))


def saved_remote(env: JsonObject, syntax: Syntax) -> JsonObject:
    """The remote declaration as it was before `wrap`."""
    try:
        if isinstance(env[REMOTE_VARIABLE], str):
            return parse_fragment(env[REMOTE_VARIABLE], syntax).table
    except ConfigError:
        pass
    raise DeclarationFault("env", f"has a damaged {REMOTE_VARIABLE}", _UNWRAP_FIRST)


def forwarded_variables(remote: JsonObject, dialect: Dialect) -> dict[str, str]:
    """The `env` through which the client hands the guard the values of the variables in a remote declaration."""
    syntaxes = dialect.variables_in.get("env", dialect.variables)
    forwarded = {}
    for found in (
        found for key in REMOTE_KEYS for text in _strings(remote.get(key)) for found in REFERENCE.finditer(text)
    ):
        if found["scope"] == "input" and "input" in syntaxes:
            forwarded[input_variable(found["scoped"])] = found[0]
        elif (found["scope"] == "env" and "env" in syntaxes) or (
            found["scope"] in ("localEnv", "containerEnv") and "container" in syntaxes
        ):
            forwarded[found["scoped"].partition(":")[0]] = found[0]
        elif found["source"] == "env" and "opencode" in syntaxes:
            forwarded[found["opencode"]] = found[0]
        elif found["default"] is not None and "braces" in syntaxes:
            forwarded[found["braces"]] = f"${{{found['braces']}:-}}"
        else:
            forwarded |= {
                found[kind]: found[0] for kind in ("braces", "bare", "secrets") if found[kind] and kind in syntaxes
            }
    return forwarded


def _strings(value: Json, depth: int = 3) -> list[str]:
    if isinstance(value, dict) and depth:
        return [text for child in value.values() for text in _strings(child, depth - 1)]
    return [value] if isinstance(value, str) else []
