"""From one declaration's table, in any client's spelling, to a `Launch`.

Copilot CLI, VS Code and Qwen Code load other clients' files, by their own rules. A file must be right for each.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from mcplock.config.clients.dialects import DIALECT_BY_KEY, TRANSPORTS, UNSUPPORTED_TYPES, Dialect
from mcplock.config.clients.variables import REFERENCE
from mcplock.core.errors import SERVER_ID
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.launch import Declaration, HeaderVariable, Launch, OAuthClient, Transport, split_words

TYPE_KEYS = ("type", "transportType", "transport")
URL_KEYS = ("url", "httpUrl", "serverUrl", "uri")
# The keys that shape a launch in some client.
LAUNCH_KEYS = (
    *("command", "args", "cwd", "env", "environment", "transport", "transportType", *URL_KEYS),
    *("headers", "http_headers", "env_http_headers", "bearer_token_env_var", "apiKey", "requestOptions"),
)

COPILOT = "copilot"

# Other clients' names for the project's folder. Copilot CLI leaves them as written, and so finds no folder.
_UNKNOWN_TO_COPILOT = r"\$\{(?:workspaceFolder|workspaceRoot|CLAUDE_PLUGIN_ROOT|CLAUDE_PROJECT_DIR)\}"
_WORKING_FOLDER = r"(?:\$PWD|\$\{PWD\}|\$\{CLAUDE_PROJECT_DIR:-\.\})/?"


class DeclarationFault(Exception):
    """What is wrong with a declaration. `cause` lacks its subject; `key` gives the line, and may be empty."""

    def __init__(self, key: str, cause: str, hint: str, *, unsupported: bool = False) -> None:
        super().__init__(cause)
        self.key = key
        self.cause = cause
        self.hint = hint
        self.unsupported = unsupported
        # Whether the faulty declaration is switched off, once that is known.
        self.off: Literal["disabled", "doubtfully-disabled"] | None = None


def looks_like_declaration(value: Json) -> bool:
    return isinstance(value, dict) and any(isinstance(value.get(key), str | list) for key in ("command", *URL_KEYS))


def texts_in(value: Json, under: Collection[str] | None = None, depth: int = 4) -> tuple[str, ...]:
    """The strings in an entry that cannot be read as a launch: all of them, or those under these keys."""
    if isinstance(value, str):
        return (value,) if under is None else ()
    if not depth or not isinstance(value, dict | list):
        return ()
    members = value.items() if isinstance(value, dict) else enumerate(value)
    found = (texts_in(child, None if under is None or key in under else under, depth - 1) for key, child in members)
    return tuple(text for texts in found for text in texts)


def flattened(table: JsonObject) -> JsonObject:
    """Bring a nested launch to the top: Cline may have it under `transport`, and older Zed files under `command`."""
    if isinstance(nested := table.get("transport"), dict):
        if any(table.get(key) for key in ("command", "cmd", *URL_KEYS)):
            raise DeclarationFault("transport", "has a launch of its own and one under `transport`", "remove one")
        return {**table, "transport": None, **nested}
    if isinstance(nested := table.get("command"), dict):
        return {**table, **nested, "command": nested.get("path")}
    return table


def obeyed_part(table: JsonObject, dialect: Dialect) -> tuple[JsonObject, list[str]]:
    """The table without the keys that its client ignores, and a note for each."""
    obeyed = LAUNCH_KEYS if dialect.obeyed_keys is None else dialect.obeyed_keys
    ignored = [key for key in LAUNCH_KEYS if key in table and key not in obeyed]
    if isinstance(table.get("transport"), dict) and "transport" in ignored:  # Other clients read these files too.
        ignored.remove("transport")
    kept = {key: value for key, value in table.items() if key not in ignored}
    in_another_spelling = (dialect.command_is_array and isinstance(table.get("command"), str)) or (
        (looks_like_declaration(table) or isinstance(table.get("transport"), dict)) and not looks_like_declaration(kept)
    )
    if not ignored or in_another_spelling:  # The client starts nothing for it, so no other launch is hidden.
        return table, []
    return kept, [f"{dialect.name} ignores `{key}`" for key in ignored if table[key]]


def parse_launch(table: JsonObject, dialect: Dialect) -> tuple[Launch, list[str]]:
    """Read a server's table as its client does, with notes. Raises `DeclarationFault`."""
    if dialect.nests_under and looks_like_declaration(table.get(dialect.nests_under)):
        key = dialect.nests_under
        raise DeclarationFault(key, f"has a launch under `{key}`, which {dialect.name} may take", "move its keys up")
    table = flattened(table)
    command = table.get(dialect.command_key) or table.get("command")
    url_key = next((key for key in (*dialect.url_keys, *URL_KEYS) if table.get(key)), None)
    transport = _transport(table)
    if command:
        _refuse_two_meanings(url_key, transport, dialect)
    if transport == "stdio" or (transport is None and command):
        if not command:
            raise DeclarationFault("type", f"has no `{dialect.command_key}`", "add one, or correct `type`")
        return _local(table, command, dialect)
    if url_key:
        return _remote(table, url_key, transport, dialect)
    if dialect.bare_entry or "uses" in table:
        what = dialect.bare_entry or "a block from Continue's hub"
        raise _unsupported("", f"{what}, whose command is not in the config")
    raise DeclarationFault("", "has no `url`" if transport else "has neither a command nor a URL", "add one")


def _refuse_two_meanings(url_key: str | None, transport: Transport | None, dialect: Dialect) -> None:
    """Refuse an entry with a command that the client might take for a remote one."""
    if url_key and transport is None:
        raise DeclarationFault(url_key, f"has both a command and `{url_key}`", "remove one of them")
    if url_key and transport == "stdio" and not dialect.stdio_type_decides:
        raise DeclarationFault(url_key, f"has both a command and `{url_key}`", "remove one")
    if transport not in (None, "stdio") and not dialect.remote_type_decides:
        raise DeclarationFault("type", "has a command, and the `type` of a remote server", "remove one")


def _transport(table: JsonObject) -> Transport | None:
    key = next((key for key in TYPE_KEYS if table.get(key)), None)
    if key is None:
        return None
    spelling = re.sub(r"[\s_-]", "", _text(table[key], key)).lower()
    if spelling in UNSUPPORTED_TYPES:
        raise _unsupported(key, UNSUPPORTED_TYPES[spelling])
    if spelling not in TRANSPORTS:
        raise DeclarationFault(key, f"has an unknown `{key}`, `{spelling[:40]}`", "use `stdio`, `http` or `sse`")
    return TRANSPORTS[spelling]


def _local(table: JsonObject, command: Json, dialect: Dialect) -> tuple[Launch, list[str]]:
    if not isinstance(command, str | list):
        raise DeclarationFault(dialect.command_key, "has a command that is not text", "write a string there")
    command, *leading = _texts(command if isinstance(command, list) else [command], dialect.command_key)
    if not any(split_words(command)):
        raise DeclarationFault(dialect.command_key, "has an empty command", "name the program that starts the server")
    env_key = dialect.env_key if dialect.env_key in table else "env"
    forwarded = table.get(dialect.forward_key) if dialect.forward_key else None
    if isinstance(forwarded, list):
        forwarded = [as_object(item).get("name", item) for item in forwarded]
    env_file = _optional(table, "envFile")
    launch = Launch(
        command=command.strip(),
        args=(*leading, *_texts(table.get("args"), "args")),
        cwd=_optional(table, "cwd"),
        env=_text_table(table.get(env_key), env_key),
        env_file=env_file if dialect.env_file else None,
        forwarded=tuple(_texts(forwarded, dialect.forward_key or "")),
    )
    return launch, [f"{dialect.name} ignores `envFile`"] if env_file and not dialect.env_file else []


def _remote(table: JsonObject, url_key: str, transport: Transport | None, dialect: Dialect) -> tuple[Launch, list[str]]:
    url = _text(table[url_key], url_key).strip()
    if scheme := re.match(r"(?i)(wss?|unix|pipe)://", url):
        raise _unsupported(url_key, UNSUPPORTED_TYPES["ws"] if scheme[0][0] in "wW" else "a server on a local socket")
    notes = []
    if url_key == "httpUrl":
        transport = "http"
    elif transport is None and dialect.untyped_url is None:
        notes.append(f"{dialect.name} skips a `{url_key}` without a `type`; it was read as HTTP")
    helper_key = dialect.headers_helper_key or "headersHelper"
    if helper := _optional(table, helper_key):
        notes.append(f"`{helper_key}` is a shell command and was not run")

    headers_key = dialect.headers_key if dialect.headers_key in table else "headers"
    headers = _text_table(as_object(table.get("requestOptions")).get("headers"), "requestOptions")
    headers |= _text_table(table.get(headers_key), headers_key)
    if api_key := _optional(table, "apiKey"):
        headers["Authorization"] = f"Bearer {api_key}"
    named = _text_table(table.get("env_http_headers"), "env_http_headers")
    variables = {header: HeaderVariable(variable) for header, variable in named.items() if variable}
    if variable := _optional(table, "bearer_token_env_var"):
        variables["Authorization"] = HeaderVariable(variable, "Bearer ", required=True)
    launch = Launch(
        transport=transport or dialect.untyped_url or "auto",
        url=url,
        headers={name: value for name, value in headers.items() if value is not None},
        header_variables=variables,
        oauth=_oauth(table),
        headers_helper=helper if dialect.headers_helper_key else None,
    )
    return launch, notes


def _oauth(table: JsonObject) -> OAuthClient:
    merged = {**table, **as_object(table.get("auth")), **as_object(table.get("oauth"))}

    def first(*keys: str) -> Json:
        return next((merged[key] for key in keys if merged.get(key)), None)

    def first_text(*keys: str) -> str | None:
        value = first(*keys)
        return None if value is None else _text(value, "oauth")

    scopes, port = first("scopes", "scope", "oauthScopes"), first_text("callbackPort", "callback_port", "redirectPort")
    return OAuthClient(
        client_id=first_text("clientId", "client_id", "CLIENT_ID", "oauthClientId"),
        client_secret=first_text("clientSecret", "client_secret", "CLIENT_SECRET"),
        scopes=scopes and tuple(_texts(scopes.split() if isinstance(scopes, str) else scopes, "oauth")),
        redirect_uri=first_text("redirectUri") or (port and f"http://localhost:{port}/callback"),
    )


def _unsupported(key: str, what: str) -> DeclarationFault:
    hint = f"leave it out with `--skip {SERVER_ID}`, or its file with the `configs` setting"
    return DeclarationFault(key, f"not checked: it is {what}", hint, unsupported=True)


def _optional(table: JsonObject, key: str) -> str | None:
    return None if table.get(key) in (None, "") else _text(table[key], key)


def _text(value: Json, key: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return str(value).removesuffix(".0")
    if not isinstance(value, str):
        raise DeclarationFault(key, f"has something other than text in `{key}`", "write a string there")
    refuse_unpassable(value, key)
    return value


def refuse_unpassable(text: str, key: str) -> None:
    """Refuse characters that no path, argument or variable can hold."""
    if re.search("[\0\ud800-\udfff]", text):
        raise DeclarationFault(key, f"has a NUL or half a surrogate pair in `{key}`", "remove that escape")


def _texts(value: Json, key: str) -> list[str]:
    if not isinstance(value, list) and value not in (None, "", {}):
        raise DeclarationFault(key, f"has a `{key}` that is not a list", 'write it as ["one", "two"]')
    return [_text(item, key) for item in value or ()]


def _text_table(value: Json, key: str) -> dict[str, str | None]:
    if not isinstance(value, dict) and value not in (None, "", []):
        cause = f"has a `{key}` that is not a table of names and values"
        raise DeclarationFault(key, cause, 'write it as {"NAME": "value"}')
    if any(not name or "=" in name for name in value or ()):
        raise DeclarationFault(key, f"has a name in `{key}` that is empty or holds `=`", "correct the name")
    return {_text(name, key): None if item is None else _text(item, key) for name, item in as_object(value).items()}


def refuse_other_readings(declaration: Declaration, table: JsonObject, readers: Sequence[str]) -> None:
    """Raise `DeclarationFault` if one of the readers would start something else than the declaration's launch."""
    launch = declaration.launch
    if launch is None or not readers:
        return
    command, url = table.get("command"), table.get("url")
    goes_to_url = launch.remote and isinstance(url, str) and url.strip() == launch.url
    if "vscode" in readers and url and not goes_to_url:
        raise DeclarationFault("url", "has a `url` beside its launch, which VS Code would take", "remove one")
    if "qwen" in readers and table.get("httpUrl") and table["httpUrl"] != launch.url:
        cause = "has an `httpUrl` beside its launch, which Qwen Code would take"
        raise DeclarationFault("httpUrl", cause, "remove one")
    if command and launch.remote and not declaration.guard_program and not (goes_to_url and table.get("type")):
        cause = f"has a command beside its URL, which {DIALECT_BY_KEY[readers[0]].name} would start"
        raise DeclarationFault("command", cause, "remove one")
    if COPILOT in readers and declaration.client != COPILOT and command:
        refuse_other_folder(declaration, table)
        for name in _defaults_set_by_env(launch):
            cause = f"gives `{name}` a default and sets it in `env`, from which only Copilot CLI fills it in"
            raise DeclarationFault("env", cause, "write the value in place of the variable")


def refuse_other_folder(declaration: Declaration, table: JsonObject) -> None:
    """Refuse a `cwd` that Claude Code ignores, and in which Copilot CLI starts the command, even a guard."""
    cwd = table.get("cwd")
    if isinstance(cwd, str) and _moves_copilot(cwd, declaration, as_object(table.get("env"))):
        hint = "remove it; if the server needs that folder, name it in the server's arguments"
        raise DeclarationFault("cwd", "has a `cwd`, which Copilot CLI obeys and Claude Code ignores", hint)


def _moves_copilot(cwd: str, declaration: Declaration, env: JsonObject) -> bool:
    """It fills in variables from the entry's own `env` too. Windows ignores the case of a name."""
    own = {name.upper() for name in env}
    if "\0" in cwd or any((found["braces"] or found["bare"] or "").upper() in own for found in REFERENCE.finditer(cwd)):
        return True
    if re.fullmatch(_WORKING_FOLDER, cwd):
        return False
    if unknown := re.fullmatch(rf"({_UNKNOWN_TO_COPILOT})(?:/\.?|(?:/[\w-][\w.-]*)+/?)?", cwd):
        return os.path.lexists(declaration.workspace / unknown[1])
    if os.path.isabs(cwd) and "$" not in cwd:
        return os.path.realpath(cwd) != os.path.realpath(declaration.workspace)
    return cwd not in ("", ".", "./")


def _defaults_set_by_env(launch: Launch) -> Iterator[str]:
    """The variables for which Claude Code takes the default, and Copilot CLI another value from `env`."""
    for found in (found for word in (launch.command, *launch.args) for found in REFERENCE.finditer(word)):
        name, default = found["braces"], found["default"]
        if default is not None and launch.env.get(name) not in (None, default, found[0], f"${{{name}}}", f"${name}"):
            yield name
