"""Held calls and receipts, for people and as JSON. It loads nothing that verifies a signature."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from mcplock.airlock.held_tools import HeldTools
from mcplock.airlock.request import ApprovalRequest, HeldCall, written_time
from mcplock.core.errors import McplockError
from mcplock.core.escaping import visible
from mcplock.core.jsontext import Json, JsonObject, Number
from mcplock.report.terminal import Line, Styled
from mcplock.report.text import done, hint, labelled, lined_up
from mcplock.report.wording import count

if TYPE_CHECKING:
    from mcplock.airlock.archive import Receipt, ReceiptCheck
    from mcplock.airlock.queue import OpenRequest

_WIDEST_COLUMN = 32
_FEWEST_COLUMNS = 20
_OUTCOMES = {
    "ok": "it was sent, and succeeded",
    "error": "it was sent, and the server reported an error",
    "unknown": "it was sent, and no reply was seen",
    "not-sent": "it was approved, and then not sent",
    "denied": "it was denied, and not sent",
}
_PLAIN_NAME = re.compile(r"[A-Za-z_][\w./-]*", re.A)
_BLANK_RUN = re.compile(" {4,}")


def people(number: int) -> str:
    return "1 person" if number == 1 else f"{number} people"


def call_name(request: ApprovalRequest) -> str:
    return _without_blank_runs(f"`{request.subject.tool}` on `{request.subject.server}`")


def call_lines(call: HeldCall, status: "OpenRequest | None", now: float, width: int) -> Iterator[Line]:
    """All that a signature of the request stands for. `status` is None on a machine that does not have the queue."""
    request, subject = call.request, call.request.subject

    def fact(label: str, text: str) -> Iterator[Line]:
        return _folded(["  ", Styled(label.ljust(9), "dim")], _without_blank_runs(visible(text)), 11, width)

    yield [Styled(f"Request {request.id}", "bold")]
    yield from fact("server", subject.server)
    yield from fact("tool", subject.tool)
    yield from fact("needs", people(subject.needs))
    if status:
        yield from fact("state", _state(status))
    yield from fact("expires", f"{written_time(request.expires)}, in {_time_left(request, now)}")
    yield []
    yield [Styled("Pinned description", "bold")]
    for line in call.description.split("\n") if call.description else ():
        yield from _folded([Styled("  | ", "dim")], _without_blank_runs(visible(line)), 2, width)
    if not call.description:
        yield [Styled("  (none at hand)", "dim")]
    yield []
    yield [Styled("Payload", "bold")]
    for depth, label, text in payload_rows(call.params):
        indent = 2 * depth + 2
        if len(label) > _WIDEST_COLUMN:
            yield from _folded([" " * indent], f"{label}: {text}", indent + 2, width)
        else:
            yield from _folded([" " * indent, Styled(f"{label}:", "cyan"), " "], text, indent + 2, width)
    yield []
    # Last, where a long payload cannot push them off the screen.
    if not subject.pinned:
        yield labelled("warning", "red", "this tool is not as pinned: it is new or has changed, and nobody reviewed it")
    for cause in status.rejected if status else ():
        yield labelled("warning", "yellow", f"ignored {cause}")


def _folded(start: Line, text: str, indent: int, width: int) -> Iterator[Line]:
    """`text` is escaped already. Each later piece is marked, so that none can pass for a row of its own."""
    used, at = sum(len(part.text if isinstance(part, Styled) else part) for part in start), 0
    while True:
        room = max(width - used, _FEWEST_COLUMNS)
        piece = text[at : at + room]
        if not piece.isascii():  # Some characters take two columns.
            piece = piece[: max(room - len(re.findall("[\u1100-\U0010ffff]", piece)), room // 2)]
        if at + len(piece) < len(text):
            # A space at the end of a line would not be seen, so it starts the next.
            words = piece.rpartition(" ")[0]
            piece = (words if len(words) > room // 2 else piece).rstrip(" ") or piece
        yield [*start, piece]
        if (at := at + len(piece)) >= len(text):
            return
        start, used = [" " * indent, Styled("|", "dim")], indent + 1


def request_json(status: "OpenRequest") -> JsonObject:
    request, subject = status.request, status.request.subject
    return {
        "id": request.id,
        "server": subject.server,
        "tool": subject.tool,
        "state": status.state,
        "needs": subject.needs,
        "approvals": sorted(status.approvals),
        "pinned": subject.pinned,
        "created": written_time(request.created),
        "expires": written_time(request.expires),
    }


def request_table(requests: Sequence["OpenRequest"], now: float) -> Iterator[Line]:
    rows = []
    for each in requests:
        request, subject = each.request, each.request.subject
        state = _state(each) + ("" if subject.pinned else "; not as pinned")
        rows.append((request.id, subject.server, subject.tool, _time_left(request, now), state))
    return table(("request", "server", "tool", "left", "state"), rows)


def request_summary(status: "OpenRequest") -> str:
    return f"{status.request.id}, {call_name(status.request)}: {_state(status)}"


def held_json(held: HeldTools) -> JsonObject:
    return {"on": held.on, "held": dict(held.needs), "notes": [each.message for each in held.idle_settings]}


def held_summaries(held: HeldTools) -> list[str]:
    """A phrase for each number of people. None if the airlock is off."""
    phrases = []
    for number in sorted(set(held.needs.values())):
        phrases.append(f"for {people(number)}: {', '.join(name for name in held.needs if held.needs[name] == number)}")
    return phrases or ["no known tool, though the airlock is on"] * held.on


def receipt_json(receipt: "Receipt") -> JsonObject:
    keys = ("id", "server", "tool", "outcome", "decided", "time")
    return {key: getattr(receipt, key) for key in keys} | {"approvals": sorted(receipt.approvals)}


def receipt_table(receipts: Sequence["Receipt"]) -> Iterator[Line]:
    rows = [(r.id, r.decided, r.server, r.tool, r.outcome, ", ".join(sorted(r.approvals)) or "-") for r in receipts]
    return table(("receipt", "time", "server", "tool", "outcome", "approved by"), rows)


def check_lines(check: "ReceiptCheck") -> Iterator[Line]:
    receipt, request = check.receipt, check.request
    if receipt is None or request is None:
        yield from (labelled("failed", "red", fault) for fault in check.faults)
        yield hint("do not rely on it; --signers must have the guard's key too, as `signers list --export` prints it")
        return
    yield done(f"Verified receipt {receipt.id}, of a call to {call_name(request)}")
    names = ", ".join(sorted(receipt.approvals)) or "nobody"
    yield [f"  approved by  {names}; it needed {people(request.subject.needs)}"]
    yield [f"  outcome      {receipt.outcome}: {_OUTCOMES[receipt.outcome]}"]
    yield [f"  decided      {receipt.decided}"]
    yield [f"  payload      {'the one that the request names' if check.has_payload else 'not included'}"]
    if not request.subject.pinned:
        yield labelled("note", "yellow", "the tool was not as pinned")
    if check.ignored:
        yield labelled("note", "yellow", f"no part of the receipt, and not checked: {', '.join(check.ignored)}")


def fault_lines(faults: Iterable[McplockError]) -> Iterator[Line]:
    for fault in faults:
        yield labelled("warning", "yellow", fault.message + (f"; {fault.hint}" if fault.hint else ""))


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[Line]:
    cells = ([_without_blank_runs(visible(cell)) for cell in row] for row in rows)
    return lined_up(heading, cells, 2 * _WIDEST_COLUMN)


def _state(status: "OpenRequest") -> str:
    names = ", ".join(sorted(status.approvals))
    if status.state == "pending":
        return f"pending, {len(status.approvals)} of {status.request.subject.needs}" + (f" ({names})" if names else "")
    return f"approved by {names}" if status.state == "approved" else "denied"


def _time_left(request: ApprovalRequest, now: float) -> str:
    seconds = max(int(request.expires - now), 0)
    return f"{seconds // 60} min" if seconds >= 60 else count(seconds, "second")


def quoted(text: str) -> str:
    """Quotes a text. A backslash of the text's own is doubled, so any other starts an escape of ours."""
    escaped = visible(text.replace("\\", "\\\\").replace('"', '\\"'))
    return '"' + _without_blank_runs(escaped) + '"'


def _without_blank_runs(text: str) -> str:
    """Shortens runs of spaces, which could push the rest out of sight or pass it off as another row."""
    return _BLANK_RUN.sub(lambda run: f"\\{{{len(run[0])} spaces}}", text)


def payload_rows(parent: JsonObject | list[Json], depth: int = 0) -> Iterator[tuple[int, str, str]]:
    """Yields each value's depth, label and escaped text. Nothing is left out, and two payloads never look the same."""
    if isinstance(parent, dict):
        members = [(key if _PLAIN_NAME.fullmatch(key) else quoted(key), value) for key, value in parent.items()]
    else:
        members = [(f"[{index}]", value) for index, value in enumerate(parent)]
    for label, value in members:
        if value and isinstance(value, dict | list):
            yield depth, label, ""
            yield from payload_rows(value, depth + 1)
        elif isinstance(value, Number):  # As it was written.
            yield depth, label, str(value)
        elif isinstance(value, str):
            yield depth, label, quoted(value)
        else:
            yield depth, label, json.dumps(value)
