"""Ids that a command, the lock or the settings name, and no config does."""

from collections.abc import Collection, Mapping

from mcplock.core.errors import UsageError
from mcplock.core.launch import Declaration, Target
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
    """The id under which the lock has this server. Renaming a server must not be a way round the widening rules.

    It has that entry's launch, or else its package and a guard that still has its id.
    """
    if declaration.launch is None or declaration.id in (project.lock or ()):
        return None
    entries, digests = unnamed_entries(project), set(declaration.launch.digests)
    same = [server for server, pin in entries.items() if digests & pin.launches]
    hinted = entries.get(declaration.guard_id or "")
    if declaration.guard_id in same or (hinted and hinted.release and _package(declaration) == hinted.release.package):
        return declaration.guard_id
    return next(iter(same), None)


def _package(declaration: Declaration) -> str | None:
    from mcplock.releases.managers import manager_for

    assert declaration.launch
    try:
        target = Target(argv=declaration.launch.words, cwd=str(declaration.workspace))
        return None if declaration.launch.remote else manager_for(target, declaration.workspace).package
    except NotLockableError:
        return None


def renames(project: Project, ids: Collection[str] = ()) -> dict[str, str]:
    """Map each id that is new to the lock to the one that it had. With `ids`, only those."""
    if not unnamed_entries(project):
        return {}
    chosen = (each for each in project.configs.declarations if not ids or each.id in ids)
    return {each.id: old for each in chosen if (old := old_name_of(project, each))}


def with_settings_renamed(project: Project, old_ids: Mapping[str, str]) -> Project:
    """Draft the settings in which the tables of these renamed servers have their new ids."""
    moving = {new: old for new, old in old_ids.items() if old in project.policy.project.servers}
    if not moving:
        return project
    from mcplock.config.settings_edits import SettingsText

    draft = project.settings_draft()
    text = SettingsText(draft.path, draft.shown, draft.after)
    old_tables = text.get("servers")
    for new, old in moving.items():
        if text.get("servers", old) is None:  # Two servers have come from one, and each needs its rules.
            text.set_default(["servers", new], old_tables[old])
        elif text.get("servers", new) is None:
            text.rename_server(old, new)
    return project.edited(draft, text.text)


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
