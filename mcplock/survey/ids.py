"""Ids that a command, the lock or the settings name, and no config does."""

from collections.abc import Collection

from mcplock.core.errors import UsageError
from mcplock.core.launch import Declaration
from mcplock.core.lock import Lock
from mcplock.core.release import NotLockableError
from mcplock.core.result import Planned
from mcplock.project import Project


def check_ids(project: Project, asked: Collection[str], also_known: Collection[str] = ()) -> None:
    """Raises `UsageError` for an id that is not known."""
    if project.configs.problems:  # The id may be in a config that did not parse, and that fault says more.
        return
    known = {*project.configs.ids, *also_known}
    if unknown := [server for server in asked if server not in known]:
        hint = f"the servers here are {', '.join(sorted(known))}" if known else "name a config with --config"
        raise UsageError(f"no config names a server `{unknown[0]}`", hint)


def unnamed_entries(project: Project) -> Lock:
    """Entries that no config which parses names."""
    lock = project.lock or {}
    return {server: lock[server] for server in project.in_no_config(lock)}


def old_name_of(project: Project, declaration: Declaration) -> str | None:
    """The id under which the lock has this launch. Renaming a server must not be a way round the widening rules."""
    if declaration.launch is None or declaration.id in (project.lock or ()):
        return None
    digests = set(declaration.launch.digests)
    return next((server for server, pin in unnamed_entries(project).items() if digests & pin.launches), None)


def with_old_release(project: Project, item: Planned) -> Planned:
    """Find the release of a server that was renamed and given other arguments at once, so that it keeps it."""
    result, target = item
    if result.expectation.pin or target is None:
        return item
    releases = [(server, pin.release) for server, pin in unnamed_entries(project).items() if pin.release]
    if not releases:
        return item
    from mcplock.releases.managers import manager_for

    try:
        package = manager_for(target, project.root).package
    except NotLockableError:
        return item
    same = next((each for each in releases if each[1].package == package), None)
    return Planned(result._replace(release_from=same), target)
