"""Settles what an entry means where that depends on more than its own file."""

from collections.abc import Sequence

from mcplock.config.clients.dialects import DIALECT_BY_KEY
from mcplock.config.clients.discovery import is_projects
from mcplock.config.clients.tables import loosened_against
from mcplock.core.launch import Declaration
from mcplock.project import Project


def mark_overrides(project: Project, declaration: Declaration, others: Sequence[Declaration]) -> Declaration:
    """Settle whether it is off, and whether it gives a server that is declared elsewhere more than its own entry."""
    if declaration.on_in:
        return _on_in_other_clients(project, declaration)
    if not (declaration.overrides and is_projects(declaration)):
        return declaration

    def layers(among: Sequence[Declaration]) -> list[Declaration]:
        scopes = DIALECT_BY_KEY[declaration.client].precedence
        return [
            each
            for each in among
            if (each.client, each.name) == (declaration.client, declaration.name) and each.scope in scopes
        ]

    if any(not each.off for each in layers(others)):  # The server that it adjusts is checked too.
        return declaration._replace(loosens=())
    below = [each.table for each in layers(project.rivals.declarations) if each.table and each.scope == "user"]
    widened = loosened_against(declaration.table or {}, below)
    return declaration._replace(loosens=tuple(dict.fromkeys((*declaration.loosens, *widened))))


def _on_in_other_clients(project: Project, declaration: Declaration) -> Declaration:
    """Check an approved launch like any other. One that a person has only ever switched off is not started."""
    pin = (project.lock or {}).get(declaration.id)
    if pin and declaration.launch and any(digest in pin.launches for digest in declaration.launch.digests):
        return declaration._replace(off=None)
    clients = ", ".join(DIALECT_BY_KEY[key].name for key in declaration.on_in)
    note = f"only Claude Code obeys `disabledMcpjsonServers`; others start it all the same ({clients})"
    return declaration._replace(off="doubtfully-disabled", notes=(*declaration.notes, note))
