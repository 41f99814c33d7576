"""Reads the server's own declaration out of one that `wrap` has put the guard in.

A local server's command moves behind `--`. A remote declaration must become a local one, so its original text moves to
`MCPLOCK_REMOTE` in `env`: the only place that every client keeps and tolerates.
"""

import contextlib

from mcplock.config import guard_command
from mcplock.config.clients.dialects import Dialect
from mcplock.config.clients.discovery import is_projects
from mcplock.config.clients.launch_keys import TYPE_KEYS, URL_KEYS, DeclarationFault, flattened, refuse_unpassable
from mcplock.config.clients.variables import REFERENCE, input_variable
from mcplock.config.environment import carried_name, restored
from mcplock.config.syntax.document import Syntax, parse_fragment
from mcplock.core.errors import SERVER_ID, ConfigError
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.launch import Declaration
from mcplock.core.masking import MASK, masked_url
from mcplock.system.folders import FOLDER_VARIABLES

REMOTE_VARIABLE = "MCPLOCK_REMOTE"
REMOTE_KEYS = (
    *URL_KEYS,
    *("headers", "headersHelper", "http_headers", "env_http_headers"),
    *("bearer_token_env_var", "apiKey", "requestOptions"),
    *("oauth", "auth", "scopes", "oauth_resource", "oauthScopes", "oauthClientId", "authProviderType"),
)
OAUTH_KEYS = (
    *("clientId", "client_id", "CLIENT_ID", "clientSecret", "client_secret", "CLIENT_SECRET", "scope"),
    *("callbackPort", "callback_port", "redirectPort", "redirectUri"),
)
# Only a remote declaration has these too, but `wrap` does not take them out.
_OTHER_REMOTE_KEYS = ("http_headers_helper", "http_headers_helper_env_vars", "bearer_token", *OAUTH_KEYS)

# What stays of a `cwd` that has moved to the guard's `--cwd`, so that the guard starts in the project.
HERE = "."

# A person may mean these for the guard, which also knows its own folders from a declaration's.
_FOR_THE_GUARD = (*FOLDER_VARIABLES, "MCPLOCK_DEBUG", "MCPLOCK_CACHE_MIB")

# The server's own table, whether a guard stands in front of it under its own id, and its `added_variables`.
Unwrapped = tuple[JsonObject, bool, JsonObject]

REWRAP = f"run `mcplock wrap {SERVER_ID}`, which hands it to the guard"
_UNWRAP_FIRST = "restore the entry from version control, and edit it only after `mcplock unwrap`"


class MisplacedKeyFault(DeclarationFault):
    """A wrapped declaration has something that does not work beside a guard. `wrap` and `unwrap` mend it."""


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
    if guard_command.needs_listing(guard.program, in_project=is_projects(declaration)):
        declaration = declaration._replace(unlisted_guard=guard.program)
    return declaration._replace(guard_program=guard.program[0], guard_options=guard.options, guard_id=guard.server)


def without_guard(server: str, table: JsonObject, dialect: Dialect, syntax: Syntax) -> Unwrapped:
    """Returns the server's own table. Raises `DeclarationFault` if the guard would not do as the declaration says."""
    flat = flattened(table)
    guard = guard_command.parse(command_words(flat, dialect))
    if guard is None:
        return table, False, {}
    own, guarded, added = _behind(guard, server, flat, dialect, syntax)
    _refuse_guards_variables(flat, dialect, guard.program[0])
    if not guard.server_command:
        _refuse_unsent_keys(flat, own, dialect)
    return own, guarded, added


def name_behind_guard(name: str, dialect: Dialect, program: str) -> str:
    """The name that a server's variable needs in a wrapped declaration, so that it does not act on the guard."""
    if dialect.keeps_path and name.upper() == "PATH":
        return name
    return carried_name(name, launcher=guard_command.is_launcher(program))


def added_remote_keys(wrapped: JsonObject, original: JsonObject) -> JsonObject:
    """The keys for a remote server that stand beside its guard, and are not so in the declaration that it obeys."""
    return {
        key: value
        for key, value in wrapped.items()
        if key in (*REMOTE_KEYS, *_OTHER_REMOTE_KEYS) and value not in (None, "", [], {}, original.get(key))
    }


def _refuse_guards_variables(flat: JsonObject, dialect: Dialect, program: str) -> None:
    key = dialect.env_key if dialect.env_key in flat else "env"
    for name, value in as_object(flat.get(key)).items():
        if not isinstance(name, str) or name.upper() in _FOR_THE_GUARD or value is None:
            continue
        if (needed := name_behind_guard(name, dialect, program)) != name:
            cause = f"sets `{name}`, which would act on its guard"
            raise MisplacedKeyFault(key, cause, f"rename it to `{needed}`, and the server gets it as `{name}`")


def _refuse_unsent_keys(flat: JsonObject, original: JsonObject, dialect: Dialect) -> None:
    helper = dialect.headers_helper_key
    if helper and (flat.get(helper) or original.get(helper)):
        cause = f"has `{helper}`, a command that its guard does not run"
        raise MisplacedKeyFault(helper, cause, "remove that key, or take the guard out with `mcplock unwrap`")
    for key in added_remote_keys(flat, original):
        cause = f"has `{key}` beside its guard, which would not use it"
        raise MisplacedKeyFault(key, cause, REWRAP)


def _behind(
    guard: guard_command.GuardCommand, server: str, flat: JsonObject, dialect: Dialect, syntax: Syntax
) -> Unwrapped:
    guarded = guard.server == server
    flat = flat | {key: restored(flat[key]) for key in (dialect.env_key, "env") if isinstance(flat.get(key), dict)}
    if "--cwd" in guard.options:
        if not dialect.moves_cwd or not guard.server_command or flat.get("cwd", HERE) != HERE:
            raise DeclarationFault("args", "has a `--cwd` that does not stand for its own `cwd`", _UNWRAP_FIRST)
        flat["cwd"] = guard.options["--cwd"]
    if guard.server_command:
        return {**flat, dialect.command_key: guard.server_command[0], "args": guard.server_command[1:]}, guarded, {}

    env, url = as_object(flat.get(dialect.env_key)), guard.options["--url"]
    if any(flat.get(key) for key in URL_KEYS):  # The client might go there, and never start the guard.
        raise DeclarationFault("", "has both a guard and a URL of its own", _UNWRAP_FIRST)
    if REMOTE_VARIABLE not in env:  # Written by hand.
        kept = {key: value for key, value in flat.items() if key not in (*TYPE_KEYS, "command", dialect.command_key)}
        transport = guard.options.get("--transport", "auto").replace("auto", "remote")
        return {**kept, "url": url, "type": transport}, guarded, env
    original = saved_remote(env, syntax)
    if url not in (shown_url(str(original.get(key, "")).strip()) for key in URL_KEYS):
        raise DeclarationFault("args", f"has a `--url` that is not the one in {REMOTE_VARIABLE}", _UNWRAP_FIRST)
    return original, guarded, added_variables(env, original, dialect)


def added_variables(env: JsonObject, original: JsonObject, dialect: Dialect) -> JsonObject:
    """Those of a wrapped remote declaration that `wrap` did not put there. They are part of its launch."""
    written = {**as_object(original.get(dialect.env_key)), **forwarded_variables(original, dialect)}
    return {name: value for name, value in env.items() if name != REMOTE_VARIABLE and written.get(name) != value}


def saved_remote(env: JsonObject, syntax: Syntax) -> JsonObject:
    """The remote declaration as it was before `wrap`."""
    with contextlib.suppress(ConfigError):
        if isinstance(env[REMOTE_VARIABLE], str):
            return parse_fragment(env[REMOTE_VARIABLE], syntax).table
    raise DeclarationFault("env", f"has a damaged {REMOTE_VARIABLE}", _UNWRAP_FIRST)


def forwarded_variables(remote: JsonObject, dialect: Dialect) -> dict[str, str]:
    """The `env` through which the client hands the guard the values of the variables in a remote declaration."""
    syntaxes = dialect.variables_in.get("env", dialect.variables)
    forwarded = {}
    texts = [text for key in REMOTE_KEYS for text in _strings(remote.get(key))]
    for found in (found for text in texts for found in REFERENCE.finditer(text)):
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
            kinds = (kind for kind in ("braces", "bare", "secrets") if kind in syntaxes)
            forwarded |= {found[kind]: found[0] for kind in kinds if found[kind]}
    return forwarded


def _strings(value: Json, depth: int = 3) -> list[str]:
    if isinstance(value, dict) and depth:
        return [text for child in value.values() for text in _strings(child, depth - 1)]
    return [value] if isinstance(value, str) else []
