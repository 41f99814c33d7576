"""Which manager a target needs, and which reader a release's files. Each is imported only when it is used."""

from collections.abc import Hashable, Mapping
from pathlib import Path

from mcplock.core.command_line import unwrap
from mcplock.core.launch import Target
from mcplock.core.launchers import NotUnderstood, PackageLaunch, parse_all
from mcplock.core.release import NotLockableError, Release, Tree, single_tree, tree_digest
from mcplock.releases.manager import Manager

_made: dict[Hashable, Manager] = {}


def manager_for(target: Target, root: Path) -> Manager:
    """Make the manager that can lock a target of the project in `root`, or raise `NotLockableError`."""
    if not target.argv:
        raise NotLockableError("it is remote")
    target = without_prefix(target)
    launches = list(parse_all(target.argv))
    if not launches:
        from mcplock.releases.file import FileManager

        return FileManager(target, root)
    launch = _only_launch(launches)
    if launch.package.ecosystem == "oci":
        from mcplock.releases.oci.manager import ContainerManager

        return ContainerManager(launch, target, root)
    if launch.launcher.locked_as is None:
        raise NotLockableError(f"mcplock cannot lock what {launch.launcher.program} starts")
    if launch.package.ecosystem == "npm":
        from mcplock.releases.npm.manager import NpmManager

        return NpmManager(launch, target, root)
    from mcplock.releases.pypi.manager import PythonManager

    return PythonManager(launch, target, root)


def _only_launch(launches: list[PackageLaunch | NotUnderstood]) -> PackageLaunch:
    """Return the launch that is the whole command line, or raise `NotLockableError`."""
    launch, *others = launches
    program = launch.launcher.program
    if isinstance(launch, NotUnderstood):
        fault = f"`{launch.flag}`" if launch.flag else "this use"
        raise NotLockableError(f"mcplock does not understand {fault} of {program}")
    if launch.start or launch.in_script:
        raise NotLockableError(f"{program} is started by another program, which may do more than start it")
    if others:
        raise NotLockableError(f"its arguments start another package, with {others[0].launcher.program}")
    return launch


def shared_manager(target: Target, root: Path) -> Manager:
    """Return one manager for each target, so that what it learns while resolving is not asked again to install."""
    return _made.setdefault((target.identity, root), manager_for(target, root))


def tree_of(release: Release, files: Mapping[str, str]) -> Tree:
    """Read a release's files, which have its digest. Raises `TreeError` unless they hold it, all with hashes."""
    if release.ecosystem == "npm":
        from mcplock.releases.npm.lock import locked_packages
    elif release.ecosystem == "pypi":
        from mcplock.releases.pypi.lock import locked_packages
    else:
        return single_tree(release.package, release.version, release.tree)._replace(release=release)
    return Tree(release, files, locked_packages(release, files))


def release_in(ecosystem: str, files: Mapping[str, str]) -> Release:
    """Name the release that native files hold. Raises `TreeError`."""
    if ecosystem == "npm":
        from mcplock.releases.npm.lock import first_package
    else:
        from mcplock.releases.pypi.lock import first_package
    name, version = first_package(files)
    return Release(f"{ecosystem}:{name}", version, tree_digest(files))


def without_prefix(target: Target) -> Target:
    """Take off a `cmd /c` that only finds a launcher's `.cmd` file, or an `env A=b` that only sets variables."""
    wrapped = unwrap(target.argv)
    if wrapped is None or not wrapped.is_plain:
        return target
    return target._replace(argv=tuple(wrapped.words), env={**target.env, **wrapped.variables})
