"""Locks what npx and its like start."""

import os
import re
import sys
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from mcplock.core.errors import ServerError
from mcplock.core.launch import Target
from mcplock.core.launchers import PackageLaunch
from mcplock.core.packages import commit_in
from mcplock.core.release import ReleaseError, Tree
from mcplock.releases import running
from mcplock.releases.manager import Manager, Resolution
from mcplock.releases.npm.fence import raise_fence
from mcplock.releases.npm.launch import NPM, loads_no_code, npm_launch
from mcplock.releases.npm.lock import entries_in
from mcplock.releases.npm.npmrc import Npmrc
from mcplock.releases.variables import manager_environment, runtime_environment

if TYPE_CHECKING:
    from datetime import datetime

    from mcplock.core.release_changes import Origin
    from mcplock.releases.data.places import Launcher
    from mcplock.releases.npm.command import Npm
_NODES = ("node.exe", "node.cmd") if os.name == "nt" else ("node",)


class NpmManager(Manager):
    def __init__(self, launch: PackageLaunch, target: Target, root: Path) -> None:
        self._launch, self._as_written, self._root = npm_launch(launch), target, root
        self.request = " ".join(sorted(self._launch.texts))
        repository = self._launch.repository
        self.package = f"npm:{repository.address if repository else self._launch.name}"

    def admits(self, tree: Tree) -> bool:
        launch = self._launch.named(tree.release.name)
        if tree.release.package != f"npm:{launch.name}":
            return False
        entries, names = entries_in(tree.files), launch.written.keys()
        return (
            entries[""]["dependencies"].keys() == names
            and all(launch.allows(name, entries) for name in names)
            and launch.runs_from(entries)
        )

    def resolve(self, resolution: Resolution) -> Tree:
        from mcplock.releases.npm.resolve import resolve

        return resolve(self._npm, self._launch, resolution)

    def published(self, name: str, version: str) -> "datetime | None":
        """Returns when a version appeared, unless it was withdrawn. A registry keeps the time of such a one."""
        if commit_in(version):  # A registry's package of that name may be a stranger's.
            return None
        listing = self._npm.listing(name)
        return listing.times.get(version) if version in listing.versions else None

    def origins(self, versions: Mapping[str, Collection[str]]) -> "Mapping[tuple[str, str], Origin]":
        from mcplock.releases.npm.publishers import origins

        return origins(self._npm, versions)

    def runtime(self, tree: Tree) -> str:
        """Asks for Node's major version in the server's folder and environment, by which a version manager chooses."""
        try:
            env = runtime_environment(self._target, self._root)
            version = running.ask(("node", "--version"), self._target._replace(env=env))
        except ServerError as fault:
            raise ReleaseError(fault.message, "it needs Node.js on its PATH, and its working folder") from None
        if major := re.match(r"v(\d+)\.", version):
            return f"node{int(major[1])}"
        raise ReleaseError("`node --version` gave no version", "check the `node` on the server's PATH")

    def install(self, tree: Tree, folder: Path) -> None:
        from mcplock.releases.npm.install import install

        install(self._npm, tree, folder, self._launch.repository)
        if not self.is_usable(tree, folder):
            raise ReleaseError(
                "its package lacks the executable that it names", "an install script may make it: see `--allow-scripts`"
            )

    def is_usable(self, tree: Tree, folder: Path) -> bool:
        # An earlier release, which is installed only to be compared, may have nothing that this launch could start.
        if not self._launch.named(tree.release.name).runs_from(entries_in(tree.files)):
            return os.path.isdir(folder / "node_modules")
        return os.path.isfile(self._program(tree, folder))

    def launcher(self) -> "Launcher":
        from mcplock.releases.npm.launcher import NpmLauncher

        return NpmLauncher(self._launch, self._target.env, self._npmrc, lambda: self._npm)

    def seclude(self, folder: Path) -> None:
        raise_fence(folder, self._target.env)

    def logins(self) -> frozenset[str]:
        return self._npmrc.logins

    def locked_target(self, tree: Tree, folder: Path) -> Target:
        cwd = Path(os.path.realpath(self._target.cwd or "."))
        options = self._npmrc.setting("node-options") if self._launch.program in NPM else None
        # A settings file is no part of what was approved, so it may load no code and replace no option.
        by_settings = {"NODE_OPTIONS": options} if options and loads_no_code(options) else {}
        env = {**by_settings, **self._target.env, **self._launch.variables, "INIT_CWD": str(cwd)}
        name = "PATH"
        if sys.platform == "win32":
            name = next((each for each in env if each.upper() == name), name)
        else:
            env["PWD"] = str(cwd)
        # npx puts the project's executables before the user's. They are not locked, so here they replace nothing.
        projects = (str(_bins(each)) for each in (cwd, *cwd.parents))
        env[name] = os.pathsep.join([str(_bins(folder)), env.get(name) or os.defpath, *projects])
        return self._target._replace(argv=(self._program(tree, folder), *self._launch.args), env=env)

    @cached_property
    def _target(self) -> Target:
        return _with_launchers_node(self._as_written, is_npm=self._launch.program in NPM)

    @cached_property
    def _npm(self) -> "Npm":
        from mcplock.releases.npm.command import Npm

        env = manager_environment(self._target, self._root, "npm", self.logins())
        return Npm(self._target, self._launch, env, self._npmrc, self._root)

    @cached_property
    def _npmrc(self) -> Npmrc:
        return Npmrc(self._target.cwd, self._target.env, self._launch.flags)

    def _program(self, tree: Tree, folder: Path) -> str:
        name = self._launch.named(tree.release.name).executable_in(entries_in(tree.files))
        assert name
        return str(_bins(folder) / (f"{name}.cmd" if sys.platform == "win32" else name))


def _bins(folder: Path) -> Path:
    return folder / "node_modules" / ".bin"


def _with_launchers_node(target: Target, *, is_npm: bool) -> Target:
    """Puts the launcher's folder on PATH, where the `node` beside it is the one that the server would get."""
    launcher = os.path.join(target.cwd or "", target.argv[0])
    folder, path = os.path.dirname(os.path.abspath(launcher)), running.path_folders(target.env)
    if not os.path.dirname(target.argv[0]) or not _has_node(folder):
        return target
    first = next(filter(_has_node, path), None)
    if first is None:
        path = [*path, folder]
    elif first != folder and is_npm and _is_shim(launcher):
        path = [folder, *path]
    else:
        return target
    name = next((each for each in target.env if each.upper() == "PATH"), "PATH")
    return target._replace(env={**target.env, name: os.pathsep.join(path)})


def _has_node(folder: str) -> bool:
    return any(os.path.isfile(os.path.join(folder, name)) for name in _NODES)


def _is_shim(launcher: str) -> bool:
    """npm's own programs are JavaScript files, or on Windows batch files, and leave PATH as it is."""
    return os.path.isfile(launcher) and not os.path.realpath(launcher).lower().endswith((".js", ".cmd"))
