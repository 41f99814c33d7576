"""Held calls and receipts, for people and as JSON. It loads nothing that verifies a signature."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from mcplock.airlock.held_tools import HeldTools
from mcplock.airlock.request import ApprovalRequest, HeldCall, Origin, written_time
from mcplock.commands.airlock.payload_text import code_line, payload_rows, without_blank_runs
from mcplock.core.errors import McplockError
from mcplock.core.escaping import visible
from mcplock.core.jsontext import JsonObject
from mcplock.report.terminal import Line, Styled
from mcplock.report.text import done, hint, labelled, lined_up
from mcplock.report.wording import count

if TYPE_CHECKING:
    from mcplock.airlock.archive import Receipt, ReceiptCheck
    from mcplock.airlock.grant import Grant
    from mcplock.airlock.grant_files import SignedGrant
    from mcplock.airlock.queue import OpenRequest

_WIDEST_COLUMN = 32
_FEWEST_COLUMNS = 20
_OUTCOMES = {
    "ok": "it was sent, and succeeded",
    "error": "it was sent, and the server reported an error",
    "unknown": "it was sent, and neither a reply nor the end of its task was seen",
    "not-sent": "it was approved, and then not sent",
    "denied": "it was denied, and not sent",
}


def people(number: int) -> str:
    return "1 person" if number == 1 else f"{number} people"


def call_name(request: "ApprovalRequest | Grant") -> str:
    return without_blank_runs(f"`{request.subject.tool}` on `{request.subject.server}`")


def question_about(request: ApprovalRequest, more: str = "") -> str:
    """Names the project again, since a long payload may have pushed it off the screen."""
    source = f" from {without_blank_runs(origin.project)}" if (origin := request.subject.origin) else ""
    return f"Approve this call to {call_name(request)}{source}{more}?"


def origin_facts(origin: Origin | None) -> list[tuple[str, str]]:
    """Labels what tells one project's call from another's. The texts are not escaped yet."""
    if origin is None:
        return [("project", "not recorded by the older mcplock that held this call")]
    facts = [("project", origin.project), ("client", origin.client or "it gave no name")]
    facts.append(("url" if re.match("https?://", origin.runs, re.I) else "command", origin.runs))
    return facts + [("" if index else "with", each) for index, each in enumerate(origin.variables)]


def call_lines(call: HeldCall, status: "OpenRequest | None", now: float, width: int) -> Iterator[Line]:
    """All that a signature of the request stands for. `status` is None on a machine that does not have the queue."""
    request, subject = call.request, call.request.subject

    def fact(label: str, text: str) -> Iterator[Line]:
        return _folded(["  ", Styled(label.ljust(9), "dim")], without_blank_runs(visible(text)), 11, width)

    yield [Styled(f"Request {request.id}", "bold")]
    yield from fact("server", subject.server)
    yield from fact("tool", subject.tool)
    for label, text in origin_facts(subject.origin):
        yield from fact(label, text)
    yield from fact("needs", people(subject.needs))
    if status:
        yield from fact("state", _state(status))
    yield from fact("expires", f"{written_time(request.expires)}, in {_time_left(request.expires, now)}")
    yield []
    yield [Styled("Pinned description", "bold")]
    for line in call.description.split("\n") if call.description else ():
        yield from _folded([Styled("  | ", "dim")], code_line(line.rstrip(" ")), 2, width)
    if not call.description:
        yield [Styled("  (none at hand)", "dim")]
    yield []
    yield [Styled("Payload", "bold")]
    for depth, label, text, is_line in payload_rows(call.params):
        indent = 2 * depth + 2
        if is_line:
            yield from _folded([" " * indent, Styled(f"{label} | ", "dim")], text, indent + len(label) + 1, width)
        elif len(label) > _WIDEST_COLUMN:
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
        "origin": _origin_json(subject.origin),
        "grant": status.grant and status.grant.id,
    }


def grant_json(signed: "SignedGrant") -> JsonObject:
    grant, subject = signed.grant, signed.grant.subject
    times = {"created": written_time(grant.created), "expires": written_time(grant.expires)}
    about = {"id": grant.id, "server": subject.server, "tool": subject.tool, "signer": signed.signer}
    return {**about, **times, "origin": _origin_json(subject.origin)}


def _origin_json(origin: Origin | None) -> JsonObject | None:
    return origin._asdict() if origin else None


def grant_table(grants: Sequence["SignedGrant"], now: float) -> Iterator[Line]:
    rows = [(g.id, g.subject.server, g.subject.tool, _time_left(g.expires, now), signer) for g, signer, _ in grants]
    origins = [each.grant.subject.origin for each in grants]
    return _with_origins(table(("grant", "server", "tool", "left", "signed by"), rows), origins)


def _with_origins(lines: Iterator[Line], origins: Sequence[Origin | None]) -> Iterator[Line]:
    """Puts each row's origin below it, since a path and a command fit in no column."""
    yield next(lines)
    for line, origin in zip(lines, origins, strict=True):
        yield line
        if origin:
            source = f"{origin.project} ({origin.client})" if origin.client else origin.project
            for text in (f"from {source}", f"to   {' '.join([*origin.variables, origin.runs])}"):
                yield ["  ", Styled(text[:5], "dim"), without_blank_runs(visible(text[5:]))]


def request_table(requests: Sequence["OpenRequest"], now: float) -> Iterator[Line]:
    rows = []
    for each in requests:
        request, subject = each.request, each.request.subject
        state = _state(each) + ("" if subject.pinned else "; not as pinned")
        rows.append((request.id, subject.server, subject.tool, _time_left(request.expires, now), state))
    origins = [each.request.subject.origin for each in requests]
    return _with_origins(table(("request", "server", "tool", "left", "state"), rows), origins)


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
    keys = ("id", "server", "tool", "outcome", "decided", "time", "grant", "unattended")
    more = {"approvals": sorted(receipt.approvals), "origin": _origin_json(receipt.origin)}
    return {key: getattr(receipt, key) for key in keys} | more


def approved_by(receipt: "Receipt") -> str:
    names = ", ".join(name + " (unattended)" * (name in receipt.unattended) for name in sorted(receipt.approvals))
    if names and receipt.outcome == "denied":
        return f"{names}, before the denial"
    return f"{names}, under grant {receipt.grant}" if receipt.grant else names


def receipt_table(receipts: Sequence["Receipt"]) -> Iterator[Line]:
    rows = [(r.id, r.decided, r.server, r.tool, r.outcome, approved_by(r) or "-") for r in receipts]
    heading = ("receipt", "time", "server", "tool", "outcome", "approved by")
    return _with_origins(table(heading, rows), [each.origin for each in receipts])


def check_lines(check: "ReceiptCheck") -> Iterator[Line]:
    receipt, request = check.receipt, check.request
    if receipt is None or request is None:
        yield from (labelled("failed", "red", fault) for fault in check.faults)
        yield hint("do not rely on it; --signers must have the guard's key too, as `signers list --export` prints it")
        return
    yield done(f"Verified receipt {receipt.id}, of a call to {call_name(request)}")
    for label, text in origin_facts(receipt.origin) if receipt.origin else ():
        yield [f"  {label:13}", without_blank_runs(visible(text))]
    yield [f"  approved by  {approved_by(receipt) or 'nobody'}; it needed {people(request.subject.needs)}"]
    yield [f"  outcome      {receipt.outcome}: {_OUTCOMES[receipt.outcome]}"]
    yield [f"  decided      {receipt.decided}"]
    yield [f"  payload      {'the one that the request names' if check.has_payload else 'not included'}"]
    if receipt.grant not in (None, receipt.id):
        yield labelled("note", "yellow", "a grant approves any payload, so its signer may not have seen this one")
    if receipt.unattended:
        yield labelled("note", "yellow", "an unattended key signs without asking, so no person may have seen this call")
    if not request.subject.pinned:
        yield labelled("note", "yellow", "the tool was not as pinned")
    if check.ignored:
        yield labelled("note", "yellow", f"no part of the receipt, and not checked: {', '.join(check.ignored)}")


def fault_lines(faults: Iterable[McplockError]) -> Iterator[Line]:
    for fault in faults:
        yield labelled("warning", "yellow", fault.message + (f"; {fault.hint}" if fault.hint else ""))


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[Line]:
    cells = ([without_blank_runs(visible(cell)) for cell in row] for row in rows)
    return lined_up(heading, cells, 2 * _WIDEST_COLUMN)


def _state(status: "OpenRequest") -> str:
    names = ", ".join(sorted(status.approvals))
    if status.state == "pending":
        return f"pending, {len(status.approvals)} of {status.request.subject.needs}" + (f" ({names})" if names else "")
    if status.grant:
        return f"approved by {names}, under grant {status.grant.id}"
    return f"approved by {names}" if status.state == "approved" else "denied"


def _time_left(expires: int, now: float) -> str:
    seconds = max(int(expires - now), 0)
    return f"{seconds // 60} min" if seconds >= 60 else count(seconds, "second")
