import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

from mcplock.commands.common import ConsentOptions, invocation_of, project_of, show_diagnostics, survey_options
from mcplock.commands.diff.edits import Item, Review
from mcplock.commands.diff.reviews import pin_commands_of_seen, reviews_of
from mcplock.commands.diff.text import diff_lines
from mcplock.commands.options import option, options, switch
from mcplock.commands.pin_hints import pin_command_lines, pin_hint_lines
from mcplock.commands.prose import Layout
from mcplock.commands.release_options import ResolveOptions, release_flags, releases_of
from mcplock.core.errors import UsageError
from mcplock.core.jsontext import JsonObject
from mcplock.core.result import Report
from mcplock.project import Project
from mcplock.report.json_report import json_report
from mcplock.report.terminal import Line, plain, stdout
from mcplock.report.text import hint
from mcplock.report.wording import ways_to_read
from mcplock.survey.options import Purpose, SurveyOptions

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
    _check_usage(options)
    project, survey = project_of(options), survey_options(options, Purpose.DIFF)
    survey = survey._replace(offline=options.offline, keep_texts=True, releases=releases_of(options, survey.releases))
    report, reviews = reviews_of(
        project, survey, options.base, options.audit_log, run_base=options.run_base, seen=options.seen
    )
    show_diagnostics(report)

    differs = any(review.result.verdict.outcome != "pass" for review in reviews)
    code = report.error_code or int(options.exit_code and differs)
    if options.format == "json":
        shown = replace(report, results=tuple(review.result for review in reviews))
        more = [_review_keys(review, stat=options.stat) for review in reviews]
        stdout().write(json_report(shown, code, more, token=report.token))
    elif options.format == "markdown":
        stdout().write(_markdown(_lines(project, survey, report, reviews, options)))
    else:
        stdout().show(_lines(project, survey, report, reviews, options))
    return code


def _check_usage(options: Options) -> None:
    if options.offline and (options.run_base or not (options.base or options.seen)):
        message = "--offline goes with --base or --seen, and not with --run-base"
        raise UsageError(message, "write `mcplock diff --base REF --offline`")
    if (flags := release_flags(options)) and (options.seen or options.offline):
        raise UsageError(f"{flags[0]} reads the server now", "leave out --seen and --offline")


def _lines(
    project: Project, survey: SurveyOptions, report: Report, reviews: list[Review], options: Options
) -> list[Line]:
    """Show the reviews, and end with the commands that approve them."""
    layout = Layout(stdout().width if options.format == "text" else _MARKDOWN_WIDTH, options.all)
    nothing = "No changes" if reviews else "No MCP servers are configured here"
    if options.base:
        nothing = f"No changes since {options.base}"
    invocation = invocation_of(options, project)
    invocation = invocation._replace(flags=[*invocation.flags, *release_flags(options)])
    if options.seen:
        commands, more = pin_commands_of_seen(project, survey, report)
        reviews, approve = [*reviews, *more], pin_command_lines(commands, invocation)
    else:
        approve = pin_hint_lines(report, invocation, named=bool(options.ids))
    lines = list(diff_lines(reviews, report, layout, stat=options.stat, nothing=nothing))
    if any(review.wanted for review in reviews) and not (options.run_base or options.stat):
        lines.append(hint("`--base REF --run-base` gets the old text by starting the server as REF configured it"))
    again = ["--seen"] if options.seen else []
    lines += map(hint, ways_to_read((review.result for review in reviews), invocation, "diff", *again))
    return lines + approve


def _markdown(lines: Iterable[Line]) -> str:
    """Put the lines in a code block, behind a fence longer than any that a server could write in them."""
    body = "".join(plain(line) + "\n" for line in lines)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
    return f"### mcplock diff\n\n{fence}text\n{body}{fence}\n"


def _review_keys(review: Review, *, stat: bool) -> JsonObject:
    def listed(items: Sequence[Item]) -> list[JsonObject]:
        return [
            change.as_json() | ({} if stat else {"edits": [edit.as_json() for edit in edits]})
            for change, edits in items
        ]

    return {
        "changed": listed(review.items),
        "scope": review.scope or None,
        "sinceFirstUse": listed(review.since_first_use),
        "releaseChange": review.release and review.release.as_json(),
    }
