"""`trust`: a row a server, then what an approver should know about each."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mcplock.admission.recording import record
from mcplock.commands.airlock.held import open_requests
from mcplock.commands.airlock.text import fault_lines, held_summaries, request_summary
from mcplock.commands.common import ConsentOptions, invocation_of, project_of, show_diagnostics, survey_options
from mcplock.commands.options import FormatOptions, ReadOptions, switch
from mcplock.commands.pin_hints import pin_hint_lines
from mcplock.commands.prose import Layout, whole_lines
from mcplock.commands.release_text import dependency_counts, launch_facts, scripts_summary, tree_summary
from mcplock.commands.trust.rows import TrustRow, one_for_each_launch, trust_rows
from mcplock.core.digests import bare
from mcplock.core.escaping import visible
from mcplock.core.launch import Declaration
from mcplock.core.release_changes import release_change
from mcplock.core.result import Report, Result
from mcplock.core.skills import unshown_file
from mcplock.core.surface import FIELDS, Surface
from mcplock.report import wording
from mcplock.report.json_report import json_report, unchecked_keys
from mcplock.report.reasons import REASONS
from mcplock.report.sandbox_text import grant_lines, trial_lines
from mcplock.report.steps import WRAPPING_EFFECTS, remedies, ways_to_read
from mcplock.report.terminal import Line, Styled, stderr, stdout, wrapped
from mcplock.report.text import COLOURS, column_width, hint, problem_lines, unchecked_lines
from mcplock.report.wording import Invocation
from mcplock.survey.live import survey_with_unchecked
from mcplock.survey.options import Purpose
from mcplock.survey.seen import keep_trials

_COLUMNS = ("server", "transport", "policy", "egress", "read/exec", "surface", "pin")


class Options(ReadOptions, FormatOptions, ConsentOptions):
    text: bool = switch("--text", "Print everything that the model would read.")
    offline: bool = switch("--offline", "Start nothing: show only what the configs, lock and policy say.")


def run(options: Options) -> int:
    """Show what an approver needs to know about each server. Writes no lock.

    Example: mcplock trust github --text
    """
    project, survey = project_of(options), survey_options(options, Purpose.TRUST)
    releases = survey.releases._replace(resolves=True)
    survey = survey._replace(releases=releases, offline=options.offline, keep_texts=True)
    report = record(project, survey_with_unchecked(project, survey), "trust", options.audit_log)
    keep_trials(project, report)
    show_diagnostics(report)
    stderr().show(unchecked_lines(report))
    requests, faults = open_requests(project.lock_path)
    stderr().show(fault_lines(faults))

    if options.format == "json":
        rows = trust_rows(report, project, requests)
        more = [row.as_json() | ({"text": dict(_model_text(row.result))} if options.text else {}) for row in rows]
        stdout().write(json_report(report, report.error_code, more, token=report.token, **unchecked_keys(report)))
    else:
        rows = trust_rows(one_for_each_launch(report), project, requests)
        stdout().show(_lines(rows, report, options, invocation_of(options, project)))
    return report.error_code


def _lines(rows: list[TrustRow], report: Report, options: Options, invocation: Invocation) -> list[Line]:
    layout = Layout(stdout().width, everything=True)
    lines: list[Line] = []
    if rows:
        lines += _table_lines(rows, layout.width)
    elif not report.problems:
        lines.append(["No MCP servers are configured here"])
    for row in rows:
        lines += [[], *_detail_lines(row, layout)]
        if options.ids or options.text:
            lines += _tool_lines(row.result)
        if options.text:
            lines += _text_lines(row.result, layout)
    again = ["--text"] if options.text else []
    closing = [
        *problem_lines(report),
        *map(hint, ways_to_read(report.results, invocation, "trust", *again)),
        *pin_hint_lines(report, invocation, named=bool(options.ids)),
    ]
    if lines and closing:
        lines.append([])
    return lines + closing


class _Fact(NamedTuple):
    label: str
    # Nothing is shown if it is empty.
    text: str | None
    style: str = ""


def _table_lines(rows: Sequence[TrustRow], width: int) -> Iterator[Line]:
    """Make the table with Rich, which folds long ids and hosts so that the other columns stay in sight."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    width, cells = max(width, 80), [tuple(map(visible, _cells(row))) for row in rows]
    others = (column for column in zip(_COLUMNS, *cells, strict=True) if column[0] != "egress")
    # A host is folded before an id is, since the server's details have it again.
    room = max(width - sum(max(map(len, column)) + 2 for column in others), len("none seen"))
    table = Table(box=None, pad_edge=False, header_style="")
    for column in _COLUMNS:
        if column == "egress":
            table.add_column(column, overflow="fold", max_width=room)
        else:
            table.add_column(column, overflow="fold", no_wrap=column != "server")
    for row in cells:
        table.add_row(*map(Text, row))
    page = io.StringIO()
    Console(file=page, width=width, color_system=None, force_terminal=False).print(table)
    for number, line in enumerate(page.getvalue().splitlines()):
        yield [Styled(line.rstrip(), "" if number else "bold")]


def _cells(row: TrustRow) -> tuple[str, ...]:
    result, verdict, surface = row.result, row.result.verdict, row.result.surface
    state = REASONS[verdict.reason].cell or verdict.pin_state or ("disabled" if result.set_aside else "not read")
    return (
        result.server,
        row.transport or "-",
        row.permission,
        row.reach,
        f"{surface.tiers['read']}/{surface.tiers['execute']}" if surface else "-",
        bare(surface.digest)[:12] if surface else "-",
        state,
    )


def _detail_lines(row: TrustRow, layout: Layout) -> Iterator[Line]:
    def fact_lines(facts: Iterable[_Fact]) -> Iterator[Line]:
        for label, text, style in facts:
            if text:
                yield from wrapped([Styled(text, style)], layout.width, ["  ", Styled(label.ljust(7), "dim")])

    result = row.result
    yield [Styled(result.server, "bold")]
    yield from fact_lines([*_config_facts(row), *_release_facts(row), *_pin_facts(row), *_verdict_facts(result)])
    yield from grant_lines(result.verdict.grant_changes)
    yield from trial_lines(result)
    yield from _changed_text_lines(result, layout)
    yield from fact_lines(_other_facts(row))
    for advice in _advice(result):
        yield from wrapped(hint(advice), layout.width, ["  "])


def _changed_text_lines(result: Result, layout: Layout) -> Iterator[Line]:
    """Show how the text has changed, since the command that `trust` ends with would approve that."""
    if result.verdict.changes:
        from mcplock.commands.diff.command import changed_text_lines

        yield from (["  ", *line] for line in changed_text_lines(result, layout._replace(width=layout.width - 2)))


def _config_facts(row: TrustRow) -> Iterator[_Fact]:
    result = row.result
    yield _Fact("config", ", ".join(each.place + _standing(row, each) for each in result.declarations))
    for shadow in result.shadows:
        if result.verdict.reason != "shadowed" or not shadow.unchecked:  # The state says the others.
            yield _Fact("note", wording.shadowing(shadow), "yellow")
    if row.launch:
        yield from (_Fact(label, text) for label, text in launch_facts(row.launch, result.secrets))
    yield from (_Fact("grants", f"{grants} ({source})") for source, grants in result.expectation.sandbox_tables)


def _pin_facts(row: TrustRow) -> Iterator[_Fact]:
    if surface := row.result.surface:
        yield _Fact("tools", _by_tier(surface))
        yield _Fact("digest", surface.digest)
    elif pin := row.result.expectation.pin:
        pinned = pin.variants_for(row.result.launch_digest)[0].surface
        yield _Fact("pinned", f"{_by_tier(pinned)}; {pinned.digest[:19]}")
    if (signature := row.signature) and signature.signer:
        yield _Fact("signed", f"by {signature.signer}, with the key {signature.key}")
    elif signature:
        key = f" ({signature.key})" if signature.key else ""
        yield _Fact("signed", f"does not count: {signature.fault}{key}", "yellow")


def _verdict_facts(result: Result) -> Iterator[_Fact]:
    verdict, headline = result.verdict, wording.headline(result)
    variant = f" (variant {verdict.variant.name})" if verdict.variant and verdict.variant.name else ""
    yield _Fact("state", headline + variant + wording.strict_reminder(result), COLOURS[verdict.outcome])
    yield from (_Fact("also", each.message, "red") for each in result.unmet if each.reason != verdict.reason)
    yield from (_Fact("also", gap.lack, "yellow") for gap in result.expectation.gaps if gap.lack != headline)
    if result.withheld:
        yield _Fact("unread", result.withheld.why, "yellow")


def _other_facts(row: TrustRow) -> Iterator[_Fact]:
    yield _Fact("ignore", ", ".join(sorted(row.result.expectation.ignore)), "yellow")
    yield _Fact("guard", row.guard_saw)
    yield from (_Fact("holds", summary) for summary in held_summaries(row.held))
    yield from (_Fact("open", request_summary(request), "yellow") for request in row.requests)
    yield _Fact("egress", row.observed)
    yield from (_Fact("note", remark, "yellow") for remark in row.remarks())


def _advice(result: Result) -> Iterator[str]:
    if by_hand := remedies(result):
        yield from by_hand
    elif gaps := result.expectation.gaps:
        effect = WRAPPING_EFFECTS[gaps[0].protection]
        yield REASONS["unenforced"].step.format(wrap="mcplock wrap", effect=effect)
    elif any(each.reason == "unwrapped" for each in result.unmet):
        yield "`mcplock doctor` gives the command that guards it"
    if result.error and (advice := result.error.hint_for(result.server)):
        yield advice


def _release_facts(row: TrustRow) -> Iterator[_Fact]:
    if row.locked:
        summary = tree_summary(row.locked_tree) if row.locked_tree else row.locked.label
        state, style = ("enforced", "") if row.enforced else ("not enforced", "yellow")
        yield _Fact("locked", f"{summary}; {state}", style)
        if row.locked_tree:
            yield _Fact("", scripts_summary(row.locked_tree))
    if tree := row.would_lock:
        yield _Fact("new", f"`pin` would lock {tree_summary(tree)}", "yellow")
        if row.locked_tree:
            change = release_change(row.locked_tree, tree)
            yield _Fact("", dependency_counts(change), "yellow")
            for package in change.rehashed:
                yield _Fact("", f"{package} keeps its version, and has other bytes", "bold red")
        yield _Fact("", scripts_summary(tree), "yellow")


def _standing(row: TrustRow, declaration: Declaration) -> str:
    if any(own is declaration and taken.place != own.place for own, taken, _ in row.result.shadows):
        return " (shadowed)"
    return " (guarded)" if row.is_guarded(declaration) else ""


def _tool_lines(result: Result) -> Iterator[Line]:
    tools = result.surface.tools if result.surface else {}
    width = column_width(tools, 36)
    for name in sorted(tools):
        tier, hints = tools[name].privilege
        claims = Styled(", ".join(sorted(hints)), "dim")
        yield [f"    {name.ljust(width)}  ", Styled(tier.ljust(7), "cyan"), "  ", claims]


def _text_lines(result: Result, layout: Layout) -> Iterator[Line]:
    """Show everything that the model would read."""
    for heading, parts in _model_text(result):
        yield []
        yield ["  ", Styled(heading, "bold")]
        for part, value in parts.items():
            yield from whole_lines(part, value, layout, "    ")


def _model_text(result: Result) -> Iterator[tuple[str, dict[str, object]]]:
    if result.reading is None:
        return
    surface, texts = result.reading.surface, result.reading.texts

    def value(digest: str) -> object:
        return result.secrets.mask_values(json.loads(texts[digest]))

    def file(digest: str) -> object:
        return result.secrets.mask_values(texts[digest].decode()) if digest in texts else unshown_file(digest)

    if surface.instructions:
        yield "instructions", {"instructions": value(surface.instructions)}
    for name, tool in sorted(surface.tools.items()):
        yield f"tool {name}", {part: value(tool.fields[part]) for part in FIELDS if part in tool.fields}
    for name, digest in sorted(surface.prompts.items()):
        yield f"prompt {name}", {"prompt": value(digest)}
    if surface.templates:
        yield "resource templates", {"templates": value(surface.templates)}
    for uri, skill in sorted(surface.skills.items()):
        files = {f"./{path}": file(digest) for path, digest in sorted(skill.files.items())}
        yield f"skill {uri}", {part: value(digest) for part, digest in skill.fields.items()} | files
    for uri, page in sorted(surface.pages.items()):
        yield f"page {uri}", {part: value(digest) for part, digest in page.fields.items()}
    for name in sorted(surface.extensions):
        yield f"extension {name}, which mcplock does not know", {}


def _by_tier(surface: Surface) -> str:
    return f"{surface.tiers['read']} read, {surface.tiers['execute']} execute"
