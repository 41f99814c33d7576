"""`verify` for people: one line when all is well; otherwise the facts, then the next command."""

import re
from collections.abc import Iterator, Sequence

from mcplock.core.changes import Change
from mcplock.core.errors import McplockError, ServerError
from mcplock.core.masking import Secrets, masked_url
from mcplock.core.release import ReleaseError
from mcplock.core.result import Report, Result
from mcplock.core.verdict import Outcome
from mcplock.report import wording
from mcplock.report.terminal import Line, Styled
from mcplock.report.wording import Invocation

COLOURS: dict[Outcome, str] = {"pass": "green", "warn": "yellow", "fail": "red", "error": "red", "block": "red"}
MARKS = {"added": Styled("+", "green"), "removed": Styled("-", "red"), "modified": Styled("~", "yellow")}

_LONGEST_QUOTE = 400
_WIDEST_COLUMN = 32
_MOST_FILES = 20


def labelled(label: str, colour: str, text: str) -> Line:
    return [Styled(f"{label}:", f"bold {colour}"), " ", text]


def hint(text: str) -> Line:
    return labelled("hint", "cyan", text)


def done(text: str, colour: str = "green") -> Line:
    """A line that opens with what was done."""
    verb, _, rest = text.partition(" ")
    return [Styled(verb, f"bold {colour}"), " ", rest]


def error_lines(error: McplockError) -> Iterator[Line]:
    yield labelled("error", "red", error.message)
    if error.hint:
        yield hint(error.hint)


def mark(change: Change) -> Styled:
    return Styled("!", "bold red") if change.widened else MARKS[change.change]


def change_lines(changes: Sequence[Change]) -> Iterator[Line]:
    width = min(max((len(wording.change_name(change)) for change in changes), default=0), _WIDEST_COLUMN)
    for change in wording.in_review_order(changes):
        name = wording.change_name(change)
        detail = Styled(wording.change_detail(change), "yellow" if change.arrives_unprompted else "")
        yield ["  ", mark(change), " ", Styled(name, "bold"), " " * max(width - len(name), 0), "  ", detail]
        if change.widened:
            yield ["      ", Styled("widened:", "red"), " ", wording.widening_detail(change)]
    yield from why_lines(changes)


def why_lines(changes: Sequence[Change]) -> Iterator[Line]:
    for reason in wording.why_it_matters(changes):
        yield ["  ", Styled("why:", "bold"), " ", reason]


def heading(result: Result, report: Report) -> Line:
    outcome = result.verdict.outcome
    return labelled(
        wording.LABELS[outcome], COLOURS[outcome], f"{wording.subject(result, report)} {wording.headline(result)}"
    )


def finding_lines(result: Result, report: Report) -> Iterator[Line]:
    verdict = result.verdict
    yield heading(result, report)
    if verdict.reason == "unpinned" and result.surface:
        yield ["  ", Styled(result.surface.digest, "dim")]
    yield from ([f"  it also {each.message}"] for each in result.unmet if each.reason != verdict.reason)
    yield from ([f"  it also {each.lack}"] for each in result.gaps[1:])
    if result.withheld:
        yield [f"  it was not read: {result.withheld.why}"]
    yield from change_lines(verdict.changes)
    if verdict.new_launch and verdict.changes:
        yield ["  its launch is not in the lock either: the command, arguments, URL or variables changed"]
    if result.error and (advice := result.error.hint_for(result.server)):
        yield ["  ", *hint(advice)]


def problem_lines(report: Report) -> Iterator[Line]:
    for problem in report.problems:
        yield from error_lines(problem)


def unchecked_lines(report: Report, *, remedy: bool = True) -> Iterator[Line]:
    outcome: Outcome = "fail" if report.unchecked_fail else "warn"
    for config in report.unchecked[:_MOST_FILES]:
        yield labelled(
            wording.LABELS[outcome], COLOURS[outcome], f"{config.shown} {wording.unchecked_headline(config)}"
        )
    if (more := len(report.unchecked) - _MOST_FILES) > 0:
        yield [f"  and {wording.count(more, 'more file')}, which `--format json` lists"]
    if report.unchecked and remedy:
        yield hint(wording.UNCHECKED_REMEDY)


def verify_lines(report: Report, invocation: Invocation) -> Iterator[Line]:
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
    yield from map(hint, wording.next_steps(report, invocation))


def guard_lines(report: Report, review_command: str) -> Iterator[Line]:
    """A guard shares stderr with its server, so it signs what it says, and says nothing while all is well."""
    lines: list[Line] = []
    for result in report.results:
        if result.verdict.outcome != "pass":
            lines += finding_lines(result, report)
            reminder = f"{wording.STRICT_REMINDER}; " * (
                result.verdict.outcome == "warn" and result.verdict.reason != "missing-tools"
            )
            lines += [hint(f"{reminder}review with `{review_command}`")] if result.reading else []
    for line in (*lines, *diagnostic_lines(report)):
        yield ["mcplock: ", *line]


def quoted_lines(error: ServerError, secrets: Secrets) -> Iterator[Line]:
    for quote in error.quoted:
        if isinstance(error, ReleaseError):  # A registry's address may hold a token, and comes from no config.
            quote = re.sub(r"""https?://[^\s`'"()]+""", lambda url: masked_url(url[0]), quote)
        yield [Styled("  | ", "dim"), secrets.mask_all(quote)[:_LONGEST_QUOTE]]


def diagnostic_lines(report: Report) -> Iterator[Line]:
    """For stderr alone: a failed server's own words may hold anything."""
    for result in report.results:
        for note in result.notes:
            yield labelled("note", "cyan", f"{result.server}: {result.secrets.mask(note)}")
        if isinstance(result.error, ServerError) and result.error.quoted:
            speaker = (
                f"the package manager of {result.server}" if isinstance(result.error, ReleaseError) else result.server
            )
            yield labelled("note", "cyan", f"{speaker} said:")
            yield from quoted_lines(result.error, result.secrets)
        if result.withheld and result.withheld.quoted:
            yield labelled("note", "cyan", f"{result.server} said:")
            yield from quoted_lines(ServerError(result.withheld.why, quoted=result.withheld.quoted), result.secrets)
    for warning in report.warnings:
        yield labelled("warning", "yellow", warning)
