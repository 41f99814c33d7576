"""Read and check the audit log.

Example: mcplock audit verify
"""

from collections import deque
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from mcplock.cli.options import FormatOptions, ProjectOptions, argument, option, options
from mcplock.core.errors import StoreError, UsageError
from mcplock.core.escaping import json_text
from mcplock.core.jsontext import JsonObject
from mcplock.report.audit_text import chain_lines, record_line
from mcplock.report.terminal import stdout
from mcplock.store import audit
from mcplock.system.files import is_present

_BATCH = 1000


@options
class VerifyOptions(ProjectOptions, FormatOptions):
    audit_log: Path | None = option("--audit-log", "Read this log instead of the one in your state folder.", "PATH")


@options
class ShowOptions(VerifyOptions):
    ids: list[str] | None = argument("ID", "Only these servers' records.")
    last: int | None = option("--last", "Only the newest N records.", "N")


def show(options: ShowOptions) -> int:
    """Print the records, oldest first. As JSON, one record a line.

    Example: mcplock audit show github --last 20
    """
    if options.last is not None and not 0 <= options.last < 2**31:
        raise UsageError("--last must be a count of records", "write, for example, --last 20")
    log, out = _log(options), stdout()
    records: Iterable[JsonObject] = audit.records(log) if log else ()
    chosen: Iterable[JsonObject] = (
        record for record in records if not options.ids or record.get("server") in options.ids
    )
    remaining = iter(chosen if options.last is None else deque(chosen, options.last))
    shown = False
    while batch := list(islice(remaining, _BATCH)):
        shown = True
        if options.format == "json":
            out.write("".join(json_text(record) + "\n" for record in batch if record))
        else:
            out.show(map(record_line, batch))
    if not shown and options.format == "text":
        out.show([["No records"]])
    return 0


def verify(options: VerifyOptions) -> int:
    """Check that no record was edited, dropped, reordered or cut off. Exits 1 if one was.

    Example: mcplock audit verify --audit-log ci-audit.jsonl
    """
    log = _log(options)
    check = audit.check_chain(log) if log else audit.ChainCheck(0, "", [], [])
    code = 1 if check.faults else 0
    if options.format == "json":
        stdout().write(json_text({"version": 1, "exitCode": code, **check._asdict()}, indent=2) + "\n")
    else:
        stdout().show(chain_lines(check.records, check.head, check.faults, check.notes))
    return code


def _log(options: VerifyOptions) -> Path | None:
    """None if nothing was ever logged to the default log."""
    log = options.audit_log or audit.default_log()
    if is_present(log) or is_present(audit.head_file(log)):
        return log
    if options.audit_log:
        raise StoreError(f"there is no audit log at {log}", "check --audit-log")
    return None


COMMANDS = {"show": (ShowOptions, show), "verify": (VerifyOptions, verify)}
