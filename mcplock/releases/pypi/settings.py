"""The user's own settings for uv and for pip: which of them apply, and how one program stands in for the other."""

import configparser
import os
import re
import sys
import tomllib
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from mcplock.core.durations import UNITS
from mcplock.core.errors import cause_of
from mcplock.core.launch import Target
from mcplock.core.release import ReleaseError
from mcplock.releases.pypi.launch import PythonLaunch, is_on
from mcplock.releases.pypi.layout import variable
from mcplock.system.files import read_tool_file

# The settings of pip that say where packages come from. No other is passed on, since many change what is installed.
_PIP_SOURCES = (
    "index-url", "extra-index-url", "find-links", "no-index", "trusted-host", "cert", "client-cert", "proxy",
    "keyring-provider", "timeout", "retries",
)  # fmt: skip
_PIP_ALIASES = {"pypi-url": "index-url", "default-timeout": "timeout"}
# Each changes what pip takes, in a way that is not reproduced.
_PIP_OBSTACLES = "no-binary no-deps requirement editable all-releases only-final ignore-requires-python"

# The settings of uv, by their names in `uv.toml`. A variable has the same name in capitals after `UV_`.
_INDEXES = """
    index default-index index-url extra-index-url find-links no-index index-strategy torch-backend proxy-index
    default-index-is-proxy
"""
# How to reach an index, and where Pythons and caches are. These change no package.
_MEANS = """
    keyring-provider native-tls system-certs tls-ca-store allow-insecure-host insecure-host http-proxy https-proxy
    no-proxy offline http-retries http-timeout http-connect-timeout request-timeout concurrent-downloads cache-dir
    credentials-dir api-key auth-token git-lfs preview preview-features python-preference python-downloads
    managed-python no-managed-python python-install-dir python-install-mirror pypy-install-mirror
    python-downloads-json-url tool-dir
"""
# Where a Python comes from. As with their variables, that is the user's choice and not a config's.
_DOWNLOADS = ("python-install-mirror", "pypy-install-mirror", "python-downloads-json-url")
# `uv pip` obeys these, and uvx does not.
_NOT_FOR_UVX = """
    constraint-dependencies override-dependencies exclude-dependencies build-constraint-dependencies exclude
"""
# Neither obeys these, but `uv pip compile` would.
_NOT_FOR_LAUNCHERS = "pip upgrade upgrade-package"
# With these, uv would let code into a Python that it starts outside the sandbox.
_OF_BUILDS = "extra-build-variables extra-build-dependencies"
# What counts of the table `[pip]`, where pipx runs `uv pip install`.
_OF_UV_PIP = f"""
    {_INDEXES} keyring-provider resolution prerelease prerelease-package fork-strategy exclude-newer
    exclude-newer-package dependency-metadata no-build no-binary no-deps no-sources
"""


class UvSettings(NamedTuple):
    env: dict[str, str]
    # What a `uv.toml` would hold.
    file: dict[str, Any]


def for_resolving(launch: PythonLaunch, target: Target, backend: str) -> UvSettings:
    """Gathers those with which `uv pip compile` takes what the launcher would, which installs with `backend`."""
    if backend == "pip":
        return _as_pip_has_them(launch, target)
    found = UvSettings(dict(target.env), uv_settings(launch, target.cwd, target.env))
    if launch.is_run_by_uvx(backend):
        return _without(found, f"{_NOT_FOR_LAUNCHERS} {_OF_BUILDS} {_NOT_FOR_UVX}")
    table = found.file.get("pip")
    own = _only(UvSettings({}, table if isinstance(table, dict) else {}), _OF_UV_PIP)
    return _without(found._replace(file=_merged(own.file, found.file)), f"{_NOT_FOR_LAUNCHERS} {_OF_BUILDS}")


def for_installing(resolving: UvSettings) -> UvSettings:
    """Keeps only the settings that say where files are and how to get them, since the tree is settled."""
    env, file = _only(resolving, f"{_INDEXES} {_MEANS}")
    if "index" in file:
        file["index"] = [{key: table[key] for key in table.keys() - {"exclude-newer"}} for table in _tables(file)]
    return UvSettings(env, file)


def refuse_obstacles(resolving: UvSettings, target: Target, backend: str) -> None:
    """Raises for a setting that would build without consent or leave packages out, and that no flag undoes."""
    if backend == "pip":
        given: Mapping[str, Any] = pip_settings(target)
        names, hint = _PIP_OBSTACLES, "remove it from pip's settings"
    else:
        given = resolving.file | {_setting_of(name): value for name, value in resolving.env.items() if value}
        names, hint = "no-binary no-binary-package no-deps", "remove it from `uv.toml` or the environment"
    for name in names.split():
        if given.get(name) and str(given[name]).lower() not in ("0", "false", "no", "off", ":none:"):
            raise ReleaseError(f"{backend}'s setting `{name}` would change what is locked", hint)


def pip_settings(target: Target) -> dict[str, str]:
    """Reads pip's settings as `pip install` finds them in a new environment."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _pip_files(target):
        parser = configparser.RawConfigParser()
        try:
            parser.read_string(_text(path, "pip"))
        except configparser.Error:
            raise ReleaseError("a settings file of pip cannot be read", "run `pip config list` to see why") from None
        for name in filter(parser.has_section, sections):
            sections[name].update(parser.items(name))
    variables = [(name[4:], value) for name, value in target.env.items() if name.startswith("PIP_")]
    found = {}
    for name, value in (*sections["global"].items(), *sections["install"].items(), *variables):
        name = name.lower().replace("_", "-").removeprefix("--")
        if value:
            found[_PIP_ALIASES.get(name, name)] = value
    return found


def _as_pip_has_them(launch: PythonLaunch, target: Target) -> UvSettings:
    """Puts pip's settings into uv's terms. Variables keep a token off the command line."""
    env, file = _only(UvSettings(dict(target.env), uv_settings(launch, target.cwd, target.env)), _MEANS)
    pip = pip_settings(target)
    # pip passes over a folder that is not there, and uv fails.
    extra, links = (
        [each for each in pip.get(name, "").split() if _may_exist(each, target)]
        for name in ("extra-index-url", "find-links")
    )
    translated = {
        "UV_INDEX_URL": launch.value("--index-url") or pip.get("index-url"),
        "UV_EXCLUDE_NEWER": pip.get("uploaded-prior-to"),
        "UV_EXTRA_INDEX_URL": " ".join(extra),
        "UV_FIND_LINKS": ",".join(links),
        # pip takes the best version from all of its indexes.
        "UV_INDEX_STRATEGY": "unsafe-best-match" if extra else "",
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "UV_KEYRING_PROVIDER": "subprocess" if pip.get("keyring-provider") in ("import", "subprocess") else "",
        "UV_PRERELEASE": "allow" if is_on(pip.get("pre")) else "",
        "UV_CONSTRAINT": " ".join(pip.get("constraint", "").split()),
        "SSL_CERT_FILE": pip.get("cert") or env.get("REQUESTS_CA_BUNDLE"),
        "SSL_CLIENT_CERT": pip.get("client-cert"),
        "HTTP_PROXY": pip.get("proxy"),
        "HTTPS_PROXY": pip.get("proxy"),
    }
    no_index = {"no-index": True} if is_on(pip.get("no-index")) else {}
    return UvSettings(env | {name: value for name, value in translated.items() if value}, file | no_index)


def pip_environment(launch: PythonLaunch, target: Target) -> dict[str, str]:
    """Makes the variables for pip. For uvx, the indexes that uv would use come before pip's own."""
    settings = {name: value for name, value in pip_settings(target).items() if name in _PIP_SOURCES}
    env = target.env
    uv = {} if launch.is_pipx else uv_settings(launch, target.cwd, env)
    uv_env = {} if launch.is_pipx else env
    indexes = uv_indexes(launch, uv, uv_env)
    names = ("index-url", "extra-index-url", "find-links")
    settings |= {name: " ".join(places) for name, places in zip(names, indexes, strict=True) if places}
    if launch.values("--no-index") or uv.get("no-index"):
        settings["no-index"] = "1"
    others = {name: value for name, value in env.items() if not name.upper().startswith(("PIP_", "PYTHON"))}
    ours = {f"PIP_{name.upper().replace('-', '_')}": value for name, value in settings.items()}
    return others | ours | {"PIP_CONFIG_FILE": os.devnull}


def uv_indexes(launch: PythonLaunch, file: Mapping[str, Any], env: Mapping[str, str]) -> list[list[str]]:
    """Lists the default index unless it is the public one, the extra indexes, and the places with links."""
    tables = [table for table in _tables(file) if not table.get("explicit")]
    default = [
        *launch.values("--default-index"),
        env.get("UV_DEFAULT_INDEX"),
        *launch.values("--index-url"),
        env.get("UV_INDEX_URL"),
        *(table.get("url") for table in tables if table.get("default")),
        file.get("index-url"),
    ]
    extra = [
        *(launch.values("--index") or env.get("UV_INDEX", "").split()),
        *(launch.values("--extra-index-url") or env.get("UV_EXTRA_INDEX_URL", "").split()),
        *(table.get("url") for table in tables if not table.get("default")),
        *_listed(file, "extra-index-url"),
    ]
    links = [*(launch.values("--find-links") or env.get("UV_FIND_LINKS", "").split(",")), *_listed(file, "find-links")]
    groups = ([*filter(None, default)][:1], extra, links)
    # uv lets an index have a name: `NAME=URL`.
    return [[re.sub(r"^[\w.-]+=", "", str(place)) for place in group if place] for group in groups]


def uv_settings(launch: PythonLaunch, cwd: str | None, env: Mapping[str, str]) -> dict[str, Any]:
    """Reads the file that the launch names, or else the user's and the system's. uvx leaves out a project's too."""
    if named := launch.value("--config-file") or variable(env, "UV_CONFIG_FILE"):
        file = _read_uv_file(Path(cwd or "", named))
        is_users = named == os.environ.get("UV_CONFIG_FILE")
        return {name: value for name, value in file.items() if is_users or name not in _DOWNLOADS}
    if launch.values("--no-config") or is_on(variable(env, "UV_NO_CONFIG")):
        return {}
    if sys.platform == "win32":
        user = Path(variable(env, "APPDATA") or home_of(env) / "AppData/Roaming")
        shared = [variable(env, "PROGRAMDATA") or "C:/ProgramData"]
    else:
        user, shared = _config_home(env), [*(env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    own = _read_uv_file(user / "uv/uv.toml")
    system = next(filter(os.path.isfile, (Path(folder, "uv/uv.toml") for folder in shared)), None)
    if system is None or is_on(variable(env, "UV_NO_SYSTEM_CONFIG")):
        return own
    return _merged(own, _read_uv_file(system))


def _read_uv_file(path: Path) -> dict[str, Any]:
    try:
        return _anchored(tomllib.loads(_text(path, "uv")), path.absolute().parent)
    except tomllib.TOMLDecodeError:
        raise ReleaseError("a settings file of uv is not valid TOML", "correct `uv.toml`") from None


def cutoff(text: str, now: datetime) -> datetime:
    """Reads a value of uv's `exclude-newer`: a day, a time, or an age such as `7 days` or `P1DT12H`."""
    text = text.strip()
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return datetime.combine(date.fromisoformat(text) + timedelta(days=1), time()).astimezone(UTC)
        if re.match(r"\d{4}-", text):
            return datetime.fromisoformat(text).astimezone(UTC)
        part = r"(\d+) ?(w(?:eeks?|ks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?)"
        if re.fullmatch(rf"(?:{part},? ?)+(?:ago)?|p(?:\d+[wd])*(?:t(?:\d+[hms])+)?", text.lower()):
            seconds = sum(int(count) * UNITS[unit[0]] for count, unit in re.findall(part, text.lower()))
            return now - timedelta(seconds=seconds)
    except (ValueError, OverflowError, OSError):
        pass
    raise ReleaseError(
        "mcplock does not understand the value of uv's `exclude-newer`", "give a date, or a number of days"
    )


def _merged(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    merged = second | first
    for name in first.keys() & second.keys():
        if isinstance(first[name], list) and isinstance(second[name], list):
            merged[name] = first[name] + second[name]
        elif isinstance(first[name], dict) and isinstance(second[name], dict):
            merged[name] = _merged(first[name], second[name])
    if "index" in first and "index" in second:
        # One file may not have two indexes of one name, or two defaults. Of several files, uv takes the first's.
        names = {table["name"] for table in _tables(first) if isinstance(table.get("name"), str)}
        has_default = any(table.get("default") for table in _tables(first))
        later = (table for table in _tables(second) if str(table.get("name")) not in names)
        merged["index"] = [*_tables(first), *(table for table in later if not (has_default and table.get("default")))]
    return merged


def _anchored(file: dict[str, Any], folder: Path) -> dict[str, Any]:
    """An index that is a relative path starts at its settings file, and uv is given a copy of that elsewhere."""

    def anchor(place: Any) -> Any:
        if isinstance(place, list):
            return [anchor(each) for each in place]
        if isinstance(place, dict) and "url" in place:
            return place | {"url": anchor(place["url"])}
        return str(folder / place) if isinstance(place, str) and not re.match(r"\w{2,}:|\$", place) else place

    places = {
        name: anchor(file[name]) for name in file.keys() & {"index", "index-url", "extra-index-url", "find-links"}
    }
    return file | places | ({"pip": _anchored(file["pip"], folder)} if isinstance(file.get("pip"), dict) else {})


def _only(settings: UvSettings, names: str) -> UvSettings:
    """Variables that are no settings of uv stay too, and so do its logins."""
    kept = {*names.split(), ""}
    env = {name: value for name, value in settings.env.items() if _setting_of(name) in kept}
    return UvSettings(env, {name: value for name, value in settings.file.items() if name in kept})


def _without(settings: UvSettings, names: str) -> UvSettings:
    gone = names.split()
    env = {name: value for name, value in settings.env.items() if _setting_of(name) not in gone}
    return UvSettings(env, {name: value for name, value in settings.file.items() if name not in gone})


def _setting_of(variable: str) -> str:
    """Empty if the variable is no setting of uv."""
    name = variable.upper()
    is_setting = name.startswith("UV_") and not name.endswith(("_USERNAME", "_PASSWORD"))
    return name[3:].lower().replace("_", "-") if is_setting else ""


def _tables(file: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [table for table in _listed(file, "index") if isinstance(table, dict)]


def _listed(file: Mapping[str, Any], name: str) -> list[Any]:
    value = file.get(name)
    return value if isinstance(value, list) else []


def _pip_files(target: Target) -> list[Path]:
    """A later one wins."""
    env = target.env
    named = variable(env, "PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    if sys.platform == "win32":
        system = [Path(variable(env, "PROGRAMDATA") or "C:/ProgramData", "pip/pip.ini")]
        user = [home_of(env) / "pip/pip.ini", Path(variable(env, "APPDATA") or home_of(env), "pip/pip.ini")]
    else:
        folders = (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
        system = [*(Path(folder, "pip/pip.conf") for folder in folders), Path("/etc/pip.conf")]
        user = [home_of(env) / ".pip/pip.conf", _config_home(env) / "pip/pip.conf"]
        if sys.platform == "darwin":
            system = [Path("/Library/Application Support/pip/pip.conf")]
            own = home_of(env) / "Library/Application Support/pip"
            user[1] = own / "pip.conf" if own.is_dir() else user[1]
    path = Path(target.cwd or "", named) if named else None
    return [*system, path] if path and os.path.exists(path) else [*system, *user]


def home_of(env: Mapping[str, str]) -> Path:
    return Path(variable(env, "USERPROFILE" if sys.platform == "win32" else "HOME") or os.path.expanduser("~"))


def _config_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("XDG_CONFIG_HOME") or home_of(env) / ".config")


def _text(path: Path, program: str) -> str:
    try:
        return read_tool_file(path, ReleaseError)
    except OSError as fault:
        raise ReleaseError(f"a settings file of {program} cannot be read: {cause_of(fault)}", "correct that") from None


def local_path(place: str, cwd: str | None) -> str | None:
    """Finds an index or a place with links on the disk. None if it is a server's."""
    if place.startswith("file:"):
        from urllib.request import url2pathname  # It loads an HTTP client.

        place = url2pathname(urlsplit(place).path)
    return None if "://" in place else os.path.join(cwd or "", place)


def _may_exist(place: str, target: Target) -> bool:
    return (path := local_path(place, target.cwd)) is None or os.path.exists(path)
