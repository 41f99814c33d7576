"""`verify`'s formats for machines, with the little I/O that they need. Loaded only when one is asked for."""

import os
from pathlib import Path

from mcplock.commands.verify.annotations import Places, annotations_of, workflow_commands
from mcplock.commands.verify.markdown import verify_markdown
from mcplock.commands.verify.sarif import sarif_report
from mcplock.core.errors import LockError, cause_of
from mcplock.core.result import Report
from mcplock.project import Project
from mcplock.report.json_report import json_report, unchecked_keys
from mcplock.report.terminal import stderr
from mcplock.report.text import labelled
from mcplock.report.wording import Invocation, left_out
from mcplock.store.lockfile import LockLines
from mcplock.system.files import read_text
from mcplock.system.folders import repository_top


def document_for(name: str, report: Report, project: Project, invocation: Invocation) -> str:
    if name == "json":
        return json_report(report, report.exit_code, **unchecked_keys(report))
    if name == "markdown":
        return verify_markdown(report, invocation)
    found = annotations_of(report, _places(report, project))
    if name == "sarif":
        ran = bool(report.results or report.unchecked or not report.problems)
        return sarif_report(found, report.exit_code, left_out(report), ran=ran)
    _add_to_job_summary(verify_markdown(report, invocation))
    return workflow_commands(found)


def _places(report: Report, project: Project) -> Places:
    root = project.root.absolute()
    top = repository_top(root) or root

    def from_top(name: str | Path) -> str:
        path = root / name
        return (path.relative_to(top) if path.is_relative_to(top) else path).as_posix()

    try:
        lines = LockLines(read_text(project.lock_path, project.lock_name, LockError).text)
    except LockError:
        lines = None
    sources = {declaration.source for result in report.results for declaration in result.declarations}
    sources |= {problem.place.file for problem in report.problems if problem.place}
    sources |= {config.shown for config in report.unchecked}
    return Places(from_top(project.lock_path), lines, {source: from_top(source) for source in sources})


def _add_to_job_summary(markdown: str) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "a", encoding="utf-8") as summary:
                summary.write(markdown)
        except OSError as fault:
            stderr().show([labelled("warning", "yellow", f"cannot write the job summary: {cause_of(fault)}")])
