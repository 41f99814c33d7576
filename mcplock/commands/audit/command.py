"""Read and check the audit log.

Example: mcplock audit verify
"""

import math
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby, islice
from pathlib import Path

from mcplock.audit import log, reading
from mcplock.commands.audit.servers import code_of, servers_in
from mcplock.commands.options import FormatOptions, ProjectOptions, argument, option, switch
from mcplock.core.durations import seconds_in
from mcplock.core.errors import StoreError, UsageError
from mcplock.core.escaping import json_text
from mcplock.core.jsontext import JsonObject, as_object
from mcplock.report.terminal import Line, Styled, stdout
from mcplock.report.text import done, hint, labelled, lined_up
from mcplock.report.wording import count

_BATCH = 1000
_MOST_FAULTS = 20
_ALARMING = ("policy_violation", "mcp_call_denied", "freeze")
_COLUMNS = ("server", "runs", "clients", "state", "seen")
_NO_ORIGIN = "(user and host not recorded)"
_ORIGIN = (("", "user"), ("@", "host"), (" in ", "project"), (", client ", "client"))
# The keys whose values would say nothing alone.
_LABELLED = ("rule", "request", "grant", "stops", "needs", "signer", "signers", "key", "by", "voided", "file")
_LABELS = {"signers": "signed by", "file": "after"}
EVENTS = (
    *("mcp_tool_surface", "mcp_release_install", "policy_violation", "mcp_tool_call", "mcp_inventory"),
    *("mcp_sandbox_refusal", "pin_signed", "revocation", "revocation_lifted", "login_revocation"),
    *("mcp_call_held", "mcp_call_approved", "mcp_call_sent", "mcp_call_denied", "mcp_call_finished"),
    *("grant_opened", "grant_ended", "signer_added", "signer_removed", "freeze", "freeze_lifted"),
    *("audit_rotated", "audit_torn_record", "audit_head_lost"),
)
# A verdict's, then an approved call's, then a login's revocation's.
OUTCOMES = ("pass", "warn", "fail", "error", "block", "ok", "not-sent", "unknown", "revoked", "failed")

_MOMENT = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d)"
    r"(?:(?P<minute>[T ]\d\d:\d\d)(?P<second>:\d\d(?P<fraction>\.\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?)?",
    re.A,
)
# In milliseconds, the finest first.
_LENGTHS = {"fraction": 1, "second": 1000, "minute": 60_000, "day": 86_400_000}


class LogOptions(ProjectOptions, FormatOptions):
    audit_log: Path | None = option("--audit-log", "Read this log instead of the one in your state folder.", "PATH")


class VerifyOptions(LogOptions):
    kept_from: int | None = option("--from", "The records before this one were removed on purpose.", "SEQ")


class ShowOptions(LogOptions):
    ids: list[str] | None = argument("ID", "Only these servers' records.")
    last: int | None = option("--last", "Only the newest N records.", "N")
    since: str | None = option("--since", "From this date or time (UTC), or this long ago, such as 2h.", "WHEN")
    until: str | None = option("--until", "Up to and including this date or time, or this long ago.", "WHEN")
    event: list[str] | None = option("--event", "Only this event, such as policy_violation. Repeatable.", "EVENT")
    outcome: list[str] | None = option("--outcome", "Only this outcome, such as block. Repeatable.", "OUTCOME")
    servers: bool = switch("--servers", "Sum the records up: which servers run where, and their last state.")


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
    chosen = filter(wanted, reading.records(path) if path else ())
    records = iter(chosen if options.last is None else deque(chosen, options.last))
    if options.servers:
        records = iter(servers_in(records))
    if options.format == "json":
        while batch := list(islice(records, _BATCH)):
            out.write("".join(json_text(record) + "\n" for record in batch if record))
    else:
        lines = _server_lines(list(records)) if options.servers else _record_lines(records)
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
        stdout().show(_chain_lines(check))
    return code


def _log_path(options: LogOptions) -> Path | None:
    """The log to read. None if nothing was ever logged to the default one."""
    path = options.audit_log or log.default_log()
    if reading.exists(path):
        return path
    if options.audit_log:
        raise StoreError(f"there is no audit log at {path}", "check --audit-log")
    return None


def _origin(record: JsonObject) -> str:
    return "".join(f"{lead}{record[key]}" for lead, key in _ORIGIN if record.get(key) is not None)


def _runs(record: JsonObject) -> str:
    return " ".join(filter(None, code_of(record).values()))


def _server_lines(servers: Sequence[JsonObject]) -> Iterator[Line]:
    """A table for each user, machine and project."""
    for origin, rows in groupby(servers, _origin):
        yield [Styled(origin or _NO_ORIGIN, "bold")]
        cells = (
            (row["server"], _runs(row), _words(row["clients"]), row["state"], (row["time"] or "")[:10]) for row in rows
        )
        table = lined_up(_COLUMNS, ([cell or "-" for cell in row] for row in cells))
        yield from (["  ", *line] for line in table)
    if not servers:
        yield ["No records"]


def _record_lines(records: Iterable[JsonObject]) -> Iterator[Line]:
    """A line for each record. Who and where stand above the records that share them."""
    before, is_empty = "", True
    for record in records:
        origin = _origin(record)
        if record and origin != before:
            yield [Styled(origin or _NO_ORIGIN, "bold")]
            before = origin
        yield _record_line(record)
        is_empty = False
    if is_empty:
        yield ["No records"]


def _record_line(record: JsonObject) -> Line:
    """Words a record. A log may have been edited, so nothing about its shape is assumed."""
    if not record:
        return [Styled("(a line that is not a record; run `mcplock audit verify`)", "red")]
    event = str(record.get("event"))
    return [
        Styled(f"{record.get('seq')!s:>4} {str(record.get('time'))[:19]}Z ", "dim"),
        Styled(event, "red" if event in _ALARMING else "cyan"),
        " " + _facts(record),
    ]


def _facts(record: JsonObject) -> str:
    keys = ("server", "command", "tool", "pinState" if record.get("pinState") else "reason", "outcome", "state")
    facts = [str(record[key]) for key in keys if record.get(key) is not None]
    if release := as_object(record.get("release")):
        facts.append(f"release {release.get('package')} {release.get('version')}")
    elif runs := _runs(record):
        facts.append(runs)
    named = [key for key in _LABELLED if record.get(key) not in (None, [])]
    facts += [f"{_LABELS.get(key, key)} {_words(record[key])}" for key in named]
    text, changed = " ".join(facts), record.get("changed")
    if isinstance(changed, list) and changed:
        text += f" ({_words([as_object(change).get('name') for change in changed])})"
    return text


def _words(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _chain_lines(check: reading.ChainCheck) -> Iterator[Line]:
    yield from (labelled("note", "cyan", note) for note in check.notes)
    yield from (labelled("failed", "red", fault) for fault in check.faults[:_MOST_FAULTS])
    if len(check.faults) > _MOST_FAULTS:
        yield [f"and {len(check.faults) - _MOST_FAULTS:,} more"]
    if check.only_oldest_missing:
        yield hint(f"the rest is intact; if you removed them yourself, add `--from {check.first}`")
    elif check.faults:
        yield hint(
            "keep the log, its .head file and its rotated files as evidence; move all aside to start a new chain"
        )
    elif check.records:
        where = f" in {check.files:,} files" if check.files > 1 else ""
        yield done(f"Verified {count(check.records, 'record')}{where}, ending at {check.head}")
    else:
        yield ["No records"]


def record_filter(
    servers: Sequence[str],
    events: Sequence[str],
    outcomes: Sequence[str],
    since: str | None,
    until: str | None,
    now: float,
) -> Callable[[JsonObject], bool]:
    """Gives the test of a record. What is empty selects everything."""
    for name, given, known in (("event", events, EVENTS), ("outcome", outcomes, OUTCOMES)):
        for value in given:
            if value not in known:
                raise UsageError(f"--{name} does not know `{value}`", f"the {name}s are {', '.join(known)}")
    start = -math.inf if since is None else _given("--since", since, now)[0]
    end = math.inf if until is None else _given("--until", until, now)[1]
    if start >= end:
        raise UsageError("--since is later than --until", "swap them; a length such as 2h counts back from now")

    def selects(record: JsonObject) -> bool:
        for key, wanted in (("server", servers), ("event", events), ("outcome", outcomes)):
            if wanted and record.get(key) not in wanted:
                return False
        if since is None and until is None:
            return True
        period = _period(str(record.get("time")))
        return period is not None and start <= period[0] < end

    return selects


def _given(flag: str, text: str, now: float) -> tuple[int, int]:
    if (seconds := seconds_in(text)) is not None:
        moment = round((now - seconds) * 1000)
        return moment, moment + 1
    if period := _period(text.strip().upper()):
        return period
    raise UsageError(
        f"{flag} cannot read `{text}` as a time",
        "write a date (2026-03-01), a timestamp (2026-03-01T14:30Z) or a length (30m, 2h, 7d)",
    )


def _period(text: str) -> tuple[int, int] | None:
    """The whole day, minute or second that the text names. Without an offset it is UTC, as the log is."""
    if not (parts := _MOMENT.fullmatch(text)):
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    start = round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
    return start, start + next(length for unit, length in _LENGTHS.items() if parts[unit])


COMMANDS = {"show": (ShowOptions, show), "verify": (VerifyOptions, verify)}
