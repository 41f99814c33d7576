"""A report from the servers as they are now."""

from collections.abc import Sequence
from dataclasses import replace

from mcplock.admission.decision import expectation_for
from mcplock.admission.gaps import of_stray_settings
from mcplock.core.errors import UsageError
from mcplock.core.result import Report, Result
from mcplock.core.verdict import judge
from mcplock.project import Project
from mcplock.survey.below import breaches_below, denied_in_unchecked
from mcplock.survey.consent import startable
from mcplock.survey.ids import check_ids, orphans_of
from mcplock.survey.options import SurveyOptions
from mcplock.survey.planning import plan
from mcplock.survey.reading import SETTLE_HINT, read_planned, withdrew
from mcplock.survey.shadowing import with_shadows
from mcplock.system.threads import in_background


def survey_with_unchecked(project: Project, options: SurveyOptions) -> Report:
    """Survey the servers, and meanwhile search the other files for declarations."""
    # Listed first: git must have ended before the processes that servers leave behind are swept up.
    unchecked = in_background(lambda: project.unchecked_configs) if project.other_files else list
    report = survey(project, options)
    report = replace(report, unchecked=tuple(unchecked()), excluded=project.policy.project.exclude)
    if not options.enforces or options.ids or project.named_configs:
        return report
    breaches = breaches_below(project) if project.policy.limiting_admins else ()
    denied = denied_in_unchecked(project) if project.policy.denies and not project.chooses_configs else ()
    return replace(report, problems=(*report.problems, *breaches, *denied))


def survey(project: Project, options: SurveyOptions) -> Report:
    lock, configs = project.lock, project.configs
    if lock is None and not configs.files and not options.ids and project.policy.strict_by_default:
        hint = "run it in the project's folder, or name a config with --config"
        return Report(problems=(UsageError("no MCP config and no lock were found, so nothing was checked", hint),))
    orphans = orphans_of(project)
    check_ids(project, options.ids, orphans)
    check_ids(project, options.skip, lock or ())
    plans = startable(project, plan(project, configs.declarations, options), options)
    results = read_planned(project, plans, options)
    for server in orphans:
        if not options.ids or server in options.ids:
            expectation = expectation_for(project, server)
            results.append(Result(server, expectation, judge(expectation, "unconfigured")))
    if not (options.for_review or configs.problems):
        results += _of_stray_settings(project, results, options)
    results.sort(key=lambda result: result.server)
    warnings = (
        *_stray_settings(project, results),
        *_unsettled(results),
        *_not_upgraded(results, options),
        *project.unread_sources,
    )
    report = Report(tuple(results), tuple(configs.problems), warnings)
    return report if options.for_review else with_shadows(project, report)


def _of_stray_settings(project: Project, results: Sequence[Result], options: SurveyOptions) -> list[Result]:
    """Judges protective settings for ids that are gone. A run for some servers gets those that may be about them."""
    suspected = {other for row in results for ids in row.expectation.other_ids for other in ids}
    return [
        Result(server, expectation, judge(expectation, "not-read"))
        for server, expectation in of_stray_settings(project).items()
        if not options.ids or server in suspected
    ]


def _unsettled(results: Sequence[Result]) -> list[str]:
    warnings = []
    for result in results:
        if result.reading and result.reading.stayed_empty:
            warnings.append(f"{result.server} lists no tools; if it adds them late, {SETTLE_HINT}")
        if result.reading and result.reading.withdrawn:
            warnings.append(f"{result.server} {withdrew(result.reading.withdrawn)}; if it starts so, {SETTLE_HINT}")
    return list(dict.fromkeys(warnings))


def _not_upgraded(results: Sequence[Result], options: SurveyOptions) -> list[str]:
    """Among servers that have a release, one without is worth a word only if it was named."""
    if not options.releases.upgrade or (not options.ids and any(row.release for row in results)):
        return []
    lacking = {row.server for row in results if row.reading and row.release_use is None}
    return [f"{server} has no locked release to upgrade; add --release" for server in sorted(lacking)]


def _stray_settings(project: Project, results: Sequence[Result]) -> list[str]:
    """Warns of the settings for ids that no config names and no result speaks of."""
    settings = project.policy.project
    stray = project.in_no_config(settings.servers.keys() - {row.server for row in results if row.expectation.gaps})
    return [f"{settings.source} has settings for `{server}`, which no config names" for server in stray]
