"""The `pin` commands that a review ends with. Each approves what was shown, and nothing else."""

from collections.abc import Iterator, Sequence

from mcplock.admission.unapproved import could_be_locked
from mcplock.commands.pin_commands import PinCommand, any_widened
from mcplock.core.pinning import variant_to_pin
from mcplock.core.result import Report, Result
from mcplock.report.terminal import Line
from mcplock.report.text import hint
from mcplock.report.wording import Invocation


def pin_hint_lines(report: Report, invocation: Invocation, *, named: bool) -> list[Line]:
    """Give the commands that approve a report, if it has news. `named` says that it is of some servers only."""
    readable = report.fully_read()
    if not any(_has_news(row) for rows in readable.values() for row in rows):
        return []
    partial = named or any(row.declarations and not (row.reading or row.set_aside) for row in report.results)
    variant = variant_to_pin(report) if len(readable) == 1 else None
    widens = any(map(any_widened, readable.values()))
    return pin_command_lines([PinCommand(report, False, variant, widens)], invocation, named=partial or bool(variant))


def pin_command_lines(commands: Sequence[PinCommand], invocation: Invocation, *, named: bool = True) -> list[Line]:
    parts = [part for command in commands for part in _by_release(command, invocation)]
    lines: list[Line] = [hint("to approve exactly this, run")] if parts else []
    for part in parts:
        ids = list(part.report.fully_read()) if named or part not in commands else []
        lines.append(["  ", invocation.command("pin", ids, *_flags(part, invocation), "--expect", part.report.token)])
    return lines


def _flags(command: PinCommand, invocation: Invocation) -> Iterator[str]:
    if command.seen:
        yield "--seen"
    if _needs_release_flag(command.report, invocation):
        yield "--release"
    if command.variant:
        yield from ("--variant", command.variant)
    if command.widens:
        yield "--allow-widening"
    if any(row.expectation.needs_signature for row in command.report.results):
        yield from ("--sign", "--key", "KEY")


def _has_news(result: Result) -> bool:
    """Whether `pin` would change its entry. A reason about a requirement may stand in place of one about the pin."""
    verdict = result.verdict
    is_as_pinned = verdict.pin_state == "matched" and result.expectation.lists(result.launch_digest)
    return not is_as_pinned or verdict.reason not in ("matched", "unenforced", "unlisted-guard", "unwrapped")


def _needs_release_flag(report: Report, invocation: Invocation) -> bool:
    return "--release" not in invocation.flags and any(row.gains_release and row.reading for row in report.results)


def _by_release(command: PinCommand, invocation: Invocation) -> Iterator[PinCommand]:
    """Split off the servers whose code `--release` would lock although the review has not shown it."""
    readable = command.report.fully_read()
    unlocked = (row for rows in readable.values() for row in rows if row.declarations and row.release_use is None)
    floating = {row.server for row in unlocked if could_be_locked(row.declarations[0])}
    if not (floating and _needs_release_flag(command.report, invocation)):
        yield command
        return
    changed = {server for server in floating if any(map(_has_news, readable[server]))}
    for servers in (changed, readable.keys() - floating):
        if rows := tuple(row for row in command.report.results if row.server in servers):
            yield command._replace(report=Report(rows), widens=any_widened(rows))
