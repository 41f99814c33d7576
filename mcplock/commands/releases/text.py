"""`outdated` and `install`, for people and as JSON."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from mcplock.commands.release_text import tree_summary, version_of
from mcplock.commands.releases.installing import Installed
from mcplock.commands.releases.locked_servers import LockedServer
from mcplock.commands.releases.upgrades import Outdated
from mcplock.core.durations import in_words
from mcplock.core.errors import McplockError, ServerError
from mcplock.core.escaping import json_text
from mcplock.core.jsontext import JsonObject
from mcplock.core.release import Release
from mcplock.core.verdict import EXIT_CODES
from mcplock.report.json_report import VERSION
from mcplock.report.terminal import Line, Styled
from mcplock.report.text import done, error_lines, hint, labelled, lined_up, quoted_lines
from mcplock.report.wording import Invocation, count


def exit_code_of(servers: Sequence[LockedServer], problems: Sequence[McplockError]) -> int:
    if any(each.denial for each in servers):
        return EXIT_CODES["block"]
    return EXIT_CODES["error"] if problems or any(each.error for each in servers) else 0


def fault_lines(servers: Sequence[LockedServer], problems: Sequence[McplockError]) -> Iterator[Line]:
    for each in servers:
        if each.denial:
            yield labelled("blocked", "red", f"{each.server} is denied: {each.denial.message}")
        elif each.error:
            yield labelled("error", "red", f"{each.server}: {each.secrets.mask(each.error.message)}")
            if isinstance(each.error, ServerError):
                yield from quoted_lines(each.error, each.secrets)
            if advice := each.error.hint_for(each.server):
                yield ["  ", *hint(advice)]
    for problem in problems:
        yield from error_lines(problem)


def servers_json(
    rows: Sequence[tuple[LockedServer, JsonObject]],
    unlocked: Sequence[str],
    problems: Sequence[McplockError],
    code: int,
) -> str:
    servers = [
        {
            "server": each.server,
            "package": each.release.package,
            "locked": each.release.version,
            **more,
            "error": each.secrets.mask(each.error.message) if each.error else each.denial and each.denial.message,
            "hint": each.error and each.error.hint_for(each.server),
        }
        for each, more in rows
    ]
    errors = [problem.message for problem in problems]
    document = {"version": VERSION, "exitCode": code, "servers": servers, "noRelease": unlocked, "errors": errors}
    return json_text(document, indent=2) + "\n"


def outdated_keys(row: Outdated) -> JsonObject:
    return {
        "newest": row.newest and row.newest.version,
        "published": row.published and row.published.isoformat().replace("+00:00", "Z"),
        "moved": row.moved,
        "outdated": row.is_outdated,
        "latest": row.latest,
    }


def outdated_lines(
    rows: Sequence[Outdated], unlocked: Sequence[str], invocation: Invocation, now: datetime
) -> Iterator[Line]:
    known = [(row, row.newest) for row in rows if row.newest]
    if known:
        heading = ("server", "package", "locked", "newest", "age", "dependencies")
        current = [number for number, (row, _) in enumerate(known) if not row.is_outdated]
        yield from lined_up(heading, (_cells(row, new, now) for row, new in known), dim=current)
    for row in rows:
        if row.latest:
            yield labelled("note", "cyan", f"{row.server.server}: its config does not admit the latest, {row.latest}")
    behind = [row.server.server for row in rows if row.is_outdated]
    if behind:
        yield [f"{len(behind):,} of {count(len(known), 'release')} can be upgraded{_left_out(unlocked)}"]
        yield hint(f"review with `{invocation.command('diff', behind, '--upgrade')}`")
    elif known:
        yield [f"{count(len(known), 'release')} up to date{_left_out(unlocked)}"]
    elif not rows:
        yield from _none_locked(invocation)


def _cells(row: Outdated, new: Release, now: datetime) -> tuple[str, ...]:
    age = in_words((now - row.published).total_seconds()) if row.published else "-"
    locked = row.server.release
    unmoved = "-" if row.change else "unknown without a build"
    dependencies = f"{row.moved:,} would move" if row.moved else unmoved
    return row.server.server, locked.package, version_of(locked), version_of(new), age, dependencies


def install_lines(rows: Sequence[Installed], unlocked: Sequence[str], invocation: Invocation) -> Iterator[Line]:
    ready = [row for row in rows if row.is_ready]
    for server, is_new in ready:
        if is_new and server.tree:
            yield [*done(f"Installed {server.server}"), " ", Styled(f"({tree_summary(server.tree)})", "dim")]
    if ready:
        yield [f"{count(len(ready), 'release')} ready to start{_left_out(unlocked)}"]
    elif not rows:
        yield from _none_locked(invocation)


def _left_out(unlocked: Sequence[str]) -> str:
    return f"; no release: {', '.join(unlocked)}" if unlocked else ""


def _none_locked(invocation: Invocation) -> Iterator[Line]:
    yield ["No release is locked here"]
    yield hint(f"`{invocation.command('pin', (), '--release')}` locks the code behind each launch")
