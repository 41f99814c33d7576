"""The servers that have a locked release, each with its manager, for the commands that start none of them."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

from mcplock.admission.candidate import target_to_inspect
from mcplock.admission.unapproved import steers_package_manager
from mcplock.core.errors import SERVER_ID, McplockError
from mcplock.core.launch import Target
from mcplock.core.masking import Secrets
from mcplock.core.policy import Denial
from mcplock.core.release import Release, ReleaseError, Tree
from mcplock.core.result import Result
from mcplock.core.verdict import Unmet
from mcplock.project import Project
from mcplock.releases.locked import admitting_manager
from mcplock.releases.manager import Manager
from mcplock.survey.ids import check_ids
from mcplock.survey.options import SurveyOptions
from mcplock.survey.planning import plan


class LockedServer(NamedTuple):
    server: str
    release: Release
    secrets: Secrets
    tree: Tree | None = None
    # One for each distinct launch.
    launches: Sequence[tuple[Manager, Target]] = ()
    error: McplockError | None = None
    denial: Denial | None = None
    # Why its code may not be installed. A look for a newer release is still fine.
    barred: Denial | Unmet | None = None
    # Whether this command has installed it.
    is_fetched: bool = False

    @property
    def managers(self) -> list[Manager]:
        return [manager for manager, _ in self.launches]


def locked_servers(project: Project, ids: Sequence[str]) -> tuple[list[LockedServer], list[str]]:
    """Lists the servers in use that have a release, and the ids of those in use that have none."""
    lock, configs = project.lock or {}, project.configs
    check_ids(project, ids, lock)
    by_server: dict[str, list[Result]] = {}
    for result, _ in plan(project, configs.declarations, SurveyOptions(ids=ids, offline=True)):
        if not result.set_aside:
            by_server.setdefault(result.server, []).append(result)
    releases = {server: release for server in by_server if server in lock and (release := lock[server].release)}
    locked = [_locked_server(project, releases[server], by_server[server]) for server in sorted(releases)]
    return locked, sorted(by_server.keys() - releases.keys())


def _locked_server(project: Project, release: Release, rows: Sequence[Result]) -> LockedServer:
    """Sums up the planned rows of one server. It has a tree and launches only if nothing is wrong with them."""
    found = LockedServer(rows[0].server, release, Secrets())
    expected = [row.expectation for row in rows]
    # Where `deny` covers only the locked release, another release may do.
    if denials := [each.denial for each in expected if each.denial and not each.tree]:
        return found._replace(denial=denials[0])
    if errors := [row.error for row in rows if row.error]:
        return found._replace(error=errors[0])
    if (tree := expected[0].tree) is None:
        return found
    declarations = (each for row in rows for each in row.declarations if each.launch and not each.launch.remote)
    try:
        local = [target_to_inspect(each, project.policy) for each in declarations]
        launches = _launches(project, rows, {each.target.identity: each.target for each in local}.values(), tree)
    except McplockError as fault:
        return found._replace(error=fault)
    secrets = Secrets(frozenset(secret for each in local for secret in each.find_secrets().likely))
    return found._replace(secrets=secrets, tree=tree, launches=launches, barred=_barred(rows))


def _launches(
    project: Project, rows: Sequence[Result], targets: Collection[Target], tree: Tree
) -> list[tuple[Manager, Target]]:
    """Pairs each target with its manager. Raises unless all of them may start the tree."""
    launches = [(manager, target) for target in targets if (manager := admitting_manager(target, project.root, tree))]
    hint = f"review with `mcplock diff {SERVER_ID}`"
    # A launch also says which package manager runs, and with which variables.
    steers = (steers_package_manager(row, target, project.root, os.environ) for row in rows for target in targets)
    if any(steers) or any(row.expectation.needs_signature and row.verdict.new_launch for row in rows):
        raise ReleaseError("it is started in a way that the lock does not list", hint)
    if not launches or len(launches) < len(targets):
        raise ReleaseError("its config names another package or version than the lock", hint)
    return launches


def _barred(rows: Sequence[Result]) -> Denial | Unmet | None:
    reasons: list[Denial | Unmet] = [row.expectation.denial for row in rows if row.expectation.denial]
    reasons += [each for row in rows for each in row.expectation.unmet if each.reason != "unwrapped"]
    return reasons[0] if reasons else None
