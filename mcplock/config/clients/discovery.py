"""Which config files there are, and which client each belongs to."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from mcplock.config.clients import locations
from mcplock.config.clients.client import ConfigFile as ConfigFile
from mcplock.config.clients.client import Location, client_of
from mcplock.config.clients.dialects import DIALECTS, Dialect
from mcplock.core.launch import Declaration
from mcplock.system.files import is_present_for_client
from mcplock.system.folders import home

# Names that say nothing about the client, although only one uses them.
_COMMON_NAMES = ("default.json", "settings.jsonc")


def shown_path(path: Path, root: Path) -> str:
    if path.is_relative_to(root) and root != home():
        return path.relative_to(root).as_posix()
    return f"~/{path.relative_to(home()).as_posix()}" if path.is_relative_to(home()) else str(path)


def is_projects(declaration: Declaration) -> bool:
    """Whether it stands in a file that comes with a checkout."""
    return declaration.scope in ("project", "agent", "plugin") and declaration.workspace != home()


def project_files(root: Path) -> list[ConfigFile]:
    return [file for each in DIALECTS for file in files_at(locations.project_locations(each, root), each, root)]


def files_at(places: Iterable[Location], dialect: Dialect, workspace: Path) -> list[ConfigFile]:
    files = []
    for folder, pattern, scope in places:
        plugin = folder if scope == "plugin" else None
        for path in matching(folder, pattern):
            files.append(ConfigFile(path, shown_path(path, workspace), workspace, dialect, False, scope, plugin))
    return files


def user_files() -> list[ConfigFile]:
    files = [file for dialect in DIALECTS for file in files_at(_user_locations(dialect), dialect, home())]
    return list({file.path: file for file in files}.values())


def _user_locations(dialect: Dialect) -> list[Location]:
    if not dialect.moved_by:
        return [Location(base, pattern, "user") for base, pattern in _user_patterns(dialect)]
    client = client_of(dialect.key)
    return client.user_layers() + client.user_extras()


def named_file(path: Path, root: Path) -> ConfigFile:
    """A file that `--config` or `configs` names. If it lies where a client keeps its config, it is that client's."""
    shown = shown_path(path, root)
    if known := locations.recognised(path):
        dialect, workspace, (folder, _, scope) = known
        plugin = folder if scope == "plugin" else None
        return ConfigFile(path, shown, workspace, dialect, True, scope, plugin)
    for dialect in DIALECTS:
        if any(
            path.is_relative_to(base) and _is_exactly(path.relative_to(base), pattern)
            for base, pattern in _user_patterns(dialect)
        ):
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
    return [path] if is_present_for_client(path) and not os.path.isdir(path) else []


def _is_exactly(relative: Path, pattern: str) -> bool:
    return len(relative.parts) == len(PurePosixPath(pattern).parts) and relative.match(pattern)


def _dialect_by_name(path: Path) -> Dialect | None:
    """The client of a file that was copied elsewhere, if only one client uses such a name."""
    for length in (2,) if path.name in _COMMON_NAMES else (2, 1):
        owners = [
            dialect
            for dialect in DIALECTS
            if any(
                "*" not in pattern and PurePosixPath(pattern).parts[-length:] == path.parts[-length:]
                for pattern in (*dialect.project, *dialect.user)
            )
        ]
        owners = [dialect for dialect in owners if not any(dialect.fork_of == other.key for other in owners)]
        if len(owners) == 1:
            return owners[0]
    return None


def _user_patterns(dialect: Dialect) -> Iterator[tuple[Path, str]]:
    user_home, variables = home(), os.environ
    xdg = variables.get("XDG_CONFIG_HOME") or user_home / ".config"
    apps = {"darwin": user_home / "Library/Application Support", "win32": variables.get("APPDATA")}.get(
        sys.platform, xdg
    )
    folders = {
        "{home}": user_home,
        "{xdg}": xdg,
        "{apps}": apps,
        "{msix}": Path(local, "Packages") if (local := variables.get("LOCALAPPDATA")) else None,
        "{codex}": variables.get("CODEX_HOME") or user_home / ".codex",
        "{copilot}": variables.get("COPILOT_HOME") or user_home / ".copilot",
    }
    for pattern in dialect.user:
        name, _, rest = pattern.partition("/")
        if folder := folders[name]:
            yield Path(folder), rest
