"""The settings that steer a launcher, and that npm does not apply when it resolves in that launcher's place."""

import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from mcplock.core.errors import ServerError
from mcplock.core.release import NotLockableError
from mcplock.releases import running
from mcplock.releases.npm.command import Npm, scratch, text_of
from mcplock.releases.npm.launch import BUN, NPM, PNPM, YARN, NpmLaunch, loads_no_code

_OF_PROJECT = "pnpm-workspace.yaml"
_PNPM = ("PNPM_CONFIG_", (_OF_PROJECT, "pnpm/rc", "pnpm/config.yaml", "pnpm/config/rc", "pnpm/auth.ini"))
_BUN = ("BUN_CONFIG_", ("bunfig.toml", ".bunfig.toml"))
_YARN = ("YARN_", (".yarnrc.yml",))
# Launcher: how its variables begin, and its files, none of which npm reads.
_OWN_SETTINGS = {**dict.fromkeys(PNPM, _PNPM), **dict.fromkeys(BUN, _BUN), **dict.fromkeys(YARN, _YARN)}
_REGISTRY_KEY = r"(?im)^[^#;\n]*(?:registr(?:y|yServer|ies)|\bscopes|npmrc.?auth.?file)[\"']?\s*[]:=.]"
_RESOLUTION_MODE = r"(?im)^(?:p?npm_config_)?resolution[-_]?mode\s*[:=]\s*[\"']?(?:time-based|lowest-direct)"
_MINUTES = r"(?im)^(?:p?npm_config_)?minimum[-_]?release[-_]?age\s*[:=]\s*[\"']?(\d{1,8})\b"


def check_settings(npm: Npm, launch: NpmLaunch) -> None:
    """Raises `NotLockableError` if a setting makes the launcher start something else than npm would resolve."""
    program = launch.program
    for place, text in _own_settings(npm, program):
        if re.search(_REGISTRY_KEY, text):
            raise NotLockableError(f"`{place}` gives {program} a registry, which npm would not use")
    if program in NPM:
        _check_npm(npm, launch)
    elif program in PNPM:
        _check_pnpm(npm, launch)


def pnpms_cutoff(npm: Npm, launch: NpmLaunch) -> datetime | None:
    """Returns the time that pnpm's `minimumReleaseAge` gives. Where it is set several times, the longest counts."""
    found = _pnpms_settings(npm, _MINUTES) if launch.program in PNPM else ()
    minutes = max((int(value) for _, value in found), default=0)
    return datetime.now(UTC) - timedelta(minutes=minutes) if minutes else None


def _check_npm(npm: Npm, launch: NpmLaunch) -> None:
    # A `--package` on the command line outranks the setting.
    names = ["call", "workspace", *(["package"] if launch.executable is None else [])]
    if name := next(filter(npm.npmrc.setting, names), None):
        raise NotLockableError(f"with npm's `{name}` setting, {launch.program} runs something else than it names")
    if "NODE_OPTIONS" not in launch.variables and not loads_no_code(npm.npmrc.node_options or ""):
        raise NotLockableError("npm's `node-options` setting may load code into it that is not locked")
    if launch.repository and npm.npmrc.setting("allow-git") == "none":
        raise NotLockableError("npm's `allow-git` setting forbids a package from a repository")


def _check_pnpm(npm: Npm, launch: NpmLaunch) -> None:
    for place, _ in _pnpms_settings(npm, _RESOLUTION_MODE):
        raise NotLockableError(f"`{place}` gives pnpm a `resolutionMode`, which npm does not have")
    for variable, value in npm.launchers_env.items():
        key = variable.lower().removeprefix("npm_config_")
        is_registry = key != variable.lower() and re.fullmatch(r"(@.*:)?registry", key)
        if is_registry and value.rstrip("/") != (npm.npmrc.in_files(key) or "").rstrip("/") and _major(npm) >= 11:
            raise NotLockableError(f"`{variable}` gives npm a registry, which {launch.program} would not use")


def _major(npm: Npm) -> int:
    """Of pnpm, or 0 if it does not say. It is asked outside the project, whose hooks it would run."""
    pnpm = os.path.join(npm.cwd, folder, "pnpm") if (folder := os.path.dirname(npm.launcher)) else npm.which("pnpm")
    try:
        with scratch() as outside:
            said = running.run([pnpm, "--version"], str(outside), npm.env).out if pnpm else ""
    except ServerError:
        return 0
    return int(found[1]) if (found := re.match(r"(\d{1,4})\.", said)) else 0


def _pnpms_settings(npm: Npm, pattern: str) -> Iterator[tuple[str, str]]:
    """The place and the value of each match that `dlx` obeys.

    pnpm 10 has such settings among the user's for npm too, and takes none from the project.
    """
    variables = ((name, f"{name}={value}") for name, value in npm.launchers_env.items())
    of_npm = [(name, text) for name, text in variables if name.lower().startswith("npm_config_")]
    of_npm.append((".npmrc", text_of(npm.npmrc.home / ".npmrc")))
    for place, text in (*_own_settings(npm, "pnpm"), *of_npm):
        for value in re.findall(pattern, text):
            if place == _OF_PROJECT:
                is_obeyed = pattern == _MINUTES and _major(npm) != 10
            else:
                is_obeyed = (place, text) not in of_npm or _major(npm) < 11
            if is_obeyed:
                yield place, value


def _own_settings(npm: Npm, program: str) -> Iterator[tuple[str, str]]:
    """The name and the text of each variable and file."""
    if program not in _OWN_SETTINGS:
        return
    prefix, files = _OWN_SETTINGS[program]
    env = npm.launchers_env
    for name in (name for name in env if name.upper().startswith(prefix)):
        yield name, "registry=" if "REGISTRY" in name.upper() else f"{name}={env[name]}"
    home = npm.npmrc.home
    named = (Path(env[name]) for name in ("XDG_CONFIG_HOME", "LOCALAPPDATA") if env.get(name))
    for folder in (npm.cwd, *npm.cwd.parents, home, home / ".config", home / "Library/Preferences", *named):
        yield from ((file, text_of(folder / file)) for file in files)
    if program in PNPM and (own_home := env.get("PNPM_CONFIG_HOME")):
        yield from ((file, text_of(Path(own_home, file))) for file in ("config.yaml", "auth.ini"))
