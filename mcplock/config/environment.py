"""A server's variables: which it inherits, which must pass its guard under another name, and which load code."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from mcplock.core.allowances import PINNED_ZONE
from mcplock.core.errors import McplockError
from mcplock.core.launch import Launch
from mcplock.core.masking import is_secret_name
from mcplock.system import native
from mcplock.system.folders import FOLDER_VARIABLES, POLICY_VARIABLE

_NEEDED = r"""(?ix)
    PATH | HOME | USER | LOGNAME | SHELL | TERM | LANG | LANGUAGE | LC_\w+ | TMPDIR | TEMP | TMP | XDG_\w+
    | (HTTPS?|ALL|NO|FTP)_PROXY
    | (NIX_)?SSL_CERT_(FILE|DIR) | (REQUESTS|CURL|AWS)_CA_BUNDLE | NODE_EXTRA_CA_CERTS | NODE_USE_\w+ | GIT_SSL_CAINFO
    | (PIP|PIPX|UV|NPM_CONFIG|PNPM|YARN|BUN|DENO|COREPACK|NVM|VOLTA|FNM|PYENV|ASDF|MISE|CONDA|DOTNET|NUGET)_\w+
    | VIRTUAL_ENV | (JAVA|CARGO|RUSTUP|GEM)_HOME | GO(PATH|ROOT|PROXY|MODCACHE|CACHE|FLAGS)
    | DOCKER_(HOST|CONTEXT|CONFIG|CERT_PATH|TLS|TLS_VERIFY|API_VERSION|DEFAULT_PLATFORM) | CONTAINER_HOST
    | DO_NOT_TRACK | NO_UPDATE_NOTIFIER
    | (LOCAL)?APPDATA | COMSPEC | HOME(DRIVE|PATH) | PATHEXT | PROCESSOR_ARCHITECTURE | PROGRAM(DATA|FILES.*)
    | SYSTEM(DRIVE|ROOT) | USER(NAME|PROFILE) | WINDIR
    """
# The same on every machine, so that a lock written on a laptop verifies in CI.
_SEED = "PYTHONHASHSEED"
_FIXED = {"TZ": PINNED_ZONE, _SEED: "0"}

# A variable that would also act on the guard reaches it with this prefix, and the server under its own name.
PREFIX = "MCPLOCK_SERVER_"
# The library names here the variables that its caller gave the server, for a sandbox to keep.
DECLARED_VARIABLE = "MCPLOCK_DECLARED"

T = TypeVar("T")

_ACTS_ON_GUARD = (
    r"PYTHON(?!(?:UNBUFFERED|IOENCODING|UTF8|DONTWRITEBYTECODE|HASHSEED)$)\w+|(?:LD|DYLD)_(?:\w+_PATH|PRELOAD|AUDIT"
    r"|INSERT_LIBRARIES)|MCPLOCK_(?:CACHE_MIB|DEBUG)|CLAUDE_PROJECT_DIR|PATH"
)
# These act on a launcher that starts the guard.
_ACTS_ON_LAUNCHER = r"(?:UV|PIP|PIPX|GIT)_\w+"

# How a remote server is reached. Some clients hand a local program none of these unless they are asked to.
NETWORK_VARIABLES = (
    *(name for kind in ("HTTPS", "HTTP", "ALL", "NO") for name in (f"{kind}_PROXY", f"{kind.lower()}_proxy")),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"),
)

_PRELOADS = ("LD_PRELOAD", "LD_AUDIT", "DYLD_INSERT_LIBRARIES")
_SEARCH_PATHS = {"npm": ("NODE_PATH",), "pypi": ("PYTHONPATH", "PYTHONHOME", "PYTHONPLATLIBDIR", "PYTHONPYCACHEPREFIX")}
_NODE_LOADS = r"(?<!\S)(?:-r|--(?:require|import|(?:experimental[-_])?loader|openssl[-_]config|snapshot[-_]blob))\b"
_LOADS_ELSEWHERE = (
    r"BASH_ENV|PYTHON(?:STARTUP|USERBASE)|PERL5(?:OPT|LIB)|RUBY(?:OPT|LIB)|(?:JAVA_TOOL|_JAVA|JDK_JAVA|BUN)_OPTIONS"
    r"|CLASSPATH|DOTNET_STARTUP_HOOKS|GIT_SSH_COMMAND|NPM_CONFIG_(?:NODE[-_]OPTIONS|SCRIPT[-_]SHELL|CALL|PACKAGE)"
)


def child_environment(
    environ: Mapping[str, str], passed: Iterable[str], own: Mapping[str, str | None]
) -> dict[str, str]:
    """Build a server's environment: what launchers need, the `passed` variables, and its `own`, where None unsets."""
    needed = {
        name: value for name, value in environ.items() if re.fullmatch(_NEEDED, name) and not is_secret_name(name)
    }
    handed_on = [(name, environ[name]) for name in passed if name in environ]
    merged = native.variables([*needed.items(), *_FIXED.items(), *handed_on, *own.items()])
    return {name: value for name, value in merged.items() if value is not None}


def guarded_environment(
    environ: Mapping[str, str], launches: Sequence[Launch], passed: Callable[[], Collection[str]]
) -> dict[str, str]:
    """The client's, with the hash seed that `pin` gave: the order of a Python set can show in a schema."""
    chosen = any(_SEED in launch.env for launch in launches)
    if _SEED in environ and not chosen:
        may_pass = any(launch.env_file is not None or _SEED in launch.forwarded for launch in launches)
        with contextlib.suppress(McplockError):  # The guard reports settings that it cannot read.
            chosen = not launches or may_pass or _SEED in passed()
    return dict(environ) if chosen else {**environ, _SEED: _FIXED[_SEED]}


def without_hook_environment(environ: Mapping[str, str]) -> Mapping[str, str]:
    """Take out the environment that pre-commit made for a hook. The user's own, in a `system` hook, stays."""
    own = environ.get("VIRTUAL_ENV")
    if not (environ.get("PRE_COMMIT") and own and _is_made_for_a_hook(own)):
        return environ
    folders = [folder for folder in environ.get("PATH", "").split(os.pathsep) if os.path.dirname(folder) != own]
    restored = {name: value for name, value in environ.items() if name != "VIRTUAL_ENV"}
    # pre-commit has overwritten the variable, but an activated environment is still on `PATH`.
    for above in filter(os.path.isabs, map(os.path.dirname, folders)):
        if os.path.isfile(os.path.join(above, "pyvenv.cfg")):
            restored.setdefault("VIRTUAL_ENV", above)
    return restored | {"PATH": os.pathsep.join(folders)}


def _is_made_for_a_hook(folder: str) -> bool:
    marks = (".install_state_v1", ".install_state_v2")
    return os.path.basename(folder).startswith("py_env-") or any(
        os.path.exists(os.path.join(folder, mark)) for mark in marks
    )


def carried_name(name: str, *, launcher: bool = False) -> str:
    """The name under which a variable passes the guard. Windows ignores the case of a name."""
    acts = name.upper() in FOLDER_VARIABLES or re.fullmatch(_ACTS_ON_GUARD, name.upper())
    return PREFIX + name if acts or (launcher and re.fullmatch(_ACTS_ON_LAUNCHER, name.upper())) else name


def own_name(name: str) -> str:
    rest = name.removeprefix(PREFIX)
    return rest if rest != name and carried_name(rest, launcher=True) == name else name


def carried(env: Mapping[str, T]) -> dict[str, T]:
    """Rename the variables that would act on the guard. A null, which unsets a variable, cannot be carried."""
    return {name if value is None else carried_name(name): value for name, value in env.items()}


def restored(env: Mapping[str, T]) -> dict[str, T]:
    """Give variables their own names back. A carried value wins over one under the variable's own name."""
    own = {own_name(name): value for name, value in env.items()}
    return own | {own_name(name): value for name, value in env.items() if own_name(name) != name}


def loads_other_code(name: str, value: str, ecosystem: str) -> bool:
    """Whether a variable makes a release of this ecosystem run code from elsewhere."""
    name = name.upper()  # Windows ignores the case of a name.
    if name in ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"):
        return (name == "PATH" or bool(value)) and _reaches_into_project(value)
    if name == "NODE_OPTIONS":
        return ecosystem == "npm" and re.search(_NODE_LOADS, re.sub(r'["\\]', "", value)) is not None
    return bool(value) and name in (*_PRELOADS, *_SEARCH_PATHS.get(ecosystem, ()))


def may_load_code(name: str, value: str) -> bool:
    """Whether a variable in a declaration could make any server, or its launcher, run other code."""
    in_any_runtime = any(loads_other_code(name, value, ecosystem) for ecosystem in _SEARCH_PATHS)
    # What a variable in it stands for is not known.
    is_open = name.upper() == "NODE_OPTIONS" and re.search(r"[${]", value) is not None
    return in_any_runtime or is_open or (bool(value) and re.fullmatch(_LOADS_ELSEWHERE, name.upper()) is not None)


def _reaches_into_project(path: str) -> bool:
    """Whether a search path has a folder that depends on the working folder, as one in a committed file must."""
    return any(not os.path.isabs(folder) or re.match(r"/+proc/", folder) for folder in path.split(os.pathsep))


def acts_on_guard(name: str, value: str) -> bool:
    if name.upper() == POLICY_VARIABLE:
        return value != os.environ.get(POLICY_VARIABLE)
    return loads_other_code(name, value, "pypi") or (bool(value) and name.upper() in ("PYTHONUSERBASE", "MCPLOCK_HOME"))


def takes_over_guard(name: str, value: str, workspace: Path) -> bool:
    """As `acts_on_guard`, but a `PYTHONPATH`, which many projects set, counts only if the guard would load from it."""
    if name.upper() != "PYTHONPATH":
        return acts_on_guard(name, value)
    return bool(value) and any(_shadows_a_module(workspace / folder) for folder in value.split(os.pathsep))


def _shadows_a_module(folder: Path) -> bool:
    """Whether it holds something under the name of a module that Python loads by itself, or that is installed."""
    from importlib.machinery import PathFinder

    if not os.path.isdir(folder):
        return os.path.lexists(folder)  # An archive.
    elsewhere = [each for each in sys.path if each and os.path.realpath(each) != os.path.realpath(folder)]
    try:
        names = {entry.partition(".")[0] for entry in os.listdir(folder)} - {"", "__pycache__"}
    except OSError:
        return True
    # A folder without `__init__` gives way to a module of its name.
    modules = [name for name in names if (spec := PathFinder.find_spec(name, [str(folder)])) and spec.origin]
    known = {*sys.stdlib_module_names, "sitecustomize", "usercustomize", "mcplock"}
    return any(name in known or PathFinder.find_spec(name, elsewhere) for name in modules)
