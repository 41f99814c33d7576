"""Locks what uvx, `uv tool run` and `pipx run` start."""

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcplock.core.digests import bare, digest
from mcplock.core.launch import Target
from mcplock.core.launchers import PackageLaunch
from mcplock.core.packages import commit_in
from mcplock.core.release import ReleaseError, Tree
from mcplock.releases.manager import Manager, Resolution
from mcplock.releases.pypi.launch import python_launch
from mcplock.releases.pypi.layout import RECORD, executable_in, python_in, scripts_in, uv_for, variable
from mcplock.releases.variables import manager_environment
from mcplock.system import native

if TYPE_CHECKING:
    from contextlib import AbstractContextManager
    from datetime import datetime

    from mcplock.releases.data.places import Launcher
    from mcplock.releases.pypi.tools import Tools

_PYTHON_FLAGS = ("--managed-python", "--no-managed-python", "--python-preference")
_PYTHON_VARIABLES = ("UV_MANAGED_PYTHON", "UV_NO_MANAGED_PYTHON", "UV_PYTHON_PREFERENCE")
_FOLDER_VARIABLES = ("UV_WORKING_DIR", "UV_WORKING_DIRECTORY")
# As pipx starts an entry point of the group `pipx.run`, without the working folder on the path.
_ENTRY_POINT = (
    "import sys; sys.path[:] = filter(None, sys.path); from importlib.metadata import EntryPoint; "
    "sys.argv[0] = {0!r}; sys.exit(EntryPoint({0!r}, {1!r}, 'pipx.run').load()())"
)
# `python -m` looks in the working folder first, where a project's file could stand in for a locked package.
_MODULE = (
    "import sys; sys.path[:] = filter(None, sys.path); import runpy; "
    "runpy.run_module({0!r}, run_name='__main__', alter_sys=True)"
)


class PythonManager(Manager):
    """A virtual environment sees no packages outside it, and the settings of uv and pip refer to no variables."""

    def __init__(self, launch: PackageLaunch, target: Target, root: Path) -> None:
        self._launch, self._args = python_launch(launch, target.env), launch.args
        asked, repository = self._launch.asked, self._launch.repository
        name = asked.requests[0].name
        self.package = f"pypi:{name}" if name or not repository else f"pypi:git+{bare(digest(repository.path))[:12]}"
        folders = filter(None, [self._launch.value("--directory"), *map(target.env.get, _FOLDER_VARIABLES)])
        if not self._launch.is_pipx and (folder := next(folders, None)):
            env = {name: value for name, value in target.env.items() if name not in _FOLDER_VARIABLES}
            program = target.argv[0]
            program = os.path.abspath(os.path.join(target.cwd or "", program)) if os.path.dirname(program) else program
            target = target._replace(
                argv=(program, *target.argv[1:]), cwd=os.path.join(target.cwd or "", folder), env=env
            )
        self._target, self._root, self._written = target, root, launch.package.text
        self.request = " ".join([*map(str, asked.requests), *filter(None, [asked.repository])])
        self._known: dict[str, Any] = {}
        default = "PIPX_DEFAULT_PYTHON" if self._launch.is_pipx else "UV_PYTHON"
        python = self._launch.value("--python") or variable(target.env, default) or None
        if python and os.path.dirname(python):
            python = os.path.join(target.cwd or "", python)
        self._launch = self._launch._replace(python=python, tool_folder=variable(target.env, "UV_TOOL_DIR"))

    def admits(self, tree: Tree) -> bool:
        return tree.release.ecosystem == "pypi" and self._launch.admits(tree)

    def resolve(self, resolution: Resolution) -> Tree:
        from mcplock.releases.pypi.resolve import resolve

        with self._tools() as tools:
            return resolve(tools, resolution)

    def newest_version(self, resolution: Resolution) -> str:
        from mcplock.releases.pypi.resolve import newest_version

        with self._tools() as tools:
            return newest_version(tools, resolution)

    def published(self, name: str, version: str) -> "datetime | None":
        from mcplock.releases.pypi.resolve import published

        if commit_in(version):  # The date of a commit is its author's word.
            return None
        with self._tools() as tools:
            return published(tools, name, version)

    def runtime(self, tree: Tree) -> str:
        """The Python that is asked for, not the one that is found.

        An environment stays with its interpreter. So an install from a shell serves a client with another PATH.
        """
        wishes = [f"{flag}={value}" for flag in _PYTHON_FLAGS for value in self._launch.values(flag)]
        wishes += [f"{name}={value}" for name in _PYTHON_VARIABLES if (value := variable(self._target.env, name))]
        return " ".join(["pipx" if self._launch.is_pipx else "uv", self._launch.python or "python", *wishes])

    def install(self, tree: Tree, folder: Path) -> None:
        from mcplock.releases.pypi.install import install

        with self._tools(inside=folder) as tools:
            install(tools, tree, folder)

    def is_usable(self, tree: Tree, folder: Path) -> bool:
        if not (record := _record(folder)):
            return False
        scripts = (scripts_in(folder) / name for name in record["executables"][:4])
        return all(map(os.path.exists, (python_in(folder), record["python"], folder / record["metadata"], *scripts)))

    def launcher(self) -> "Launcher":
        from mcplock.releases.pypi.launcher import PythonLauncher

        return PythonLauncher(self._launch, self._target, self._written, self._tools)

    def locked_target(self, tree: Tree, folder: Path) -> Target:
        env = dict(self._target.env)
        record = _record(folder)
        by_uvx = self._launch.is_run_by_uvx(self._launch.value("--backend") or record.get("pipx backend", "pip"))
        if self._launch.is_pipx:
            env = {name: value for name, value in env.items() if name not in ("PYTHONPATH", "__PYVENV_LAUNCHER__")}
        if by_uvx:
            path = os.pathsep.join([str(scripts_in(folder)), variable(env, "PATH") or os.defpath])
            uv = [("UV", found)] if (found := uv_for(self._target)) else []
            env = native.variables([*env.items(), ("PATH", path), *uv])
        command = self._command(tree, folder, record, by_uvx=by_uvx)
        return self._target._replace(argv=(*command, *self._arguments(folder)), env=env)

    def _tools(self, inside: Path | None = None) -> "AbstractContextManager[Tools]":
        from mcplock.releases.pypi.tools import tools_for

        target = self._target._replace(env=manager_environment(self._target, self._root, "pypi"))
        return tools_for(self._launch, target, self._known, self._root, inside)

    def _arguments(self, folder: Path) -> tuple[str, ...]:
        args = self._args
        at = next((at for at, word in enumerate(args) if not re.fullmatch(r"-[bBEOqsu]+", word)), len(args))
        is_python = re.fullmatch(r"python[\d.]*", self._launch.executable)
        if not is_python or args[at : at + 1] != ("-m",) or not args[at + 1 :]:
            return args
        top = (folder / _record(folder).get("metadata", "")).parent / args[at + 1].partition(".")[0]
        is_locked = os.path.isdir(top) or os.path.isfile(f"{top}.py")
        return (*args[:at], "-c", _MODULE.format(args[at + 1]), *args[at + 2 :]) if is_locked else args

    def _command(self, tree: Tree, folder: Path, record: dict[str, Any], *, by_uvx: bool) -> tuple[str, ...]:
        name = self._launch.executable or tree.release.name
        own = record.get("executables", [])
        if not by_uvx:
            if entry_point := record.get("pipx.run", {}).get(name):
                return str(python_in(folder)), "-c", _ENTRY_POINT.format(name, entry_point)
            if name == tree.release.name and len(own) == 1 and not executable_in(scripts_in(folder), name):
                name = own[0]
        if program := executable_in(scripts_in(folder), name):
            return (program,)
        flag = "--spec" if self._launch.is_pipx else "--from"
        raise ReleaseError(
            f"its locked packages have no executable `{name}`",
            f"name the package with `{flag}` in the config, and then one of its executables",
            own,
        )


def _record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / RECORD).read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) and record.keys() >= {"python", "metadata", "executables"} else {}
