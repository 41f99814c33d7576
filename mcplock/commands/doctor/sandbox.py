"""Finds out whether a server's sandbox would hold on this machine, and what it was refused."""

from mcplock.admission.confinement import is_required, runs_unconfined
from mcplock.commands.doctor.diagnosis import SandboxFacts
from mcplock.core.errors import SandboxError
from mcplock.core.result import Result
from mcplock.project import Project
from mcplock.sandbox import store
from mcplock.sandbox.reach import granted, project_bounds
from mcplock.sandbox.step import why_none
from mcplock.store.state import ServerState


def sandbox_facts(project: Project, result: Result) -> SandboxFacts | None:
    """None for a server that has no sandbox table, or is remote."""
    tables, launch = result.expectation.sandbox_tables, result.declarations[0].launch
    if not tables or launch is None or launch.remote:
        return None
    policy, server = project.policy, result.server
    if why := why_none():
        return SandboxFacts((), None, why, runs_unconfined(policy, server), is_required(policy, server))
    facts = SandboxFacts(store.refused(ServerState(project.lock_path, server), tables))
    try:
        granted(tables, project_bounds(project, writes=True))
    except SandboxError as fault:
        return facts._replace(fault=fault)
    return facts
