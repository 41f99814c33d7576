"""Asks admission about each launch of each server. What may not be started or contacted is judged unread."""

import contextlib
from collections.abc import Hashable, Sequence

from mcplock.admission.candidate import Candidate, target_of, target_to_inspect, target_to_read
from mcplock.admission.decision import expectation_for
from mcplock.admission.denials import UnknownHostError
from mcplock.admission.gaps import is_unlisted
from mcplock.admission.overrides import mark_overrides
from mcplock.core.errors import ConfigError, McplockError
from mcplock.core.escaping import command_line
from mcplock.core.launch import Declaration
from mcplock.core.masking import Secrets, masked_url
from mcplock.core.release import ReleaseUse
from mcplock.core.result import Planned, Result
from mcplock.core.verdict import Expectation, Unread, judge
from mcplock.project import Project
from mcplock.signing.enrolled import sign_flags
from mcplock.survey.ids import renames
from mcplock.survey.options import Purpose, SurveyOptions

_UNDATED = "its registry gives no dates for some of its packages, so young releases of those were not passed over"


def plan(project: Project, declarations: Sequence[Declaration], options: SurveyOptions) -> list[Planned]:
    """Plans each distinct launch of each id, with a finished expectation. No server's code is run."""
    chosen = [each for each in declarations if not options.ids or each.id in options.ids]
    active = {each.id for each in chosen if not each.off}
    marked = (mark_overrides(project, each, chosen) for each in chosen)
    wanted = (each for each in marked if each.off != "disabled" or each.id not in active or each.loosens)
    drafts = _merged([_drafted(project, each, options) for each in wanted])
    resolved: dict[str, ReleaseUse | McplockError] = {}
    if _may_resolve(project, drafts, options):
        from mcplock.survey.releases import resolved_releases

        resolved = resolved_releases(project, drafts, options)
    return [_finished(project, item, resolved.get(item.result.server), options) for item in drafts]


def _drafted(project: Project, declaration: Declaration, options: SurveyOptions) -> Planned:
    """Work out what one entry starts, unless that is denied whatever its release."""
    launch, is_skipped = declaration.launch, declaration.id in options.skip
    result = Result(
        declaration.id,
        Expectation(),
        judge(Expectation(), "not-read"),
        launch.digest if launch else None,
        declarations=(declaration,),
        notes=tuple(f"{declaration.place}: {note}" for note in _notes(project, declaration)),
        renamed_from=renames(project).get(declaration.id) if options.purpose.follows_renames else None,
    )
    candidate = _candidate(result, options)._replace(release_pending=True)
    try:
        try:
            expectation = expectation_for(project, declaration.id, candidate._replace(is_skipped=False))
        except UnknownHostError as fault:
            if not is_skipped:
                raise
            expectation = expectation_for(project, declaration.id, candidate)
            result = result.noting(f"`egress` was not checked: {fault.message}")
        result = _judged_unread(result, expectation, options)
        if declaration.off or declaration.loosens or expectation.denial:
            return Planned(result)
        if declaration.problem:
            return Planned(result if is_skipped else result.failing(declaration.problem))
        if options.offline or is_skipped:
            return Planned(result._replace(secrets=_known_secrets(project, declaration, options)))
        return _with_target(project, result, options)
    except McplockError as error:
        return Planned(result.failing(error))


def _notes(project: Project, declaration: Declaration) -> tuple[str, ...]:
    if not is_unlisted(project.policy, declaration):
        return declaration.notes
    shown = " ".join(masked_url(word) if "://" in word else word for word in declaration.unlisted_guard)
    return (*declaration.notes, f"its guard is whatever `{shown}` runs")


def _with_target(project: Project, result: Result, options: SurveyOptions) -> Planned:
    """Expands the entry's variables. A trial needs no secret, so none is asked for or missed yet if it may be one."""
    declaration, releases = result.declarations[0], options.releases
    may_move = releases.upgrade or releases.lock or releases.as_of
    is_local = declaration.launch is not None and not declaration.launch.remote
    may_be_trial = is_local and not options.consent.unconfined and (may_move or not result.is_approved)
    if not may_be_trial:
        (target, find_secrets, notes), unset = target_to_read(declaration, project.policy, options.ask)
        result = result._replace(unset=unset)
    else:
        try:
            target, find_secrets, notes = target_of(declaration, project.policy)
        except ConfigError:
            target, find_secrets, notes = target_to_inspect(declaration, project.policy)
            result = result._replace(lacks_values=True)
    result = result.noting(*(f"{declaration.place}: {note}" for note in notes))
    return Planned(result._replace(secrets=find_secrets()), target)


def _known_secrets(project: Project, declaration: Declaration, options: SurveyOptions) -> Secrets:
    """Text that the server once sent may be shown from the cache."""
    with contextlib.suppress(McplockError):
        if options.keep_texts:
            return target_to_inspect(declaration, project.policy).find_secrets()
    return Secrets()


def _merged(drafts: Sequence[Planned]) -> list[Planned]:
    """Entries that start the same thing under one id become one item."""
    merged: dict[Hashable, Planned] = {}
    for result, target in drafts:
        key = (
            result.server,
            result.launch_digest,
            result.verdict.reason,
            result.declarations[0].off,
            target and target.identity,
            result.error and result.error.message,
        )
        if first := merged.get(key):
            together = first.result._replace(declarations=(*first.result.declarations, *result.declarations))
            result, target = together.noting(*result.notes), first.target
        merged[key] = Planned(result, target)
    return list(merged.values())


def _may_resolve(project: Project, drafts: Sequence[Planned], options: SurveyOptions) -> bool:
    """Whether any release may have to be resolved. If not, that code is not loaded."""
    releases = options.releases
    for result, target in drafts:
        if target and target.argv and not result.is_listed:
            return True
        has_one = result.release or project.policy.for_server(result.server).release
        if releases.resolves and (has_one or releases.lock or releases.wanted or releases.scripts):
            return True
    return False


def _finished(
    project: Project, draft: Planned, resolved: ReleaseUse | McplockError | None, options: SurveyOptions
) -> Planned:
    """Ask admission again, now that the release is settled."""
    result, target = draft
    if result.error or result.expectation.denial:
        return draft
    if not result.is_in_use:
        resolved = None
    if isinstance(resolved, McplockError):
        return Planned(result.failing(resolved))
    candidate = _candidate(result, options)._replace(resolved=resolved, target=None if result.lacks_values else target)
    try:
        expectation = expectation_for(project, result.server, candidate)
    except McplockError as error:
        return Planned(result.failing(error))
    use = resolved or (expectation.tree and ReleaseUse(expectation.tree, expectation.tree))
    if use and expectation.release_fit == "other":
        use = use._replace(chosen=None)
    result = _judged_unread(result._replace(release_use=use), expectation, options)
    if result.tree_to_start and result.tree_to_start.undated:
        result = result.noting(_UNDATED)
    if options.purpose is Purpose.VERIFY:
        result = _noting_older_digest(result)
    if expectation.denial or (options.purpose is Purpose.VERIFY and result.is_forbidden):
        return Planned(result)
    return Planned(result, target)


def _noting_older_digest(result: Result) -> Result:
    entry = result.expectation.entry
    if entry is None or not (result.is_in_use and result.is_listed) or result.launch_digest in entry.launches:
        return result
    again = command_line("pin", [result.server], sign_flags() if entry.signature else [])
    return result.noting(f"its launch digest is of an older kind, which covers no variable's value; run `{again}`")


def _candidate(result: Result, options: SurveyOptions) -> Candidate:
    skipped = result.server in options.skip
    return Candidate.declared(*result.declarations)._replace(
        ask=options.ask, is_skipped=skipped, pinned_as=result.renamed_from, lock_of=options.lock_of
    )


def _judged_unread(result: Result, expectation: Expectation, options: SurveyOptions) -> Result:
    declaration = result.declarations[0]
    found: Unread = declaration.off or "not-read"
    if declaration.loosens:
        found = "not-read" if declaration.id in options.skip else "unchecked-override"
    if options.purpose.is_review:
        expectation = expectation.for_review()
    return result._replace(expectation=expectation, verdict=judge(expectation, found, result.launch_digest))
