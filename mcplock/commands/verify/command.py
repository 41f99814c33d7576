import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from mcplock.admission.recording import record
from mcplock.commands.common import YesOptions, invocation_of, project_of, show_diagnostics, survey_options
from mcplock.commands.options import ReadOptions, option, switch
from mcplock.core.errors import McplockError, UsageError, cause_of
from mcplock.core.result import Report
from mcplock.project import Project
from mcplock.report import wording
from mcplock.report.steps import next_steps
from mcplock.report.terminal import Line, plain, stderr, stdout
from mcplock.report.text import done, finding_lines, hint, problem_lines, unchecked_lines
from mcplock.report.wording import Invocation
from mcplock.store.lockfile import LOCK_NAME
from mcplock.survey.live import survey_with_unchecked
from mcplock.survey.options import Purpose
from mcplock.system.files import is_present, write_output


class Options(ReadOptions, YesOptions):
    strict: bool = switch("--strict", "Fail on any change and on any unpinned server. Use this in CI.")
    offline: bool = switch("--offline", "Start nothing: check the lock against the configs and policy.")
    format: Literal["text", "json", "github", "markdown", "sarif"] = option(
        "--format", "The report's format: text, json, github, markdown or sarif.", "FORMAT", "text"
    )
    output: Path | None = option("--output", "Write the report to this file, and the text one to stdout.", "FILE")


class _WrongOutputError(UsageError):
    """No report may be written there."""


def run(options: Options) -> int:
    """Check that the servers still offer what the lock pins.

    Example: mcplock verify --strict
    """
    project = Project(Path(), Path(LOCK_NAME))
    try:
        project = project_of(options, strict=options.strict)
        _check_output(options.output, project)
        report = _verify(project, options)
    except McplockError as problem:
        if isinstance(problem, _WrongOutputError) or (options.format == "text" and not options.output):
            raise
        report = Report(problems=(problem,))  # Whatever reads the report must get one, and not an earlier one.
    if options.lock and not is_present(project.lock_path):
        report = report._replace(warnings=(*report.warnings, f"there is no lock at {options.lock}"))
    show_diagnostics(report)
    _write(report, project, options)
    return report.exit_code


def _verify(project: Project, options: Options) -> Report:
    survey = survey_options(options, Purpose.VERIFY)._replace(offline=options.offline)
    report = record(project, survey_with_unchecked(project, survey), "verify", options.audit_log)
    # Whoever names the configs or the servers has chosen what is checked.
    chosen = options.ids or options.config or project.chooses_configs
    must_check = project.policy.strict_by_default or any(each.require for each in project.policy.layers)
    return report._replace(unchecked_fail=must_check and not chosen)


def _write(report: Report, project: Project, options: Options) -> None:
    invocation = invocation_of(options, project)
    lines = list(_lines(report, invocation))
    if options.format != "text":
        from mcplock.commands.verify.formats import document_for

        document = document_for(options.format, report, project, invocation)
    elif options.output:
        document = "".join(plain(line) + "\n" for line in lines)
    else:
        document = ""
    if options.output or options.format in ("text", "github"):
        stdout().show(lines)
    elif report.problems:
        stderr().show(lines)
    if not options.output:
        stdout().write(document)
        return
    try:
        write_output(options.output, document.encode())
    except OSError as fault:
        raise UsageError(f"cannot write {options.output}: {cause_of(fault)}", "check --output") from None


def _lines(report: Report, invocation: Invocation) -> Iterator[Line]:
    """Report for people: one line when all is well; otherwise the facts, then the next command."""
    findings = [result for result in report.results if result.verdict.outcome != "pass"]
    for result in findings:
        yield from finding_lines(result, report)
    yield from unchecked_lines(report, remedy=False)
    yield from problem_lines(report)
    if report.results or not report.problems:
        summary = wording.summary(report, invocation.lock_name)
        if any(result.verdict.outcome == "warn" for result in findings):
            summary += f"; {wording.STRICT_REMINDER}"
        yield done(summary) if summary.startswith("Verified") else [summary]
    yield from map(hint, next_steps(report, invocation))


def _check_output(output: Path | None, project: Project) -> None:
    def inputs() -> Iterator[Path]:
        """The configs last, since settings that do not parse keep them from being known."""
        yield from (project.lock_path, *project.settings_files, *project.named_configs)
        yield from (file.path for file in project.configs.files)

    if output and os.path.realpath(output) in map(os.path.realpath, inputs()):
        raise _WrongOutputError(f"--output would overwrite {output}", "name another file")
