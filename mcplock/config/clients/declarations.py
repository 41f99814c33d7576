"""Reads a client's config file into declarations. A fault in one does not stop the others from being read."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mcplock.config.clients import launch_keys
from mcplock.config.clients.client import Client, Entry, ListedOff, client_of, value_at
from mcplock.config.clients.dialects import DIALECT_BY_KEY, Dialect
from mcplock.config.clients.discovery import ConfigFile, files_at, project_layers
from mcplock.config.clients.launch_keys import COPILOT, DeclarationFault, looks_like_declaration, obeyed_part
from mcplock.config.clients.project_variables import with_shared_variables
from mcplock.config.clients.tables import laid_over, with_launch
from mcplock.config.clients.wrapped import REWRAP
from mcplock.config.syntax.document import (
    MAX_SERVERS,
    SMALL_BYTES,
    SMALL_BYTES_TEXT,
    Document,
    parse_file,
    read_document,
)
from mcplock.config.syntax.spans import KeyPath, line_at
from mcplock.core.errors import ConfigError, Place
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.launch import Declaration, UnsupportedError
from mcplock.system.folders import home

_COMMON_TABLES = (("mcpServers",), ("servers",), ("mcp", "servers"), ("context_servers",), ("mcp_servers",))
_SERVERS_EXAMPLE = '{"NAME": {"command": "PROGRAM"}}'
_CONFIG_EXAMPLE = f'{{"mcpServers": {_SERVERS_EXAMPLE}}}'
_NONE_OFF: ListedOff = {}
# An escape or a variable could spell any key.
_MAY_DECLARE = r"(?i)mcp|context_servers|extensions|\\[ux]|\{env:|\{file:"
_AMBIGUOUS = "clients differ on which one counts; remove one"


class RawDeclaration(NamedTuple):
    """One server's table as the file holds it, and its key path in the document."""

    id: str
    path: KeyPath
    table: Json
    workspace: Path
    notes: tuple[str, ...] = ()


class Config(NamedTuple):
    file: ConfigFile
    dialect: Dialect
    document: Document
    servers: list[RawDeclaration]

    @property
    def client(self) -> Client:
        return client_of(self.dialect.key)

    def for_server(self, server: RawDeclaration) -> "Config":
        """The config as the client that starts this server reads it, which need not be the file's own."""
        return self._replace(dialect=DIALECT_BY_KEY[self.client.owner_of(self.file, server.path)])

    def entries_beside(self, server: RawDeclaration) -> JsonObject:
        """The table that holds it."""
        return as_object(value_at(self.document.value, server.path[:-1]))

    def is_stand_in(self, server: RawDeclaration) -> bool:
        """Whether it only keeps a name from being used, beside the entry of that server's guard."""
        is_named = server.path[-1:] == (server.id,)
        return is_named and self.client.stand_in_changes(server.id, self.entries_beside(server)) is not None

    def added_to_stand_in(self, server: RawDeclaration) -> JsonObject:
        """The keys that a person has put or changed in a guard's stand-in, meaning them for the server."""
        if not self.renamed(server):
            return {}
        return self.client.stand_in_changes(server.id, self.entries_beside(server)) or {}

    def renamed(self, server: RawDeclaration) -> str | None:
        """The name of its entry, if that is one which `wrap` gave its guard."""
        name = server.id + self.client.guard_suffix
        return name if name != server.id and server.path[-1:] == (name,) else None


def read_declarations(file: ConfigFile, text: str | None = None) -> list[Declaration] | None:
    """Read a config's servers, from `text` if that is given. None if the file says nothing about MCP."""
    own = _as_written(file, text)
    if not own or not any(declaration.table is not None for declaration in own):
        return own
    below: dict[str, list[Declaration]] = {}
    for lower in _files_below(file):
        with contextlib.suppress(ConfigError):  # It is reported where it is read for its own sake.
            for declaration in _as_written(lower, None) or ():
                below.setdefault(declaration.name, []).append(declaration)
    return [laid_over(declaration, below.get(declaration.name, ())) for declaration in own]


def _files_below(file: ConfigFile) -> list[ConfigFile]:
    """Those of its own level that the client reads first. A project's launches are the same on any machine."""
    assert file.dialect
    in_project = file.scope == "project" or (file.scope == "agent" and file.workspace != home())
    client = file.dialect.key
    layers = project_layers(client, file.workspace) if in_project else client_of(client).user_layers()
    files = files_at(layers, file.dialect, file.workspace)
    paths = [each.path for each in files]
    if file.path in paths:
        return files[: paths.index(file.path)]
    return [each for each in files if each.scope != "system"] if file.scope in ("agent", "profile") else []


def _as_written(file: ConfigFile, text: str | None) -> list[Declaration] | None:
    config = read_config(file, read_document(file.path, file.shown).text if text is None else text)
    if config is None:
        return None
    listed_off = config.client.listed_off(config.file, config.document.value, {each.id for each in config.servers})
    return [_for_all_readers(config, server, declaration_of(config, server, listed_off)) for server in config.servers]


def _for_all_readers(config: Config, server: RawDeclaration, declaration: Declaration) -> Declaration:
    """Hold what its own client makes of an entry against the other clients that load the file, and the other files."""
    readers = client_of(declaration.client).readers(config.file)
    if declaration.off == "disabled" and COPILOT in readers:  # Only Claude Code's settings can have switched it off.
        declaration = declaration._replace(on_in=readers)
    try:
        launch_keys.refuse_other_readings(declaration, as_object(server.table), readers)
        return with_shared_variables(declaration)
    except DeclarationFault as fault:
        return _with_fault(declaration._replace(launch=None), config, server, fault)


def read_config(file: ConfigFile, text: str) -> Config | None:
    """Parse a config and find its servers' tables. None if the file says nothing about MCP."""
    shared = _holds_other_settings(file)
    may_declare = re.search(_MAY_DECLARE, text) if shared else text.strip()
    if not may_declare and not file.named_by_user:
        return None
    document = parse_file(text, file.path, file.shown)
    if not isinstance(document.value, dict):
        raise ConfigError("expected an object at the top", f"write it as {_CONFIG_EXAMPLE}", at=Place(file.shown, 1))
    dialect = file.dialect or _dialect_by_content(document)
    client = client_of(dialect.key)
    file = client.opened(file, document)
    tables = list(_usual_tables(file, document, client, shared=shared))
    if not shared:
        tables += _tables_at_top(file, document.value, client, has_others=bool(tables))
    if sum(map(len, tables)) > MAX_SERVERS:
        raise ConfigError(f"{file.shown} has more servers than the limit of {MAX_SERVERS:,}", "remove some")
    if not tables and shared and not file.named_by_user:
        return None
    if not tables and not shared and document.value.keys() - {"$schema", "inputs"}:
        hint = f"{dialect.name} reads them from `{'.'.join(dialect.tables[0])}`"
        raise ConfigError("no MCP servers found", hint, at=Place(file.shown, 1))
    servers = [server._replace(id=client.server_of(server.id, server.table)) for table in tables for server in table]
    config = Config(file, dialect, document, servers)
    # Stand-ins go last, so that the first of an id has its launch.
    return config._replace(servers=sorted(servers, key=config.is_stand_in))


def _holds_other_settings(file: ConfigFile) -> bool:
    if file.dialect is None:
        return False
    if file.scope != "project" and file.dialect.later_file_wins:  # Under whatever name.
        return file.scope != "plugin" or file.path.name == client_of(file.dialect.key).manifest_name
    return any(map(file.path.match, file.dialect.shared_files))


def _dialect_by_content(document: Document) -> Dialect:
    top = document.value
    signs = {
        "codex": document.syntax == "toml",
        "goose": document.syntax == "yaml" and "extensions" in top,
        "continue": document.syntax == "yaml" or isinstance(top.get("mcpServers"), list),
        "gemini": "mcpServers" in top and "mcp" in top,
        "claude-code": "mcpServers" in top,
        "devcontainer": "customizations" in top,
        "amp": "amp.mcpServers" in top,
        "zed": "context_servers" in top,
        "vscode": "servers" in top or "mcp.servers" in top or "servers" in as_object(top.get("mcp")),
        "opencode": "mcp" in top and not looks_like_declaration(top["mcp"]),
    }
    return DIALECT_BY_KEY[next((key for key, holds in signs.items() if holds), "claude-code")]


def _usual_tables(
    file: ConfigFile, document: Document, client: Client, *, shared: bool
) -> Iterator[list[RawDeclaration]]:
    """Find the servers under the client's own keys and, in a file that is only for servers, under other clients'."""
    own = client.dialect.tables
    if file.scope == "agent":
        own = (client.dialect.agent_table, *client.foreign_agent_tables)
    elif client.command_line_path and file.scope != "plugin":
        for path, line in _values_at(file, document, client.command_line_path):
            if line:
                yield [RawDeclaration(str(path[0]), path, line, file.workspace)]
    others = [] if shared else [each for each in _COMMON_TABLES if each not in (*own, *client.nested_tables)]
    for pattern in (*own, *others):
        note = () if pattern in own else (f"`{'.'.join(pattern)}` is not the key that {client.dialect.name} reads",)
        for path, servers in _values_at(file, document, pattern):
            workspace = Path(str(path[pattern.index("*")])) if "*" in pattern else file.workspace
            entries = client.entries_in(file, path, servers)
            if entries is None:
                entries = _entries(file, document, path, servers)
            yield [RawDeclaration(*entry, workspace, note) for entry in entries]
        for entry in client.entries_outside(file, document, pattern):
            yield [RawDeclaration(*entry, file.workspace, note)]


def _tables_at_top(
    file: ConfigFile, top: JsonObject, client: Client, *, has_others: bool
) -> Iterator[list[RawDeclaration]]:
    """Find the servers that have no key above them: the file is one server, or a table of them."""
    at_top = [RawDeclaration(name, (name,), table, file.workspace) for name, table in top.items()]
    whole = [server for server in at_top if looks_like_declaration(server.table)]
    if not has_others and looks_like_declaration(top):
        yield [RawDeclaration(str(top.get("name") or file.path.stem), (), top, file.workspace)]
    elif not has_others and whole:
        yield [server for server in at_top if isinstance(server.table, dict)]
        return
    # Without `mcpServers`, Copilot CLI takes every key at the top for a server, whatever else stands there.
    if whole and "mcpServers" not in top and COPILOT in client.readers(file):
        yield whole


def _values_at(file: ConfigFile, document: Document, pattern: tuple[str, ...]) -> list[tuple[KeyPath, Json]]:
    reached: list[tuple[KeyPath, Json]] = [((), document.value)]
    for step in pattern:
        for path, _ in reached:
            for key, offset in document.span.at(path).repeated:
                if step in (key, "*"):
                    at = Place(file.shown, line_at(document.text, offset))
                    raise ConfigError(f"`{key}` stands twice", _AMBIGUOUS, at=at)
        reached = [
            ((*path, key), child)
            for path, value in reached
            for key, child in as_object(value).items()
            if step in (key, "*")
        ]
    return reached


def _entries(file: ConfigFile, document: Document, path: KeyPath, servers: Json) -> Iterator[Entry]:
    if isinstance(servers, list):
        for index, table in enumerate(servers):
            name = as_object(table).get("name") or as_object(table).get("uses")
            yield name if isinstance(name, str) else f"{file.path.stem}-{index + 1}", (*path, index), table
    elif isinstance(servers, dict):
        for name, table in servers.items():
            if isinstance(table, dict) or not name.startswith(("//", "_", "$", "#")):
                yield name, (*path, name), table
    elif servers is not None:
        message = f"`{path[-1]}` is not a table of servers"
        hint = f"give each server a name and an object, as in {_SERVERS_EXAMPLE}"
        raise ConfigError(message, hint, at=Place(file.shown, document.line(path)))


def declaration_of(config: Config, server: RawDeclaration, listed_off: ListedOff = _NONE_OFF) -> Declaration:
    """Read one server's table. A fault in it becomes the declaration's `problem`."""
    file, dialect, document, _ = config.for_server(server)
    name = server.id.encode(errors="replace").decode()
    plain = Declaration(name, dialect.key, file.shown, document.line(server.path), file.path, server.workspace)
    plain = plain._replace(scope="folder" if server.path[:1] == ("projects",) and len(server.path) == 4 else file.scope)
    entry = document.span.at(server.path)
    if entry.end - entry.start > SMALL_BYTES:
        cause = f"{plain.place}: the entry is over the limit of {SMALL_BYTES_TEXT}"
        return plain._replace(problem=ConfigError(cause, "move its data to a file"))
    if config.is_stand_in(server):
        return plain._replace(off="disabled", table=obeyed_part(server.table, dialect)[0])
    if faulty := _with_repeated_key(plain, server, document):
        return faulty
    plain = plain._replace(notes=server.notes, plugin_folder=file.plugin_folder, renamed=config.renamed(server))
    try:
        table = _table_of(config, server)
        if table.get("type") in dialect.built_in_types:
            return plain._replace(off="disabled", notes=(f"built into {dialect.name}, so not checked",))
        doubt = listed_off.get(server.id)
        if (server.id in listed_off and not doubt) or _is_off_beside(config, server):
            plain = plain._replace(off="disabled")
        elif doubt:
            plain = plain._replace(off="doubtfully-disabled", notes=(*plain.notes, doubt))
        if file.dialect is None:  # The client is a guess, so any key may count.
            dialect = dialect._replace(obeyed_keys=None)
        elif dialect.merges and not server.notes:
            plain = plain._replace(table=obeyed_part(table, dialect)[0])
        return with_launch(plain, table, dialect, document.syntax)
    except DeclarationFault as fault:
        return _with_fault(plain, config, server, fault)


def _with_repeated_key(plain: Declaration, server: RawDeclaration, document: Document) -> Declaration | None:
    """The declaration with its problem, if its name or one of its keys stands twice."""
    entry, parent = document.span.at(server.path), document.span.at(server.path[:-1])
    repeat = next((pair for pair in parent.repeated if pair[0] == server.id), entry.first_repeat())
    if not repeat:
        return None
    message = f"{plain.source}:{line_at(document.text, repeat[1])}: `{repeat[0]}` stands twice"
    # The parsed table has lost one of the two, so the text must do.
    holder = parent if repeat in parent.repeated else entry
    texts = re.findall(r"[^\s\"',\[\]{}]+", document.text[holder.start : holder.end].replace("\\/", "/"))
    return plain._replace(problem=ConfigError(message, _AMBIGUOUS), texts=tuple(texts))


def _with_fault(plain: Declaration, config: Config, server: RawDeclaration, fault: DeclarationFault) -> Declaration:
    urls = launch_keys.texts_in(server.table, under=launch_keys.URL_KEYS)
    plain = plain._replace(off=fault.off or plain.off, texts=launch_keys.texts_in(server.table), urls=urls)
    place = f"{config.file.shown}:{config.document.line((*server.path, fault.key))}"
    if fault.unsupported:
        return plain._replace(problem=UnsupportedError(f"{place}: {fault.cause}", fault.hint))
    return plain._replace(problem=ConfigError(f"{place}: the entry {fault.cause}", fault.hint))


def _table_of(config: Config, server: RawDeclaration) -> JsonObject:
    """The table in the spelling of the client's main config. Raises `DeclarationFault` if it cannot be used."""
    table = config.client.respelled(config.file, server.path, server.table)
    if config.file.scope == "plugin" and isinstance(table, str):
        hint = "unpack it, and declare its command"
        raise DeclarationFault("", "not checked: it is a bundle that the client unpacks", hint, unsupported=True)
    if not isinstance(table, dict):
        raise DeclarationFault("", "is not an object", "write an object with a `command` or a `url` there")
    for key in config.added_to_stand_in(server):
        cause = f"`{server.id}` has a `{key}` beside its guard, which would not use it"
        raise DeclarationFault("", cause, REWRAP)
    return table


def _is_off_beside(config: Config, server: RawDeclaration) -> bool:
    """Whether a list beside the table of servers switches it off. The client reads one only in a folder's section."""
    if len(server.path) != 4 or config.dialect.off_list_beside is None:
        return False
    names = value_at(config.document.value, (*server.path[:2], config.dialect.off_list_beside))
    return isinstance(names, list) and server.id in names
