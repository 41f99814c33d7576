"""`verify`'s formats other than text. Loaded only when one is asked for."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

from mcplock.core.changes import NAMED_KINDS, Change
from mcplock.core.digests import bare, digest
from mcplock.core.errors import LockError, cause_of
from mcplock.core.escaping import json_text, markdown_code, visible
from mcplock.core.jsontext import JsonObject
from mcplock.core.result import Report, Result
from mcplock.core.version import __version__
from mcplock.project import Project
from mcplock.report import wording
from mcplock.report.json_report import json_report, unchecked_keys
from mcplock.report.reasons import REASONS, UNCHECKED_FILE, Rule
from mcplock.report.sandbox_text import grant_detail, sandbox_lines
from mcplock.report.steps import next_steps
from mcplock.report.terminal import plain, stderr
from mcplock.report.text import labelled
from mcplock.report.wording import Invocation
from mcplock.store.lockfile import LockLines
from mcplock.system.files import read_text
from mcplock.system.folders import repository_top

Level = Literal["warning", "error"]
RULES: dict[str, Rule] = {reason: row.rule for reason, row in REASONS.items() if row.rule}
RULES["unchecked"] = UNCHECKED_FILE
_SARIF_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
# A comment holds 65,536 characters, and a job summary 1 MiB.
_MARKDOWN_ROOM = 50_000
# A field of a headline, but for those that hold only counts and words of our own.
_CHOSEN_TEXT = re.compile(r"\{(?!since|changes|widened|baseline)")


class Places(NamedTuple):
    """The lock's path from the repository's top, its lines if it exists, and what gives that path for a config."""

    lock: str
    lock_lines: LockLines | None
    from_top: Callable[[str], str]

    def in_config(self, result: Result) -> tuple[str, int]:
        if not result.declarations:
            return self.lock, 1
        return self.from_top(result.declarations[0].source), result.declarations[0].line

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


def document_for(name: str, report: Report, project: Project, invocation: Invocation) -> str:
    if name == "json":
        return json_report(report, report.exit_code, **unchecked_keys(report))
    if name == "markdown":
        return _markdown(report, invocation)
    found = _annotations(report, _places(report, project))
    if name == "sarif":
        return _sarif(found, report)
    _add_to_job_summary(_markdown(report, invocation))
    return _workflow_commands(found)


def _places(report: Report, project: Project) -> Places:
    root = project.root.absolute()
    top = repository_top(root) or root

    def from_top(name: str | Path) -> str:
        path = root / name
        return (path.relative_to(top) if path.is_relative_to(top) else path).as_posix()

    try:
        lines = LockLines(read_text(project.lock_path, project.lock_name, LockError).text)
    except LockError:
        lines = None
    return Places(from_top(project.lock_path), lines, from_top)


def _add_to_job_summary(markdown: str) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "a", encoding="utf-8") as summary:
                summary.write(markdown)
        except OSError as fault:
            stderr().show([labelled("warning", "yellow", f"cannot write the job summary: {cause_of(fault)}")])


def _annotations(report: Report, places: Places) -> list[Annotation]:
    """List the annotations, the worst first: a runner shows only ten of a level."""
    found = [annotation for result in report.results for annotation in _of_result(result, report, places)]
    for problem in report.problems:
        message = f"{problem.message}; {problem.hint}" if problem.hint else problem.message
        if at := problem.place:
            found.append(Annotation("unreadable", "error", message, places.from_top(at.file), at.line, (at.file,)))
        else:
            found.append(Annotation("unreadable", "error", message, places.lock, 1, (problem.message,)))
    level: Level = "error" if report.unchecked_fail else "warning"
    for config in report.unchecked:
        message = f"{wording.unchecked_headline(config)}; {wording.UNCHECKED_REMEDY}"
        found.append(Annotation("unchecked", level, message, places.from_top(config.shown), 1, (config.shown,)))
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
    for regranted in verdict.grant_changes:
        rule = "widened" if regranted.widened else "changed"
        level = "error" if regranted.widened or result.expectation.strict else "warning"
        message, about = f"{name}: {regranted}: {grant_detail(regranted)}{reminder}", (result.server, str(regranted))
        yield Annotation(rule, level, message, *places.in_lock(result, "sandbox"), about)
    for change in verdict.changes:
        rule = "widened" if change.widened else "changed"
        level = "error" if change.widened or result.expectation.strict else "warning"
        where = places.in_lock(result, *variant, *_lock_keys(change))
        message = f"{name}: {_described(change)}{reminder}"
        yield Annotation(rule, level, message, *where, (result.server, *variant, change.kind, change.name))


def _lock_keys(change: Change) -> tuple[str, ...]:
    return (f"{change.kind}s", change.name) if change.kind in NAMED_KINDS else (change.kind,)


def _described(change: Change) -> str:
    what = f"{change.kind} {change.name}" if change.kind in NAMED_KINDS else change.kind
    detail = wording.change_detail(change)
    text = f"{what} changed: {detail}" if change.fields else f"{what} {detail}"
    if change.widened:
        text += f"; widened: {wording.widening_detail(change)} ({'; '.join(wording.why_it_matters([change]))})"
    return text


def _workflow_commands(annotations: Iterable[Annotation]) -> str:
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


def _sarif(found: list[Annotation], report: Report) -> str:
    rules = [
        {
            "id": f"mcplock/{name}",
            "shortDescription": {"text": rule.title},
            "fullDescription": {"text": rule.description},
            "help": {"text": rule.help},
        }
        for name, rule in sorted(RULES.items(), key=lambda pair: pair[1].number)
    ]
    notes = [{"level": "note", "message": _sarif_message(text)} for text in wording.left_out(report)]
    notes += [{"level": "error", "message": _sarif_message(one.message)} for one in found if one.rule == "unreadable"]
    # If nothing was judged, GitHub takes no alerts from the run, and closes none.
    ran, exit_code = bool(report.results or report.unchecked or not report.problems), report.exit_code
    run = {
        "tool": {"driver": {"name": "mcplock", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": ran, "exitCode": exit_code, "toolExecutionNotifications": notes}],
        "results": list(map(_sarif_result, found)),
    }
    return json_text({"$schema": _SARIF_SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _sarif_message(text: str) -> JsonObject:
    """Even in plain text, brackets make a link and braces a placeholder; some viewers also render HTML."""
    return {"text": re.sub(r"[\[\]{}<]", lambda found: f"\\x{ord(found[0]):02x}", visible(text))}


def _sarif_result(annotation: Annotation) -> JsonObject:
    """`primaryLocationLineHash` is left to `upload-sarif`, which calculates it and warns of any other value."""
    about = bare(digest([annotation.rule, *map(visible, annotation.about)]))
    place = {
        "artifactLocation": {"uri": quote(annotation.file, errors="replace")},
        "region": {"startLine": annotation.line},
    }
    return {
        "ruleId": f"mcplock/{annotation.rule}",
        "ruleIndex": RULES[annotation.rule].number,
        "level": annotation.level,
        "message": _sarif_message(annotation.message),
        "locations": [{"physicalLocation": place}],
        "partialFingerprints": {"mcplock/v1": about},
    }


def _markdown(report: Report, invocation: Invocation) -> str:
    """Write a comment or a job summary. What a server or config chose is in a code span, so it is no link or markup."""
    findings = [result for result in report.results if result.verdict.outcome != "pass"]
    findings.sort(key=lambda result: -list(wording.LABELS).index(result.verdict.outcome))
    body = [f"- **error** {markdown_code(problem.message)}" for problem in report.problems]
    body += (line for result in findings for line in _markdown_finding(result, report))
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
    for step in next_steps(report, invocation):
        lines += ["", f"Next: {markdown_code(step.replace('`', ''))}"]
    return "\n".join(lines) + "\n"


def _what_fits(lines: list[str]) -> list[str]:
    for kept, size in enumerate(accumulate(len(line) + 1 for line in lines)):
        if size > _MARKDOWN_ROOM:
            notice = f"{len(lines) - kept:,} more lines do not fit here; run `mcplock verify` to see them."
            return [*lines[:kept], "", notice]
    return lines


def _markdown_finding(result: Result, report: Report) -> Iterator[str]:
    verdict, headline = result.verdict, wording.headline(result)
    if _CHOSEN_TEXT.search(REASONS[verdict.reason].headline) or result.unmet:
        headline = markdown_code(headline.replace("`", "'"))
    yield ""
    yield f"**{wording.LABELS[verdict.outcome]}** {markdown_code(wording.subject(result, report))} {headline}"
    if result.withheld:
        yield from ("", f"It was not read: {markdown_code(result.withheld.why.replace('`', chr(39)))}")
    for line in sandbox_lines(result):
        yield from ("", markdown_code(plain(line).strip()))
    if verdict.changes:
        yield from ("", "| Name | What changed | Widened |", "|---|---|---|")
    for change in wording.in_review_order(verdict.changes):
        detail = wording.change_detail(change)
        if change.kind == "skill" and change.fields:  # The server names its files.
            detail = markdown_code(detail)
        widened = f"**{wording.widening_detail(change).replace('->', 'to')}**" if change.widened else ""
        yield f"| {markdown_code(wording.change_name(change))} | {detail} | {widened} |"
    for reason in wording.why_it_matters(verdict.changes):
        yield from ("", f"Why it matters: {reason}.")
