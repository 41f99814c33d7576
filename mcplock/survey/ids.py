"""Ids that a command, the lock or the settings name, and no config does."""

from collections.abc import Collection

from mcplock.core.errors import UsageError
from mcplock.core.lock import Lock
from mcplock.core.release import NotLockableError
from mcplock.core.result import Planned, Result
from mcplock.project import Project


def check_ids(asked: Collection[str], known: Collection[str], *, certain: bool = True) -> None:
    """`certain` is false when a config did not parse: the id may be in there, and that fault says more."""
    if certain and (unknown := [server for server in asked if server not in known]):
        hint = f"the servers here are {', '.join(sorted(known))}" if known else "name a config with --config"
        raise UsageError(f"no config names a server `{unknown[0]}`", hint)


def in_no_config(project: Project, ids: Collection[str]) -> list[str]:
    """The usual configs are read only if those in use leave some id over."""
    left = set(ids) - project.configs.ids
    return sorted(left - project.usual_configs.ids) if left else []


def unnamed_entries(project: Project, lock: Lock) -> Lock:
    """Entries that no config which parses names."""
    return {server: lock[server] for server in in_no_config(project, lock)}


def orphans_of(project: Project, lock: Lock) -> Lock:
    """Entries that no config names. While a config does not parse, that cannot be known."""
    unnamed = unnamed_entries(project, lock)
    return {} if unnamed and (project.configs.problems or project.usual_configs.problems) else unnamed


def under_old_name(result: Result, unnamed: Lock) -> Result:
    """Renaming a server must not be a way round the widening rules."""
    if result.expectation.pin is None:
        for server, pin in unnamed.items():
            if result.launch_digest in pin.launches:
                return result._replace(expectation=result.expectation._replace(pin=pin), renamed_from=server)
    return result


def with_old_release(project: Project, item: Planned, unnamed: Lock) -> Planned:
    """Nor must a server lose its release because it was renamed and given other arguments at once."""
    result, target = item
    releases = [(server, pin.release) for server, pin in unnamed.items() if pin.release]
    if result.expectation.pin or not (releases and target):
        return item
    from mcplock.releases.managers import manager_for

    try:
        package = manager_for(target, project.root).package
    except NotLockableError:
        return item
    same = next((each for each in releases if each[1].package == package), None)
    return Planned(result._replace(release_from=same), target)
