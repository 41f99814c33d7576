import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from mcplock.admission.recording import record
from mcplock.commands.common import invocation_of, project_of, show_diagnostics, survey_options
from mcplock.commands.consent import YesOptions, consent_of
from mcplock.commands.options import ReadOptions, option, options, switch
from mcplock.core.errors import McplockError, UsageError, cause_of
from mcplock.core.result import Report
from mcplock.project import Project
from mcplock.report.terminal import plain, stderr, stdout
from mcplock.report.text import verify_lines
from mcplock.store.lockfile import LOCK_NAME
from mcplock.survey.live import survey_with_unchecked
from mcplock.system.files import is_present, write_output


@options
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
        request = replace(survey_options(options), offline=options.offline, consent=consent_of(options), enforces=True)
        report = record(project, survey_with_unchecked(project, request), "verify", options.audit_log)
        # Whoever names the configs or the servers has chosen what is checked.
        chosen = options.ids or options.config or project.chooses_configs
        must_check = project.policy.strict_by_default or any(each.require for each in project.policy.layers)
        report = replace(report, unchecked_fail=must_check and not chosen)
    except McplockError as problem:
        if isinstance(problem, _WrongOutputError) or (options.format == "text" and not options.output):
            raise
        report = Report(problems=(problem,))  # Whatever reads the report must get one, and not an earlier one.
    if options.lock and not is_present(project.lock_path):
        report = replace(report, warnings=(*report.warnings, f"there is no lock at {options.lock}"))
    show_diagnostics(report)

    invocation = invocation_of(options, project)
    lines = list(verify_lines(report, invocation))
    if options.format == "text" and not options.output:
        stdout().show(lines)
        return report.exit_code
    if options.format == "text":
        document = "".join(plain(line) + "\n" for line in lines)
    else:
        from mcplock.commands.verify.formats import document_for

        document = document_for(options.format, report, project, invocation)
    if options.output or options.format == "github":
        stdout().show(lines)
    elif report.problems:
        stderr().show(lines)
    if options.output:
        try:
            write_output(options.output, document.encode())
        except OSError as fault:
            raise UsageError(f"cannot write {options.output}: {cause_of(fault)}", "check --output") from None
    else:
        stdout().write(document)
    return report.exit_code


def _check_output(output: Path | None, project: Project) -> None:
    def inputs() -> Iterator[Path]:
        """The configs last, since settings that do not parse keep them from being known."""
        yield from (project.lock_path, *project.settings_files, *project.named_configs)
        yield from (file.path for file in project.configs.files)

    if output and os.path.realpath(output) in map(os.path.realpath, inputs()):
        raise _WrongOutputError(f"--output would overwrite {output}", "name another file")
