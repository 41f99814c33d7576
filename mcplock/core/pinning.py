"""What `pin` makes of a report: each server's new pin, the new lock, and what became of each server."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from mcplock.core.changes import compare
from mcplock.core.errors import LockError, UsageError
from mcplock.core.lock import Lock, ServerPin, Variant
from mcplock.core.result import Report, Result
from mcplock.core.surface import Surface
from mcplock.core.verdict import judge

Action = Literal["added", "updated", "unchanged", "dropped", "kept"]

# For a variant that no client config gives a name to.
_UNNAMED = "seen"


class PinOptions(NamedTuple):
    may_widen: Collection[str] = ()
    # A person has seen these, and said no.
    declined: Collection[str] = ()
    variant: str | None = None
    drop_unconfigured: bool = False
    # The launches that the configs hold for each id, and whether those were all the configs and all were read.
    launches: Mapping[str, frozenset[str]] = {}
    all_configs: bool = False
    # Entries that a person has just signed. A signature is used only for the very entry that it is on.
    signed: Mapping[str, ServerPin] = {}
    signing: bool = False


class PinResult(NamedTuple):
    """In `report`, a server that was pinned has the outcome `pass`."""

    lock: Lock
    report: Report
    actions: Mapping[str, Action]
    dropped_variants: Mapping[str, list[str]]

    @property
    def pinned(self) -> dict[str, list[Result]]:
        """The servers whose reading is in the lock now."""
        by_server = self.report.by_server()
        return {each: rows for each, rows in by_server.items() if self.actions[each] not in ("kept", "dropped")}

    @property
    def has_changed(self) -> bool:
        return not {"added", "updated", "dropped"}.isdisjoint(self.actions.values())


def apply_pins(lock: Lock, report: Report, options: PinOptions) -> PinResult:
    """Pin each server that was fully read, unless it is blocked and `may_widen` does not name it."""
    report = report._replace(results=tuple(_against(lock, result) for result in report.results))
    new = dict(lock)
    actions: dict[str, Action] = dict.fromkeys(report.by_server(), "kept")
    dropped_variants = {}
    for server, rows in report.fully_read().items():
        is_blocked = server not in options.may_widen and any(row.verdict.outcome == "block" for row in rows)
        if is_blocked or server in options.declined:
            continue
        old = next((row.expectation.pin for row in rows if row.expectation.pin), None)
        grants = rows[0].expectation.grants
        entry = _new_pin(server, old, rows, options)
        entry = entry._replace(release=rows[0].release, sandbox=grants.digests if grants else None)
        new[server] = _with_signature(entry, old, lock.get(server), options.signed.get(server), signing=options.signing)
        actions[server] = _action(lock.get(server), new[server])
        if old and (gone := _variant_names(old) - _variant_names(new[server])):
            dropped_variants[server] = sorted(gone)
    for server in _no_longer_needed(report, actions, options):
        new.pop(server, None)
        actions[server] = "dropped"
    results = tuple(_settled(row, actions[row.server]) for row in report.results)
    return PinResult(new, report._replace(results=results), actions, dropped_variants)


def _with_signature(
    entry: ServerPin, old: ServerPin | None, stored: ServerPin | None, signed: ServerPin | None, *, signing: bool
) -> ServerPin:
    """Return the signed form of an entry, if there is one. `old` is the stored entry with today's launch digests."""
    if stored and stored.signature and old and old.unsigned == entry and not signing:
        return stored  # Today's digests of the same launches would cost it its signature.
    return next((pin for pin in (signed, stored) if pin and pin.unsigned == entry), entry)


def _variant_names(pin: ServerPin) -> set[str]:
    return {variant.name for variant in pin.variants if variant.name}


def _no_longer_needed(report: Report, actions: Mapping[str, Action], options: PinOptions) -> set[str]:
    # A renamed server that was not pinned keeps its old pin, or the next `pin` would take it for new.
    still_needed = {row.renamed_from for row in report.results if actions[row.server] == "kept"}
    gone = {row.renamed_from for row in report.results if row.renamed_from and not report.problems}
    if options.drop_unconfigured:
        gone |= {row.server for row in report.results if row.verdict.reason == "unconfigured"}
    return gone - still_needed - set(options.declined)


def _action(old: ServerPin | None, new: ServerPin) -> Action:
    if old is None:
        return "added"
    return "unchanged" if new == old else "updated"


def refusal(report: Report, options: PinOptions) -> PinResult:
    """Make the result of pinning nothing, because the servers do not offer what was reviewed."""

    def refused(row: Result) -> Result:
        stands = row.reading is None or (row.verdict.outcome == "block" and row.server not in options.may_widen)
        return row if stands else row._replace(verdict=row.verdict._replace(outcome="fail"))

    results = tuple(map(refused, report.results))
    return PinResult({}, report._replace(results=results), dict.fromkeys(report.by_server(), "kept"), {})


def _against(lock: Lock, result: Result) -> Result:
    """Judge a result again if another `pin` has written the lock since the server was read."""
    pin = lock.get(result.server)
    if pin is None or pin == result.expectation.entry or result.surface is None:
        return result
    expectation = result.expectation._replace(pin=pin, entry=pin).with_grants_against(pin)
    if pin.release not in (result.release, result.expectation.pin and result.expectation.pin.release):
        error = LockError("another `pin` has changed its release meanwhile", "run this again")
        verdict = judge(expectation, "unreadable")
        return result._replace(expectation=expectation, verdict=verdict, reading=None, error=error, release_use=None)
    return result._replace(
        expectation=expectation,
        verdict=judge(expectation, result.surface, result.launch_digest),
        renamed_from=None,
    )


def _new_pin(server: str, old: ServerPin | None, rows: list[Result], options: PinOptions) -> ServerPin:
    configured = options.launches.get(server) or (old.main.launches if old else frozenset())
    readings = [row.as_variant(configured) for row in rows]
    ignore = rows[0].expectation.ignore
    if options.variant is None:
        all_read = options.all_configs and configured == {row.launch_digest for row in rows}
        return repinned(old, readings, ignore, all_launches=all_read)
    if old is None:
        raise UsageError(f"`{server}` has no pin to add a variant to", "pin it without --variant first")
    return with_variant(old, options.variant, readings, ignore)


def _settled(result: Result, action: Action) -> Result:
    if action != "kept" and not result.set_aside:
        return result._replace(verdict=result.verdict._replace(outcome="pass"))
    if result.verdict.outcome == "fail" and not result.expectation.lacks_sandbox:
        # The posture is about verifying; to `pin` this is only something to say.
        return result._replace(verdict=result.verdict._replace(outcome="warn"))
    return result


def repinned(
    old: ServerPin | None, readings: Sequence[Variant], ignore: Collection[str] = (), *, all_launches: bool = False
) -> ServerPin:
    """Make the pin for what was read. `all_launches` says that no config holds any other launch of this id.

    The names in `readings` are only suggestions, for those that do not become the main variant.
    """
    groups = _grouped(readings, ignore)
    if old is None:
        return _named(groups, None)
    confirmed = [_equal_variant(old, group, ignore) for group in groups]
    if all(confirmed):
        return _relaunched(old, groups, confirmed, all_launches=all_launches)
    # An unchanged variant keeps its bytes, so that a shuffled `required` makes no lock diff.
    groups = [
        group._replace(surface=variant.surface) if variant else group
        for group, variant in zip(groups, confirmed, strict=True)
    ]
    read = frozenset().union(*(group.launches for group in groups))
    only_variants_read = bool(read) and read <= old.launches - old.main.launches
    return _named(groups, old, main=old.main if only_variants_read and not all_launches else None)


def with_variant(old: ServerPin, name: str, readings: Sequence[Variant], ignore: Collection[str] = ()) -> ServerPin:
    """Add the readings to a pin as variants called `name`, `name-2` and so on."""
    variants = {variant.name: variant for variant in old.variants}
    for number, group in enumerate(_grouped(readings, ignore), start=1):
        numbered = name if number == 1 else f"{name}-{number}"
        known = variants.get(numbered)
        if known and _same(known.surface, group.surface, ignore):
            variants[numbered] = known._replace(launches=known.launches | group.launches)
        else:
            variants[numbered] = Variant(group.surface, group.launches, numbered)
    return ServerPin.of(*variants.values())


def _same(one: Surface, other: Surface, ignore: Collection[str]) -> bool:
    return not compare(one, other, ignore) and all(
        tool.privilege == other.tools[name].privilege for name, tool in one.tools.items()
    )


def _grouped(readings: Sequence[Variant], ignore: Collection[str]) -> list[Variant]:
    groups: list[Variant] = []
    for reading in readings:
        for index, group in enumerate(groups):
            if _same(group.surface, reading.surface, ignore):
                groups[index] = group._replace(launches=group.launches | reading.launches)
                break
        else:
            groups.append(reading)
    return groups


def _equal_variant(old: ServerPin, group: Variant, ignore: Collection[str]) -> Variant | None:
    equal = [variant for variant in old.variants if _same(variant.surface, group.surface, ignore)]
    return next((variant for variant in equal if variant.launches & group.launches), equal[0] if equal else None)


def _relaunched(
    old: ServerPin, groups: list[Variant], confirmed: list[Variant | None], *, all_launches: bool
) -> ServerPin:
    """No surface changed: only the lists of launches move."""
    present = frozenset().union(*(group.launches for group in groups))
    variants = []
    for variant in old.variants:
        launches = variant.launches & present if all_launches else variant.launches
        for group, equal in zip(groups, confirmed, strict=True):
            if equal is variant:
                launches |= group.launches
            elif equal:  # A launch that joins another variant has left this one.
                launches -= group.launches - equal.launches
        if launches or not variant.launches:
            variants.append(variant._replace(launches=launches))
    return ServerPin.of(variants[0]._replace(name=None), *variants[1:])


def _named(groups: list[Variant], old: ServerPin | None, main: Variant | None = None) -> ServerPin:
    """One variant for each group. Each keeps the name that its launch had before."""
    if main is None:
        first = next((group for group in groups if old and group.launches & old.main.launches), groups[0])
        main = Variant(first.surface, first.launches)
        groups = [group for group in groups if group is not first]
    variants: dict[str | None, Variant] = {None: main}
    for group in groups:
        earlier = (variant.name for variant in (old.variants[1:] if old else ()) if variant.launches & group.launches)
        stem = name = next(earlier, None) or group.name or _UNNAMED
        number = 1
        while name in variants:
            number += 1
            name = f"{stem}-{number}"
        variants[name] = Variant(group.surface, group.launches, name)
    return ServerPin.of(*variants.values())


def not_read(pin: ServerPin, rows: Sequence[Result]) -> tuple[list[str], int]:
    """Return the variants, and the number of launches, that a pin holds beyond these readings."""
    ignore = rows[0].expectation.ignore
    unread = (
        each
        for each in pin.variants
        if not any(row.surface and _same(each.surface, row.surface, ignore) for row in rows)
    )
    launches = {row.launch_digest for row in rows}
    unread_launches = 0 if None in launches else len(pin.launches - launches)
    return [each.name or "main" for each in unread], unread_launches


def variant_to_pin(report: Report) -> str | None:
    """Name the variant to pin a reading as. What only some clients get must not replace the main one."""
    read = [row for row in report.results if row.reading]
    if len(read) != 1 or (surface := read[0].surface) is None:
        return None
    pin = read[0].expectation.pin
    if pin is None:
        return None
    variants = pin.variants_for(read[0].launch_digest)

    def distance(variant: Variant) -> tuple[int, int]:
        return len(variant.surface.tools.keys() ^ surface.tools.keys()), len(compare(variant.surface, surface))

    return min(variants, key=distance).name if len(variants) > 1 else None
