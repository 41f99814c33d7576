"""What every command says of a server's sandbox: its grants, how they changed, and what it was refused."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from mcplock.core.fetching import why_partial
from mcplock.core.jsontext import JsonObject
from mcplock.core.result import Result
from mcplock.report.terminal import Line, Styled

if TYPE_CHECKING:
    from mcplock.core.grants import GrantChange, Refusal

MOST_SHOWN = 8


def grant_detail(change: "GrantChange") -> str:
    if change.kind == "sandbox":
        return "its table is gone, so it would run with all of your rights" if change.widened else "turned on"
    if change.change == "removed":
        return "no longer granted"
    return "granted, which the lock does not have" if change.widened else "granted"


def grant_lines(changes: Sequence["GrantChange"]) -> Iterator[Line]:
    marks = {"added": Styled("+", "green"), "removed": Styled("-", "red")}
    for change in changes:
        mark = Styled("!", "bold red") if change.widened else marks[change.change]
        yield ["  ", mark, " ", Styled(str(change), "bold"), "  ", grant_detail(change)]


def gravest_first(refusals: Sequence["Refusal"]) -> list["Refusal"]:
    from mcplock.core.credentials import is_credential

    return sorted(refusals, key=lambda each: not is_credential(f"/{each.target}"))


def refusal_lines(refusals: Sequence["Refusal"], indent: str = "  ", most: int = MOST_SHOWN) -> Iterator[Line]:
    if not refusals:
        return
    for refusal in gravest_first(refusals)[:most]:
        yield [indent, Styled("refused:", "bold yellow"), f" tried to {refusal}"]
    if len(refusals) > most:
        yield [f"{indent}and {len(refusals) - most:,} more refusals, which `--format json` lists"]


def sandbox_lines(result: Result) -> Iterator[Line]:
    """Say what a review must know of a server's sandbox. A first pin approves all of its grants."""
    grants, expectation = result.expectation.grants, result.expectation
    if grants and result.is_in_use and (expectation.pin is None or expectation.is_unsigned):
        yield ["  ", Styled("sandbox:", "bold"), f" {grants}"]
    yield from grant_lines(result.verdict.grant_changes)
    if result.error or not result.is_approved:
        yield from trial_lines(result)


def trial_lines(result: Result) -> Iterator[Line]:
    """Say what a reading was refused, and what that shows."""
    yield from refusal_lines(result.refusals)
    if why := why_partial(result):
        yield ["  ", Styled("partial release:", "bold yellow"), f" {why}"]


def refusal_json(refusal: "Refusal") -> JsonObject:
    return {"kind": refusal.kind, "target": refusal.target, "why": refusal.why or None}


def sandbox_keys(result: Result) -> JsonObject:
    grants = result.expectation.grants
    return {
        "partialRelease": why_partial(result),
        "sandbox": grants and grants.as_json(),
        "sandboxChanges": [change._asdict() for change in result.verdict.grant_changes],
        "refused": list(map(refusal_json, result.refusals)),
    }
