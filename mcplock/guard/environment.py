"""Parts the variables that are the server's from those that say where the guard's own files are."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from mcplock.config.clients.discovery import user_files
from mcplock.config.clients.variables import REFERENCE
from mcplock.config.resolve import env_file_of
from mcplock.config.server_variables import NETWORK_VARIABLES, PREFIX, own_name, restored
from mcplock.core.errors import McplockError
from mcplock.core.launch import Declaration, Target
from mcplock.project import Project, read_configs
from mcplock.system.folders import (
    FOLDER_VARIABLES,
    HOME_VARIABLE,
    POLICY_VARIABLE,
    XDG_VARIABLES,
    GuardView,
    look_as_guard,
)

_MOST_WRAPPERS = 8


def separate(project: Project, server: str, *, remote: bool) -> dict[str, str | None]:
    """Gives this process its client's folder variables. Returns what the server must get instead; None unsets."""
    client = _client_environment()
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
    declared = {name: value for name, value in servers.items() if value and name in FOLDER_VARIABLES}
    look_as_guard(GuardView(_not_passed_on(client, same_user=same_user), declared))
    return servers


def _not_passed_on(client: Mapping[str, str], *, same_user: bool) -> dict[str, str]:
    """The client's folder variables that it kept from the guard."""
    names = [name for name in ("MCPLOCK_HOME", *XDG_VARIABLES) if same_user and name not in os.environ]
    # The policy holds for any user, or a declaration could shed it by setting HOME.
    return {name: client[name] for name in (*names, POLICY_VARIABLE) if client.get(name)}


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


def _client_environment() -> dict[str, str]:
    """Reads the parent's environment, if the system tells. Wrappers such as `sh -c` and `uvx` are skipped."""
    pid = os.getppid()
    with contextlib.suppress(OSError):
        for _ in range(_MOST_WRAPPERS):
            command_line, environ, pid = _from_proc(pid) if sys.platform == "linux" else _from_psutil(pid)
            if not re.search(r"""mcplock(\.exe)?["']? ["']?guard["']? """, command_line):
                return environ
    return {}


def _from_proc(pid: int) -> tuple[str, dict[str, str], int]:
    def read(name: str) -> str:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return os.fsdecode(file.read())

    pairs = (pair.partition("=") for pair in read("environ").split("\0") if pair)
    parent = int(read("stat").rpartition(")")[2].split()[1])
    return read("cmdline").replace("\0", " "), {name: value for name, _, value in pairs}, parent


def _from_psutil(pid: int) -> tuple[str, dict[str, str], int]:
    import psutil

    try:
        process = psutil.Process(pid)
        return " ".join(process.cmdline()), process.environ(), process.ppid()
    except psutil.Error as fault:
        raise OSError from fault
