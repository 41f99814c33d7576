"""From the guard's command line and environment to what it must guard, and under which lock."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from mcplock.admission.candidate import target_of
from mcplock.config import guard_command
from mcplock.config.clients.discovery import named_file, user_files
from mcplock.config.clients.project_variables import is_dropped
from mcplock.config.clients.tables import meant_in
from mcplock.config.clients.variables import REFERENCE
from mcplock.config.clients.wrapped import shown_url
from mcplock.config.environment import NETWORK_VARIABLES, PREFIX, guarded_environment, own_name, restored
from mcplock.config.resolve import argv_of, checked_url, env_file_of, oauth_client
from mcplock.core.errors import ConfigError, LockError, McplockError, UsageError
from mcplock.core.launch import Declaration, Launch, OAuthClient, Owner, Target, Transport, split_words
from mcplock.core.lock import LOCK_NAME
from mcplock.core.masking import Secrets, is_secret_name, logins_in, secrets_in
from mcplock.project import Project, find_root, read_configs
from mcplock.system.folders import (
    FOLDER_VARIABLES,
    HOME_VARIABLE,
    POLICY_VARIABLE,
    XDG_VARIABLES,
    GuardView,
    home,
    look_as_guard,
)

# A client, Python or the guard itself may have given these another value than the declaration has.
_ADJUSTED = ("PATH", "LC_CTYPE", *FOLDER_VARIABLES)
_MOST_WRAPPERS = 8


class GuardSetup(NamedTuple):
    server: str
    project: Project
    target: Target
    # None if no config says how the server is launched.
    launch: Launch | None
    # Worked out when first needed, which keeps it out of the start.
    secrets: Callable[[], Secrets]
    needs_lock: bool = False
    timeout: float | None = None
    audit_log: Path | None = None
    airlock: bool = False

    @property
    def launch_digest(self) -> str | None:
        return self.launch.digest if self.launch else None


def locate(
    configs: Sequence[Path],
    lock: Path | None,
    server: str,
    command: Sequence[str],
    url: str | None,
    *,
    user: bool,
    strict: bool,
) -> Project:
    """Finds the guard's project. A client may start it in any folder, so relative paths are tried from there upwards.

    A sub-project may have files of the same names. Those count that declare what the guard was started for.
    """
    named = [*configs, *([lock] if lock else [])]
    starts = [Path(folder) for folder in (os.environ.get("CLAUDE_PROJECT_DIR"), os.getcwd()) if folder]
    folders = [folder for start in reversed(starts) for folder in (start, *start.parents)]
    anchors = [folder for folder in dict.fromkeys(folders) if all(os.path.isfile(folder / path) for path in named)]
    if not anchors:
        nowhere = [path for path in named if not any(os.path.isfile(folder / path) for folder in folders)]
        missing = (nowhere or named)[0]
        hint = "start the client in the project's folder; if there is no lock yet, run `mcplock pin`"
        raise (LockError if missing == lock else ConfigError)(f"cannot find {missing} from {folders[0]}", hint)
    nearest = _project_at(anchors[0], configs, lock, user=user, strict=strict)
    if len(anchors) == 1 or all(map(os.path.isabs, configs)) or _declares(nearest, server, command, url):
        return nearest
    further = (_project_at(anchor, configs, lock, user=user, strict=strict) for anchor in anchors[1:])
    return next((project for project in further if _declares(project, server, command, url)), nearest)


def _declares(project: Project, server: str, command: Sequence[str], url: str | None) -> bool:
    own = (each.launch for each in project.configs.declarations if each.id == server and each.guarded)
    if url:
        return any(launch and launch.remote and url in (launch.url, shown_url(launch.url)) for launch in own)
    given = Launch(command=command[0], args=tuple(command[1:]))
    return any(launch and not launch.remote and _may_expand_to(launch, given) for launch in own)


def _project_at(anchor: Path, configs: Sequence[Path], lock: Path | None, *, user: bool, strict: bool) -> Project:
    configs = [Path(os.path.normpath(anchor / config)) for config in configs]
    lock = lock and Path(os.path.normpath(anchor / lock))
    if user or not configs:
        return Project.find(configs, lock, user=user, strict=strict)
    workspace = named_file(configs[0], lock.parent if lock else anchor).workspace
    root = find_root(workspace) or workspace
    return Project(root, lock or root / LOCK_NAME, tuple(configs), strict=strict)


def local(project: Project, server: str, command: Sequence[str], cwd: str | None) -> GuardSetup:
    """Sets up a local server. It gets the client's folder and environment, as it would without the guard."""
    # A client sends UTF-8, which an ASCII locale leaves undecoded.
    program, *args = (word.encode(errors="surrogateescape").decode(errors="replace") for word in command)
    given = Launch(command=program, args=tuple(args), cwd=cwd)
    declared = _declared(project, server)
    launches = [each.launch for each in declared if each.launch]
    launch = _as_started(given, declared, restored(os.environ)) if _knows_launch(project) else None
    secrets = cache(partial(_local_secrets, launches, command, dict(os.environ)))
    env = guarded_environment(os.environ, launches, lambda: project.policy.for_server(server).pass_env)
    if any(guard_command.is_launcher(each.guard_program or "") for each in declared):
        env["PATH"] = _without_own_programs(env.get("PATH", os.defpath))
    cwd = cwd and os.path.abspath(os.path.expanduser(cwd))
    target = Target(argv=argv_of(command[0], command[1:], cwd or os.getcwd()), cwd=cwd, env=env)
    return GuardSetup(server, project, target, launch, secrets)


def _as_started(given: Launch, declared: Sequence[Declaration], environ: Mapping[str, str]) -> Launch:
    """The launch that really runs. The client may have read the config before it changed, or read another one."""
    started = []
    for each in declared:
        if (launch := each.launch) and not launch.remote and _may_expand_to(launch, given):
            fixed = (name for name, value in launch.env.items() if _arrives_as_written(name, value, each))
            real = {name: environ[name] for name in fixed if name in environ}
            if real.items() <= launch.env.items():
                return launch
            started.append(launch._replace(env={**launch.env, **real}))
    return started[0] if started else given


def _arrives_as_written(name: str, value: str | None, declaration: Declaration) -> bool:
    """Not so with variables, which a client expands in its own way, nor beyond ASCII, where the locale decides."""
    is_plain = bool(value and value.isascii() and not re.search(r"[$%{~]", value))
    return is_plain and name.upper() not in _ADJUSTED and not is_dropped(name, declaration)


def _knows_launch(project: Project) -> bool:
    """Whether the command is held to the lock. Where a signature is required, that needs no `--config`."""
    # A copy, since the settings may have been read before the guard knew its client's variables.
    return bool(project.named_configs or project._replace().policy.required_by("signature"))


def _local_secrets(launches: Sequence[Launch], command: Sequence[str], environ: Mapping[str, str]) -> Secrets:
    names = {name for known in launches for name in (*known.env, *known.forwarded)}
    # An `envFile`, or the client itself, may have set more. Short values would mask ordinary words.
    has_file = any(known.env_file for known in launches)
    names |= {name for name, value in environ.items() if (has_file or len(value) >= 16) and is_secret_name(name)}
    named = [(name, environ[name]) for name in names if name in environ]
    return secrets_in([*named, *logins_in(environ)], command)


def _without_own_programs(path: str) -> str:
    """Takes off mcplock's own environment, which `uvx` puts first. The server would find the wrong `python`."""
    first, _, rest = path.partition(os.pathsep)
    return rest if rest and os.path.realpath(first) == os.path.realpath(os.path.dirname(sys.executable)) else path


def remote(project: Project, server: str, url: str, transport: Transport) -> GuardSetup:
    """Sets up a remote server. Headers are sent only to the URL that their own entry names."""
    folder = Path(os.environ.get("CLAUDE_PROJECT_DIR") or os.getcwd())
    declared = meant_in(folder, _declared(project, server))
    if declared and declared[0].problem and (project.named_configs or len(declared) == 1):
        raise declared[0].problem  # Otherwise it would go on without its headers, or with another entry's.
    for declaration in declared:
        written = declaration.launch
        if written is None or not written.remote:
            continue
        as_written = url in (written.url, shown_url(written.url))
        if not (as_written or REFERENCE.search(written.url)):
            continue
        resolved = target_of(declaration, project.policy)
        target = resolved.target
        if as_written or target.url == url:
            if transport != "auto":
                target = target._replace(transport=transport)
            launch = written if _knows_launch(project) else None
            return GuardSetup(server, project, target, launch, resolved.find_secrets)
    client = oauth_client(server, OAuthClient(), os.environ)
    owner = Owner(home() if project.user or _is_users_guard(server, url) else project.root, server)
    target = Target(transport, url=checked_url(url, "--url"), oauth=client, owner=owner)
    launch = Launch(transport, url=url) if _knows_launch(project) else None
    return GuardSetup(server, project, target, launch, cache(partial(secrets_in, [], ["", url])))


def _is_users_guard(server: str, url: str) -> bool:
    """Whether one of the user's own configs starts this guard, without `--user`, in whatever folder its client is."""
    own = (each for each in read_configs(user_files()).declarations if each.id == server and each.scope == "user")
    return any(each.guarded and each.launch and each.launch.url == url for each in own)


def _declared(project: Project, server: str) -> list[Declaration]:
    configs = project.configs
    own = [declaration for declaration in configs.declarations if declaration.id == server]
    if project.named_configs and not any(declaration.launch for declaration in own):
        if problems := [each.problem for each in own if each.problem] + configs.problems:
            raise problems[0]
        raise UsageError(
            f"{project.named_configs[0]} names no server `{server}`",
            "if it was renamed, `mcplock verify` says what to run",
        )
    return own


def _may_expand_to(written: Launch, given: Launch) -> bool:
    """Whether a client could have made `given` of `written`. It expands variables in ways that only it knows."""

    def open_ended(word: str) -> bool:
        return word.startswith("~") or REFERENCE.search(word) is not None

    same_command = open_ended(written.command) or split_words(written.command) == split_words(given.command)
    same_args = len(written.args) == len(given.args) and all(
        one == other or open_ended(one) for one, other in zip(written.args, given.args, strict=True)
    )
    same_folder = given.cwd in (None, written.cwd) or open_ended(written.cwd or "")
    return same_folder and (written.words == given.words or (same_command and same_args))


def separate_variables(project: Project, server: str, *, remote: bool) -> dict[str, str | None]:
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


def with_variables(target: Target, variables: Mapping[str, str | None]) -> Target:
    env = {name: value for name, value in {**target.env, **variables}.items() if value is not None}
    return target._replace(env=env) if target.argv else target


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
