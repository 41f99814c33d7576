"""`--format json`. Keys are only ever added."""

from collections.abc import Sequence

from mcplock.core.escaping import json_text
from mcplock.core.jsontext import Json, JsonObject
from mcplock.core.result import Report, Result
from mcplock.report.sandbox_text import sandbox_keys
from mcplock.report.wording import unchecked_outcome

VERSION = 1


def json_report(report: Report, exit_code: int, more: Sequence[JsonObject] = (), **top: Json) -> str:
    """Write the report. `more` holds further keys for each result, and `top` for the whole."""
    document = {
        "version": VERSION,
        "exitCode": exit_code,
        "servers": [_server(result) | (more[index] if more else {}) for index, result in enumerate(report.results)],
        "errors": [problem.message for problem in report.problems],
        **top,
    }
    return json_text(document, indent=2) + "\n"


def unchecked_keys(report: Report) -> JsonObject:
    outcome = unchecked_outcome(report)
    files = [
        {"file": config.shown, "client": config.client, "servers": list(config.servers), "outcome": outcome}
        for config in report.unchecked
    ]
    return {"unchecked": files, "excluded": list(report.excluded)}


def _server(result: Result) -> JsonObject:
    error, variant, use = result.error, result.verdict.variant, result.release_use
    denial = result.expectation.denial if result.verdict.reason == "denied" else None
    return {
        **(facts := result.facts()),
        "release": facts.get("release"),
        "error": result.secrets.mask(error.message) if error else denial and denial.message,
        "hint": error and error.hint_for(result.server),
        "read": result.reading is not None,
        "withheld": result.withheld and result.withheld.why,
        "trial": result.reading is not None and result.trial is not None,
        "variant": variant and variant.name,
        "newLaunch": result.verdict.new_launch,
        "baselineRecorded": result.baseline_recorded,
        "sources": [declaration.place for declaration in result.declarations],
        "ignored": sorted(result.expectation.ignore),
        "unmet": [each.reason for each in result.unmet],
        "scriptsOff": sorted(use.chosen.scripts_off) if use and use.chosen else [],
        "noRelease": use and use.why_none,
        **sandbox_keys(result),
        "notes": [result.secrets.mask(note) for note in result.notes],
    }
