"""Whether a launcher would start other code than npm resolves: by a setting, or from what is installed.

The package of that name in npm's registry may then be a stranger's, and must not be locked in its place. Only where the
project itself has it from the registry is it locked, in the project's version.
"""

import os
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from mcplock.core.errors import ServerError
from mcplock.core.jsontext import object_in
from mcplock.core.release import NotLockableError
from mcplock.releases import running
from mcplock.releases.npm import lock_edits
from mcplock.releases.npm.command import Npm, manifest_in, scratch
from mcplock.releases.npm.launch import ANY, BUN, NPM, PNPM, YARN, NpmLaunch, loads_no_code
from mcplock.releases.npm.lock import EDGE_KEYS, LOCK, Entries, exact_version, is_request, top
from mcplock.releases.npm.npmrc import text_of

_OTHER_LOCKS = ("pnpm-lock.yaml", "yarn.lock", "bun.lock", "bun.lockb")
_IN_MODULES = "in the project's node_modules"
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
    if "NODE_OPTIONS" not in launch.variables and not loads_no_code(npm.npmrc.setting("node-options") or ""):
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


def project_requests(npm: Npm, launch: NpmLaunch) -> dict[str, str]:
    """For each package that the launcher takes from the project's dependencies, what to ask the registry for.

    The answer is the same before and after `npm install`. Raises `NotLockableError`.
    """
    if launch.program not in (*NPM, *BUN):
        return {}
    locked = _locked_in_project(npm)
    found = {name: _of_project(npm, launch, name, locked) for name in launch.written}
    requests = {name: request for name, request in found.items() if request}
    if place := next(_installed(npm, launch, requests, locked), None):
        raise NotLockableError(f"{launch.program} would run what is installed {place}, not the registry's package")
    return requests


def project_entries(npm: Npm, requests: Mapping[str, str]) -> Entries:
    """What the project's lock holds for these, so that their dependencies are the project's too."""
    entries = lock_edits.tidied(_locked_in_project(npm))
    entries = lock_edits.without(entries, lock_edits.unhashed(entries)) | {"": {"dependencies": dict(requests)}}
    return {at: entries[at] for at in lock_edits.needed_by([""], entries, lambda edge: True)}


def _of_project(npm: Npm, launch: NpmLaunch, name: str, locked: Entries) -> str | None:
    request, declared = launch.written[name], _declared(npm, name)
    if declared is None or lock_edits.is_tag(request):
        return None
    folder = Path(os.path.realpath(npm.project / top(name)))
    is_linked = locked.get(top(name), {}).get("link") or "node_modules" not in folder.parts
    if not is_request(declared) or is_linked:
        raise NotLockableError(f"the project depends on a `{name}` that is not the registry's")
    version = manifest_in(folder).get("version") or locked.get(top(name), {}).get("version") or declared
    if exact := exact_version(str(version)):
        return exact if _will_do(npm, name, {"version": exact}, request) else None
    if request not in ("", ANY) or any(os.path.isfile(npm.project / each) for each in _OTHER_LOCKS):
        raise NotLockableError(f"{launch.program} may run the project's own `{name}`, which is not installed yet")
    return declared or ANY


def _declared(npm: Npm, name: str) -> str | None:
    """By the project, or by the workspace that the server starts in."""
    manifests = (manifest_in(each) for each in (npm.cwd, *npm.cwd.parents) if each.is_relative_to(npm.project))
    groups = (manifest.get(key) for manifest in manifests for key in ("devDependencies", *reversed(EDGE_KEYS)))
    return next((str(group[name]) for group in groups if isinstance(group, dict) and name in group), None)


def _locked_in_project(npm: Npm) -> Entries:
    entries = object_in(text_of(npm.project / "npm-shrinkwrap.json") or text_of(npm.project / LOCK)).get("packages")
    pairs = entries.items() if isinstance(entries, dict) else ()
    return {at: entry for at, entry in pairs if at.startswith(top("")) and isinstance(entry, dict)}


def _installed(npm: Npm, launch: NpmLaunch, of_project: Mapping[str, str], locked: Entries) -> Iterator[str]:
    """Names the places that have its packages, in libnpmexec's order. What the project's lock holds counts too."""
    if launch.executable is None and not launch.written[launch.name]:
        yield from _with_executable(npm, launch, of_project, locked)
    project = manifest_in(npm.project)
    global_root = npm.global_prefix if os.name == "nt" else npm.global_prefix / "lib"
    takes_global = launch.program in NPM and launch.executable is None
    for name, request in launch.written.items():
        if project.get("name") == name and _will_do(npm, name, project, request):
            yield "in the project"
        if name in of_project:
            continue
        # npx takes one from any depth.
        nested = (entry for at, entry in locked.items() if f"/{at}".endswith(f"/{top(name)}"))
        if any(_will_do(npm, name, each, request) for each in (manifest_in(npm.project / top(name)), *nested)):
            yield _IN_MODULES
        if takes_global and _will_do(npm, name, manifest_in(global_root / top(name)), request):
            yield "globally"


def _with_executable(npm: Npm, launch: NpmLaunch, of_project: Mapping[str, str], locked: Entries) -> Iterator[str]:
    """Names the places that have an executable of the package's name, which a bare name is first taken for."""
    name = launch.name
    if _has_bin(manifest_in(npm.project), name):
        yield "in the project"
    if any(_has_bin(entry, name) for at, entry in locked.items() if at != top(name) and at.count(top("")) == 1):
        yield _IN_MODULES
    if name in of_project:
        return
    if any(os.path.isfile(folder / top(".bin") / name) for folder in (npm.cwd, *npm.cwd.parents)):
        yield _IN_MODULES
    global_bins = npm.global_prefix if os.name == "nt" else npm.global_prefix / "bin"
    if os.path.isfile(global_bins / name) if launch.program in NPM else npm.which(name):
        yield "globally"


def _has_bin(manifest: Mapping[str, Any], name: str) -> bool:
    bins = manifest.get("bin")
    if isinstance(bins, dict):
        return name in bins
    return bool(bins) and name == str(manifest.get("name")).rpartition("/")[2]


def _will_do(npm: Npm, name: str, manifest: Mapping[str, Any], request: str) -> bool:
    """For a tag, npx asks the registry. npm matches a range only against the registry, so any other version will do."""
    if not manifest or lock_edits.is_tag(request):
        return False
    version = manifest.get("version")
    if request in ("", ANY) or version is None:
        return True
    if exact := exact_version(request):
        return exact == str(version)
    return version not in npm.listing(name).versions or version in npm.matching(f"{name}@{request}")
