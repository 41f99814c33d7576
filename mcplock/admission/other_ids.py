"""Finds the ids whose airlock rules hold for a server too, so that a rename lifts none of them."""

from collections.abc import Callable

from mcplock.admission.revocations import Revocations
from mcplock.admission.revoked import Keys, revoked_keys
from mcplock.core.launch import Launch
from mcplock.core.policy import OtherIds, ServerSettings
from mcplock.project import Project


def other_ids(project: Project, server: str, launch: Launch | None, keys: Callable[[], Keys]) -> OtherIds:
    """Find the other ids whose rules hold for a server. A file with a table for the server itself gives none."""
    with_rules = {
        other
        for settings in project.policy.layers
        for other, own in settings.servers.items()
        if server not in settings.servers and (own.airlock or _names_tools(own))
    }
    same = [other for other in sorted(with_rules) if _is_same_server(project, other, launch, keys)]
    tables = project.policy.project.servers
    naming_tools = [other for other, own in tables.items() if server not in tables and _names_tools(own)]
    return OtherIds(tuple(same), tuple(project.in_no_config(naming_tools)))


def _names_tools(own: ServerSettings) -> bool:
    return bool(own.dual_control or own.airlock_always)


def _is_same_server(project: Project, other: str, launch: Launch | None, keys: Callable[[], Keys]) -> bool:
    """While the other id is in use, only an equal launch counts: one with other values may be another account."""
    declared = (*project.configs.declarations, *project.usual_configs.declarations)
    if in_use := [each.launch for each in declared if each.id == other and each.launch and not each.off]:
        return launch is not None and any(each.digest == launch.digest for each in in_use)
    return not keys().isdisjoint(revoked_keys(project, Revocations(), other))
