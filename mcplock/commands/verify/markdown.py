"""Markdown for a pull request comment or a job summary."""

import re
from collections.abc import Iterator
from itertools import accumulate

from mcplock.core.escaping import markdown_code
from mcplock.core.result import Report, Result
from mcplock.report import wording
from mcplock.report.reasons import REASONS
from mcplock.report.wording import Invocation

# A comment holds 65,536 characters, and a job summary 1 MiB.
_ROOM = 50_000
# A field of a headline, but for those that hold only counts and words of our own.
_CHOSEN_TEXT = re.compile(r"\{(?!since|changes|widened|baseline)")


def verify_markdown(report: Report, invocation: Invocation) -> str:
    """Write the report. What a server or a config chose is in a code span, where it is no link, mention or markup."""
    findings = [result for result in report.results if result.verdict.outcome != "pass"]
    findings.sort(key=lambda result: -list(wording.LABELS).index(result.verdict.outcome))
    body = [f"- **error** {markdown_code(problem.message)}" for problem in report.problems]
    body += (line for result in findings for line in _finding(result, report))
    label = wording.LABELS[wording.unchecked_outcome(report)]
    for config in report.unchecked:
        body += ["", f"**{label}** {markdown_code(wording.unchecked_headline(config))}"]

    verdict = ("passed", "failed", "could not check", "blocked")[report.exit_code]
    warned = any(result.verdict.outcome == "warn" for result in findings)
    if (warned or report.unchecked) and not report.exit_code:
        verdict = "passed with warnings"
    summary = markdown_code(wording.summary(report, invocation.lock_name))
    lines = [f"### mcplock verify: {verdict}", "", summary, *_what_fits(body)]
    if warned:
        lines += ["", "`--strict` would fail the warnings."]
    for step in wording.next_steps(report, invocation):
        lines += ["", f"Next: {markdown_code(step.replace('`', ''))}"]
    return "\n".join(lines) + "\n"


def _what_fits(lines: list[str]) -> list[str]:
    for kept, size in enumerate(accumulate(len(line) + 1 for line in lines)):
        if size > _ROOM:
            notice = f"{len(lines) - kept:,} more lines do not fit here; run `mcplock verify` to see them."
            return [*lines[:kept], "", notice]
    return lines


def _finding(result: Result, report: Report) -> Iterator[str]:
    verdict, headline = result.verdict, wording.headline(result)
    if _CHOSEN_TEXT.search(REASONS[verdict.reason].headline) or result.unmet:
        headline = markdown_code(headline.replace("`", "'"))
    yield ""
    yield f"**{wording.LABELS[verdict.outcome]}** {markdown_code(wording.subject(result, report))} {headline}"
    if result.withheld:
        yield from ("", f"It was not read: {markdown_code(result.withheld.why.replace('`', chr(39)))}")
    if verdict.changes:
        yield from ("", "| Name | What changed | Widened |", "|---|---|---|")
    for change in wording.in_review_order(verdict.changes):
        widened = f"**{wording.widening_detail(change).replace('->', 'to')}**" if change.widened else ""
        yield f"| {markdown_code(wording.change_name(change))} | {wording.change_detail(change)} | {widened} |"
    for reason in wording.why_it_matters(verdict.changes):
        yield from ("", f"Why it matters: {reason}.")
