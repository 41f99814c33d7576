"""How to approve what a guard saw, so that the guard passes and so does `verify` in CI."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mcplock.core.allowances import in_session
from mcplock.core.changes import Change, compare
from mcplock.core.lock import ServerPin
from mcplock.core.pinning import repinned, variant_to_pin
from mcplock.core.result import Report, Result
from mcplock.core.surface import Reading, Surface
from mcplock.core.verdict import Expectation, judge, only_missing_tools


class PinCommand(NamedTuple):
    """One `pin` command, for the servers in `report`."""

    report: Report
    seen: bool
    variant: str | None
    widens: bool


def to_approve(seen: Report) -> list[Result]:
    return [row for row in seen.results if row.reading and row.verdict.reason != "matched"]


def any_widened(rows: Sequence[Result]) -> bool:
    return any(row.verdict.reason == "widened" for row in rows)


def has_unseen_text(result: Result) -> bool:
    """Whether it differs from what was approved, or a merge has left no approval."""
    return bool(result.verdict.changes) or result.is_disputed


def pin_commands(seen: Report, fresh: Report) -> list[PinCommand]:
    """List the commands to run, in order. `fresh` has the servers that no longer verify, as `pin` would read them."""
    upgraded = fresh.fully_read()
    new_pins = {
        server: repinned(rows[0].expectation.pin, [row.as_variant() for row in rows], rows[0].expectation.ignore)
        for server, rows in upgraded.items()
    }
    by_variant: dict[str | None, list[Result]] = {}
    for rows in upgraded.values():
        by_variant.setdefault(variant_to_pin(Report(tuple(rows))), []).extend(rows)
    commands = [PinCommand(Report(tuple(rows)), False, name, any_widened(rows)) for name, rows in by_variant.items()]
    return [*commands, *_of_seen(seen, new_pins)]


def _of_seen(seen: Report, new_pins: dict[str, ServerPin]) -> Iterator[PinCommand]:
    """Pin what guards saw, where the fresh pins will not let it pass."""
    first_pins, variants, widens = [], [], False
    for row in to_approve(seen):
        pin = new_pins.get(row.server) or row.expectation.pin
        if pin is None:
            first_pins.append(row)
        elif row.server not in new_pins or not _passes_guard(row, pin):
            assert row.surface
            variants.append(row)
            widens |= judge(row.expectation._replace(pin=pin), row.surface, row.launch_digest).reason == "widened"
    if first_pins:
        yield PinCommand(Report(tuple(first_pins)), True, None, any_widened(first_pins))
    if variants:
        pins = [pin for row in variants for pin in (row.expectation.pin, new_pins.get(row.server)) if pin]
        yield PinCommand(Report(tuple(variants)), True, _unused_name(variants, pins), widens)


def not_yet_shown(fresh: Result, seen: Result) -> tuple[Change, ...]:
    """What pinning the fresh reading would approve, beyond what the guard saw."""
    assert fresh.reading and fresh.surface
    expectation = seen.expectation._replace(pin=ServerPin.of(fresh.as_variant()))
    differing = compare(_as_guarded(seen, expectation).surface, fresh.surface, expectation.ignore)
    unseen = {(change.kind, change.name) for change in differing}
    changes = (
        fresh.verdict.changes if fresh.expectation.pin else compare(Surface({}), fresh.surface, expectation.ignore)
    )
    return tuple(change for change in changes if (change.kind, change.name) in unseen)


def _as_guarded(seen: Result, expectation: Expectation) -> Reading:
    assert seen.reading
    return in_session(seen.reading, expectation, seen.launch_digest)


def _passes_guard(seen: Result, pin: ServerPin) -> bool:
    expectation = seen.expectation.as_pinned()._replace(pin=pin, strict=True)
    return judge(expectation, _as_guarded(seen, expectation).surface, seen.launch_digest, session={}).allows


def _unused_name(rows: Sequence[Result], pins: Sequence[ServerPin]) -> str:
    """Name a new variant. Any that exists may be one that CI, or another client, needs."""
    surface, changes = rows[0].surface, rows[0].verdict.changes
    stem = "seen"
    if len(rows) == 1 and surface and changes and only_missing_tools(changes):
        stem = f"{len(surface.tools)}-tools"
    taken = {variant.name for pin in pins for variant in pin.variants}
    names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    return next(name for name in names if name not in taken)
