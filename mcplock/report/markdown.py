"""Markdown for a pull request comment or a job summary."""

import re
from collections.abc import Iterable, Iterator

from mcplock.core.escaping import markdown_code
from mcplock.core.result import Report, Result
from mcplock.report import wording
from mcplock.report.terminal import Line, plain
from mcplock.report.wording import Invocation

# A comment holds 65,536 characters, and a job summary 1 MiB.
_ROOM = 50_000


def fenced(title: str, lines: Iterable[Line]) -> str:
    """Server text goes in a code block, behind a fence longer than any that it could write."""
    body = "".join(plain(line) + "\n" for line in lines)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
    return f"### {title}\n\n{fence}text\n{body}{fence}\n"


def verify_markdown(report: Report, invocation: Invocation) -> str:
    """Whatever a server or a config chose is in a code span, where it can be no link, mention or markup."""
    findings = [result for result in report.results if result.verdict.outcome != "pass"]
    findings.sort(key=lambda result: -list(wording.LABELS).index(result.verdict.outcome))
    body = [f"- **error** {markdown_code(problem.message)}" for problem in report.problems]
    body += (line for result in findings for line in _finding(result, report))
    label = wording.LABELS["fail" if report.unchecked_fail else "warn"]
    for config in report.unchecked:
        body += ["", f"**{label}** {markdown_code(f'{config.shown} {wording.unchecked_headline(config)}')}"]
    kept: list[str] = []
    size = 0
    for line in body:
        size += len(line) + 1
        if size > _ROOM:
            kept += ["", f"{len(body) - len(kept):,} more lines do not fit here; run `mcplock verify` to see them."]
            break
        kept.append(line)

    verdict = ("passed", "failed", "could not check", "blocked")[report.exit_code]
    warned = any(result.verdict.outcome == "warn" for result in findings)
    verdict = "passed with warnings" if (warned or report.unchecked) and not report.exit_code else verdict
    lines = [f"### mcplock verify: {verdict}", ""]
    lines += [markdown_code(wording.summary(report, invocation.lock_name)), *kept]
    lines += ["", "`--strict` would fail the warnings."] if warned else []
    for step in wording.next_steps(report, invocation):
        lines += ["", f"Next: {markdown_code(step.replace('`', ''))}"]
    return "\n".join(lines) + "\n"


def _finding(result: Result, report: Report) -> Iterator[str]:
    verdict, headline = result.verdict, wording.headline(result)
    if verdict.reason in ("unreadable", "denied") or result.unmet or result.gaps:
        headline = markdown_code(headline.replace("`", "'"))
    yield from (
        "",
        f"**{wording.LABELS[verdict.outcome]}** {markdown_code(wording.subject(result, report))} {headline}",
    )
    if result.withheld:
        yield from ("", f"It was not read: {markdown_code(result.withheld.why.replace('`', chr(39)))}")
    if verdict.changes:
        yield from ("", "| Name | What changed | Widened |", "|---|---|---|")
    for change in wording.in_review_order(verdict.changes):
        widened = f"**{wording.widening_detail(change).replace('->', 'to')}**" if change.widened else ""
        yield f"| {markdown_code(wording.change_name(change))} | {wording.change_detail(change)} | {widened} |"
    for reason in wording.why_it_matters(verdict.changes):
        yield from ("", f"Why it matters: {reason}.")
