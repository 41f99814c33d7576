"""What shared code may ask of a client, with the answers of one that is only a row of `dialects`.

A client with rules of its own overrides these in its module, which is loaded when it is first asked.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from mcplock.config.clients.dialects import DIALECT_BY_KEY, Dialect
from mcplock.config.syntax.document import Document, read_env_file
from mcplock.config.syntax.spans import KeyPath
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.launch import Declaration, ProjectVariable, Scope

# A server's name, its key path in the document, and its table.
Entry = tuple[str, KeyPath, Json]
# Id: None if it is certainly off, or why the client may start it all the same.
ListedOff = Mapping[str, str | None]


class Location(NamedTuple):
    """A name or a glob in a folder. For a plugin, the folder is the plugin's own."""

    folder: Path
    pattern: str
    scope: Scope = "project"


class ConfigFile(NamedTuple):
    """`workspace` is the folder that the client would run in. Without a `dialect`, the content decides."""

    path: Path
    shown: str
    workspace: Path
    dialect: Dialect | None
    named_by_user: bool = False
    scope: Scope = "project"
    plugin_folder: Path | None = None


class Client:
    # Whether the first of `user_layers` is an administrator's file, although it ranks below the user's.
    has_system_defaults = False
    # The name of a plugin's manifest, which holds more than servers.
    manifest_name = ""
    # Where a config may hold one server as a command line. The first key is that server's id.
    command_line_path: tuple[str, ...] = ()
    # Tables of other clients that `entries_in` reads as a part of the client's own.
    nested_tables: tuple[tuple[str, ...], ...] = ()
    # Tables in an agent's file that another client reads, and its key.
    foreign_agent_tables: Mapping[tuple[str, ...], str] = {}
    # Added to a remote server's id to name its guard's entry, where that cannot stand under the id.
    guard_suffix = ""
    # Variables that it sets for a server, and does not know when it expands a declaration.
    late_variables: tuple[str, ...] = ()
    # Whether `${NAME:-default}` takes the default for an empty variable too.
    empty_is_unset = True
    # Whether it reads only the nearest of its `variable_files`, in the folders above too.
    takes_nearest_variable_file = False
    # Left out of a declaration's `env`, in upper or lower case.
    dropped_variables: frozenset[str] = frozenset()

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    def user_layers(self) -> list[Location]:
        """The user's and the administrator's files that decide which declaration of an id counts. A later one wins."""
        return []

    def user_extras(self) -> list[Location]:
        """The user's agents, plugins and profiles."""
        return []

    def project_extras(self, root: Path, folders: Sequence[Path]) -> list[Location]:
        """A project's agents and plugins. `folders` are the root and those above it that count."""
        return []

    def recognise(self, path: Path) -> tuple[Path, Location] | None:
        """The folder that it runs in and the location, if the path is that of a plugin's or a profile's file."""
        return None

    def unread(self, root: Path | None) -> Iterable[str]:
        """Warnings about servers that it loads and mcplock does not read: a project's, or else the user's."""
        return ()

    def readers(self, file: ConfigFile | Declaration) -> tuple[str, ...]:
        """The clients that load this file by their own rules."""
        return self.dialect.also_read_by

    def opened(self, file: ConfigFile, document: Document) -> ConfigFile:
        """Check a parsed file as a whole, and add what its content says about it."""
        return file

    def entries_in(self, file: ConfigFile, path: KeyPath, servers: Json) -> Iterable[Entry] | None:
        """Read a table of servers that has a shape of the client's own. None for a usual one."""
        return None

    def entries_outside(self, file: ConfigFile, document: Document, table: tuple[str, ...]) -> Iterable[Entry]:
        """Find the servers that count as this table's, although they are not written in it."""
        return ()

    def owner_of(self, file: ConfigFile, path: KeyPath) -> str:
        """The key of the client that starts the server at this key path."""
        owners = self.foreign_agent_tables if file.scope == "agent" else {}
        return next((key for table, key in owners.items() if path[: len(table)] == table), self.dialect.key)

    def respelled(self, file: ConfigFile, path: KeyPath, table: Json) -> Json:
        """A server's table in the spelling of the client's main config."""
        return table

    def server_of(self, name: str, table: Json) -> str:
        """The id of the server that the entry of this name declares."""
        return name

    def stand_in_changes(self, name: str, entries: JsonObject) -> JsonObject | None:
        """What a person has changed in the entry that keeps a guarded server's name. None if it is no such entry."""
        return None

    def listed_off(self, file: ConfigFile, top: Json, ids: set[str]) -> ListedOff:
        """Which of a file's servers a list of ids switches off."""
        if file.scope in ("agent", "plugin"):
            return {}
        off, only = _names_at(top, self.dialect.off_list), _names_at(top, self.dialect.only_list)
        if only and not any("$" in name for name in only):  # A variable may stand for any id.
            off |= ids - only
        return {name: None for name in off if "$" not in name}

    def off_for_user(self, folder: Path) -> Callable[[Declaration], bool]:
        """A test of whether this machine's own settings keep a project's server from starting in that folder."""
        return lambda declaration: False

    def merged(self, layers: Sequence[Declaration]) -> JsonObject:
        """Lay the tables of one id over one another, the last on top. May raise `DeclarationFault`."""
        table: JsonObject = {}
        for layer in layers:
            table = deep_merged(table, layer.table)
        return table

    def read_variable_file(self, path: Path) -> dict[str, str]:
        return read_env_file(path, path.name)

    def own_environment(self, declaration: Declaration, environ: Mapping[str, str]) -> Mapping[str, str]:
        """What it expands from. mcplock's own settings, such as client credentials, never come from here."""
        return environ

    def plugin_variables(self, declaration: Declaration) -> dict[str, str]:
        """What it fills in for a plugin's server alone."""
        return {}

    def project_variables(self, workspace: Path) -> list[ProjectVariable]:
        """What it takes from a project's other files and gives to every server, each name once."""
        return []

    def set_for_server(self, declaration: Declaration, environ: Mapping[str, str]) -> dict[str, str]:
        """What it adds to a local server's environment. By default, only what its own environment lacks."""
        found = self.project_variables(declaration.workspace)
        return {each.name: each.value for each in found if each.name not in environ}


@cache
def client_of(key: str) -> Client:
    dialect = DIALECT_BY_KEY[key]
    if not dialect.rules:
        return Client(dialect)
    module, name = dialect.rules.split(".")
    rules: type[Client] = getattr(import_module(f"{__package__}.{module}"), name)
    return rules(dialect)


def deep_merged(lower: Json, upper: Json) -> Json:
    if not isinstance(lower, dict) or not isinstance(upper, dict):
        return upper
    return lower | {key: deep_merged(lower.get(key), value) for key, value in upper.items()}


def value_at(value: Json, path: KeyPath) -> Json:
    for key in path:
        value = as_object(value).get(str(key))
    return value


def _names_at(top: Json, path: tuple[str, ...]) -> set[str]:
    names = value_at(top, path)
    return {name for name in names if isinstance(name, str)} if isinstance(names, list) else set()
