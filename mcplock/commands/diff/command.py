from dataclasses import replace
from typing import Literal

from mcplock.commands.common import invocation_of, project_of, show_diagnostics, survey_options
from mcplock.commands.consent import ConsentOptions, consent_of
from mcplock.commands.diff.reviews import DiffOptions, approvals_of_seen, reviews_of
from mcplock.commands.diff.text import diff_lines
from mcplock.commands.options import option, options, switch
from mcplock.commands.pin_hints import approval_lines, pin_hint_lines
from mcplock.commands.release_options import ResolveOptions, release_flags, releases_of
from mcplock.core.errors import UsageError
from mcplock.core.result import Report
from mcplock.report.json_report import json_report, review_keys
from mcplock.report.markdown import fenced
from mcplock.report.prose import Layout
from mcplock.report.terminal import stdout
from mcplock.report.text import hint
from mcplock.report.wording import ways_to_read

_MARKDOWN_WIDTH = 100


@options
class Options(ResolveOptions, ConsentOptions):
    stat: bool = switch("--stat", "Name what changed, without the text.")
    all: bool = switch("--all", "Fold nothing and cut nothing.")
    exit_code: bool = switch("--exit-code", "Exit 1 if anything changed.")
    base: str | None = option("--base", "Compare this git revision's lock with the working one.", "REF")
    run_base: bool = switch("--run-base", "Get missing old text by starting the servers as the base configured them.")
    offline: bool = switch("--offline", "With --base or --seen: start nothing, and use only stored text.")
    seen: bool = switch("--seen", "Review what a guard last saw.")
    format: Literal["text", "json", "markdown"] = option("--format", "The report's format.", default="text")


def run(options: Options) -> int:
    """Show what changed since the servers were pinned, word by word.

    Example: mcplock diff --base main --run-base
    """
    if options.offline and (options.run_base or not (options.base or options.seen)):
        raise UsageError(
            "--offline goes with --base or --seen, and not with --run-base", "write `mcplock diff --base REF --offline`"
        )
    flags = release_flags(options)
    if flags and (options.seen or options.offline):
        raise UsageError(f"{flags[0]} reads the server now", "leave out --seen and --offline")
    project, request = project_of(options), survey_options(options)
    releases = releases_of(options, request.releases)
    request = replace(request, offline=options.offline, keep_texts=True, follow_renames=True, releases=releases)
    request = replace(request, consent=consent_of(options), for_review=True)
    report, reviews = reviews_of(
        project, request, DiffOptions(options.base, options.run_base, options.seen, options.audit_log)
    )
    show_diagnostics(report)

    differs = any(review.result.verdict.outcome != "pass" for review in reviews)
    code = report.error_code or int(options.exit_code and differs)
    if options.format == "json":
        shown = replace(report, results=tuple(review.result for review in reviews))
        stdout().write(
            json_report(shown, code, [review_keys(review, stat=options.stat) for review in reviews], token=report.token)
        )
        return code
    layout = Layout(stdout().width if options.format == "text" else _MARKDOWN_WIDTH, options.all)
    nothing = (
        f"No changes since {options.base}"
        if options.base
        else "No changes"
        if reviews
        else "No MCP servers are configured here"
    )
    invocation = invocation_of(options, project)
    invocation = invocation._replace(flags=[*invocation.flags, *flags])
    if options.seen:
        approvals, more = approvals_of_seen(project, request, report)
        reviews, approve = [*reviews, *more], approval_lines(approvals, invocation)
    else:
        approve = pin_hint_lines(report, invocation, named=bool(options.ids))
    lines = list(diff_lines(reviews, report, layout, stat=options.stat, nothing=nothing))
    if any(review.wanted for review in reviews) and not (options.run_base or options.stat):
        lines.append(hint("`--base REF --run-base` gets the old text by starting the server as REF configured it"))
    unread = Report(tuple(review.result for review in reviews))
    lines += [*map(hint, ways_to_read(unread, invocation, "diff", *["--seen"] * options.seen)), *approve]
    if options.format == "markdown":
        stdout().write(fenced("mcplock diff", lines))
    else:
        stdout().show(lines)
    return code
