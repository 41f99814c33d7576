"""A report from the servers as they are now."""

from collections.abc import Sequence
from dataclasses import replace

from mcplock.check import expectation_for
from mcplock.core.earlier_locks import is_earlier, may_be_earlier, unapproved_names
from mcplock.core.errors import UsageError
from mcplock.core.lock import Lock
from mcplock.core.result import Planned, Report, Result
from mcplock.core.verdict import judge
from mcplock.project import Project
from mcplock.shadowing import with_shadows
from mcplock.store.revocations import Revocations
from mcplock.survey.below import breaches_below, denied_in_unchecked
from mcplock.survey.ids import check_ids, in_no_config, orphans_of, under_old_name, unnamed_entries, with_old_release
from mcplock.survey.options import SurveyOptions
from mcplock.survey.planning import plan, with_releases
from mcplock.survey.reading import SETTLE_HINT, read_planned, withdrew
from mcplock.system.threads import in_background
from mcplock.uncovered import with_guard_verdict


def survey_with_unchecked(project: Project, request: SurveyOptions) -> Report:
    """Other files are searched for declarations while the servers are read."""
    # Listed first: git must have ended before the processes that servers leave behind are swept up.
    unchecked = in_background(lambda: project.unchecked_configs) if project.other_files else list
    report = survey(project, request)
    report = replace(report, unchecked=tuple(unchecked()), excluded=project.policy.project.exclude)
    if not request.enforces or request.ids or project.named_configs:
        return report
    breaches = breaches_below(project, request) if project.policy.limiting_admins else ()
    denied = denied_in_unchecked(project) if project.policy.denies and not project.chooses_configs else ()
    return replace(report, problems=(*report.problems, *breaches, *denied))


def survey(project: Project, request: SurveyOptions) -> Report:
    lock = project.read_lock()
    configs = project.configs
    if lock is None and not configs.files and not request.ids and project.policy.strict_by_default:
        hint = "run it in the project's folder, or name a config with --config"
        return Report(problems=(UsageError("no MCP config and no lock were found, so nothing was checked", hint),))
    lock = lock or {}
    orphans = orphans_of(project, lock)
    check_ids(request.ids, configs.ids | set(orphans), certain=not configs.problems)
    check_ids(request.skip, configs.ids | set(lock), certain=not configs.problems)
    plans = plan(project, lock, configs.declarations, request)
    if request.follow_renames:
        unnamed = unnamed_entries(project, lock)
        plans = [item._replace(result=under_old_name(item.result, unnamed)) for item in plans]
        plans = [with_old_release(project, item, unnamed) for item in plans]
    plans = with_releases(project, plans, request)
    results = read_planned(project, plans, request)
    if request.earlier_locks:
        results = _with_earlier_readings(project, plans, results, request)
    for server in orphans:
        if not request.ids or server in request.ids:
            expectation = expectation_for(project, lock, Revocations(), server)
            results.append(Result(server, expectation, judge(expectation, "unconfigured")))
    results.sort(key=lambda result: result.server)
    warnings = (
        *_stray_settings(project, lock),
        *_unsettled(results),
        *_not_upgraded(results, request),
        *project.unread_sources,
    )
    report = Report(tuple(results), tuple(configs.problems), warnings)
    if request.shadows:
        return with_shadows(project, replace(report, results=tuple(map(with_guard_verdict, results))))
    return report


def _with_earlier_readings(
    project: Project, plans: Sequence[Planned], results: list[Result], request: SurveyOptions
) -> list[Result]:
    identity = request.client.identity.earlier
    doubtful = [index for index, result in enumerate(results) if may_be_earlier(result)]
    if identity is None or not doubtful:
        return results
    request = replace(request, client=request.client._replace(identity=identity))
    seconds = read_planned(project, [plans[index] for index in doubtful], request)
    results = list(results)
    for index, second in zip(doubtful, seconds, strict=True):
        if is_earlier(results[index], second):
            names = ", ".join(unapproved_names(results[index]))
            note = f"newer clients also get {names}, which no pin covers and a strict guard blocks; see `mcplock diff`"
            results[index] = second._replace(notes=(*second.notes, note)) if names else second
    return results


def _unsettled(results: Sequence[Result]) -> list[str]:
    warnings = []
    for result in results:
        if result.reading and result.reading.stayed_empty:
            warnings.append(f"{result.server} lists no tools; if it adds them late, {SETTLE_HINT}")
        if result.reading and result.reading.withdrawn:
            warnings.append(f"{result.server} {withdrew(result.reading.withdrawn)}; if it starts so, {SETTLE_HINT}")
    return list(dict.fromkeys(warnings))


def _not_upgraded(results: Sequence[Result], request: SurveyOptions) -> list[str]:
    """Among servers that have a release, one without is worth a word only if it was named."""
    if not request.releases.upgrade or (not request.ids and any(row.release for row in results)):
        return []
    lacking = {row.server for row in results if row.reading and row.release_use is None}
    return [f"{server} has no locked release to upgrade; add --release" for server in sorted(lacking)]


def _stray_settings(project: Project, lock: Lock) -> tuple[str, ...]:
    """A mistyped id would lose a server its strict posture unnoticed."""
    settings = project.policy.project
    stray = in_no_config(project, settings.servers.keys() - lock.keys())
    return tuple(f"{settings.source} has settings for `{server}`, which no config names" for server in stray)
