"""Which config files there are, and which client each belongs to. Within a scope, a later place wins."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from mcplock.config.clients.client import ConfigFile as ConfigFile
from mcplock.config.clients.client import Location, client_of
from mcplock.config.clients.dialects import DIALECT_BY_KEY, DIALECTS, Dialect
from mcplock.core.launch import Declaration
from mcplock.core.lock import LOCK_NAME
from mcplock.system.folders import home, repository_top

# Names that say nothing about the client, although only one uses them.
_COMMON_NAMES = ("default.json", "settings.jsonc")

LOOK_ABOVE = tuple(dialect.key for dialect in DIALECTS if dialect.looks_above)

OPENCODE_TEXT = "OPENCODE_CONFIG_CONTENT"


def shown_path(path: Path, root: Path) -> str:
    if path.is_relative_to(root) and root != home():
        return path.relative_to(root).as_posix()
    return f"~/{path.relative_to(home()).as_posix()}" if path.is_relative_to(home()) else str(path)


def is_projects(declaration: Declaration) -> bool:
    """Whether it stands in a file that comes with a checkout."""
    return declaration.scope in ("project", "agent", "plugin") and declaration.workspace != home()


def project_files(root: Path) -> list[ConfigFile]:
    return [file for each in DIALECTS for file in files_at(_project_locations(each, root), each, root)]


def files_at(places: Iterable[Location], dialect: Dialect, workspace: Path) -> list[ConfigFile]:
    files = []
    for folder, pattern, scope in places:
        plugin = folder if scope == "plugin" else None
        for path in matching(folder, pattern):
            files.append(ConfigFile(path, shown_path(path, workspace), workspace, dialect, False, scope, plugin))
    return files


def user_files() -> list[ConfigFile]:
    files = []
    for dialect in DIALECTS:
        if dialect.moved_by:
            places = client_of(dialect.key).user_layers() + client_of(dialect.key).user_extras()
        else:
            places = [Location(base, pattern, "user") for base, pattern in _user_patterns(dialect)]
        files += files_at(places, dialect, home())
    return list({file.path: file for file in files}.values())


def named_file(path: Path, root: Path) -> ConfigFile:
    """A file that `--config` or `configs` names. If it lies where a client keeps its config, it is that client's."""
    shown = shown_path(path, root)
    if known := _recognised(path):
        dialect, workspace, (folder, _, scope) = known
        plugin = folder if scope == "plugin" else None
        return ConfigFile(path, shown, workspace, dialect, True, scope, plugin)
    for dialect in DIALECTS:
        if any(_is_at(path, base, pattern) for base, pattern in _user_patterns(dialect)):
            return ConfigFile(path, shown, home(), dialect, named_by_user=True, scope="user")
        for pattern in sorted(dialect.project, key=len, reverse=True):
            if path.match(pattern):
                workspace = path.parents[len(PurePosixPath(pattern).parts) - 1]
                return ConfigFile(path, shown, workspace, dialect, named_by_user=True)
    workspace = root if path.is_relative_to(root) else path.parent
    return ConfigFile(path, shown, workspace, _dialect_by_name(path), named_by_user=True)


def matching(base: Path, pattern: str) -> list[Path]:
    """The files that a name or a glob stands for."""
    if "*" in pattern:
        folder = base / pattern.partition("*")[0].rpartition("/")[0]
        try:
            os.scandir(folder).close()
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError:  # `glob` would pass over it. Reading it reports the fault.
            return [folder]
        return sorted(base.glob(pattern))
    path = base / pattern
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):  # Also where a file or a dead link has its folder's name.
        return []
    except OSError:  # Reading it reports the fault.
        return [path]
    return [] if os.path.isdir(path) else [path]


def _is_at(path: Path, base: Path, pattern: str) -> bool:
    depth = len(base.parts) + len(PurePosixPath(pattern).parts)
    return path.is_relative_to(base) and len(path.parts) == depth and path.match(pattern)


def _dialect_by_name(path: Path) -> Dialect | None:
    """The client of a file that was copied elsewhere, if only one client uses such a name."""
    patterns = ((dialect.key, pattern) for dialect in DIALECTS for pattern in (*dialect.project, *dialect.user))
    names = [(key, PurePosixPath(pattern).parts) for key, pattern in patterns if "*" not in pattern]
    for length in (2,) if path.name in _COMMON_NAMES else (2, 1):
        keys = {key for key, parts in names if parts[-length:] == path.parts[-length:]}
        owners = [dialect for dialect in DIALECTS if dialect.key in keys and dialect.fork_of not in keys]
        if len(owners) == 1:
            return owners[0]
    return None


def _user_patterns(dialect: Dialect) -> Iterator[tuple[Path, str]]:
    user_home, variables = home(), os.environ
    xdg = variables.get("XDG_CONFIG_HOME") or user_home / ".config"
    apps = {"darwin": user_home / "Library/Application Support", "win32": variables.get("APPDATA")}
    folders = {
        "{home}": user_home,
        "{xdg}": xdg,
        "{apps}": apps.get(sys.platform, xdg),
        "{msix}": Path(local, "Packages") if (local := variables.get("LOCALAPPDATA")) else None,
        "{codex}": variables.get("CODEX_HOME") or user_home / ".codex",
        "{copilot}": variables.get("COPILOT_HOME") or user_home / ".copilot",
    }
    for pattern in dialect.user:
        name, _, rest = pattern.partition("/")
        if folder := folders[name]:
            yield Path(folder), rest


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


def _project_locations(dialect: Dialect, root: Path) -> list[Location]:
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


def _recognised(path: Path) -> tuple[Dialect, Path, Location] | None:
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


def unread_places(root: Path | None) -> list[str]:
    """Warn of places that a client loads servers from and mcplock does not read: a project's, or else the user's."""
    return [warning for dialect in DIALECTS if dialect.moved_by for warning in client_of(dialect.key).unread(root)]
