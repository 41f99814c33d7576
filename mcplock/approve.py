"""Writes approved readings into the lock. Nothing else writes it."""

import contextlib

from mcplock.core.approval import Approval, Terms, approve
from mcplock.core.errors import StoreError
from mcplock.core.result import Report
from mcplock.project import Project
from mcplock.store.lockfile import unwritable, write_lock
from mcplock.store.state import ServerState
from mcplock.system.files import exclusive, make_private_folder


def configured_launches(project: Project) -> dict[str, frozenset[str]]:
    launches: dict[str, frozenset[str]] = {}
    for entry in project.configs.declarations:
        if entry.launch:
            launches[entry.id] = launches.get(entry.id, frozenset()) | {entry.launch.digest}
    return launches


def pin(project: Project, report: Report, terms: Terms, *, dry_run: bool = False) -> Approval:
    if dry_run or not report.results:
        return approve(project.read_lock() or {}, report, terms)
    try:
        if project.user:
            make_private_folder(project.lock_path.parent)
        # Read again under the cross-process lock, so that pins of other servers made meanwhile are kept.
        with exclusive(project.lock_path):
            old = project.read_lock() or {}
            approval = approve(old, report, terms)
            if approval.lock != old:
                write_lock(project.lock_path, project.lock_name, approval.lock)
    except OSError as fault:
        raise unwritable(project.lock_name, fault) from None
    for server, action in approval.actions.items():
        if action not in ("kept", "dropped"):
            with contextlib.suppress(StoreError):  # Where state cannot be written, no guard is waiting for it.
                ServerState(project.lock_path, server).record_pin()
    return approval
