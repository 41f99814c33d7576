"""Which servers this machine would run, for `doctor`'s JSON and for the audit log."""

from mcplock.admission.recording import declared_code_keys
from mcplock.audit import writer
from mcplock.commands.doctor.diagnosis import Facts
from mcplock.commands.doctor.gathering import Diagnosis
from mcplock.config.clients.discovery import is_projects
from mcplock.core.errors import StoreError
from mcplock.core.jsontext import JsonObject
from mcplock.core.version import __version__


def inventory_keys(facts: Facts) -> JsonObject:
    """Say what a declaration runs, in which client, and in what state."""
    declaration, denial = facts.declaration, facts.result.expectation.denial
    return {
        "server": declaration.id,
        "client": declaration.client,
        "scope": declaration.scope,
        **dict.fromkeys(("package", "packageVersion", "serverHost")),
        # Without its guard, a client starts what the launch names and not the release.
        **declared_code_keys(declaration, facts.release if facts.enforced else None),
        "state": _state(facts),
        "rule": denial and (denial.rule or denial.kind),
    }


def _state(facts: Facts) -> str:
    """Give the gravest thing that holds, in one word."""
    expectation = facts.result.expectation
    states = {
        "shadowed": facts.shadowed_by,
        "disabled": not facts.starts,
        "revoked": expectation.revoked,
        "denied": expectation.denial,
        "unreadable": facts.result.error,
        "blocked": facts.blocking_guard,
        "unpinned": not facts.pinned,
        "unguarded": not facts.declaration.guarded,
        "faulty": facts.problems,
    }
    return next((state for state, holds in states.items() if holds), "protected")


def log_inventory(diagnosis: Diagnosis) -> StoreError | None:
    """Log the inventory, and return the fault if that fails.

    Each declaration gets a record, so that each fits in one syslog message. A machine without any says that too.
    """
    # An entry that only switches a name off, as `wrap` leaves one in Codex, declares nothing.
    rows = [row for row in diagnosis.rows if row.starts or row.declaration.launch]
    event = {"event": "mcp_inventory", "mcplockVersion": __version__, "declarations": len(rows)}
    of_project, of_user = [], []
    for row in rows:
        record = event | inventory_keys(row) | {"guarded": row.declaration.guarded}
        if is_projects(row.declaration) or row.declaration.scope == "folder":
            of_project.append(record)
        else:
            of_user.append(record)
    if not rows:
        of_project.append(event | {"server": None})
    try:
        for records, folder in ((of_project, diagnosis.folder), (of_user, None)):
            if records:
                writer.write(records, None, folder)
    except StoreError as fault:
        return fault
    return None
