"""The audit log for people. A log may have been edited, so nothing about a record's shape is assumed."""

from collections.abc import Iterator, Sequence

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
}


def record_line(record: JsonObject) -> Line:
    if not record:
        return [Styled("(a line that is not a record; run `mcplock audit verify`)", "red")]
    event, changed = str(record.get("event")), record.get("changed")
    keys = ("server", "command", "tool", "pinState" if record.get("pinState") else "reason", "outcome")
    facts = [str(record[key]) for key in keys if record.get(key) is not None]
    if release := as_object(record.get("release")):
        facts.append(f"release {release.get('package')} {release.get('version')}")
    names = [str(as_object(change).get("name")) for change in changed] if isinstance(changed, list) else []
    facts += [f"{label} {_words(record[key])}" for key, label in _LABELS.items() if record.get(key) not in (None, [])]
    return [
        Styled(f"{record.get('seq')!s:>4} {str(record.get('time'))[:19]}Z ", "dim"),
        Styled(event, "red" if event in _ALARMING else "cyan"),
        " " + " ".join(facts) + (f" ({', '.join(names)})" if names else ""),
    ]


def _words(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def chain_lines(records: int, head: str, faults: Sequence[str], notes: Sequence[str]) -> Iterator[Line]:
    yield from (labelled("note", "cyan", note) for note in notes)
    yield from (labelled("failed", "red", fault) for fault in faults[:_MOST_FAULTS])
    if len(faults) > _MOST_FAULTS:
        yield [f"and {len(faults) - _MOST_FAULTS:,} more"]
    if faults:
        yield hint("keep the log and its .head file as evidence; move both aside to start a new chain")
    else:
        yield done(f"Verified {count(records, 'record')}, ending at {head}") if records else ["No records"]
