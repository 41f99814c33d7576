"""`trust` for people: a row a server, then what an approver should know about each."""

import io
import json
from collections.abc import Iterator, Sequence

from mcplock.commands.airlock.text import held_summaries, request_summary
from mcplock.commands.release_text import dependency_counts, scripts_summary, tree_summary
from mcplock.commands.trust.rows import TrustRow
from mcplock.core.digests import bare
from mcplock.core.escaping import visible
from mcplock.core.launch import Declaration
from mcplock.core.release_changes import release_change
from mcplock.core.result import Result
from mcplock.core.surface import FIELDS, Surface
from mcplock.report import wording
from mcplock.report.launch_text import launch_facts
from mcplock.report.prose import Layout, whole_lines
from mcplock.report.terminal import Line, Styled, wrapped
from mcplock.report.text import COLOURS, change_lines, hint

_COLUMNS = ("server", "transport", "policy", "egress", "read/exec", "surface", "pin")


def table_lines(trust_rows: Sequence[TrustRow], width: int) -> Iterator[Line]:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="")
    for column in _COLUMNS:
        table.add_column(column, overflow="fold", no_wrap=column != "server")
    for row in trust_rows:
        table.add_row(*(Text(visible(cell)) for cell in _cells(row)))
    page = io.StringIO()
    Console(file=page, width=max(width, 80), color_system=None, force_terminal=False).print(table)
    for number, line in enumerate(page.getvalue().splitlines()):
        yield [Styled(line.rstrip(), "" if number else "bold")]


def _cells(row: TrustRow) -> tuple[str, ...]:
    result, tiers = row.result, row.tiers
    verdict = result.verdict
    states = {
        "widened": "widened",
        "unconfigured": "no config",
        "unreadable": "error",
        "denied": "-",
        "shadowed": "shadowed",
        "unchecked-override": "not checked",
        "unlisted-guard": "unlisted guard",
        "new-launch": "new launch",
        "unsigned": "unsigned",
        "unlocked": "unlocked",
        "unwrapped": "unwrapped",
        "new-release": "new release",
        "unenforced": "unenforced",
    }
    state = states.get(verdict.reason) or verdict.pin_state or ("disabled" if result.set_aside else "not read")
    return (
        result.server,
        row.transport or "-",
        row.permission,
        row.egress,
        f"{tiers['read']}/{tiers['execute']}" if result.surface else "-",
        bare(result.surface.digest)[:12] if result.surface else "-",
        state,
    )


def detail_lines(row: TrustRow, layout: Layout) -> Iterator[Line]:
    result = row.result
    verdict = result.verdict

    def fact(label: str, text: str, style: str = "") -> Iterator[Line]:
        if text:
            yield from wrapped([Styled(text, style)], layout.width, ["  ", Styled(label.ljust(7), "dim")])

    yield [Styled(result.server, "bold")]
    yield from fact("config", ", ".join(each.place + _standing(row, each) for each in result.declarations))
    for shadow in result.shadows:
        if verdict.reason != "shadowed" or not shadow.unchecked:  # The state says the others.
            yield from fact("note", wording.shadowing(shadow), "yellow")
    for label, text in launch_facts(row.launch, result.secrets) if row.launch else ():
        yield from fact(label, text)
    for label, text, style in _release_facts(row):
        yield from fact(label, text, style)
    if surface := result.surface:
        yield from fact("tools", _by_tier(surface))
        yield from fact("digest", surface.digest)
    elif pin := result.expectation.pin:
        pinned = pin.variants_for(result.launch_digest)[0].surface
        yield from fact("pinned", f"{_by_tier(pinned)}; {pinned.digest[:19]}")
    if (signature := row.signature) and signature.signer:
        yield from fact("signed", f"by {signature.signer}, with the key {signature.key}")
    elif signature:
        key = f" ({signature.key})" if signature.key else ""
        yield from fact("signed", f"does not count: {signature.fault}{key}", "yellow")
    reminder = f"; {wording.STRICT_REMINDER}" if verdict.outcome == "warn" else ""
    variant = f" (variant {verdict.variant.name})" if verdict.variant and verdict.variant.name else ""
    yield from fact("state", wording.headline(result) + variant + reminder, COLOURS[verdict.outcome])
    for unmet in result.unmet:
        yield from fact("also", unmet.message if unmet.reason != verdict.reason else "", "red")
    for gap in result.expectation.gaps:
        yield from fact("also", gap.lack if gap.lack != wording.headline(result) else "", "yellow")
    yield from fact("unread", result.withheld.why if result.withheld else "", "yellow")
    for line in change_lines(verdict.changes):
        yield ["  ", *line]
    yield from fact("ignore", ", ".join(sorted(result.expectation.ignore)), "yellow")
    yield from fact("guard", row.guard_saw or "")
    for summary in held_summaries(row.held):
        yield from fact("holds", summary)
    for request in row.requests:
        yield from fact("open", request_summary(request), "yellow")
    yield from fact("egress", row.observed or "")
    for remark in row.remarks:
        yield from fact("note", remark, "yellow")
    if remedies := wording.remedies(result):
        yield from (line for remedy in remedies for line in wrapped(hint(remedy), layout.width, ["  "]))
    elif gaps := result.expectation.gaps:
        effect = wording.WRAPPING_EFFECTS[gaps[0].protection]
        yield from wrapped(hint(f"run `mcplock wrap`, so that the guard {effect}"), layout.width, ["  "])
    elif any(each.reason == "unwrapped" for each in result.unmet):
        yield from wrapped(hint("`mcplock doctor` gives the command that guards it"), layout.width, ["  "])
    if result.error and (advice := result.error.hint_for(result.server)):
        yield from wrapped(hint(advice), layout.width, ["  "])


def _release_facts(row: TrustRow) -> Iterator[tuple[str, str, str]]:
    """Each with its label and style."""
    if row.locked:
        summary = tree_summary(row.locked_tree) if row.locked_tree else row.locked.label
        yield "locked", f"{summary}; {'enforced' if row.enforced else 'not enforced'}", "" if row.enforced else "yellow"
        yield "", scripts_summary(row.locked_tree) if row.locked_tree else "", ""
    if tree := row.would_lock:
        yield "new", f"`pin` would lock {tree_summary(tree)}", "yellow"
        if row.locked_tree:
            change = release_change(row.locked_tree, tree)
            yield "", dependency_counts(change), "yellow"
            yield from (("", f"{each} keeps its version, and has other bytes", "bold red") for each in change.rehashed)
        yield "", scripts_summary(tree), "yellow"


def _standing(row: TrustRow, declaration: Declaration) -> str:
    if any(own is declaration and taken.place != own.place for own, taken, _ in row.result.shadows):
        return " (shadowed)"
    return " (guarded)" if row.is_guarded(declaration) else ""


def tool_lines(result: Result) -> Iterator[Line]:
    tools = result.surface.tools if result.surface else {}
    width = min(max(map(len, tools), default=0), 36)
    for name in sorted(tools):
        tier, hints = tools[name].privilege
        padding = " " * max(width - len(name), 0)
        yield [
            "    ",
            name,
            padding,
            "  ",
            Styled(tier.ljust(7), "cyan"),
            "  ",
            Styled(", ".join(sorted(hints)), "dim"),
        ]


def text_lines(result: Result, layout: Layout) -> Iterator[Line]:
    """Everything that the model would read."""
    for heading, parts in model_text(result):
        yield []
        yield ["  ", Styled(heading, "bold")]
        for part, value in parts.items():
            yield from whole_lines(part, value, layout, "    ")


def model_text(result: Result) -> Iterator[tuple[str, dict[str, object]]]:
    if result.reading is None:
        return
    surface, texts = result.reading.surface, result.reading.texts

    def value(digest: str) -> object:
        return result.secrets.mask_values(json.loads(texts[digest]))

    if surface.instructions:
        yield "instructions", {"instructions": value(surface.instructions)}
    for name, tool in sorted(surface.tools.items()):
        yield f"tool {name}", {part: value(tool.fields[part]) for part in FIELDS if part in tool.fields}
    for name, digest in sorted(surface.prompts.items()):
        yield f"prompt {name}", {"prompt": value(digest)}
    if surface.templates:
        yield "resource templates", {"templates": value(surface.templates)}


def _by_tier(surface: Surface) -> str:
    tiers = surface.tiers
    return f"{tiers['read']} read, {tiers['execute']} execute"
