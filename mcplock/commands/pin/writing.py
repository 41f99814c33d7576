"""Writes readings into the lock. Nothing else writes it."""

import contextlib
from dataclasses import replace

from mcplock.core.errors import LockError, StoreError, cause_of
from mcplock.core.lock import Lock
from mcplock.core.pinning import PinOptions, PinResult, apply_pins
from mcplock.core.result import Report
from mcplock.project import Project
from mcplock.releases import failed_starts, lock_files
from mcplock.store import guards
from mcplock.store.lockfile import unwritable, write_lock
from mcplock.store.state import ServerState
from mcplock.system.files import exclusive, make_private_folder


def configured_launches(project: Project) -> dict[str, frozenset[str]]:
    launches: dict[str, frozenset[str]] = {}
    for declaration in project.configs.declarations:
        if declaration.launch:
            launches[declaration.id] = launches.get(declaration.id, frozenset()) | {declaration.launch.digest}
    return launches


def pin(project: Project, report: Report, options: PinOptions, *, dry_run: bool = False) -> PinResult:
    """Apply the readings to the lock and write it. A dry run gives the same result, and writes nothing."""
    if dry_run or not report.results:
        return apply_pins(project.read_lock() or {}, report, options)
    try:
        if project.user:
            make_private_folder(project.lock_path.parent)
        # Read again under the cross-process lock, so that pins of other servers made meanwhile are kept.
        with exclusive(project.lock_path):
            old = project.read_lock() or {}
            pinned = apply_pins(old, report, options)
            pinned = _write(project, old, pinned)
    except OSError as fault:
        raise unwritable(project.lock_name, fault) from None
    for server, action in pinned.actions.items():
        if action not in ("kept", "dropped"):
            with contextlib.suppress(StoreError):  # Where state cannot be written, no guard is waiting for it.
                state = ServerState(project.lock_path, server)
                failed_starts.forget(state)
                guards.forget_failure(state)
                state.record_pin()
    return pinned


def _write(project: Project, old: Lock, pinned: PinResult) -> PinResult:
    """Write the lock and its native files. Once the pins stand they must be logged, so a later fault is reported."""

    def write() -> None:
        if pinned.lock != old:
            write_lock(project.lock_path, project.lock_name, pinned.lock)

    files = {}
    for row in pinned.report.results:
        if row.release_use and (tree := row.release_use.chosen):
            files[tree.release.tree] = tree.files
        elif row.release and row.renamed_from and row.reading:
            files[row.release.tree] = lock_files.read_files(
                project.lock_path, project.lock_name, row.renamed_from, row.release
            )
    try:
        lock_files.write_with_lock(project.lock_path, old, pinned.lock, files, write)
    except lock_files.UnfinishedError as unfinished:
        folder = lock_files.folder_of(project.lock_path).name
        state = "is as it was" if pinned.lock == old else "was written"
        problem = LockError(
            f"{project.lock_name} {state}, but {folder} could not be updated: {cause_of(unfinished.fault)}",
            f"check the permissions and the free space of {folder}, then pin again before you commit",
        )
        return pinned._replace(report=replace(pinned.report, problems=(*pinned.report.problems, problem)))
    return pinned
