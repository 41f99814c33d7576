"""Finds entries that give a server which is declared elsewhere more than its own declaration does."""

from collections.abc import Sequence
from dataclasses import replace

from mcplock.config.clients.dialects import DIALECT_BY_KEY
from mcplock.config.clients.discovery import is_projects
from mcplock.config.clients.overrides import loosened_against
from mcplock.core.launch import Declaration
from mcplock.project import Project


def mark_overrides(project: Project, declaration: Declaration, others: Sequence[Declaration]) -> Declaration:
    """Settle the declaration's `loosens`, which depends on more than its own file."""
    if not (declaration.overrides and is_projects(declaration)):
        return declaration

    def layers(among: Sequence[Declaration]) -> list[Declaration]:
        scopes = DIALECT_BY_KEY[declaration.client].precedence
        return [
            each
            for each in among
            if (each.client, each.id) == (declaration.client, declaration.id) and each.scope in scopes
        ]

    if any(not each.off for each in layers(others)):  # The server that it adjusts is checked too.
        return replace(declaration, loosens=())
    below = [each.table for each in layers(project.rivals.declarations) if each.table and each.scope == "user"]
    widened = loosened_against(declaration.table or {}, below)
    return replace(declaration, loosens=tuple(dict.fromkeys((*declaration.loosens, *widened))))
