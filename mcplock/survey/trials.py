"""Keeps what a trial listed, so that `pin --expect` can show how the real listing differs from it."""

import contextlib
from dataclasses import replace

from mcplock.core.errors import StoreError
from mcplock.core.jsontext import JsonObject
from mcplock.core.lock import Variant
from mcplock.core.result import Report, Result
from mcplock.core.surface import Reading, Surface
from mcplock.project import Project
from mcplock.store import state
from mcplock.store.lock_tables import variant_from, variant_table

_KIND = "trials"


def keep_trials(project: Project, report: Report) -> None:
    """Saves what each trial listed. If that fails, `pin` only cannot say what the difference is."""
    for server, rows in report.by_server().items():
        if forms := [variant_table(row.as_variant()) for row in rows if row.trial and row.reading]:
            with contextlib.suppress(StoreError):
                state.save(state.ServerState(project.lock_path, server).file(_KIND), {"forms": forms})


def as_tried(project: Project, report: Report) -> Report:
    """The report, with what the last trial of each unapproved launch listed in place of what it lists now."""

    def tried(result: Result) -> Result:
        surface = _last_trial(project, result) if result.reading and not result.is_approved else None
        return result._replace(reading=Reading(surface, {})) if surface else result

    return replace(report, results=tuple(map(tried, report.results)))


def _last_trial(project: Project, result: Result) -> Surface | None:
    def decode(document: JsonObject) -> list[Variant]:
        return [variant_from(form, ()) for form in document["forms"]]

    with contextlib.suppress(StoreError):
        for variant in state.load(state.ServerState(project.lock_path, result.server).file(_KIND), decode) or ():
            if result.launch_digest in variant.launches:
                return variant.surface
    return None
