"""The lines that commands and the guard share: findings, changes, tables and hints."""

import math
import re
from collections.abc import Container, Iterable, Iterator, Sequence

from mcplock.core.changes import Change
from mcplock.core.errors import McplockError, ServerError
from mcplock.core.masking import Secrets, masked_url
from mcplock.core.release import ReleaseError
from mcplock.core.result import Report, Result
from mcplock.core.verdict import Outcome
from mcplock.report import wording
from mcplock.report.sandbox_text import refusal_lines, sandbox_lines
from mcplock.report.terminal import Line, Styled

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
    """Make a line that opens with what was done."""
    verb, _, rest = text.partition(" ")
    return [Styled(verb, f"bold {colour}"), " ", rest]


def error_lines(error: McplockError) -> Iterator[Line]:
    yield labelled("error", "red", error.message)
    if error.hint:
        yield hint(error.hint)


def column_width(cells: Iterable[str], widest: int) -> int:
    return min(max(map(len, cells), default=0), widest)


def lined_up(
    heading: Sequence[str], rows: Iterable[Sequence[str]], widest: float = math.inf, dim: Container[int] = ()
) -> Iterator[Line]:
    """Make a table, with the rows that `dim` numbers dimmed. A cell over `widest` moves its row along, uncut."""
    cells = [heading, *rows]
    widths = [max(len(cell) for cell in column if len(cell) <= widest) for column in zip(*cells, strict=True)]
    top, *others = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    yield [Styled(top, "bold")]
    for number, text in enumerate(others):
        yield [Styled(text, "dim" if number in dim else "")]


def mark(change: Change) -> Styled:
    return Styled("!", "bold red") if change.widened else MARKS[change.change]


def change_lines(changes: Sequence[Change]) -> Iterator[Line]:
    width = column_width(map(wording.change_name, changes), _WIDEST_COLUMN)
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


def outcome_line(outcome: Outcome, text: str) -> Line:
    return labelled(wording.LABELS[outcome], COLOURS[outcome], text)


def finding_lines(result: Result, report: Report) -> Iterator[Line]:
    verdict = result.verdict
    yield outcome_line(verdict.outcome, f"{wording.subject(result, report)} {wording.headline(result)}")
    if verdict.reason == "unpinned" and result.surface:
        yield ["  ", Styled(result.surface.digest, "dim")]
    yield from ([f"  it also {each.message}"] for each in result.unmet if each.reason != verdict.reason)
    yield from ([f"  it also {each.lack}"] for each in result.gaps[1:])
    if result.withheld:
        yield [f"  it was not read: {result.withheld.why}"]
    yield from sandbox_lines(result)
    yield from change_lines(verdict.changes)
    if verdict.new_launch and verdict.changes:
        yield ["  its launch is not in the lock either: the command, arguments, URL or variables changed"]
    if result.error and (advice := result.error.hint_for(result.server)):
        yield ["  ", *hint(advice)]


def problem_lines(report: Report) -> Iterator[Line]:
    for problem in report.problems:
        yield from error_lines(problem)


def unchecked_lines(report: Report, *, remedy: bool = True) -> Iterator[Line]:
    for config in report.unchecked[:_MOST_FILES]:
        yield outcome_line(wording.unchecked_outcome(report), wording.unchecked_headline(config))
    if (more := len(report.unchecked) - _MOST_FILES) > 0:
        yield [f"  and {wording.count(more, 'more file')}, which `--format json` lists"]
    if report.unchecked and remedy:
        yield hint(wording.UNCHECKED_REMEDY)


def guard_lines(report: Report, review_command: str) -> Iterator[Line]:
    """Report for a guard, which shares stderr with its server: each line is signed, and all being well has none."""
    lines: list[Line] = []
    for result in report.results:
        if result.verdict.outcome == "pass":
            continue
        lines += finding_lines(result, report)
        would_fail = result.verdict.outcome == "warn" and result.verdict.reason != "missing-tools"
        reminder = f"{wording.STRICT_REMINDER}; " if would_fail else ""
        if result.reading:
            lines.append(hint(f"{reminder}review with `{review_command}`"))
    for line in (*lines, *diagnostic_lines(report)):
        yield ["mcplock: ", *line]


def quoted_lines(error: ServerError, secrets: Secrets) -> Iterator[Line]:
    for quote in error.quoted:
        if isinstance(error, ReleaseError):  # A registry's address may hold a token, and comes from no config.
            quote = re.sub(r"""https?://[^\s`'"()]+""", lambda url: masked_url(url[0]), quote)
        yield [Styled("  | ", "dim"), secrets.mask_all(quote)[:_LONGEST_QUOTE]]


def diagnostic_lines(report: Report) -> Iterator[Line]:
    """Give the notes and warnings. They are for stderr alone: a failed server's own words may hold anything."""
    for result in report.results:
        for note in result.notes:
            yield labelled("note", "cyan", f"{result.server}: {result.secrets.mask(note)}")
        if result.refusals and result.is_approved and not result.error:  # Otherwise they stand with its finding.
            yield labelled("note", "cyan", f"{result.server} was refused something by its sandbox:")
            yield from refusal_lines(result.refusals)
        if isinstance(result.error, ServerError) and result.error.quoted:
            whose = "the package manager of " if isinstance(result.error, ReleaseError) else ""
            yield labelled("note", "cyan", f"{whose}{result.server} said:")
            yield from quoted_lines(result.error, result.secrets)
        if result.withheld and result.withheld.quoted:
            yield labelled("note", "cyan", f"{result.server} said:")
            yield from quoted_lines(ServerError(result.withheld.why, quoted=result.withheld.quoted), result.secrets)
    for warning in report.warnings:
        yield labelled("warning", "yellow", warning)
