"""Resolves each locked release afresh, in a temporary folder. None of its code runs, and nothing is written."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mcplock.core import launchers
from mcplock.core.errors import McplockError
from mcplock.core.launch import Target
from mcplock.core.release import NotLockableError, ReleaseError
from mcplock.core.release_changes import ReleaseChange, release_change
from mcplock.ops.locked_servers import LockedServer
from mcplock.project import Project
from mcplock.releases.manager import Resolution
from mcplock.releases.managers import manager_for
from mcplock.releases.planning import outcomes_of
from mcplock.releases.resolving import cutoff, newest
from mcplock.system.threads import Progress


class Outdated(NamedTuple):
    server: LockedServer
    # What `pin --upgrade` would do. None after an error or a denial.
    change: ReleaseChange | None = None
    published: datetime | None = None
    # The version that the launch would get if it named none, where that is another.
    latest: str | None = None

    @property
    def is_outdated(self) -> bool:
        return bool(self.change and self.change.new and self.change.new.tree != self.server.release.tree)


def outdated(project: Project, servers: Sequence[LockedServer], jobs: int, progress: Progress | None) -> list[Outdated]:
    work = {each.server: (each.server, partial(_look_up, project, each)) for each in servers if each.tree}
    outcomes = outcomes_of(work, jobs, progress)
    rows = []
    for each in servers:
        outcome = outcomes.get(each.server, Outdated(each))
        rows.append(Outdated(each._replace(error=outcome)) if isinstance(outcome, McplockError) else outcome)
    return rows


def _look_up(project: Project, server: LockedServer) -> Outdated:
    manager, target = server.launches[0]
    resolution = Resolution(cutoff(project.policy.for_server(server.server).min_age or 0))
    try:
        tree = newest(server.managers, resolution, server.tree)
    except NotLockableError as obstacle:
        raise ReleaseError(f"it no longer has a release to lock: {obstacle.why}") from None
    published = None
    with contextlib.suppress(ReleaseError):
        published = manager.published(tree.release.version)
    latest = _latest(target, project.root, resolution)
    is_young = published is not None and resolution.before is not None and published > resolution.before
    beyond = None if latest == tree.release.version or is_young else latest
    return Outdated(server, release_change(server.tree, tree), published, beyond)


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
        return manager_for(replace(target, argv=tuple(argv)), root).resolve(resolution).release.version
    except (NotLockableError, ReleaseError):
        return None
