"""Which variables a package manager gets, which an install script gets, and which a locked server does without.

Only listed names pass, since so many others make some program load code: `NODE_OPTIONS`, `LD_PRELOAD`, `BASH_ENV`.
"""

import contextlib
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from mcplock.config.resolve import env_file_of
from mcplock.core.errors import McplockError
from mcplock.core.launch import Declaration, Target
from mcplock.core.masking import without_login

# Lists and not patterns, which every guarded start would have to compile.
_SYSTEM = """
    USER LOGNAME USERNAME TERM LANG LANGUAGE LC_ALL LC_CTYPE TZ PATHEXT PROCESSOR_ARCHITECTURE SYSTEMDRIVE HOMEDRIVE
    DO_NOT_TRACK NO_UPDATE_NOTIFIER HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY SSL_CERT_FILE SSL_CERT_DIR SSL_CLIENT_CERT
    NIX_SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS NODE_USE_SYSTEM_CA NODE_USE_ENV_PROXY
    ASDF_NODEJS_VERSION ASDF_PYTHON_VERSION ASDF_UV_VERSION MISE_NODE_VERSION MISE_PYTHON_VERSION PYENV_VERSION
    NODENV_VERSION PROTO_NODE_VERSION
"""
# Where the registry is, how to reach it, and which of its releases to take. Each word takes the place of `{}`.
_SETTINGS = {
    "npm": (
        "NPM_CONFIG_{}",
        """
        REGISTRY USERCONFIG GLOBALCONFIG CACHE PREFIX OFFLINE PREFER_OFFLINE PREFER_ONLINE PROXY HTTPS_PROXY NOPROXY CA
        CAFILE CERT STRICT_SSL LOCAL_ADDRESS MAXSOCKETS FETCH_RETRIES FETCH_RETRY_FACTOR FETCH_RETRY_MAXTIMEOUT
        FETCH_RETRY_MINTIMEOUT FETCH_TIMEOUT USER_AGENT REPLACE_REGISTRY_HOST BEFORE MIN_RELEASE_AGE TAG ALLOW_REMOTE
        """,
    ),
    "uv": (
        "UV_{}",
        """
        INDEX DEFAULT_INDEX INDEX_URL EXTRA_INDEX_URL INDEX_STRATEGY FIND_LINKS INSECURE_HOST KEYRING_PROVIDER
        NATIVE_TLS SYSTEM_CERTS CONFIG_FILE NO_CONFIG NO_SYSTEM_CONFIG NO_CACHE OFFLINE HTTP_RETRIES HTTP_TIMEOUT
        HTTP_CONNECT_TIMEOUT REQUEST_TIMEOUT CONCURRENT_DOWNLOADS EXCLUDE_NEWER PRERELEASE RESOLUTION FORK_STRATEGY
        CONSTRAINT BUILD_CONSTRAINT OVERRIDE EXCLUDE NO_BUILD TORCH_BACKEND MANAGED_PYTHON NO_MANAGED_PYTHON
        PYTHON_PREFERENCE PYTHON_DOWNLOADS TLS_CA_STORE PROXY_INDEX DEFAULT_INDEX_IS_PROXY NO_BINARY NO_BINARY_PACKAGE
        NO_BUILD_PACKAGE NO_SOURCES NO_SOURCES_PACKAGE GIT_LFS
        """,
    ),
    "pip": (
        "PIP_{}",
        """
        INDEX_URL PYPI_URL EXTRA_INDEX_URL FIND_LINKS NO_INDEX TRUSTED_HOST CERT CLIENT_CERT PROXY KEYRING_PROVIDER
        TIMEOUT DEFAULT_TIMEOUT RETRIES CONFIG_FILE PRE CONSTRAINT DISABLE_PIP_VERSION_CHECK UPLOADED_PRIOR_TO NO_BINARY
        NO_DEPS REQUIREMENT EDITABLE ALL_RELEASES ONLY_FINAL IGNORE_REQUIRES_PYTHON
        """,
    ),
    "pipx": ("PIPX_{}", "DEFAULT_BACKEND COOLDOWN"),
    "python shims": ("{}_VERSION", "ASDF_PIPX MISE_PIPX MISE_UV"),
    "docker": ("DOCKER_{}", "HOST CONTEXT CERT_PATH TLS TLS_VERIFY API_VERSION DEFAULT_PLATFORM"),
    "podman": ("CONTAINER_{}", "HOST CONNECTION SSHKEY"),
}
_TOOLS = {"npm": ("npm",), "pypi": ("uv", "pip", "pipx", "python shims"), "oci": ("docker", "podman")}
# Folders and files that programs are taken from. A config may choose them, but none that a checkout can fill.
_PLACES = """
    PATH HOME USERPROFILE HOMEPATH APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES SYSTEMROOT WINDIR COMSPEC TMPDIR TEMP
    TMP XDG_CONFIG_HOME XDG_CONFIG_DIRS XDG_CACHE_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_RUNTIME_DIR PREFIX NVM_DIR
    VOLTA_HOME FNM_DIR PYENV_ROOT ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR UV_CACHE_DIR UV_TOOL_DIR UV_PYTHON_INSTALL_DIR
    PIP_CACHE_DIR PIPX_HOME DOCKER_CONFIG REGISTRY_AUTH_FILE CONTAINERS_CONF CONTAINERS_REGISTRIES_CONF
    CONTAINERS_STORAGE_CONF NODENV_ROOT PROTO_HOME
"""
# Taken from the user's environment alone: where a runtime is downloaded from, and what a login helper needs.
_USERS_OWN = {
    "npm": "COREPACK_HOME COREPACK_NPM_REGISTRY NPM_CONFIG_NODEDIR NPM_CONFIG_DISTURL",
    "pypi": "UV_PYTHON_INSTALL_MIRROR UV_PYPY_INSTALL_MIRROR UV_CREDENTIALS_DIR NETRC DBUS_SESSION_BUS_ADDRESS",
    "oci": "SSH_AUTH_SOCK DBUS_SESSION_BUS_ADDRESS AWS_PROFILE",
}
_LOGINS = {
    "npm": r"NPM_CONFIG_(//.*|@.*:REGISTRY|_AUTH|_AUTHTOKEN|KEY)",
    "pypi": r"UV_(PROXY_)?INDEX_\w+_(USERNAME|PASSWORD)|(UV|PYX)_(API_KEY|AUTH_TOKEN)",
    "oci": r"DOCKER_AUTH_CONFIG",
}
_STEERS_A_PROGRAM = (
    r"(?i)(NODE|NPM|COREPACK|LD|DYLD|BASH|GIT|SSH|OPENSSL|GCONV|GLIBC|ASDF|MISE|VOLTA|NODENV|PROTO)_|PYTHON|PERL|RUBY"
    r"|(ENV|SHELL|SHELLOPTS|BASHOPTS|PS4|IFS|CDPATH|ZDOTDIR|LOCPATH)$"
)
_NAMES_A_LOGIN = r"(?i).*_(TOKEN|AUTH|AUTHTOKEN|PASSWORD|PASS|SECRET|USER|USERNAME|EMAIL)|NPM_(?!CONFIG_).*"
# With these a runtime looks for modules outside the install.
_SEARCH_PATHS = {"npm": ("NODE_PATH",), "pypi": ("PYTHONPATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX")}


def runtime_environment(target: Target, root: Path) -> dict[str, str]:
    """Picks what it takes to find the server's `node` and ask for its version. `root` is the project's folder."""
    plain, places = _SYSTEM.split(), _PLACES.split()
    env = {name: value for name, value in target.env.items() if name.upper() in plain}
    for name, value in target.env.items():
        if name.upper() in places and (place := _outside_project(name, value, root)):
            env[name] = place
    return env


def manager_environment(target: Target, root: Path, ecosystem: str, logins: Collection[str] = ()) -> dict[str, str]:
    """Adds the registry's settings and tokens. `logins` are further variables, which a settings file refers to."""
    settings = {_SETTINGS[tool][0].format(word) for tool in _TOOLS[ecosystem] for word in _SETTINGS[tool][1].split()}
    env = runtime_environment(target, root)
    env |= {name: value for name, value in os.environ.items() if name.upper() in _USERS_OWN[ecosystem].split()}
    env |= {name: value for name, value in target.env.items() if name.upper().replace("-", "_") in settings}
    # A settings file can refer to any variable, so a config may give a value only to one that starts no program.
    harmless = {name for name in logins if not steers_a_program(name) or re.fullmatch(_NAMES_A_LOGIN, name)}
    env |= {name: value for name, value in os.environ.items() if name in logins or _is_login(name, ecosystem)}
    return env | {name: value for name, value in target.env.items() if name in harmless or _is_login(name, ecosystem)}


def steers_a_program(name: str) -> bool:
    """Whether a variable of that name may make a runtime, a shell or git load or start other code."""
    return re.match(_STEERS_A_PROGRAM, name) is not None


def is_of_system(name: str) -> bool:
    """Whether every program gets it, so that it is no login even if a settings file refers to it."""
    return name.upper() in _SYSTEM.split() or name.upper() in _PLACES.split()


def script_environment(env: Mapping[str, str], ecosystem: str, logins: Collection[str] = ()) -> dict[str, str]:
    """A package manager's environment without its tokens."""
    kept = (name for name in env if name not in logins and not _is_login(name, ecosystem))
    return {name: env[name] if "PROXY" in name.upper() else without_login(env[name]) for name in kept}


def declared_variables(declarations: Sequence[Declaration], passed: Collection[str]) -> set[str] | None:
    """Collects the variables that a server's entries and its `pass-env` name. None if no entry is known."""
    names = set(passed)
    for declaration in declarations:
        if launch := declaration.launch:
            assigned = (word.partition("=")[0] for word in launch.words if "=" in word)  # As in `env A=b npx`.
            names |= {*launch.env, *launch.forwarded, *assigned}
            with contextlib.suppress(McplockError):  # Whoever starts it reports that.
                names |= env_file_of(declaration, os.environ).keys()
    return names if declarations else None


def without_inherited(
    target: Target, ecosystem: str, declared: Collection[str] | None, logins: Collection[str]
) -> Target:
    """Takes the registry's tokens and other module folders from a locked server, unless its entry names them."""
    if declared is None or ecosystem not in _SEARCH_PATHS:
        return target
    asked = {name.upper() for name in declared}
    env = {}
    for name, value in target.env.items():
        if name.upper() in asked:
            env[name] = value
        elif name.upper() in _SEARCH_PATHS[ecosystem] or name in logins:
            continue
        elif not name.upper().startswith(("NPM_CONFIG_", "UV_", "PIP_")):
            env[name] = value
        elif not any(_is_login(name, each) for each in _SEARCH_PATHS):
            env |= script_environment({name: value}, ecosystem)
    return target._replace(env=env)


def _is_login(name: str, ecosystem: str) -> bool:
    return re.fullmatch(_LOGINS[ecosystem], name.upper()) is not None


def _outside_project(name: str, value: str, root: Path) -> str | None:
    """The value without the folders that the config chose inside the project. If none is left, the user's own."""
    own = os.environ.get(name)
    if value == own:
        return value
    usual, project = (own or "").split(os.pathsep), os.path.realpath(root)

    def is_outside(folder: str) -> bool:
        is_fixed = os.path.isabs(folder) and not os.path.normpath(folder).lstrip("/").startswith("proc/")
        return is_fixed and not Path(os.path.realpath(folder)).is_relative_to(project)

    kept = [each for each in value.split(os.pathsep) if "\0" not in each and (each in usual or is_outside(each))]
    return os.pathsep.join(kept) or own
