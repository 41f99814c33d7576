"""Where things are in an install, and where uv is."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from mcplock.core.launch import Target

_WINDOWS = sys.platform == "win32"

# What a start needs to know of an install, so that it need not search it.
RECORD = "install.json"


def environment_in(folder: Path) -> Path:
    return folder / "env"


def scripts_in(folder: Path) -> Path:
    return environment_in(folder) / ("Scripts" if _WINDOWS else "bin")


def python_in(folder: Path) -> Path:
    return scripts_in(folder) / ("python.exe" if _WINDOWS else "python")


def executable_in(folder: str | Path, name: str) -> str | None:
    names = (f"{name}.exe", f"{name}.cmd", f"{name}.bat", name) if _WINDOWS else (name,)
    paths = (os.path.join(folder, each) for each in names)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def variable(env: Mapping[str, str], name: str) -> str | None:
    return next((value for key, value in env.items() if key.upper() == name), None) if _WINDOWS else env.get(name)


def on_path(name: str, env: Mapping[str, str]) -> str | None:
    """Finds a program on the PATH. A relative folder is passed over, since a checked-out project could fill it."""
    folders = filter(os.path.isabs, (variable(env, "PATH") or os.defpath).split(os.pathsep))
    return next(filter(None, (executable_in(folder, name) for folder in folders)), None)


def uv_beside(target: Target) -> str | None:
    """Finds the uv that uvx starts, which lies beside it. So does a version manager's shim of uv."""
    program = target.argv[0]
    launcher = os.path.join(target.cwd or "", program) if os.path.dirname(program) else on_path(program, target.env)
    if launcher is None:
        return None
    # A shim may be a link to the version manager itself, in a folder with some other uv.
    paths = (os.path.realpath(launcher), os.path.abspath(launcher))
    folders = (os.path.dirname(path) for path in paths if os.path.basename(path) == os.path.basename(launcher))
    return next(filter(None, (executable_in(folder, "uv") for folder in folders)), None)


def uv_for(target: Target) -> str | None:
    return uv_beside(target) or on_path("uv", target.env)
