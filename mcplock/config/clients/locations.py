"""The places from which a client loads servers. Within a scope, a later one wins."""

import os
from pathlib import Path

from mcplock.config.clients.client import Location, client_of
from mcplock.config.clients.dialects import DIALECT_BY_KEY, DIALECTS, Dialect
from mcplock.core.lock import LOCK_NAME
from mcplock.system.folders import home, repository_top

LOOK_ABOVE = tuple(dialect.key for dialect in DIALECTS if dialect.looks_above)


def up_to_top(folder: Path) -> list[Path]:
    """The folder and those above it in its repository, the nearest first."""
    chain = [folder, *folder.parents]
    top = chain.index(repository_top(folder) or folder)
    return [each for each in chain[: top + 1] if each == folder or each != home()]


def project_layers(client: str, folder: Path) -> list[Location]:
    """The project's files that the client lays over one another when it runs in this folder."""
    dialect = DIALECT_BY_KEY[client]
    if not dialect.looks_above:
        return []
    chain = up_to_top(folder)
    names = [name for name in dialect.project if name not in dialect.outer_wins]
    inwards = [Location(each, name) for each in reversed(chain) for name in names]
    return inwards + [Location(each, name) for each in chain for name in dialect.outer_wins]


def project_locations(dialect: Dialect, root: Path) -> list[Location]:
    """Where a client looks in a project. A folder above the root is left to the lock that covers it, if one does."""
    ours = [root]
    found = [Location(root, pattern) for pattern in dialect.project]
    if dialect.looks_above:
        chain = up_to_top(root)
        locked = [index for index, each in enumerate(chain) if os.path.isfile(each / LOCK_NAME)]
        ours += chain[max(locked, default=0) + 1 :]
        found = [layer for layer in project_layers(dialect.key, root) if layer.folder in ours]
    if dialect.moved_by and any(os.path.lexists(each / f".{_short_name(dialect)}") for each in ours):
        found += client_of(dialect.key).project_extras(root, ours)
    return found


def user_layers(client: str) -> list[Location]:
    """The user's and the administrator's files that take part in deciding which declaration of an id counts."""
    return client_of(client).user_layers() if DIALECT_BY_KEY[client].moved_by else []


def recognised(path: Path) -> tuple[Dialect, Path, Location] | None:
    """The client, the folder that it runs in and the location, for a named file that no dialect's row covers."""
    clients = [client_of(dialect.key) for dialect in DIALECTS if _may_own(dialect, path)]
    for client in clients:
        for layer in client.user_layers():
            if layer.folder / layer.pattern == path:
                return client.dialect, home(), layer
    for client in reversed(clients):  # Claude Code is last, since it takes any file in a plugin's folder.
        if found := client.recognise(path):
            return client.dialect, *found
    owners = {f".{_short_name(each.dialect)}": each.dialect for each in clients if each.dialect.agent_table}
    for folder in path.parents if path.suffix in (".md", ".toml") else ():
        if folder.name == "agents" and folder.parent.name in owners:
            return owners[folder.parent.name], folder.parents[1], Location(path.parent, path.name, "agent")
    return None


def _short_name(dialect: Dialect) -> str:
    """The name of its module, and after a dot that of its folder."""
    return dialect.rules.partition(".")[0]


def _may_own(dialect: Dialect, path: Path) -> bool:
    """A quick test that spares a guard the modules of other clients."""
    is_moved = any(map(os.environ.get, dialect.moved_by))
    return bool(dialect.moved_by) and (is_moved or _short_name(dialect) in str(path).lower())


def repository_of(folder: Path) -> Path:
    """The folder under whose name Claude Code keeps its settings for this one: the top of the main work tree."""
    top = up_to_top(folder)[-1]
    if not os.path.isfile(top / ".git"):
        return top
    try:
        with open(top / ".git", encoding="utf-8") as pointer:
            linked = Path(os.path.normpath(top / pointer.read(4096).removeprefix("gitdir:").strip()))
    except (OSError, ValueError):
        return top
    return linked.parents[2] if linked.match(".git/worktrees/*") else top
