"""The `pin` commands that a review ends with. Each approves what was shown, and nothing else."""

from collections.abc import Iterator, Sequence

from mcplock.admission.unapproved import could_be_locked
from mcplock.core.pinning import variant_to_pin
from mcplock.core.result import Report, Result
from mcplock.report.pin_commands import PinCommand
from mcplock.report.terminal import Line
from mcplock.report.text import hint
from mcplock.report.wording import SIGN_FLAGS, Invocation


def pin_hint_lines(report: Report, invocation: Invocation, *, named: bool) -> list[Line]:
    """No lines if there is nothing to approve. `named` says that the review was of some servers only."""
    readable = report.fully_read()
    if not any(_has_news(row) for rows in readable.values() for row in rows):
        return []
    partial = named or any(row.declarations and not (row.reading or row.set_aside) for row in report.results)
    variant = variant_to_pin(report) if len(readable) == 1 else None
    widens = any(row.verdict.reason == "widened" for rows in readable.values() for row in rows)
    return approval_lines([PinCommand(report, False, variant, widens)], invocation, named=partial or bool(variant))


def approval_lines(approvals: Sequence[PinCommand], invocation: Invocation, *, named: bool = True) -> list[Line]:
    parts = [part for approval in approvals for part in _by_release(approval, invocation)]
    lines: list[Line] = [hint("to approve exactly this, run")] if parts else []
    for approval in parts:
        report = approval.report
        flags = [
            *(["--seen"] if approval.seen else []),
            *(["--release"] if _needs_release_flag(report, invocation) else []),
            *(["--variant", approval.variant] if approval.variant else []),
            *(["--allow-widening"] if approval.widens else []),
            *(SIGN_FLAGS if any(row.expectation.needs_signature for row in report.results) else ()),
        ]
        ids = list(report.fully_read()) if named or approval not in approvals else []
        lines.append(["  ", invocation.command("pin", ids, *flags, "--expect", report.token)])
    return lines


def _has_news(result: Result) -> bool:
    """Whether `pin` would change its entry. A reason about a requirement may stand in place of one about the pin."""
    verdict = result.verdict
    is_as_pinned = verdict.pin_state == "matched" and result.expectation.lists(result.launch_digest)
    return not is_as_pinned or verdict.reason not in ("matched", "unenforced", "unlisted-guard", "unwrapped")


def _needs_release_flag(report: Report, invocation: Invocation) -> bool:
    return "--release" not in invocation.flags and any(row.gains_release and row.reading for row in report.results)


def _by_release(approval: PinCommand, invocation: Invocation) -> Iterator[PinCommand]:
    """`--release` would also lock code that the review has not shown. Such servers get a command of their own."""
    readable = approval.report.fully_read()
    floating = [row for rows in readable.values() if any(map(_floats, rows)) for row in rows]
    if not (floating and _needs_release_flag(approval.report, invocation)):
        yield approval
        return
    changed = {row.server for row in floating if _has_news(row)}
    for servers in (changed, readable.keys() - {row.server for row in floating}):
        if rows := tuple(row for row in approval.report.results if row.server in servers):
            yield approval._replace(report=Report(rows), widens=any(row.verdict.reason == "widened" for row in rows))


def _floats(result: Result) -> bool:
    return bool(result.declarations) and result.release_use is None and could_be_locked(result.declarations[0])
