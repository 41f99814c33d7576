"""Whether a launcher would take its package from somewhere other than npm's registry.

The package of that name in npm's registry may then be a stranger's, and must not be locked in its place.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mcplock.core.ecosystems.npm_edits import is_tag
from mcplock.core.ecosystems.npm_launch import NpmLaunch
from mcplock.core.ecosystems.npm_lock import exact_version, top
from mcplock.core.release import NotLockableError
from mcplock.releases.npm.command import Npm, manifest_in, text_of

_PNPM = ("PNPM_CONFIG_", ("pnpm-workspace.yaml", "pnpm/rc", "pnpm/config.yaml", "pnpm/config/rc"))
_BUN = ("BUN_CONFIG_", ("bunfig.toml", ".bunfig.toml"))
# Launcher: how its variables begin, and its files, none of which npm reads.
_OWN_SETTINGS = {"pnpm": _PNPM, "pnpx": _PNPM, "bun": _BUN, "bunx": _BUN, "yarn": ("YARN_", (".yarnrc.yml",))}
_REGISTRY_KEY = r"(?im)^[^#;\n]*(?:registry(?:Server)?|registries|install\.scopes|\bscopes)[\"']?\s*[]:=.]"


def check_source(npm: Npm, launch: NpmLaunch) -> None:
    """Raises `NotLockableError`."""
    program = launch.program
    if place := next(_own_registries(npm, program), None):
        raise NotLockableError(f"{place} gives {program} a registry, which npm would not use")
    if program in ("npx", "npm", "bunx", "bun") and (place := next(_installed(npm, launch), None)):
        raise NotLockableError(f"{program} would run what is installed {place}, not the registry's package")


def _own_registries(npm: Npm, program: str) -> Iterator[str]:
    if program not in _OWN_SETTINGS:
        return
    prefix, files = _OWN_SETTINGS[program]
    yield from (
        f"`{name}`" for name in npm.launchers_env if name.upper().startswith(prefix) and "REGISTRY" in name.upper()
    )
    home = Path(npm.env.get("HOME") or npm.env.get("USERPROFILE") or os.path.expanduser("~"))
    named = (Path(npm.env[name]) for name in ("XDG_CONFIG_HOME", "LOCALAPPDATA") if npm.env.get(name))
    for folder in (npm.cwd, *npm.cwd.parents, home, home / ".config", home / "Library/Preferences", *named):
        yield from (f"`{file}`" for file in files if re.search(_REGISTRY_KEY, text_of(folder / file)))


def _installed(npm: Npm, launch: NpmLaunch) -> Iterator[str]:
    """In the order of libnpmexec. A range is taken to match what is there."""
    prefix = npm.global_prefix
    global_bins, global_root = (prefix, prefix) if os.name == "nt" else (prefix / "bin", prefix / "lib")
    by_npm, by_package = launch.program in ("npx", "npm"), launch.executable is None
    if by_package and not launch.written[launch.name]:
        name, project = launch.name, manifest_in(npm.project)
        bins = project.get("bin")
        if name in bins if isinstance(bins, dict) else bins and name == str(project.get("name")).rpartition("/")[2]:
            yield "in the project"
        if any(os.path.isfile(folder / top(".bin") / name) for folder in (npm.cwd, *npm.cwd.parents)):
            yield "in the project's node_modules"
        if os.path.isfile(global_bins / name) if by_npm else npm.which(name):
            yield "globally"
    for name, request in launch.written.items():
        if (project := manifest_in(npm.project)).get("name") == name and _will_do(project, request):
            yield "in the project"
        if _will_do(manifest_in(npm.project / top(name)), request):
            yield "in the project's node_modules"
        if by_npm and by_package and _will_do(manifest_in(global_root / top(name)), request):
            yield "globally"


def _will_do(manifest: dict[str, object], request: str) -> bool:
    """For a tag, npx asks the registry."""
    if not manifest or is_tag(request):
        return False
    return exact_version(request) in (None, manifest.get("version"))
