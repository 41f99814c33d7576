"""Writes a launch as each client spells it, and takes a server's entries out of a config."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from mcplock.config.clients.declarations import Config, read_config
from mcplock.config.clients.dialects import Dialect
from mcplock.config.clients.discovery import ConfigFile
from mcplock.config.syntax.document import parse_file
from mcplock.config.syntax.members import with_member, without_member
from mcplock.config.syntax.spans import KeyPath
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import JsonObject
from mcplock.core.launch import UnsupportedError

# How a person writes a variable on the command line, whatever the client.
VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)\}", re.A)
# By the names in a dialect's `variables`. The first that a client has is used.
_SPELLINGS = {
    "secrets": "${{{{ secrets.{} }}}}",
    "container": "${{localEnv:{}}}",
    "braces": "${{{}}}",
    "env": "${{env:{}}}",
    "opencode": "{{env:{}}}",
}
# Such a name is the editor's own, and no variable.
_OF_EDITORS = ("workspaceFolder", "workspaceFolderBasename", "userHome")


class NewServer(NamedTuple):
    """It has `words` or a `url`."""

    id: str
    words: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    url: str = ""
    headers: Mapping[str, str] = {}


def with_server(file: ConfigFile, text: str, server: NewServer) -> str:
    """Declare a server in a config's text. Raises `UnsupportedError` if its client cannot express the launch."""
    config = read_config(file._replace(named_by_user=True), text)
    assert config
    table = _table_path(config)
    entry = _Speller(config.dialect).entry(server)
    path: KeyPath = (*table, server.id)
    if _is_list(config, table):
        entry, path = {"name": server.id, **entry}, (*table, len(config.servers))
    edited = with_member(config.document, file.path, path, entry)
    if edited is None:
        raise ConfigError(f"cannot add an entry to {file.shown} as it is written", "declare the server there by hand")
    return edited


def without_server(file: ConfigFile, text: str, server: str) -> str:
    """Take every entry of a server out of a config's text, its guard's and its stand-in too."""
    config = read_config(file, text)
    paths = [each.path for each in config.servers if each.id == server] if config else []
    # The last first, since the index in a list moves.
    for path in reversed(paths):
        document = parse_file(text, file.path, file.shown)
        edited = without_member(document, file.path, path) if path else None
        if edited is None:
            place = f"{file.shown}:{document.line(path)}"
            raise ConfigError(
                f"{place}: cannot take the entry out as it is written", "remove it by hand, and try again"
            )
        text = edited
    return text


def _table_path(config: Config) -> KeyPath:
    """Find the table that has the file's servers, or else the one that its client reads."""
    usual = [table for table in config.dialect.tables if "*" not in table]
    in_use = [server.path[:-1] for server in config.servers if server.path]
    if () in in_use:
        return ()
    if any(not server.path for server in config.servers):
        raise UnsupportedError("the file is one server's own")
    present = (table for table in usual if config.document.span.at(table[:-1]).children.get(table[-1]))
    return next((table for table in usual if table in in_use), None) or next(present, usual[0])


def _is_list(config: Config, table: KeyPath) -> bool:
    value = config.document.value
    for key in table:
        value = value.get(key) if isinstance(value, dict) else None
    is_usual = config.dialect.lists_in_yaml and config.document.syntax == "yaml"
    return isinstance(value, list) or (value is None and is_usual)


class _Speller:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect

    def entry(self, server: NewServer) -> JsonObject:
        members = self._remote(server) if server.url else self._local(server)
        if self._dialect.repeats_name:
            members = {"name": server.id, "enabled": True, **members}
        return {key: value for key, value in members.items() if value or (key == "args" and self._dialect.repeats_name)}

    def _local(self, server: NewServer) -> JsonObject:
        dialect = self._dialect
        command, args = self._text(server.words[0], "command"), [self._text(word, "args") for word in server.words[1:]]
        members: JsonObject = {"type": dialect.stdio_type if dialect.http_type else None}
        if dialect.command_is_array:
            members[dialect.command_key] = [command, *args]
        else:
            members |= {dialect.command_key: command, "args": args}
        by_name = [name for name, value in server.env.items() if dialect.forward_key and _only_variable(value) == name]
        members[dialect.env_key] = {
            name: self._text(value, "env") for name, value in server.env.items() if name not in by_name
        }
        return members | {dialect.forward_key or "": by_name}

    def _remote(self, server: NewServer) -> JsonObject:
        dialect, headers = self._dialect, dict(server.headers)
        members: JsonObject = {"type": dialect.http_type, dialect.url_keys[0]: self._text(server.url, "url")}
        if urlsplit(server.url).path.endswith("/sse"):
            members = self._as_sse(members)
        if "env_http_headers" in (dialect.obeyed_keys or ()):
            members |= _taken_by_variable(headers)
        written = {name: self._text(value, "headers") for name, value in headers.items()}
        if dialect.forward_key == "env_keys":  # Goose expands only the variables that are listed there.
            members["env_keys"] = sorted(set(VARIABLE.findall(" ".join([server.url, *headers.values()]))))
        if dialect.headers_under and written:
            return members | {dialect.headers_under: {dialect.headers_key: written}}
        return members | {dialect.headers_key: written}

    def _as_sse(self, members: JsonObject) -> JsonObject:
        """A client that takes no `type`, or one for both transports, finds out for itself."""
        if "httpUrl" in members:
            return {"type": "sse", "url": members["httpUrl"]}
        if self._dialect.http_type not in (None, "remote"):
            return members | {"type": "sse"}
        if self._dialect.untyped_url == "http":
            raise UnsupportedError(f"{self._dialect.name} cannot reach a server over SSE")
        return members

    def _text(self, text: str, place: str) -> str:
        syntaxes = self._dialect.variables_in.get(place, self._dialect.variables)
        spelling = next((each for name, each in _SPELLINGS.items() if name in syntaxes), None)

        def spelled(found: re.Match[str]) -> str:
            if found[1] in _OF_EDITORS and "editor" in syntaxes:
                return found[0]
            if spelling is None or found[1] in _OF_EDITORS:
                raise UnsupportedError(f"{self._dialect.name} cannot fill in `${{{found[1]}}}` there")
            return spelling.format(found[1])

        return VARIABLE.sub(spelled, text)


def _taken_by_variable(headers: dict[str, str]) -> JsonObject:
    """Move the headers for which Codex has keys that name a variable."""
    token, by_variable = None, {}
    for name, value in list(headers.items()):
        if name.lower() == "authorization" and value.startswith("Bearer ") and _only_variable(value[7:]):
            token = _only_variable(headers.pop(name)[7:])
        elif _only_variable(value):
            by_variable[name] = _only_variable(headers.pop(name))
    return {"bearer_token_env_var": token, "env_http_headers": by_variable}


def _only_variable(text: str) -> str | None:
    found = VARIABLE.fullmatch(text)
    return found[1] if found else None
