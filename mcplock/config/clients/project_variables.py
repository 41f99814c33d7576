"""Variables that a client takes from a project's other files, to give to every server or to fill into a launch."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mcplock.config.clients.client import client_of
from mcplock.config.clients.discovery import is_projects, up_to_top
from mcplock.config.clients.variables import REFERENCE
from mcplock.config.environment import carried_name
from mcplock.core.labelled_secrets import names_a_secret
from mcplock.core.launch import Declaration, Launch, ProjectVariable


def not_overridden(declaration: Declaration) -> list[ProjectVariable]:
    """Those that reach the server, since its declaration has no value of its own for them. No pin covers them."""
    own = {name for name in (declaration.launch.env if declaration.launch else ()) if not is_dropped(name, declaration)}
    given = client_of(declaration.client).project_variables(declaration.workspace)
    return [each for each in given if each.name not in own]


def is_dropped(name: str, declaration: Declaration) -> bool:
    """Whether the client leaves a variable of `env` out. A guard passes on what `wrap` has carried past that."""
    is_carried = declaration.guarded and carried_name(name) != name
    return name.upper() in client_of(declaration.client).dropped_variables and not is_carried


def with_shared_variables(declaration: Declaration) -> Declaration:
    """Add to a project's launch the values that it takes from a file which git does not ignore.

    An ignored file is one person's, as the environment is, and the lock must be the same on every machine.
    """
    launch, client = declaration.launch, client_of(declaration.client)
    if launch is None or not client.dialect.variable_files or not is_projects(declaration):
        return declaration
    names = set(_deciding_names(launch))
    if not names:
        return declaration
    folders = up_to_top(declaration.workspace) if client.takes_nearest_variable_file else [declaration.workspace]
    paths = (folder / name for folder in folders for name in client.dialect.variable_files)
    files = {path: client.read_variable_file(path) for path in paths if os.path.isfile(path)}
    if not any(names & values.keys() for values in files.values()):
        return declaration
    from mcplock.system.listing import is_ignored

    top = up_to_top(declaration.workspace)[-1]
    shared = [path for path in files if not is_ignored(str(top), path.relative_to(top).as_posix())]
    counting = shared[:1] if client.takes_nearest_variable_file else shared
    sources = _sources(names, {path: files[path] for path in counting})
    notes = (
        f"`{name}` in {path.relative_to(top).as_posix()} is part of the launch, since git does not ignore that file"
        for name, path in sources.items()
    )
    values = {name: files[path][name] for name, path in sources.items()}
    return declaration._replace(launch=launch._replace(shared_variables=values), notes=(*declaration.notes, *notes))


def _sources(names: set[str], files: dict[Path, dict[str, str]]) -> dict[str, Path]:
    """The file that gives each variable. The strongest is first, but an empty value gives way to a weaker file's."""
    sources: dict[str, Path] = {}
    for path, values in reversed(files.items()):
        for name in sorted(names & values.keys()):
            if values[name] or name not in sources:
                sources[name] = path
    return sources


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
    return (name for name in names if name)
