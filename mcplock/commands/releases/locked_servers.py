"""The servers that have a locked release, each with its manager, for the commands that start none of them."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from mcplock.admission.start import target_to_inspect
from mcplock.admission.unapproved import steers_package_manager
from mcplock.core.errors import SERVER_ID, McplockError
from mcplock.core.launch import Declaration, Target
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

    @property
    def managers(self) -> list[Manager]:
        return [manager for manager, _ in self.launches]


def locked_servers(project: Project, ids: Sequence[str]) -> tuple[list[LockedServer], list[str]]:
    """Also the servers in use that have no release. One that no config starts is in neither."""
    lock, configs = project.lock or {}, project.configs
    check_ids(ids, configs.ids | set(lock), certain=not configs.problems)
    by_server: dict[str, list[Result]] = {}
    for result, _ in plan(project, configs.declarations, SurveyOptions(ids=ids, offline=True)):
        if not result.set_aside:
            by_server.setdefault(result.server, []).append(result)
    releases = {server: release for server in by_server if server in lock and (release := lock[server].release)}
    locked = [_locked_server(project, releases[server], by_server[server]) for server in sorted(releases)]
    return locked, sorted(by_server.keys() - releases.keys())


def _locked_server(project: Project, release: Release, rows: Sequence[Result]) -> LockedServer:
    server = rows[0].server
    found = LockedServer(server, release, Secrets())
    denials = [row.expectation.denial for row in rows if row.expectation.denial]
    # Where `deny` covers only the locked release, another release may do.
    if denied := next((row for row in rows if row.expectation.denial and not row.expectation.tree), None):
        return found._replace(denial=denied.expectation.denial)
    if error := next(filter(None, (row.error for row in rows)), None):
        return found._replace(error=error)
    tree = rows[0].expectation.tree
    if tree is None:
        return found
    declarations: list[Declaration] = [each for row in rows for each in row.declarations]
    try:
        local = [
            target_to_inspect(each, project.policy) for each in declarations if each.launch and not each.launch.remote
        ]
    except McplockError as fault:
        return found._replace(error=fault)
    secrets = Secrets(frozenset(secret for each in local for secret in each.find_secrets().likely))
    targets = {each.target.identity: each.target for each in local}.values()
    launches = [(manager, target) for target in targets if (manager := admitting_manager(target, project.root, tree))]
    hint = f"review with `mcplock diff {SERVER_ID}`"
    # A launch also says which package manager runs, and with which variables.
    steers = (steers_package_manager(row, target, project.root, os.environ) for row in rows for target in targets)
    if any(steers) or any(row.expectation.needs_signature and row.verdict.new_launch for row in rows):
        return found._replace(error=ReleaseError("it is started in a way that the lock does not list", hint))
    if not launches or len(launches) < len(targets):
        return found._replace(error=ReleaseError("its config names another package or version than the lock", hint))
    unmet = [each for row in rows for each in row.expectation.unmet if each.reason != "unwrapped"]
    barred = next(iter(denials), None) or next(iter(unmet), None)
    return found._replace(secrets=secrets, tree=tree, launches=launches, barred=barred)
