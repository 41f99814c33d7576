"""Writes readings into the lock, as nothing else does, together with the edits that go with them."""

import contextlib
from collections.abc import Mapping

from mcplock.core.errors import LockError, McplockError, StoreError, cause_of
from mcplock.core.lock import Lock
from mcplock.core.pinning import PinOptions, PinResult, apply_pins
from mcplock.core.result import Report, Result
from mcplock.project import Project
from mcplock.releases import failed_starts, lock_files
from mcplock.store import guards
from mcplock.store.lockfile import unwritable, write_lock
from mcplock.store.state import ServerState
from mcplock.survey.ids import with_settings_renamed
from mcplock.survey.ignored import with_files_unignored
from mcplock.system.files import exclusive, make_private_folder


def configured_launches(project: Project) -> dict[str, frozenset[str]]:
    launches: dict[str, frozenset[str]] = {}
    for each in project.configs.declarations:
        if each.launch:
            launches[each.id] = launches.get(each.id, frozenset()) | {each.launch.digest}
    return launches


def planned_pins(project: Project, report: Report, options: PinOptions) -> PinResult:
    return apply_pins(project.read_lock() or {}, report, options)


def with_following_edits(project: Project, planned: PinResult) -> Project:
    """Draft what must follow the pins: a renamed server's settings, and the lines that let git take the files."""
    rows = (row for rows in planned.pinned.values() for row in rows)
    project = with_settings_renamed(project, {row.server: old for row in rows if (old := _came_from(project, row))})
    return with_files_unignored(project, planned.lock) if planned.lock else project


def _came_from(project: Project, result: Result) -> str | None:
    """Give a new server's old id. Where that was changed in only some configs so far, its guard tells it."""
    if result.expectation.entry or not result.declarations:
        return result.renamed_from
    old = result.declarations[0].guard_id or ""
    pin = (project.lock or {}).get(old)
    return old if pin and result.launch_digest in pin.launches else None


def write_pins(project: Project, report: Report, options: PinOptions, *, even_empty: bool = False) -> PinResult:
    """Write the project's drafts, and apply the readings to the lock. After an error, every file is as it was."""
    from mcplock.config.drafts import written_together

    try:
        if project.user:
            make_private_folder(project.lock_path.parent)
        # Read again under the cross-process lock, so that pins of other servers made meanwhile are kept.
        with written_together(project.drafts.values()), exclusive(project.lock_path):
            old = project.read_lock()
            pinned = apply_pins(old or {}, report, options)
            is_changed = pinned.lock != (old or {}) or (old is None and even_empty)
            faults = write_with_files(project, old or {}, pinned.lock, _files(project, pinned), is_changed=is_changed)
    except OSError as fault:
        raise unwritable(project.lock_name, fault) from None
    for server in pinned.pinned:
        with contextlib.suppress(StoreError):  # Where state cannot be written, no guard is waiting for it.
            state = ServerState(project.lock_path, server)
            failed_starts.forget(state)
            guards.forget_failure(state)
            state.record_pin()
    return pinned._replace(report=pinned.report._replace(problems=(*pinned.report.problems, *faults)))


def _files(project: Project, pinned: PinResult) -> dict[str, lock_files.Files]:
    files = {}
    for row in pinned.report.results:
        if row.release_use and (tree := row.release_use.chosen):
            files[tree.release.tree] = tree.files
        elif row.release and row.renamed_from and row.reading:
            files[row.release.tree] = lock_files.read_files(
                project.lock_path, project.lock_name, row.renamed_from, row.release
            )
    return files


def write_with_files(
    project: Project, old: Lock, new: Lock, files: Mapping[str, lock_files.Files], *, is_changed: bool
) -> list[McplockError]:
    """Write the lock and its native files. Once the pins stand they must be logged, so a later fault is returned."""

    def write() -> None:
        if is_changed:
            write_lock(project.lock_path, project.lock_name, new)

    try:
        lock_files.write_with_lock(project.lock_path, old, new, files, write)
    except lock_files.UnfinishedError as unfinished:
        folder = lock_files.folder_of(project.lock_path).name
        state = "was written" if is_changed else "is as it was"
        cause = f"{project.lock_name} {state}, but {folder} could not be updated: {cause_of(unfinished.fault)}"
        return [
            LockError(cause, f"check the permissions and the free space of {folder}, then pin again before you commit")
        ]
    return []
