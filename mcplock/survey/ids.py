"""Ids that a command, the lock or the settings name, and no config does."""

import contextlib
from collections.abc import Collection, Mapping
from functools import lru_cache

from mcplock.admission.revocations import inspected
from mcplock.core.errors import UsageError
from mcplock.core.launch import Declaration
from mcplock.core.lock import Lock, ServerPin
from mcplock.core.release import NotLockableError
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


@lru_cache(maxsize=16)
def renames(project: Project) -> Mapping[str, str]:
    """Map each id that is new to the lock to the one that it had. A rename must be no way round the widening rules.

    A server is known by its launch; failing that, by the id that its guard still has; and failing that, by its package.
    """
    if not (entries := unnamed_entries(project)):
        return {}
    new = [each for each in project.configs.declarations if each.launch and each.id not in (project.lock or ())]
    found: dict[str, str] = {}
    for is_same in (_has_launch, _has_guard, _has_package):
        free = [server for server in entries if server not in found.values()]
        for each in (each for each in new if each.id not in found):
            likeliest_first = [server for server in free if server == each.guard_id] + free
            if old := next((server for server in likeliest_first if is_same(each, server, entries[server])), None):
                found[each.id] = old
    return found


def _has_launch(declaration: Declaration, server: str, pin: ServerPin) -> bool:
    return declaration.launch is not None and not pin.launches.isdisjoint(declaration.launch.digests)


def _has_guard(declaration: Declaration, server: str, pin: ServerPin) -> bool:
    """An entry that was copied for another package has that guard too."""
    if declaration.guard_id != server:
        return False
    if pin.release and pin.release.partial:
        return (_package(declaration) or "").startswith("file:")
    return pin.release is None or _package(declaration) == pin.release.package


def _has_package(declaration: Declaration, server: str, pin: ServerPin) -> bool:
    """A file's name says too little, and so does a package that is a bridge to some URL."""
    assert declaration.launch
    is_bridge = any(word.startswith(("http://", "https://")) for word in declaration.launch.words)
    if pin.release is None or pin.release.partial or is_bridge:
        return False
    return _package(declaration) == pin.release.package


def _package(declaration: Declaration) -> str | None:
    from mcplock.releases.managers import manager_for

    with contextlib.suppress(NotLockableError):
        return manager_for(inspected(declaration), declaration.workspace).package
    return None


def with_settings_renamed(project: Project, old_ids: Mapping[str, str], servers: Collection[str] = ()) -> Project:
    """Draft the settings in which these servers, or all, have the table and the entry in `allow` of their old ids."""
    settings = project.policy.project
    named = {*settings.servers, *(settings.allow or ())}
    moving = {new: old for new, old in old_ids.items() if old in named and (not servers or new in servers)}
    if not moving:
        return project
    from mcplock.config.settings_edits import SettingsText

    draft = project.settings_draft()
    text = SettingsText(draft.path, draft.shown, draft.after)
    tables, allowed = text.get("servers") or {}, text.get("allow") or ()
    for new, old in moving.items():
        # An id that is still in use keeps its rules, and of two servers that come from one, each needs them.
        stays = not project.in_no_config([old])
        if old in tables and (stays or text.get("servers", old) is None):
            text.set_default(["servers", new], tables[old])
        elif old in tables and new not in tables:
            text.rename_server(old, new)
        if old in allowed and not stays:
            text.extend(["allow"], [new])
            if old in text.get("allow"):
                text.remove("allow", text.get("allow").index(old))
    return project.edited(draft, text.text)
