"""Values that a client fills into a launch from the checkout's other files. They are a part of that launch."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from mcplock.config.clients import gemini
from mcplock.config.clients.discovery import is_projects
from mcplock.config.clients.locations import up_to_top
from mcplock.config.clients.variables import REFERENCE, read_env_file
from mcplock.core.labelled_secrets import names_a_secret
from mcplock.core.launch import Declaration, Launch

# In a folder, the strongest first. Gemini CLI and its fork read only one file, and look in the folders above too.
_ENV_FILES = {
    "gemini": (".gemini/.env", ".env"),
    "qwen": (".qwen/.env", ".env"),
    "continue": (".env", ".continue/.env"),
}


def with_shared_variables(declaration: Declaration) -> Declaration:
    """Add to a project's launch the values that it takes from a file which git does not ignore.

    An ignored file is one person's, as the environment is, and the lock must be the same on every machine.
    """
    launch = declaration.launch
    if launch is None or declaration.client not in _ENV_FILES or not is_projects(declaration):
        return declaration
    names = set(_deciding_names(launch))
    files = _env_files(declaration) if names else {}
    if not any(names & values.keys() for values in files.values()):
        return declaration
    from mcplock.system.listing import is_ignored

    top = up_to_top(declaration.workspace)[-1]
    shared = [path for path in files if not is_ignored(str(top), path.relative_to(top).as_posix())]
    counting = shared if declaration.client == "continue" else shared[:1]
    sources = {name: path for path in reversed(counting) for name in sorted(names & files[path].keys())}
    notes = (
        f"`{name}` in {path.relative_to(top).as_posix()} is part of the launch, since git does not ignore that file"
        for name, path in sources.items()
    )
    values = {name: files[path][name] for name, path in sources.items()}
    return replace(declaration, launch=replace(launch, shared_variables=values), notes=(*declaration.notes, *notes))


def _env_files(declaration: Declaration) -> dict[Path, dict[str, str]]:
    folders = up_to_top(declaration.workspace)
    read: Callable[[Path], dict[str, str]] = gemini.env_file_variables
    if declaration.client == "continue":
        folders, read = folders[:1], lambda path: read_env_file(path, path.name)
    paths = (folder / name for folder in folders for name in _ENV_FILES[declaration.client])
    return {path: read(path) for path in paths if os.path.isfile(path)}


def _deciding_names(launch: Launch) -> Iterator[str]:
    """The variables that a launch names. A secret counts only where it picks the program, its folder or the host."""
    origin = re.match(rf"(?:{REFERENCE.pattern}|[^/?]|(?<=:)//)*", launch.url)
    for text in (launch.command, launch.cwd, origin and origin[0]):
        yield from _names_in(text)
    values = (value for name, value in (*launch.env.items(), *launch.headers.items()) if not names_a_secret(name))
    for text in (launch.url, *launch.args, *values):
        yield from (name for name in _names_in(text) if not names_a_secret(name))


def _names_in(text: str | None) -> Iterator[str]:
    names = (found["braces"] or found["bare"] or found["secrets"] for found in REFERENCE.finditer(text or ""))
    return filter(None, names)
