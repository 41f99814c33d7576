"""Resolves each locked release afresh, in a temporary folder. None of its code runs, and nothing is written."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mcplock.commands.releases.locked_servers import LockedServer
from mcplock.core import launchers
from mcplock.core.errors import McplockError
from mcplock.core.launch import Target
from mcplock.core.release import BuildNeededError, NotLockableError, Release, ReleaseError, Tree
from mcplock.core.release_changes import ReleaseChange, release_change
from mcplock.core.versions import commit_in
from mcplock.project import Project
from mcplock.releases.manager import Resolution
from mcplock.releases.managers import manager_for
from mcplock.releases.resolving import is_young, newest, resolution_for
from mcplock.system.threads import Progress, outcomes_of


class Outdated(NamedTuple):
    server: LockedServer
    # What `pin --upgrade` would lock. None after an error or a denial.
    newest: Release | None = None
    # None also where only a build could tell.
    change: ReleaseChange | None = None
    published: datetime | None = None
    # The version that the launch would get if it named none, where that is another.
    latest: str | None = None

    @property
    def moved(self) -> int | None:
        return self.change.dependency_count if self.change else None

    @property
    def is_outdated(self) -> bool:
        """Whether an upgrade changes code. The native files alone change when the config comes to name the version."""
        other_version = self.newest is not None and self.newest.version != self.server.release.version
        return other_version or bool(self.change and (self.moved or self.change.rehashed))


def outdated(project: Project, servers: Sequence[LockedServer], jobs: int, progress: Progress | None) -> list[Outdated]:
    work = {each.server: (each.server, partial(_look_up, project, each)) for each in servers if each.tree}
    outcomes = outcomes_of(work, jobs, progress)
    rows = []
    for each in servers:
        outcome = outcomes.get(each.server, Outdated(each))
        rows.append(Outdated(each._replace(error=outcome)) if isinstance(outcome, McplockError) else outcome)
    return rows


def _look_up(project: Project, server: LockedServer) -> Outdated:
    try:
        return _compared(project, server)
    except NotLockableError as obstacle:
        raise ReleaseError(f"it no longer has a release to lock: {obstacle.why}") from None


def _compared(project: Project, server: LockedServer) -> Outdated:
    manager, target = server.launches[0]
    resolution = resolution_for(project.policy, server.server)
    tree = _without_building(server, resolution)
    if tree:
        release = tree.release
    elif is_young(manager.published(server.release.name, server.release.version), resolution):
        release = server.release
    else:
        # A repository may not say its version without a build. Then the locked one stands, with the new commit.
        keep = server.tree if commit_in(server.release.version) else None
        release = server.release._replace(version=manager.newest_version(resolution._replace(keep=keep)))
    published = None
    with contextlib.suppress(ReleaseError):
        published = manager.published(release.name, release.version)
    latest = _latest(target, project.root, resolution)
    beyond = None if latest == release.version or is_young(published, resolution) else latest
    return Outdated(server, release, tree and release_change(server.tree, tree), published, beyond)


def _without_building(server: LockedServer, resolution: Resolution) -> Tree | None:
    """None if `pin --upgrade` may build a Python package to learn what it needs, which runs its code."""
    with contextlib.suppress(BuildNeededError):
        if not (server.release.ecosystem == "pypi" and server.release.scripts):
            return newest(server.managers, resolution, server.tree)
    return None


def _latest(target: Target, root: Path, resolution: Resolution) -> str | None:
    """None if the launch names no version, or it cannot be told. An image's `latest` tag says nothing about age."""
    launch = launchers.parse(target.argv)
    if not isinstance(launch, launchers.PackageLaunch):
        return None
    package, argv = launch.package, list(target.argv)
    if package.ecosystem == "oci" or (package.version or "latest").lstrip("@") == "latest":
        return None
    argv[package.position] = argv[package.position].replace(package.text, package.name)
    try:
        return manager_for(replace(target, argv=tuple(argv)), root).newest_version(resolution)
    except (NotLockableError, ReleaseError):
        return None
