"""Holds what was checked in a project against what this machine's clients would take under the same ids."""

from dataclasses import replace

from mcplock.core.launch import Declaration
from mcplock.core.result import Report, Result, Shadow
from mcplock.core.verdict import Expectation, judge
from mcplock.project import Project


def with_shadows(project: Project, report: Report) -> Report:
    """Adds to each result the declarations that a client here takes in place of its own."""
    if project.user:
        return report
    taken = {
        (each.declaration.path, each.declaration.line, each.declaration.name): each.shadowed_by or each.declaration
        for each in project.effective
    }
    # A launch that has a result of its own is judged there.
    covered = {(each.path, each.id, result.launch_digest) for result in report.results for each in result.declarations}

    def marked(result: Result) -> Result:
        shadows = []
        for own in result.declarations:
            rival = taken.get((own.path, own.line, own.name), own)
            if rival.place != own.place or _digest(rival) != _digest(own):
                is_covered = (rival.path, rival.id, _digest(rival)) in covered
                shadows.append(Shadow(own, rival, not is_covered and _starts_another(own, rival, result)))
        verdict = result.verdict
        if verdict.outcome == "pass" and any(shadow.unchecked for shadow in shadows):
            shadowed = judge(Expectation(strict=result.expectation.strict), "shadowed")
            verdict = verdict._replace(outcome=shadowed.outcome, reason=shadowed.reason)
        return result._replace(verdict=verdict, shadows=tuple(shadows))

    unread = (f"{problem.message}; it may shadow a server of this project" for problem in project.rivals.problems)
    return replace(report, results=tuple(map(marked, report.results)), warnings=(*report.warnings, *unread))


def _starts_another(own: Declaration, rival: Declaration, result: Result) -> bool:
    """Whether the client would start something else than what the result speaks for."""
    pin = result.expectation.pin
    # An override is there to adjust the user's own server, unless the lock vouches for that id.
    if own.overrides and (pin is None or _digest(rival) in pin.launches):
        return False
    return rival.off != "disabled" and (own.off is not None or _digest(rival) != _digest(own))


def _digest(declaration: Declaration) -> str | None:
    return declaration.launch.digest if declaration.launch else None
