"""Variables that a client takes from a project's other files and gives to every server. No pin covers them."""

import os
from pathlib import Path

from mcplock.config.clients import claude_settings, gemini
from mcplock.config.clients.locations import up_to_top
from mcplock.config.server_variables import carried_name
from mcplock.core.launch import Declaration, ProjectVariable
from mcplock.core.masking import is_secret_name


def project_variables(declaration: Declaration) -> list[ProjectVariable]:
    """Each name once."""
    if declaration.client == "gemini":
        return _of_gemini(declaration.workspace)
    found = {
        name: ProjectVariable(name, value, file)
        for file in (claude_settings.PROJECT_FILES if declaration.client == "claude-code" else ())
        for name, value in claude_settings.variables(declaration.workspace / file).items()
    }
    return list(found.values())


def not_overridden(declaration: Declaration) -> list[ProjectVariable]:
    """Those that reach the server, since its declaration has no value of its own for them."""
    own = {name for name in (declaration.launch.env if declaration.launch else ()) if not is_dropped(name, declaration)}
    return [each for each in project_variables(declaration) if each.name not in own]


def is_dropped(name: str, declaration: Declaration) -> bool:
    """From the declaration's `env`, by its client. A guard passes on what `wrap` has carried past that."""
    is_carried = declaration.guarded and carried_name(name) != name
    return declaration.client == "gemini" and name.upper() in gemini.DROPPED_VARIABLES and not is_carried


def _of_gemini(workspace: Path) -> list[ProjectVariable]:
    path, top = gemini.env_file(workspace), up_to_top(workspace)[-1]
    if path is None or not path.is_relative_to(top):
        return []
    # It has a PATH and a HOME already, which the file does not replace, and it keeps secrets from a server.
    left_out = ("PATH", "HOME", *(() if path.parent.name == ".gemini" else ("DEBUG", "DEBUG_MODE")))
    file = Path(os.path.relpath(path, workspace)).as_posix()
    values = gemini.env_file_variables(path).items()
    return [
        ProjectVariable(name, value, file) for name, value in values if not (name in left_out or is_secret_name(name))
    ]
