"""Which records `audit show` prints."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from mcplock.core.durations import seconds_in
from mcplock.core.errors import UsageError
from mcplock.core.jsontext import JsonObject

EVENTS = (
    *("mcp_tool_surface", "mcp_release_install", "policy_violation", "mcp_tool_call"),
    *("pin_signed", "revocation", "revocation_lifted", "login_revocation"),
    *("mcp_call_held", "mcp_call_approved", "mcp_call_sent", "mcp_call_denied", "mcp_call_finished"),
    *("signer_added", "signer_removed", "freeze", "freeze_lifted"),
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


class RecordFilter(NamedTuple):
    """What is empty selects everything. The times are in milliseconds, and `until` is the first that is too late."""

    servers: Sequence[str] = ()
    events: Sequence[str] = ()
    outcomes: Sequence[str] = ()
    since: float = -math.inf
    until: float = math.inf

    def selects(self, record: JsonObject) -> bool:
        for key, wanted in (("server", self.servers), ("event", self.events), ("outcome", self.outcomes)):
            if wanted and record.get(key) not in wanted:
                return False
        if (self.since, self.until) == (-math.inf, math.inf):
            return True
        period = _period(str(record.get("time")))
        return period is not None and self.since <= period[0] < self.until


def record_filter(
    servers: Sequence[str],
    events: Sequence[str],
    outcomes: Sequence[str],
    since: str | None,
    until: str | None,
    now: float,
) -> RecordFilter:
    for name, given, known in (("event", events, EVENTS), ("outcome", outcomes, OUTCOMES)):
        for value in given:
            if value not in known:
                raise UsageError(f"--{name} does not know `{value}`", f"the {name}s are {', '.join(known)}")
    start = -math.inf if since is None else _given("--since", since, now)[0]
    end = math.inf if until is None else _given("--until", until, now)[1]
    if start >= end:
        raise UsageError("--since is later than --until", "swap them; a length such as 2h counts back from now")
    return RecordFilter(servers, events, outcomes, start, end)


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
