"""Why a declaration that works would stop working behind the guard. `wrap` leaves such a one alone."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mcplock.config.clients.client import client_of
from mcplock.config.clients.declarations import Config, read_config
from mcplock.config.clients.dialects import Dialect
from mcplock.config.clients.discovery import project_files, user_files
from mcplock.config.clients.launch_keys import DeclarationFault, flattened
from mcplock.config.clients.variables import REFERENCE
from mcplock.config.clients.wrapped import OAUTH_KEYS, REMOTE_KEYS
from mcplock.config.environment import carried_name
from mcplock.config.syntax.document import read_document
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.system.folders import home, repository_top

_STILL_CHECKED = "name the other servers, as in `mcplock wrap ID`; only `verify` can check this one"
# The members of `oauth` and `auth` that mcplock's own sign-in obeys, or that change nothing.
_OAUTH_MEMBERS = {*OAUTH_KEYS, "scopes", "enabled"}


class OtherEntry(NamedTuple):
    """A declaration in another file, which the client merges with the one that is being wrapped."""

    file: str
    table: JsonObject
    # It is the user's, and the one that is being wrapped a project's.
    is_below: bool


def leaves_project(cwd: str) -> bool:
    """Whether a working folder lies outside the project, or may on another machine."""
    climbs = ".." in cwd.replace("\\", "/").split("/")
    return climbs or os.path.isabs(cwd) or cwd.startswith("~") or REFERENCE.search(cwd) is not None


def refuse_own_obstacle(table: JsonObject, dialect: Dialect, *, remote: bool, in_project: bool) -> None:
    """Refuse what in the declaration itself would not work behind the guard."""
    table = flattened(table)
    if dialect.runs_here:
        key, usual = dialect.runs_here
        if table.get(key) not in (None, usual):
            cause = f"has `{key}`, with which the guard would run out of reach of its lock and state"
            raise DeclarationFault(key, cause, _STILL_CHECKED)
    # Where it is not known whether a client ignores `cwd`, moving it could change the folder.
    ignores_cwd = dialect.obeyed_keys is not None and "cwd" not in dialect.obeyed_keys
    harmless = dialect.workspace_variable or ignores_cwd or (dialect.moves_cwd and not remote)
    if in_project and not harmless and leaves_project(str(table.get("cwd") or "")):
        cause = "has a `cwd` that would start the guard outside the project"
        raise DeclarationFault("cwd", cause, "remove it if you can")
    for key, feature in _client_features(table, dialect) if remote else ():
        raise DeclarationFault(key, f"has `{key}`, {feature}", _STILL_CHECKED)


def _client_features(table: JsonObject, dialect: Dialect) -> Iterator[tuple[str, str]]:
    """What only the client does for a remote server."""
    if dialect.headers_helper_key and table.get(dialect.headers_helper_key):
        yield dialect.headers_helper_key, "a command that the guard does not run"
    sign_in = ["oauth_resource"] if table.get("oauth_resource") else []
    if table.get("authProviderType") not in (None, "dynamic_discovery"):
        sign_in.append("authProviderType")
    if isinstance(table.get("auth"), str) and table["auth"] != "oauth":
        sign_in.append("auth")
    for key in ("oauth", "auth"):
        sign_in += _members(table, key, besides=_OAUTH_MEMBERS)
    yield from ((key, "a way to sign in that the guard does not have") for key in sign_in)
    connection = _members(table, "requestOptions", besides={"headers"})
    if dialect.socket_key and table.get(dialect.socket_key):
        connection.append(dialect.socket_key)
    yield from ((key, "a way to connect that the guard does not have") for key in connection)


def _members(table: JsonObject, key: str, besides: set[str]) -> list[str]:
    members = as_object(table.get(key)).items()
    return [f"{key}.{name}" for name, value in members if name not in besides and value not in (None, "", [], {})]


def refuse_merge_obstacle(table: JsonObject, dialect: Dialect, others: Iterable[OtherEntry], *, remote: bool) -> None:
    """Refuse what in another file's entry, which the client merges with this one, would not work behind the guard."""
    for file, other, is_below in others:
        if remote and client_of(dialect.key).guard_suffix:
            key = _key_left_behind(table, other, is_below=is_below)
        else:
            key = _clashing_key(table, other, dialect, remote=remote)
        if key:
            cause = f"is merged by {dialect.name} with the one in {file}, whose `{key}` would not work with the guard"
            raise DeclarationFault("", cause, "keep the server in one of the two files, or give it another id in one")


def _key_left_behind(table: JsonObject, other: JsonObject, *, is_below: bool) -> str | None:
    """A key of `other` that counts now, and would not reach the guard's entry, which gets another name."""

    def is_replaced(key: str) -> bool:
        return is_below and key in table and as_object(other[key]).keys() <= as_object(table[key]).keys()

    return next((key for key in other if not is_replaced(key) and (key, other[key]) != ("enabled", True)), None)


def _clashing_key(table: JsonObject, other: JsonObject, dialect: Dialect, *, remote: bool) -> str | None:
    if any(carried_name(name) != name for name in as_object(other.get(dialect.env_key))):
        return dialect.env_key
    if remote:
        # OpenCode goes by `type`, so it only matters that neither declaration relies on the other's keys.
        keys = (*REMOTE_KEYS, "http_headers_helper", "http_headers_helper_env_vars")
        if other.get("type") == "local":
            return None
        if other.get("type") and other.get("url"):
            return next((key for key in keys if _shape(table.get(key)) != _shape(other.get(key))), None)
        return next((key for key in keys if key in other), None)
    if "cwd" in other and "cwd" not in table:
        return "cwd"
    halves = ("command",) if dialect.command_is_array else ("command", "args")
    whole = all(key in table and key in other for key in halves)
    return None if whole else next((key for key in halves if key in other), None)


def _shape(value: Json) -> object:
    return sorted(value) if isinstance(value, dict) else value is None


def merged_with(config: Config) -> dict[str, list[OtherEntry]]:
    """Find other files' entries, by id. For a user's file, in the projects that it lists and the current one."""
    if not config.dialect.merges:
        return {}
    is_users = config.file.workspace == home()
    listed = [Path(folder) for folder in as_object(config.document.value.get("projects")) if Path(folder).is_absolute()]
    folders = [*listed, *_up_to_repository(config.file.workspace)]
    with contextlib.suppress(OSError):
        here = Path.cwd()
        if here.is_relative_to(config.file.workspace) or is_users:
            folders += _up_to_repository(here)
    in_projects = (file for folder in dict.fromkeys(folders) for file in project_files(folder))
    files = {file.path: file for file in (*in_projects, *user_files()) if file.dialect == config.dialect}
    files.pop(config.file.path, None)
    found: dict[str, list[OtherEntry]] = {}
    for path, file in files.items():
        shown = file.shown if file.workspace in (config.file.workspace, home()) else str(path)
        with contextlib.suppress(ConfigError):  # The client cannot read it either.
            other = read_config(file, read_document(path, shown).text)
            is_below = file.scope == "user" and not is_users
            for server in other.servers if other else ():
                if other and not (other.is_stand_in(server) or other.renamed(server)):  # These merge with their like.
                    found.setdefault(server.id, []).append(OtherEntry(shown, as_object(server.table), is_below))
    return found


def _up_to_repository(start: Path) -> list[Path]:
    folders = [start, *start.parents]
    return folders[: folders.index(repository_top(start) or start) + 1]
