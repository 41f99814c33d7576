"""Read and check the audit log.

Example: mcplock audit verify
"""

import time
from collections import deque
from itertools import islice
from pathlib import Path

from mcplock.audit import log, reading
from mcplock.commands.audit.filters import record_filter
from mcplock.commands.audit.text import chain_lines, record_lines
from mcplock.commands.options import FormatOptions, ProjectOptions, argument, option, options
from mcplock.core.errors import StoreError, UsageError
from mcplock.core.escaping import json_text
from mcplock.report.terminal import stdout

_BATCH = 1000


@options
class LogOptions(ProjectOptions, FormatOptions):
    audit_log: Path | None = option("--audit-log", "Read this log instead of the one in your state folder.", "PATH")


@options
class VerifyOptions(LogOptions):
    kept_from: int | None = option("--from", "The records before this one were removed on purpose.", "SEQ")


@options
class ShowOptions(LogOptions):
    ids: list[str] | None = argument("ID", "Only these servers' records.")
    last: int | None = option("--last", "Only the newest N records.", "N")
    since: str | None = option("--since", "From this date or time (UTC), or this long ago, such as 2h.", "WHEN")
    until: str | None = option("--until", "Up to and including this date or time, or this long ago.", "WHEN")
    event: list[str] | None = option("--event", "Only this event, such as policy_violation. Repeatable.", "EVENT")
    outcome: list[str] | None = option("--outcome", "Only this outcome, such as block. Repeatable.", "OUTCOME")


def show(options: ShowOptions) -> int:
    """Print the records, oldest first. As JSON, one record a line.

    Example: mcplock audit show github --since 7d --outcome block
    """
    if options.last is not None and not 0 <= options.last < 2**31:
        raise UsageError("--last must be a count of records", "write, for example, --last 20")
    wanted = record_filter(
        options.ids or (), options.event or (), options.outcome or (), options.since, options.until, time.time()
    )
    path, out = _log_path(options), stdout()
    chosen = filter(wanted.selects, reading.records(path) if path else ())
    records = iter(chosen if options.last is None else deque(chosen, options.last))
    if options.format == "json":
        while batch := list(islice(records, _BATCH)):
            out.write("".join(json_text(record) + "\n" for record in batch if record))
    else:
        lines = record_lines(records)
        while shown := list(islice(lines, _BATCH)):
            out.show(shown)
    return 0


def verify(options: VerifyOptions) -> int:
    """Check that no record was edited, dropped, reordered or cut off, in the rotated files too. Exits 1 if one was.

    Example: mcplock audit verify --audit-log ci-audit.jsonl
    """
    if options.kept_from is not None and options.kept_from < 1:
        raise UsageError("--from must be the number of a record", "give the `seq` of the oldest record that you kept")
    path = _log_path(options)
    check = reading.check_chain(path, options.kept_from or 1) if path else reading.ChainCheck(0, "", [], [])
    code = 1 if check.faults else 0
    if options.format == "json":
        facts = {key: getattr(check, key) for key in ("records", "head", "faults", "notes", "first", "files")}
        stdout().write(json_text({"version": 1, "exitCode": code, **facts}, indent=2) + "\n")
    else:
        stdout().show(chain_lines(check))
    return code


def _log_path(options: LogOptions) -> Path | None:
    """The log to read. None if nothing was ever logged to the default one."""
    path = options.audit_log or log.default_log()
    if reading.exists(path):
        return path
    if options.audit_log:
        raise StoreError(f"there is no audit log at {path}", "check --audit-log")
    return None


COMMANDS = {"show": (ShowOptions, show), "verify": (VerifyOptions, verify)}
