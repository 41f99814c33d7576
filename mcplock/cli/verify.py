from dataclasses import replace
from typing import Literal

from mcplock.check import logged, with_baselines
from mcplock.cli.common import invocation_of, project_of, request_of, show_diagnostics
from mcplock.cli.options import ReadOptions, option, options, switch
from mcplock.report.json_report import json_report
from mcplock.report.terminal import stdout
from mcplock.report.text import verify_lines
from mcplock.survey import survey


@options
class Options(ReadOptions):
    strict: bool = switch("--strict", "Fail on any change and on any unpinned server. Use this in CI.")
    offline: bool = switch("--offline", "Start nothing: check the lock against the configs and policy.")
    format: Literal["text", "json"] = option("--format", "The report's format.", default="text")


def run(options: Options) -> int:
    """Check that the servers still offer what the lock pins.

    Example: mcplock verify --strict
    """
    project = project_of(options, strict=options.strict)
    report = survey(project, replace(request_of(options), offline=options.offline))
    report = logged(with_baselines(project, report), "verify", options.audit_log)
    show_diagnostics(report)
    if options.format == "json":
        stdout().write(json_report(report, report.exit_code))
    else:
        stdout().show(verify_lines(report, invocation_of(options, project)))
    return report.exit_code
