"""What `pin` does with a report: the new lock, and what became of each server."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from mcplock.core.entry import Entry, Lock
from mcplock.core.errors import UsageError
from mcplock.core.pinning import repinned, with_variant
from mcplock.core.result import Report, Result
from mcplock.core.verdict import judge

Action = Literal["added", "updated", "unchanged", "dropped", "kept"]


class Terms(NamedTuple):
    may_widen: Collection[str] = ()
    variant: str | None = None
    drop_unconfigured: bool = False
    # The launches that the configs hold for each id, and whether those were all the configs and all were read.
    launches: Mapping[str, frozenset[str]] = {}
    all_configs: bool = False


class Approval(NamedTuple):
    """In `report`, a server that was pinned has the outcome `pass`."""

    lock: Lock
    report: Report
    actions: Mapping[str, Action]
    dropped_variants: Mapping[str, list[str]]


def approve(lock: Lock, report: Report, terms: Terms) -> Approval:
    report = replace(report, results=tuple(_against(lock, result) for result in report.results))
    new = dict(lock)
    actions: dict[str, Action] = dict.fromkeys(report.by_server(), "kept")
    dropped_variants = {}
    for server, rows in report.fully_read().items():
        if server not in terms.may_widen and any(row.verdict.outcome == "block" for row in rows):
            continue
        old = next((row.standard.entry for row in rows if row.standard.entry), None)
        new[server] = _entry(server, old, rows, terms)
        actions[server] = "added" if server not in lock else "unchanged" if new[server] == old else "updated"
        if old and (gone := {form.variant for form in old.forms} - {form.variant for form in new[server].forms}):
            dropped_variants[server] = sorted(filter(None, gone))

    # A renamed server that was not pinned keeps its old entry, or the next `pin` would take it for new.
    still_needed = {row.renamed_from for row in report.results if actions[row.server] == "kept"}
    for row in report.results:
        if row.verdict.reason == "unconfigured" and terms.drop_unconfigured and row.server not in still_needed:
            new.pop(row.server, None)
            actions[row.server] = "dropped"
    results = tuple(_settled(row, actions[row.server]) for row in report.results)
    return Approval(new, replace(report, results=results), actions, dropped_variants)


def refusal(report: Report, terms: Terms) -> Approval:
    """Nothing is pinned, because the servers do not offer what was reviewed."""

    def refused(row: Result) -> Result:
        stands = row.reading is None or (row.verdict.outcome == "block" and row.server not in terms.may_widen)
        return row if stands else replace(row, verdict=replace(row.verdict, outcome="fail"))

    results = tuple(map(refused, report.results))
    return Approval({}, replace(report, results=results), dict.fromkeys(report.by_server(), "kept"), {})


def _against(lock: Lock, result: Result) -> Result:
    """Another `pin` may have written the lock since the server was read."""
    entry = lock.get(result.server)
    if entry is None or entry == result.standard.entry or result.surface is None:
        return result
    standard = replace(result.standard, entry=entry)
    return replace(result, standard=standard, verdict=judge(standard, result.surface, result.launch), renamed_from=None)


def _entry(server: str, old: Entry | None, rows: list[Result], terms: Terms) -> Entry:
    configured = terms.launches.get(server) or (old.main.launches if old else frozenset())
    sightings = [row.sighting(configured) for row in rows]
    ignore = rows[0].standard.ignore
    if terms.variant is None:
        all_read = terms.all_configs and configured == {row.launch for row in rows}
        return repinned(old, sightings, ignore, all_launches=all_read)
    if old is None:
        raise UsageError(f"`{server}` has no entry to add a variant to", "pin it without --variant first")
    return with_variant(old, terms.variant, sightings, ignore)


def _settled(result: Result, action: Action) -> Result:
    if action != "kept" and not result.set_aside:
        return replace(result, verdict=replace(result.verdict, outcome="pass"))
    if result.verdict.outcome == "fail":  # The posture is about verifying; to `pin` this is only something to say.
        return replace(result, verdict=replace(result.verdict, outcome="warn"))
    return result
