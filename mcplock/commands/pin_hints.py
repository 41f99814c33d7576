"""The `pin` commands that a review ends with. Each approves what was shown, and nothing else."""

from collections.abc import Iterator, Sequence

from mcplock.admission.unapproved import could_be_locked
from mcplock.commands.pin_commands import PinCommand, any_widened
from mcplock.core.pinning import variant_to_pin
from mcplock.core.result import Report, Result
from mcplock.report.steps import step
from mcplock.report.terminal import Line
from mcplock.report.text import hint
from mcplock.report.wording import Invocation
from mcplock.signing.enrolled import sign_flags

APPROVE = "to approve exactly this, run"


def pin_hint_lines(report: Report, invocation: Invocation, *, named: bool, with_text: bool = True) -> list[Line]:
    """Give the commands that approve what is new in a report.

    `named` says that it is of some servers only. Unless it was shown `with_text`, changed text needs a review first.
    """
    news = {server: rows for server, rows in report.fully_read().items() if any(map(_has_news, rows))}
    bare = [server for server, rows in news.items() if rows[0].expectation.lacks_sandbox]
    news = {server: rows for server, rows in news.items() if server not in bare}
    unseen = [] if with_text else [server for server, rows in news.items() if any(row.verdict.changes for row in rows)]
    lines = [hint(each) for each in (*step("unconfined", bare, invocation), *step("changed", unseen, invocation))]
    to_add = [server for server, rows in news.items() if server not in unseen and _needs_add(rows, invocation)]
    to_pin = [server for server in news if server not in (*unseen, *to_add)]
    part = Report(tuple(row for row in report.results if row.server in to_pin))
    # With no ids, `pin` would also read the others, and drop the entries that no config names.
    named |= len(part.results) < len(report.results)
    variant = variant_to_pin(part) if len(to_pin) == 1 else None
    commands = [PinCommand(part, False, variant, any_widened(part.results))] if to_pin else []
    lines += pin_command_lines(commands, invocation, named=named or bool(variant))
    if to_add and not commands:
        lines.append(hint(APPROVE))
    without_release = invocation._replace(flags=[flag for flag in invocation.flags if flag != "--release"])
    for server in to_add:
        lines.append(["  ", without_release.command("add", [server], "--expect", Report(tuple(news[server])).token)])
    return lines


def _needs_add(rows: Sequence[Result], invocation: Invocation) -> bool:
    """Whether it must be wrapped too, and `add` would pin what this review has shown."""
    if not invocation.requires_guard or not any(row.unwrapped for row in rows) or any_widened(rows):
        return False
    if any(row.expectation.entry and not row.renamed_from for row in rows) or "--upgrade" in invocation.flags:
        return False
    floats = any(row.release_use is None and could_be_locked(row.declarations[0]) for row in rows)
    return not floats and not rows[0].expectation.needs_signature


def pin_command_lines(commands: Sequence[PinCommand], invocation: Invocation, *, named: bool = True) -> list[Line]:
    parts = [part for command in commands for part in _by_release(command, invocation)]
    lines: list[Line] = [hint(APPROVE)] if parts else []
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
        yield from sign_flags()


def _has_news(result: Result) -> bool:
    """Whether `pin` would change its entry. A reason about a requirement may stand in place of one about the pin."""
    verdict = result.verdict
    is_as_pinned = verdict.pin_state == "matched" and result.expectation.lists(result.launch_digest)
    return (
        not is_as_pinned
        or bool(result.renamed_from)
        or verdict.reason not in ("matched", "unenforced", "unlisted-guard", "unwrapped")
    )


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
