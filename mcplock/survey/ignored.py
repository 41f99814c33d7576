"""The lock and its native files where git ignores them, so that they work here and are missing from every clone."""

import os
import re
import shlex

from mcplock.config.clients.discovery import shown_path
from mcplock.config.syntax.editing import newline_of
from mcplock.core.errors import LockError
from mcplock.core.lock import Lock
from mcplock.core.release import NATIVE_FILES
from mcplock.core.result import Report
from mcplock.project import Project


def with_ignored_files(project: Project, report: Report) -> Report:
    """Add to a report that a clone would lack files. That fails it under `strict`."""
    if not project.lock or not project.other_files or not project.lock_path.is_relative_to(project.root):
        return report
    beside = project.lock_path.parent
    own = {(beside / name).relative_to(project.root).as_posix() for name in _names(project, project.lock)}
    # Most runs have no need to ask git again.
    tops = _hidden_by_mistake(project, project.lock) if own.difference(project.other_files) else []
    if not tops:
        return report
    shown = " and ".join(shown_path(beside / top, project.root) for top in tops)
    command = shlex.join(["git", "add", "--force", *(os.path.relpath(beside / top) for top in tops)])
    fault = LockError(f"git ignores files that every clone needs, in {shown}", f"run `{command}`")
    if project.policy.strict_by_default:
        return report._replace(problems=(*report.problems, fault))
    return report._replace(warnings=(*report.warnings, f"{fault.message}; {fault.hint}"))


def with_files_unignored(project: Project, lock: Lock) -> Project:
    """Draft the lines of `.gitignore` that let this lock and its native files be committed."""
    tops = [] if project.user else _hidden_by_mistake(project, lock)
    if not tops:
        return project
    lines = ["# Every clone needs these."]
    for top in tops:
        line = "!/" + re.sub(r"[][*?\\]", r"\\\g<0>", top)
        lines += [line] if top == project.lock_path.name else [f"{line}/", f"{line}/**"]
    path = project.lock_path.with_name(".gitignore")
    draft = project.draft_of(path, shown_path(path, project.root))
    newline = newline_of(draft.after)
    added = "".join(line + newline for line in lines)
    if draft.after.endswith(added):  # A `.gitignore` further down overrules it.
        return project
    gap = newline if draft.after and not draft.after.endswith("\n") else ""
    return project.edited(draft, draft.after + gap + added)


def _hidden_by_mistake(project: Project, lock: Lock) -> list[str]:
    """Name the lock, its folder or both, if a pattern such as `*.lock` or `*.d` hides files there."""
    from mcplock.system.listing import ignoring_patterns

    patterns = ignoring_patterns(str(project.lock_path.parent), _names(project, lock))
    # Whoever ignores the lock by its name, or the whole folder, keeps the pins to themselves.
    if not patterns.get(project.lock_path.name, "*.lock").endswith("*.lock"):
        return []
    return list(dict.fromkeys(name.partition("/")[0] for name in patterns))


def _names(project: Project, lock: Lock) -> list[str]:
    """List the lock and its native files, from the lock's folder."""
    names = [project.lock_path.name]
    for server, pin in lock.items():
        if pin.release:
            from mcplock.releases.lock_files import shown_folder

            folder = shown_folder(project.lock_path.name, server)
            names += [f"{folder}/{name}" for name in NATIVE_FILES[pin.release.ecosystem]]
    return names
