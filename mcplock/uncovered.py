"""Finds what a declaration makes a client do beyond the launch that the lock covers."""

from collections.abc import Sequence
from dataclasses import replace

from mcplock.config.clients.dialects import DIALECT_BY_KEY
from mcplock.config.clients.discovery import is_projects
from mcplock.config.clients.overrides import loosened_against
from mcplock.core.launch import Declaration, split_words
from mcplock.core.result import Result
from mcplock.core.verdict import judge
from mcplock.project import Project


def with_uncovered(project: Project, declaration: Declaration, others: Sequence[Declaration]) -> Declaration:
    """Settles `unlisted_guard` and `loosens`, which depend on more than the declaration's own file."""
    if declaration.unlisted_guard:
        settings = project.policy.project if is_projects(declaration) else project.policy.user
        lists = [
            each.guard_commands or ()
            for each in (settings, *project.policy.admins)
            if each.guard_commands is not None or (each.layer == "administrator" and "guard" in each.require)
        ]
        if all(list(declaration.unlisted_guard) in map(split_words, listed) for listed in lists):
            return replace(declaration, unlisted_guard=())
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


def with_guard_verdict(result: Result) -> Result:
    """A server that passes is not fine if the client starts unknown code in front of it."""
    if result.verdict.outcome != "pass" or not any(
        each.unlisted_guard and not each.off for each in result.declarations
    ):
        return result
    found = judge(result.expectation, "unlisted-guard")
    return result._replace(verdict=result.verdict._replace(outcome=found.outcome, reason=found.reason))
