"""A report as annotations, each at a line of a file: what the GitHub and SARIF formats are made of."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from mcplock.core.changes import Change
from mcplock.core.escaping import visible
from mcplock.core.result import Report, Result
from mcplock.report import wording
from mcplock.report.reasons import REASONS, UNCHECKED_FILE, Rule
from mcplock.store.lockfile import LockLines

Level = Literal["warning", "error"]
RULES: dict[str, Rule] = {reason: row.rule for reason, row in REASONS.items() if row.rule}
RULES["unchecked"] = UNCHECKED_FILE


class Places(NamedTuple):
    """The lock's path from the repository's top, its lines if it exists, and the same path for each config."""

    lock: str
    lock_lines: LockLines | None
    configs: Mapping[str, str]

    def in_config(self, result: Result) -> tuple[str, int]:
        if not result.declarations:
            return self.lock, 1
        return self.configs[result.declarations[0].source], result.declarations[0].line

    def in_lock(self, result: Result, *keys: str) -> tuple[str, int]:
        if self.lock_lines and result.expectation.pin:
            return self.lock, self.lock_lines.of(("servers", result.server, *keys))
        return self.in_config(result)


class Annotation(NamedTuple):
    rule: str
    level: Level
    message: str
    file: str
    line: int
    # What it is about, whichever line that is on.
    about: tuple[str, ...]


def annotations_of(report: Report, places: Places) -> list[Annotation]:
    """List the annotations, the worst first: a runner shows only ten of a level."""
    found = [annotation for result in report.results for annotation in _of_result(result, report, places)]
    for problem in report.problems:
        message = f"{problem.message}; {problem.hint}" if problem.hint else problem.message
        if at := problem.place:
            found.append(Annotation("unreadable", "error", message, places.configs[at.file], at.line, (at.file,)))
        else:
            found.append(Annotation("unreadable", "error", message, places.lock, 1, (problem.message,)))
    level: Level = "error" if report.unchecked_fail else "warning"
    for config in report.unchecked:
        message = f"{wording.unchecked_headline(config)}; {wording.UNCHECKED_REMEDY}"
        found.append(Annotation("unchecked", level, message, places.configs[config.shown], 1, (config.shown,)))
    return sorted(found, key=lambda each: (each.rule not in ("widened", "denied"), each.level != "error"))


def _of_result(result: Result, report: Report, places: Places) -> Iterator[Annotation]:
    verdict, name = result.verdict, wording.subject(result, report)
    if verdict.outcome == "pass":
        return
    reminder = wording.strict_reminder(result)
    variant = ("variants", verdict.variant.name) if verdict.variant and verdict.variant.name else ()
    if verdict.reason not in ("changed", "widened"):
        is_of_entry = verdict.reason in ("unconfigured", "unsigned")
        where = places.in_lock(result, *variant) if is_of_entry else places.in_config(result)
        level: Level = "warning" if verdict.outcome == "warn" else "error"
        message = f"{name} {wording.headline(result)}{reminder}"
        yield Annotation(verdict.reason, level, message, *where, (result.server,))
    for change in verdict.changes:
        rule = "widened" if change.widened else "changed"
        level = "error" if change.widened or result.expectation.strict else "warning"
        where = places.in_lock(result, *variant, *_lock_keys(change))
        about = (result.server, *variant, change.kind, change.name)
        yield Annotation(rule, level, f"{name}: {_described(change)}{reminder}", *where, about)


def _lock_keys(change: Change) -> tuple[str, ...]:
    return (f"{change.kind}s", change.name) if change.kind in ("tool", "prompt") else (change.kind,)


def _described(change: Change) -> str:
    what = f"{change.kind} {change.name}" if change.kind in ("tool", "prompt") else change.kind
    detail = wording.change_detail(change)
    text = f"{what} changed: {detail}" if change.fields else f"{what} {detail}"
    if change.widened:
        text += f"; widened: {wording.widening_detail(change)} ({'; '.join(wording.why_it_matters([change]))})"
    return text


def workflow_commands(annotations: Iterable[Annotation]) -> str:
    """Write `--format github`: the commands from which a runner makes annotations."""
    return "".join(
        f"::{level} file={_property(file)},line={line},title={_property(f'mcplock: {RULES[rule].title}')}"
        f"::{_data(message)}\n"
        for rule, level, message, file, line, _ in annotations
    )


def _data(text: str) -> str:
    """Escape a message. `visible` leaves no line break to encode."""
    return visible(text).replace("%", "%25").replace("::", ":\\x3a")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
