"""Parts the variables that are the server's from those that say where the guard's own files are."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from mcplock.config.clients.discovery import user_files
from mcplock.config.clients.variables import REFERENCE
from mcplock.config.resolve import env_file_of
from mcplock.config.server_variables import NETWORK_VARIABLES, PREFIX, own_name, restored
from mcplock.core.errors import McplockError
from mcplock.core.launch import Declaration, Target
from mcplock.guard.parent import client_environment
from mcplock.project import Project, read_configs
from mcplock.system.folders import (
    FOLDER_VARIABLES,
    HOME_VARIABLE,
    POLICY_VARIABLE,
    XDG_VARIABLES,
    GuardView,
    look_as_guard,
)


def separate(project: Project, server: str, *, remote: bool) -> dict[str, str | None]:
    """Give this process its client's folder variables. Returns what the server must get instead; None unsets."""
    client = client_environment() or {}
    names = {name for each in _declarations(project, server, client) for name in _set_by(each)}
    servers: dict[str, str | None] = {name: os.environ.get(name) for name in names}
    carried = {name: os.environ[name] for name in os.environ if own_name(name) != name}
    servers |= {**dict.fromkeys(carried), **restored(carried)}
    _set({name: client.get(name) for name in names})
    # A client with another home is not this user's session, as under `sudo` or `env HOME=...`.
    same_user = client.get(HOME_VARIABLE) == os.environ.get(HOME_VARIABLE)
    if remote and same_user:  # The client would have connected with these.
        own = {name.upper() for name in os.environ}
        _set({name: client[name] for name in NETWORK_VARIABLES if name in client and name.upper() not in own})
    wanted = ("MCPLOCK_HOME", POLICY_VARIABLE, *XDG_VARIABLES)
    # The policy holds even so, or a declaration could shed it by setting HOME.
    hidden = {name: client[name] for name in wanted if (same_user or name == POLICY_VARIABLE) and client.get(name)}
    declared = {name: value for name, value in servers.items() if value and name in FOLDER_VARIABLES}
    look_as_guard(
        GuardView(
            {name: hidden[name] for name in hidden if name not in os.environ or name == POLICY_VARIABLE}, declared
        )
    )
    return servers


def for_server(target: Target, variables: Mapping[str, str | None]) -> Target:
    env = {name: value for name, value in {**target.env, **variables}.items() if value is not None}
    return replace(target, env=env) if target.argv else target


def _declarations(project: Project, server: str, client: Mapping[str, str]) -> list[Declaration]:
    """Those that may have started this guard. Without `--config`, it may be one in the user's own configs."""

    def own(declarations: Sequence[Declaration]) -> list[Declaration]:
        return [each for each in declarations if each.id == server]

    found = own(project.configs.declarations)
    if project.named_configs or any(each.guarded for each in found):
        return found
    found += own(read_configs(user_files()).declarations)
    theirs = {name: client.get(name) for name in FOLDER_VARIABLES}
    if client and "MCPLOCK_HOME" not in os.environ and not found and theirs != _current():
        ours = _current()
        _set(theirs)
        try:
            found = own(read_configs(user_files()).declarations)
        finally:
            _set(ours)
    return found


def _set_by(declaration: Declaration) -> Iterator[str]:
    """The folder variables whose value in this process comes from the declaration."""
    if (launch := declaration.launch) is None:
        return
    written: dict[str, str | None] = {}
    with contextlib.suppress(McplockError):  # The client cannot have read it either.
        written |= env_file_of(declaration, os.environ)
    written |= {name: value for name, value in launch.env.items() if PREFIX + name not in os.environ}
    if launch.remote:  # Added beside MCPLOCK_REMOTE.
        written |= {name: os.environ[name] for name in launch.forwarded if name in os.environ}
    for key, value in written.items():
        name = key.upper() if os.name == "nt" else key
        if name not in FOLDER_VARIABLES:
            continue
        passed_on = value in (f"${name}", f"${{{name}}}", f"${{env:{name}}}", f"{{env:{name}}}")
        expanded = value is not None and (value.startswith("~") or REFERENCE.search(value) is not None)
        if value == os.environ.get(name) or (expanded and not passed_on):
            yield name


def _current() -> dict[str, str | None]:
    return {name: os.environ.get(name) for name in FOLDER_VARIABLES}


def _set(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
