"""The other files whose declarations a client merges with those of the file that is being wrapped."""

import contextlib
from pathlib import Path

from mcplock.commands.wrap.obstacles import OtherEntry
from mcplock.config.clients.declarations import Config, read_config
from mcplock.config.clients.discovery import project_files, user_files
from mcplock.config.files import read_document
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import as_object
from mcplock.system.folders import home, repository_top


def merged_with(config: Config) -> dict[str, list[OtherEntry]]:
    """Find those entries, by id. For a user's file, in the projects that it lists and the current one."""
    if not config.dialect.merges:
        return {}
    listed = [Path(folder) for folder in as_object(config.document.value.get("projects")) if Path(folder).is_absolute()]
    folders = [*listed, *_up_to_repository(config.file.workspace)]
    with contextlib.suppress(OSError):
        here = Path.cwd()
        if here.is_relative_to(config.file.workspace) or _is_users(config):
            folders += _up_to_repository(here)
    in_projects = (file for folder in dict.fromkeys(folders) for file in project_files(folder))
    files = {file.path: file for file in (*in_projects, *user_files()) if file.dialect == config.dialect}
    files.pop(config.file.path, None)
    found: dict[str, list[OtherEntry]] = {}
    for path, file in files.items():
        shown = file.shown if file.workspace in (config.file.workspace, home()) else str(path)
        with contextlib.suppress(ConfigError):  # The client cannot read it either.
            other = read_config(file, read_document(path, shown).text)
            is_below = file.scope == "user" and not _is_users(config)
            for server in other.servers if other else ():
                if other and not (other.is_stand_in(server) or other.renamed(server)):  # These merge with their like.
                    found.setdefault(server.id, []).append(OtherEntry(shown, as_object(server.table), is_below))
    return found


def _is_users(config: Config) -> bool:
    return config.file.workspace == home()


def _up_to_repository(start: Path) -> list[Path]:
    folders = [start, *start.parents]
    return folders[: folders.index(repository_top(start) or start) + 1]
