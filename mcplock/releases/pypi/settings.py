"""The user's own settings for uv and for pip, where one program has to stand in for the other."""

import configparser
import os
import re
import sys
import tomllib
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Any

from mcplock.core.durations import UNITS
from mcplock.core.ecosystems.pypi_launch import PythonLaunch
from mcplock.core.errors import cause_of
from mcplock.core.launch import Target
from mcplock.core.release import ReleaseError
from mcplock.releases.pypi.layout import variable

# The settings of pip that say where packages come from. No other is passed on, since many change what is installed.
_PIP_SOURCES = (
    "index-url", "extra-index-url", "find-links", "no-index", "trusted-host", "cert", "client-cert", "proxy",
    "keyring-provider", "timeout", "retries",
)  # fmt: skip
_PIP_ALIASES = {"pypi-url": "index-url", "default-timeout": "timeout"}
_UV_INDEXES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
# No flag undoes these. They would build without consent, install elsewhere or leave packages out of the lock.
_UV_PIP_OBSTACLES = ("no-binary", "target", "prefix", "no-emit-package", "python-platform", "output-file")


def is_on(value: str | None) -> bool:
    return (value or "").lower() in ("1", "true", "yes", "on", "y", "t")


def pip_settings(target: Target) -> dict[str, str]:
    """As `pip install` finds them in a new environment."""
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


def uv_environment(launch: PythonLaunch, target: Target) -> dict[str, str]:
    """For pipx, pip's index settings are put into uv's terms. Variables keep a token off the command line."""
    env = dict(target.env)
    if not launch.is_pipx or (launch.value("--backend") or variable(env, "PIPX_DEFAULT_BACKEND")) == "uv":
        return env
    pip = pip_settings(target)
    if index := launch.value("--index-url") or pip.get("index-url"):
        env = {name: value for name, value in env.items() if name not in (*_UV_INDEXES, "UV_CONFIG_FILE")}
        env |= {"UV_INDEX_URL": index, "UV_NO_CONFIG": "1"}
    # pip passes over a folder that is not there, and uv fails.
    extra, links = (
        [each for each in pip.get(name, "").split() if _may_exist(each, target)]
        for name in ("extra-index-url", "find-links")
    )
    translated = {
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
    return env | {name: value for name, value in translated.items() if value}


def pip_environment(launch: PythonLaunch, target: Target) -> dict[str, str]:
    """For uvx, the indexes that uv would use come before pip's own."""
    settings = {name: value for name, value in pip_settings(target).items() if name in _PIP_SOURCES}
    env = target.env
    uv = {} if launch.is_pipx else uv_settings(launch, target.cwd, env)
    uv_env = {} if launch.is_pipx else env
    tables = [table for table in uv.get("index", ()) if isinstance(table, dict) and not table.get("explicit")]
    index = [
        *launch.values("--default-index"),
        uv_env.get("UV_DEFAULT_INDEX"),
        *launch.values("--index-url"),
        uv_env.get("UV_INDEX_URL"),
        *(table.get("url") for table in tables if table.get("default")),
        uv.get("index-url"),
    ]
    extra = [
        *(launch.values("--index") or uv_env.get("UV_INDEX", "").split()),
        *(launch.values("--extra-index-url") or uv_env.get("UV_EXTRA_INDEX_URL", "").split()),
        *(table.get("url") for table in tables if not table.get("default")),
        *uv.get("extra-index-url", ()),
    ]
    links = [*(launch.values("--find-links") or uv_env.get("UV_FIND_LINKS", "").split(",")), *uv.get("find-links", ())]
    for name, values in (("index-url", [*filter(None, index)][:1]), ("extra-index-url", extra), ("find-links", links)):
        # uv lets an index have a name: `NAME=URL`.
        if text := " ".join(re.sub(r"^[\w.-]+=", "", str(value)) for value in values if value):
            settings[name] = text
    if launch.values("--no-index") or uv.get("no-index"):
        settings["no-index"] = "1"
    others = {name: value for name, value in env.items() if not name.upper().startswith(("PIP_", "PYTHON"))}
    ours = {f"PIP_{name.upper().replace('-', '_')}": value for name, value in settings.items()}
    return others | ours | {"PIP_CONFIG_FILE": os.devnull}


def uv_settings(launch: PythonLaunch, cwd: str | None, env: Mapping[str, str]) -> dict[str, Any]:
    """Those of the user and the system. Like uvx, this leaves out a project's."""
    if named := launch.value("--config-file") or variable(env, "UV_CONFIG_FILE"):
        paths = [Path(cwd or "", named)]
    elif launch.values("--no-config") or is_on(variable(env, "UV_NO_CONFIG")):
        paths = []
    elif sys.platform == "win32":
        paths = [Path(folder, "uv/uv.toml") for name in ("PROGRAMDATA", "APPDATA") if (folder := variable(env, name))]
    else:
        system = [Path(each, "uv/uv.toml") for each in (*(env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc")]
        paths = [*[path for path in system if os.path.isfile(path)][:1], _config_home(env) / "uv/uv.toml"]
    found: dict[str, Any] = {}
    for path in paths:
        try:
            found = _merged(tomllib.loads(_text(path, "uv")), found)
        except tomllib.TOMLDecodeError:
            raise ReleaseError("a settings file of uv is not valid TOML", "correct `uv.toml`") from None
    return found


def refuse_obstacles(settings: Mapping[str, Any]) -> None:
    pip = settings.get("pip")
    found = ["no-binary-package"] if settings.get("no-binary-package") else []
    found += [f"pip.{name}" for name in _UV_PIP_OBSTACLES if isinstance(pip, dict) and pip.get(name)]
    if found:
        raise ReleaseError(
            f"uv's setting `{found[0]}` would change what is locked or installed",
            "remove it from `uv.toml`, or give the launch `--no-config`",
        )


def cutoff(text: str, now: datetime) -> datetime:
    """A value of uv's `exclude-newer`: a day, a time, or an age such as `7 days` or `P1DT12H`."""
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
    return merged


def _pip_files(target: Target) -> list[Path]:
    """A later one wins."""
    env = target.env
    named = variable(env, "PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    if sys.platform == "win32":
        system = [Path(variable(env, "PROGRAMDATA") or "C:/ProgramData", "pip/pip.ini")]
        user = [_home(env) / "pip/pip.ini", Path(variable(env, "APPDATA") or _home(env), "pip/pip.ini")]
    else:
        folders = (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
        system = [*(Path(folder, "pip/pip.conf") for folder in folders), Path("/etc/pip.conf")]
        user = [_home(env) / ".pip/pip.conf", _config_home(env) / "pip/pip.conf"]
        if sys.platform == "darwin":
            system = [Path("/Library/Application Support/pip/pip.conf")]
            own = _home(env) / "Library/Application Support/pip"
            user[1] = own / "pip.conf" if own.is_dir() else user[1]
    path = Path(target.cwd or "", named) if named else None
    return [*system, path] if path and os.path.exists(path) else [*system, *user]


def _home(env: Mapping[str, str]) -> Path:
    return Path(variable(env, "USERPROFILE" if sys.platform == "win32" else "HOME") or os.path.expanduser("~"))


def _config_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("XDG_CONFIG_HOME") or _home(env) / ".config")


def _text(path: Path, program: str) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig", errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as fault:
        raise ReleaseError(f"a settings file of {program} cannot be read: {cause_of(fault)}", "correct that") from None


def _may_exist(place: str, target: Target) -> bool:
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    if place.startswith("file:"):
        return os.path.exists(url2pathname(urlsplit(place).path))
    return "://" in place or os.path.exists(os.path.join(target.cwd or "", place))
