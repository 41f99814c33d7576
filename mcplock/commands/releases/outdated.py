"""Resolves each locked release afresh, in a temporary folder. None of its code runs, and nothing is written."""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mcplock.commands.common import invocation_of, progress_of, project_of
from mcplock.commands.options import FormatOptions, ProjectOptions, argument, switch
from mcplock.commands.release_text import version_of
from mcplock.commands.releases.locked_servers import LockedServer, locked_servers
from mcplock.commands.releases.text import check_any_locked, left_out, none_locked, show_outcome
from mcplock.core import launchers
from mcplock.core.durations import in_words
from mcplock.core.errors import McplockError
from mcplock.core.jsontext import JsonObject
from mcplock.core.launch import Target
from mcplock.core.packages import commit_in
from mcplock.core.policy import Denial
from mcplock.core.release import BuildNeededError, NotLockableError, Release, ReleaseError, Tree
from mcplock.core.release_changes import ReleaseChange, release_change
from mcplock.project import Project
from mcplock.releases.denied import NoWayRoundError
from mcplock.releases.manager import Resolution
from mcplock.releases.managers import manager_for
from mcplock.releases.resolving import is_young, newest, resolution_for
from mcplock.report.terminal import Line
from mcplock.report.text import hint, labelled, lined_up
from mcplock.report.wording import Invocation, count
from mcplock.survey.options import DEFAULT_JOBS
from mcplock.system.threads import outcomes_of


class Options(ProjectOptions, FormatOptions):
    ids: list[str] | None = argument("ID", "Only these servers.")
    exit_code: bool = switch("--exit-code", "Exit 1 if a release can be upgraded.")


def run(options: Options) -> int:
    """Show which locked releases have a newer one. Runs none of their code, and writes nothing.

    Example: mcplock outdated --exit-code
    """
    project = project_of(options)
    servers, unlocked = locked_servers(project, options.ids or ())
    rows = outdated(project, servers)
    keys = [(row.server, outdated_keys(row)) for row in rows]
    invocation = invocation_of(options, project)
    lines = None if options.format == "json" else outdated_lines(rows, unlocked, invocation)
    code = int(options.exit_code and any(row.is_outdated for row in rows))
    problems = project.configs.problems or check_any_locked(options.ids or (), servers, invocation)
    return show_outcome(keys, unlocked, problems, lines, code)


class Outdated(NamedTuple):
    server: LockedServer
    # What `pin --upgrade` would lock. None after an error or a denial.
    newest: Release | None = None
    # None also where only a build could tell.
    change: ReleaseChange | None = None
    published: datetime | None = None
    # The version that the launch would get if it named none, where that is another.
    latest: str | None = None
    # Why `pin --upgrade` would be blocked, although the locked release is not.
    upgrade_denial: Denial | None = None

    @property
    def locked_denial(self) -> Denial | None:
        return _locked_denial(self.server)

    @property
    def moved(self) -> int | None:
        return self.change.dependency_count if self.change else None

    @property
    def is_outdated(self) -> bool:
        """Whether an upgrade changes code. The native files alone change when the config comes to name the version."""
        if self.newest is None:
            return False
        must_move = self.locked_denial is not None or self.newest.version != self.server.release.version
        return must_move or bool(self.change and (self.moved or self.change.rehashed))


def _locked_denial(server: LockedServer) -> Denial | None:
    return server.barred if isinstance(server.barred, Denial) else None


def outdated(project: Project, servers: Sequence[LockedServer]) -> list[Outdated]:
    work = {each.server: (each.server, partial(_look_up, project, each)) for each in servers if each.tree}
    outcomes = outcomes_of(work, DEFAULT_JOBS, progress_of("Resolving"))
    rows = []
    for each in servers:
        outcome = outcomes.get(each.server, Outdated(each))
        rows.append(Outdated(each._replace(error=outcome)) if isinstance(outcome, McplockError) else outcome)
    return rows


def _look_up(project: Project, server: LockedServer) -> Outdated:
    try:
        row = _compared(project, server)
    except NoWayRoundError as fault:
        if _locked_denial(server):
            return Outdated(server._replace(denial=fault.denial))
        return Outdated(server, upgrade_denial=fault.denial)
    except NotLockableError as obstacle:
        raise ReleaseError(f"it no longer has a release to lock: {obstacle.why}") from None
    if row.locked_denial and row.change and row.newest and row.newest.tree == server.release.tree:
        return Outdated(server._replace(denial=row.locked_denial))  # An image whose tag has not moved.
    return row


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
        return manager_for(target._replace(argv=tuple(argv)), root).newest_version(resolution)
    except (NotLockableError, ReleaseError):
        return None


def outdated_keys(row: Outdated) -> JsonObject:
    return {
        "newest": row.newest and row.newest.version,
        "published": row.published and row.published.isoformat().replace("+00:00", "Z"),
        "moved": row.moved,
        "outdated": row.is_outdated,
        "latest": row.latest,
        "denied": row.locked_denial and row.locked_denial.message,
        "upgradeDenied": row.upgrade_denial and row.upgrade_denial.message,
    }


def outdated_lines(rows: Sequence[Outdated], unlocked: Sequence[str], invocation: Invocation) -> Iterator[Line]:
    known = [(row, row.newest) for row in rows if row.newest]
    if known:
        heading = ("server", "package", "locked", "newest", "age", "dependencies")
        current = [number for number, (row, _) in enumerate(known) if not row.is_outdated]
        yield from lined_up(heading, (_cells(row, new) for row, new in known), dim=current)
    for row in rows:
        if row.newest and row.locked_denial:
            yield labelled("note", "yellow", f"{row.server.server} is denied as locked: {row.locked_denial.message}")
        if row.upgrade_denial:
            yield labelled("note", "cyan", f"{row.server.server} cannot be upgraded: {row.upgrade_denial.message}")
        if row.latest:
            yield labelled("note", "cyan", f"{row.server.server}: its config does not admit the latest, {row.latest}")
    behind = [row.server.server for row in rows if row.is_outdated]
    if behind:
        yield [f"{len(behind):,} of {count(len(known), 'release')} can be upgraded{left_out(unlocked)}"]
        yield hint(f"review with `{invocation.command('diff', behind, '--upgrade')}`")
    elif known:
        yield [f"{count(len(known), 'release')} up to date{left_out(unlocked)}"]
    elif not rows:
        yield from none_locked(invocation)


def _cells(row: Outdated, new: Release) -> tuple[str, ...]:
    age = in_words((datetime.now(UTC) - row.published).total_seconds()) if row.published else "-"
    locked = row.server.release
    unmoved = "-" if row.change else "unknown without a build"
    dependencies = f"{row.moved:,} would move" if row.moved else unmoved
    return row.server.server, locked.package, version_of(locked), version_of(new), age, dependencies
