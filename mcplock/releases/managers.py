"""Which manager a target needs, and which reader a release's files. Each is imported only when it is used."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import Path

from mcplock.core import launchers
from mcplock.core.launch import Target
from mcplock.core.release import NotLockableError, Release, Tree, single_tree
from mcplock.releases.manager import Manager

_ASSIGNMENT = r"[A-Za-z_]\w*="

_made: dict[Hashable, Manager] = {}


def manager_for(target: Target, root: Path) -> Manager:
    """`root` is the project's folder. Raises `NotLockableError`."""
    if not target.argv:
        raise NotLockableError("it is remote")
    target = without_prefix(target)
    launches = list(launchers.parse_all(target.argv))
    if not launches:
        from mcplock.releases.file import FileManager

        return FileManager(target, root)
    launch, *others = launches
    program = launch.launcher.program
    if isinstance(launch, launchers.NotUnderstood):
        raise NotLockableError(
            f"mcplock does not understand {f'`{launch.flag}`' if launch.flag else 'this use'} of {program}"
        )
    if launch.start or launch.in_script:
        raise NotLockableError(f"{program} is started by another program, which may do more than start it")
    ecosystem = launch.package.ecosystem
    if others:
        raise NotLockableError(f"its arguments start another package, with {others[0].launcher.program}")
    if ecosystem == "npm":
        from mcplock.releases.npm.manager import NpmManager

        return NpmManager(launch, target, root)
    if ecosystem == "pypi":
        from mcplock.releases.pypi.manager import PythonManager

        return PythonManager(launch, target, root)
    if ecosystem == "oci":
        from mcplock.releases.oci.manager import ContainerManager

        return ContainerManager(launch, target, root)
    raise NotLockableError(f"mcplock cannot lock what {program} starts")


def shared_manager(target: Target, root: Path) -> Manager:
    """One manager for each target, so that what it learns while resolving is not asked again to install."""
    return _made.setdefault((target.identity, root), manager_for(target, root))


def tree_of(release: Release, files: Mapping[str, str]) -> Tree:
    """`files` have the release's digest. Raises `TreeError` unless they hold that release, all with hashes."""
    if release.ecosystem == "npm":
        from mcplock.releases.npm.lock import locked_packages
    elif release.ecosystem == "pypi":
        from mcplock.releases.pypi.lock import locked_packages
    else:
        return single_tree(release.package, release.version, release.tree)._replace(release=release)
    return Tree(release, files, locked_packages(release, files))


def without_prefix(target: Target) -> Target:
    """`cmd /c` only finds a launcher's `.cmd` file, and `env A=b` only sets a variable."""
    program, *words = target.argv
    name = launchers.program_name(program.lower())
    if name == "cmd" and len(words) > 1 and words[0].lower() == "/c" and not re.search(r'[&|<>^%!"]', "".join(words)):
        return replace(target, argv=tuple(words[1:]))
    if name == "env":
        variables = {}
        while words and re.match(_ASSIGNMENT, words[0]):
            variable, _, variables[variable] = words.pop(0).partition("=")
        if words and not words[0].startswith("-"):
            return replace(target, argv=tuple(words), env={**target.env, **variables})
    return target
