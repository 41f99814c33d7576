"""What `init`, `add` and `remove` all say."""

import os
import shlex
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from mcplock.admission.gaps import starts_image
from mcplock.admission.unapproved import fetches
from mcplock.commands.edit_text import edit_lines
from mcplock.commands.everyday.adoption import Obstacle
from mcplock.core.launch import Declaration
from mcplock.core.result import Report, Result
from mcplock.project import Project
from mcplock.releases.lock_files import folder_of
from mcplock.report.steps import next_steps
from mcplock.report.terminal import Line, stdout
from mcplock.report.text import done, finding_lines, hint, labelled, problem_lines, unchecked_lines
from mcplock.report.wording import Invocation
from mcplock.sandbox.step import why_none
from mcplock.survey.ids import renames
from mcplock.survey.live import survey, survey_with_unchecked
from mcplock.survey.options import Purpose, SurveyOptions
from mcplock.system.listing import ignoring_patterns

NOBODY_TO_ASK = labelled("error", "red", "nothing was written, since there is no terminal to ask at")
DECLINED: Line = ["Nothing was written"]


def obstacle_lines(obstacles: Iterable[Obstacle], report: Report) -> Iterator[Line]:
    """Name what each server in the report must do without. One that has failed for it says so itself."""
    going_on = {row.server for row in report.results if row.is_in_use}
    for each in obstacles:
        if each.server in going_on:
            yield labelled("warning", "yellow", f"{each.server} {each.message}")


def fault_lines(report: Report) -> Iterator[Line]:
    for row in report.results:
        if row.verdict.outcome in ("error", "block") and not row.reading:
            yield from finding_lines(row, report)


def draft_lines(edited: Project, declarations: Sequence[Declaration], *, with_text: bool) -> Iterator[Line]:
    """Name the files that would be edited. `declarations` are those whose secrets may stand in the text."""
    if edited.drafts and not with_text:
        yield done(f"Would write {', '.join(draft.shown for draft in edited.drafts.values())}")
    for draft in edited.drafts.values() if with_text else ():
        yield done(f"Would {'edit' if draft.before else 'write'} {draft.shown}")
        yield from edit_lines(draft.old_text, draft.after, declarations)


def written_lines(edited: Project) -> Iterator[Line]:
    for verb, is_new in (("Edited", False), ("Wrote", True)):
        if names := [draft.shown for draft in edited.drafts.values() if (draft.before is None) == is_new]:
            yield done(f"{verb} {', '.join(names)}")


def commit_lines(edited: Project) -> Iterator[Line]:
    """Give the command that adds what was written, but for what git is told to ignore."""
    if edited.user:
        return
    paths = [
        *(draft.path for draft in edited.drafts.values()),
        edited.lock_path,
        *filter(Path.is_dir, [folder_of(edited.lock_path)]),
    ]
    names = [Path(os.path.relpath(path)).as_posix() for path in paths if path.is_relative_to(edited.root)]
    ignored = ignoring_patterns(os.curdir, names)
    yield hint(f"commit these: `{shlex.join(['git', 'add', *(name for name in names if name not in ignored)])}`")


def show_what_is_left(
    edited: Project, invocation: Invocation, *, only: Collection[str] = (), besides: Collection[str] = ()
) -> int:
    """Say what would still fail `verify --strict`, starting nothing, and return the exit code for that."""
    project, options = edited._replace(drafts={}, strict=True), SurveyOptions(Purpose.VERIFY, offline=True)
    report = survey(project, options) if only else survey_with_unchecked(project, options)
    rows = (row for row in report.results if row.server not in besides and (not only or row.server in only))
    failing = tuple(row for row in rows if row.verdict.outcome != "pass")
    is_chosen = bool(project.named_configs) or project.chooses_configs
    report = report._replace(results=failing, unchecked_fail=not is_chosen)
    findings = (line for row in failing for line in finding_lines(row, report))
    stdout().show([*findings, *unchecked_lines(report, remedy=False), *problem_lines(report)])
    stdout().show(map(hint, next_steps(report, invocation._replace(renames=renames(project)))))
    return report.exit_code


def sandbox_offers(pinned: Mapping[str, Sequence[Result]], invocation: Invocation) -> Iterator[Line]:
    """Offer a draft for the local servers that were just pinned, and that a sandbox here could confine."""
    ids = [server for server, rows in pinned.items() if any(map(_could_be_confined, rows))]
    if ids and why_none() is None:
        yield hint(f"to draft a sandbox for {', '.join(ids)}, run `{invocation.command('sandbox', ids)}`")


def _could_be_confined(result: Result) -> bool:
    launch = result.declarations[0].launch if result.declarations else None
    if launch is None or launch.remote or result.expectation.sandbox_tables or starts_image(launch.words):
        return False
    return result.own_release is not None or not fetches(launch.words)


def client_hints(edited: Project, what: str) -> Iterator[Line]:
    """Say what the clients need before they start the new guards."""
    declarations = [each for each in edited.configs.declarations if edited.drafted(each.path) is not None]
    for program in sorted({each.guard_program for each in declarations if each.guard_program}):
        if not shutil.which(os.path.expanduser(program)):
            yield hint(f"clients will look for `{program}` on their PATH, and it is not on this one")
    if declarations:
        yield hint(f"restart {what} in each client")
