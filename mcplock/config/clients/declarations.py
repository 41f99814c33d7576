"""Reads a client's config file into declarations. A fault in one does not stop the others from being read."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mcplock.config.clients import claude_plugins, claude_settings, codex, gemini, locations, opencode
from mcplock.config.clients.claude_settings import ListedOff
from mcplock.config.clients.dialects import DIALECT_BY_KEY, Dialect
from mcplock.config.clients.discovery import ConfigFile, files_at
from mcplock.config.clients.launch_keys import (
    URL_KEYS,
    DeclarationFault,
    is_built_in,
    looks_like_declaration,
    obeyed_part,
    texts_in,
)
from mcplock.config.clients.merging import laid_over
from mcplock.config.clients.other_readers import COPILOT, COPILOT_AGENT_TABLE, readers_of, refuse_other_readings
from mcplock.config.clients.shared_variables import with_shared_variables
from mcplock.config.clients.tables import with_launch
from mcplock.config.clients.vscode import first_folder, keys_below
from mcplock.config.files import MAX_SERVERS, SMALL_BYTES, SMALL_BYTES_TEXT, read_document
from mcplock.config.syntax.document import Document, parse_file
from mcplock.config.syntax.spans import KeyPath, line_at
from mcplock.core.errors import ConfigError, Place
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.launch import Declaration, UnsupportedError
from mcplock.system.folders import home

_COMMON_TABLES = (("mcpServers",), ("servers",), ("mcp", "servers"), ("context_servers",), ("mcp_servers",))
_SERVERS_EXAMPLE = '{"NAME": {"command": "PROGRAM"}}'
_CONFIG_EXAMPLE = f'{{"mcpServers": {_SERVERS_EXAMPLE}}}'
_NONE_OFF = ListedOff()
_AMBIGUOUS = "clients differ on which one counts; remove one"


class RawDeclaration(NamedTuple):
    """One server's table as the file holds it, and its key path in the document."""

    id: str
    path: KeyPath
    table: Json
    workspace: Path
    notes: tuple[str, ...]


class Config(NamedTuple):
    file: ConfigFile
    dialect: Dialect
    document: Document
    servers: list[RawDeclaration]

    def for_server(self, server: RawDeclaration) -> "Config":
        """Amp's extension keeps its servers among VS Code's settings, and Copilot CLI in Claude Code's agents."""
        if self.file.scope == "agent" and server.path[:1] == COPILOT_AGENT_TABLE and self.dialect.key == "claude-code":
            return self._replace(dialect=DIALECT_BY_KEY["copilot"])
        is_amps = self.dialect.dotted_keys and re.match(r"(\w+\.)*?amp\.mcpServers\.", ".".join(map(str, server.path)))
        return self._replace(dialect=DIALECT_BY_KEY["amp"]) if is_amps else self

    def entries_beside(self, server: RawDeclaration) -> JsonObject:
        """The table that holds it."""
        value = self.document.value
        for key in server.path[:-1]:
            value = as_object(value).get(str(key))
        return as_object(value)

    def is_stand_in(self, server: RawDeclaration) -> bool:
        is_named = self.dialect.key == "codex" and server.path[-1:] == (server.id,)
        return is_named and codex.is_stand_in(server.id, self.entries_beside(server))

    def added_to_stand_in(self, server: RawDeclaration) -> JsonObject:
        return codex.added_to_stand_in(server.id, self.entries_beside(server)) if self.renamed(server) else {}

    def renamed(self, server: RawDeclaration) -> str | None:
        """The name of its entry, if that is one which `wrap` gave its guard."""
        name = codex.guarded_name(server.id)
        return name if self.dialect.key == "codex" and server.path[-1:] == (name,) else None


def read_declarations(file: ConfigFile, text: str | None = None) -> list[Declaration] | None:
    """None if the file turns out to say nothing about MCP. `text`, if given, is read in place of the file."""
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
    layers = locations.project_layers(client, file.workspace) if in_project else locations.user_layers(client)
    files = files_at(layers, file.dialect, file.workspace)
    paths = [each.path for each in files]
    if file.path in paths:
        return files[: paths.index(file.path)]
    return [each for each in files if each.scope != "system"] if file.scope in ("agent", "profile") else []


def _as_written(file: ConfigFile, text: str | None) -> list[Declaration] | None:
    config = read_config(file, read_document(file.path, file.shown).text if text is None else text)
    if config is None:
        return None
    listed_off = _listed_off(config)
    return [for_all_readers(config, server, declaration_of(config, server, listed_off)) for server in config.servers]


def for_all_readers(config: Config, server: RawDeclaration, declaration: Declaration) -> Declaration:
    """Hold what its own client makes of an entry against the other clients that load the file, and the other files."""
    readers = readers_of(config.file, declaration.client)
    if declaration.off == "disabled" and COPILOT in readers:  # Only Claude Code's settings can have switched it off.
        declaration = replace(declaration, on_in=readers)
    try:
        refuse_other_readings(declaration, as_object(server.table), readers)
        return with_shared_variables(declaration)
    except DeclarationFault as fault:
        return _with_fault(replace(declaration, launch=None), config, server, fault)


def read_config(file: ConfigFile, text: str) -> Config | None:
    if not text.strip() and not file.named_by_user:
        return None
    shared = file.dialect is not None and any(map(file.path.match, file.dialect.shared_files))
    if file.scope != "project" and file.dialect and file.dialect.later_file_wins:  # Under whatever name.
        shared = file.scope != "plugin" or file.path.name in ("plugin.json", locations.EXTENSION_MANIFEST)
    if (
        shared
        and not file.named_by_user
        and not re.search(r"(?i)mcp|context_servers|extensions|\\[ux]|\{env:|\{file:", text)
    ):
        return None
    document = parse_file(text, file.path, file.shown)
    if not isinstance(document.value, dict):
        raise ConfigError("expected an object at the top", f"write it as {_CONFIG_EXAMPLE}", at=Place(file.shown, 1))
    dialect = file.dialect or _dialect_by_content(document)
    file = file._replace(workspace=first_folder(file.path, document.value) or file.workspace)
    if "opencode" in (dialect.key, dialect.fork_of):
        opencode.check_references(document, file.shown)
    tables = list(_tables(file, document, dialect, shared=shared))
    if sum(map(len, tables)) > MAX_SERVERS:
        raise ConfigError(f"{file.shown} has more servers than the limit of {MAX_SERVERS:,}", "remove some")
    if tables:
        config = Config(file, dialect, document, [server for table in tables for server in table])
        return _with_guards_ids(config) if dialect.key == "codex" else config
    if shared or not document.value.keys() - {"$schema", "inputs"}:
        return Config(file, dialect, document, []) if file.named_by_user or not shared else None
    expected = ".".join(dialect.tables[0])
    raise ConfigError("no MCP servers found", f"{dialect.name} reads them from `{expected}`", at=Place(file.shown, 1))


def _with_guards_ids(config: Config) -> Config:
    """Give each renamed entry its server's id. Stand-ins go last, so that the first of an id has its launch."""
    servers = [server._replace(id=codex.server_of(server.id, server.table)) for server in config.servers]
    return config._replace(servers=sorted(servers, key=config.is_stand_in))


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


def _tables(file: ConfigFile, document: Document, dialect: Dialect, *, shared: bool) -> Iterator[list[RawDeclaration]]:
    found = False
    if file.scope == "agent":
        copilots = (COPILOT_AGENT_TABLE,) if dialect.key == "claude-code" else ()
        dialect = dialect._replace(tables=(dialect.agent_table, *copilots))
    elif "gemini" in (dialect.key, dialect.fork_of) and file.scope != "plugin":
        for path, line in _values_at(file, document, gemini.COMMAND_PATH):
            if line:
                found = True
                yield [RawDeclaration(gemini.COMMAND_ID, path, line, file.workspace, ())]
    for pattern in dict.fromkeys((*dialect.tables, *(() if shared else _COMMON_TABLES))):
        note = () if pattern in dialect.tables else (f"`{'.'.join(pattern)}` is not the key that {dialect.name} reads",)
        if dialect.key == "opencode" and pattern == ("mcp", "servers"):
            continue  # Read with `mcp`.
        for path, servers in _values_at(file, document, pattern):
            found = True
            workspace = Path(str(path[pattern.index("*")])) if "*" in pattern else file.workspace
            yield [RawDeclaration(*server, workspace, note) for server in _servers(file, document, path, servers)]
        for path, below, table in keys_below(document.value, pattern) if dialect.dotted_keys else ():
            at = Place(file.shown, document.line(path))
            if len(below) > 1:
                raise ConfigError(f"`{path[-1]}` sets a part of a server", "write each server as one object", at=at)
            found = True
            yield [RawDeclaration(below[0], path, table, file.workspace, note)]
    top = document.value
    if shared:
        return
    at_top = [RawDeclaration(name, (name,), table, file.workspace, ()) for name, table in top.items()]
    whole = [server for server in at_top if looks_like_declaration(server.table)]
    if not found and looks_like_declaration(top):
        yield [RawDeclaration(str(top.get("name") or file.path.stem), (), top, file.workspace, ())]
    elif not found and whole:
        yield [server for server in at_top if isinstance(server.table, dict)]
        return
    # Without `mcpServers`, Copilot CLI takes every key at the top for a server, whatever else stands there.
    if whole and "mcpServers" not in top and COPILOT in readers_of(file, dialect.key):
        yield whole


def _values_at(file: ConfigFile, document: Document, pattern: tuple[str, ...]) -> list[tuple[KeyPath, Json]]:
    reached: list[tuple[KeyPath, Json]] = [((), document.value)]
    for step in pattern:
        for path, _ in reached:
            for key, offset in document.span.at(path).repeated:
                if step in (key, "*"):
                    raise ConfigError(
                        f"`{key}` stands twice", _AMBIGUOUS, at=Place(file.shown, line_at(document.text, offset))
                    )
        reached = [
            ((*path, key), child)
            for path, value in reached
            for key, child in as_object(value).items()
            if step in (key, "*")
        ]
    return reached


def _servers(file: ConfigFile, document: Document, path: KeyPath, servers: Json) -> Iterator[tuple[str, KeyPath, Json]]:
    client = file.dialect and file.dialect.key
    if path == ("mcp",) and isinstance(servers, dict):
        yield from opencode.servers(servers)
    elif client == "claude-code" and file.scope in ("agent", "plugin") and isinstance(servers, list | str):
        # An item is a table of servers, or names a server or a file that is read elsewhere.
        for index, item in enumerate(servers if isinstance(servers, list) else [servers]):
            if isinstance(item, dict):
                yield from ((name, (*path, index, name), table) for name, table in item.items())
            elif file.scope == "plugin" and not claude_plugins.is_file_of_servers(item):
                yield f"{file.path.parents[1].name}-{index + 1}", (*path, index), item
    elif isinstance(servers, list):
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
    file, dialect, document, _ = config.for_server(server)
    name = server.id.encode(errors="replace").decode()
    plain = Declaration(name, dialect.key, file.shown, document.line(server.path), file.path, server.workspace)
    plain = replace(plain, scope="folder" if server.path[:1] == ("projects",) and len(server.path) == 4 else file.scope)
    entry = document.span.at(server.path)
    if entry.end - entry.start > SMALL_BYTES:
        cause = f"{plain.place}: the entry is over the limit of {SMALL_BYTES_TEXT}"
        return replace(plain, problem=ConfigError(cause, "move its data to a file"))
    if config.is_stand_in(server):
        return replace(plain, off="disabled", table=obeyed_part(server.table, dialect)[0])
    siblings = document.span.at(server.path[:-1]).repeated
    repeat = next((pair for pair in siblings if pair[0] == server.id), entry.first_repeat())
    if repeat:
        message = f"{file.shown}:{line_at(document.text, repeat[1])}: `{repeat[0]}` stands twice"
        # The parsed table has lost one of the two, so the text must do.
        holder = document.span.at(server.path[:-1] if repeat in siblings else server.path)
        texts = re.findall(r"[^\s\"',\[\]{}]+", document.text[holder.start : holder.end].replace("\\/", "/"))
        return replace(plain, problem=ConfigError(message, _AMBIGUOUS), texts=tuple(texts))
    plain = replace(plain, notes=server.notes, plugin_folder=file.plugin_folder, renamed=config.renamed(server))
    try:
        table = _table_of(config, server)
        if not isinstance(table, dict):
            raise DeclarationFault("", "is not an object", "write an object with a `command` or a `url` there")
        for key in config.added_to_stand_in(server):
            cause = f"`{server.id}` has a `{key}` beside its guard, which would not use it"
            raise DeclarationFault("", cause, "run `mcplock unwrap`, which keeps it, and then wrap the server again")
        if is_built_in(table, dialect):
            return replace(plain, off="disabled", notes=(f"built into {dialect.name}, so not checked",))
        if server.id in listed_off.certain or _is_off_beside(config, server):
            plain = replace(plain, off="disabled")
        elif server.id in listed_off.doubtful:
            plain = replace(plain, off="doubtfully-disabled", notes=(*plain.notes, listed_off.doubtful[server.id]))
        if file.dialect is None:  # The client is a guess, so any key may count.
            dialect = dialect._replace(obeyed_keys=None)
        elif dialect.merges and not server.notes:
            plain = replace(plain, table=obeyed_part(table, dialect)[0])
        return with_launch(plain, table, dialect, document.syntax)
    except DeclarationFault as fault:
        return _with_fault(plain, config, server, fault)


def _with_fault(plain: Declaration, config: Config, server: RawDeclaration, fault: DeclarationFault) -> Declaration:
    urls = texts_in(server.table, under=URL_KEYS)
    plain = replace(plain, off=fault.off or plain.off, texts=texts_in(server.table), urls=urls)
    place = f"{config.file.shown}:{config.document.line((*server.path, fault.key))}"
    if fault.unsupported:
        return replace(plain, problem=UnsupportedError(f"{place}: {fault.cause}", fault.hint))
    return replace(plain, problem=ConfigError(f"{place}: the entry {fault.cause}", fault.hint))


def _table_of(config: Config, server: RawDeclaration) -> Json:
    """The table in the spelling of the client's main config."""
    if "gemini" in (config.dialect.key, config.dialect.fork_of) and server.path == gemini.COMMAND_PATH:
        return gemini.command_table(server.table)
    if config.dialect.key == "gemini" and config.file.scope == "agent" and "http_url" in as_object(server.table):
        return {**server.table, "httpUrl": server.table["http_url"]}
    if config.file.scope == "plugin" and isinstance(server.table, str):
        hint = "unpack it, and declare its command"
        raise DeclarationFault("", "not checked: it is a bundle that the client unpacks", hint, unsupported=True)
    return server.table


def _is_off_beside(config: Config, server: RawDeclaration) -> bool:
    """Whether a list beside the table of servers switches it off. The client reads one only in a folder's section."""
    if len(server.path) != 4 or config.dialect.off_list_beside is None:
        return False
    section = as_object(as_object(config.document.value.get(server.path[0])).get(str(server.path[1])))
    names = section.get(config.dialect.off_list_beside)
    return isinstance(names, list) and server.id in names


def _listed_off(config: Config) -> ListedOff:
    def names(path: tuple[str, ...]) -> set[str]:
        value = document.value
        for key in path:
            value = as_object(value).get(key)
        return {name for name in value if isinstance(name, str)} if path and isinstance(value, list) else set()

    file, dialect, document, servers = config
    if dialect.off_list_in_settings:
        applies = file.scope == "project" and any(map(file.path.match, dialect.project))
        return claude_settings.listed_off(file.workspace, dialect.off_list[0]) if applies else _NONE_OFF
    if file.scope in ("agent", "plugin"):
        return _NONE_OFF
    off, only = names(dialect.off_list), names(dialect.only_list)
    has_list = only and not any("$" in name for name in only)  # A variable may stand for any id.
    unlisted = {server.id for server in servers} - only if has_list else set()
    started = set()
    if unlisted and dialect.key == "gemini":
        started = gemini.started_although_unlisted(unlisted, as_object(document.value.get("mcp")), file.path)
    why = "Gemini CLI starts it here: it combines this `mcp.allowed` with your own, and allows all if they share no id"
    return ListedOff(
        frozenset(name for name in off | (unlisted - started) if "$" not in name), dict.fromkeys(started, why)
    )
