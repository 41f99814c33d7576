"""The audit log for people. A log may have been edited, so nothing about a record's shape is assumed."""

from collections.abc import Iterable, Iterator

from mcplock.audit.reading import ChainCheck
from mcplock.core.jsontext import JsonObject, as_object
from mcplock.report.terminal import Line, Styled
from mcplock.report.text import done, hint, labelled
from mcplock.report.wording import count

_MOST_FAULTS = 20
_ALARMING = ("policy_violation", "mcp_call_denied", "freeze")
# The airlock's keys, whose values would say nothing alone.
_LABELS = {
    "request": "request",
    "needs": "needs",
    "signer": "signer",
    "signers": "signed by",
    "key": "key",
    "by": "by",
    "voided": "voided",
    "file": "after",
}


def record_lines(records: Iterable[JsonObject]) -> Iterator[Line]:
    """A line for each record. Who and where stand above the records that share them."""
    before, is_empty = "", True
    for record in records:
        if record and (origin := _origin(record)) != before:
            yield [Styled(origin or "(user and host not recorded)", "bold")]
            before = origin
        yield _record_line(record)
        is_empty = False
    if is_empty:
        yield ["No records"]


def _origin(record: JsonObject) -> str:
    parts = (("", "user"), ("@", "host"), (" in ", "project"), (", client ", "client"))
    return "".join(f"{lead}{record[key]}" for lead, key in parts if record.get(key) is not None)


def _record_line(record: JsonObject) -> Line:
    if not record:
        return [Styled("(a line that is not a record; run `mcplock audit verify`)", "red")]
    event = str(record.get("event"))
    return [
        Styled(f"{record.get('seq')!s:>4} {str(record.get('time'))[:19]}Z ", "dim"),
        Styled(event, "red" if event in _ALARMING else "cyan"),
        " " + _facts(record),
    ]


def _facts(record: JsonObject) -> str:
    keys = ("server", "command", "tool", "pinState" if record.get("pinState") else "reason", "outcome")
    facts = [str(record[key]) for key in keys if record.get(key) is not None]
    if release := as_object(record.get("release")):
        facts.append(f"release {release.get('package')} {release.get('version')}")
    facts += [f"{label} {_words(record[key])}" for key, label in _LABELS.items() if record.get(key) not in (None, [])]
    text, changed = " ".join(facts), record.get("changed")
    if isinstance(changed, list) and changed:
        text += f" ({_words([as_object(change).get('name') for change in changed])})"
    return text


def _words(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def chain_lines(check: ChainCheck) -> Iterator[Line]:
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
