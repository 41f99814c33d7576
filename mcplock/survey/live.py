"""A report from the servers as they are now, with what the configs around them add to it."""

from collections.abc import Iterator, Sequence

from mcplock.admission.decision import expectation_for
from mcplock.admission.gaps import of_stray_settings
from mcplock.config.clients.discovery import shown_path
from mcplock.core.errors import ConfigError, McplockError, UsageError
from mcplock.core.launch import Declaration
from mcplock.core.lock import Lock
from mcplock.core.result import Planned, Report, Result, Shadow
from mcplock.core.verdict import Expectation, judge
from mcplock.project import Project
from mcplock.survey.consent import startable
from mcplock.survey.ids import check_ids, renames, unnamed_entries, with_settings_renamed
from mcplock.survey.ignored import with_ignored_files
from mcplock.survey.options import Purpose, SurveyOptions
from mcplock.survey.planning import plan
from mcplock.survey.reading import SETTLE_HINT, read_planned, withdrew
from mcplock.system.threads import in_background

_OFFLINE = SurveyOptions(offline=True)


def survey_with_unchecked(project: Project, options: SurveyOptions) -> Report:
    """Survey the servers, and meanwhile search the other files for declarations."""
    # Listed first: git must have ended before the processes that servers leave behind are swept up.
    unchecked = in_background(lambda: project.unchecked_configs) if project.other_files else list
    report = survey(project, options)
    report = report._replace(unchecked=tuple(unchecked()), excluded=project.policy.project.exclude)
    if options.purpose is Purpose.VERIFY:
        report = with_ignored_files(project, report)
    if options.purpose is not Purpose.VERIFY or options.ids or project.named_configs:
        return report
    breaches = _breaches_below(project) if project.policy.limiting_admins else ()
    denied = _denied_in_unchecked(project) if project.policy.denies and not project.chooses_configs else ()
    return report._replace(problems=(*report.problems, *breaches, *denied))


def survey(project: Project, options: SurveyOptions) -> Report:
    lock, configs = project.lock, project.configs
    if lock is None and not configs.files and not options.ids and project.policy.strict_by_default:
        hint = "run it in the project's folder, or name a config with --config"
        return Report(problems=(UsageError("no MCP config and no lock were found, so nothing was checked", hint),))
    check_ids(project, options.ids, _orphans(project))
    check_ids(project, options.skip, lock or ())
    if options.purpose.follows_renames:
        project = with_settings_renamed(project, renames(project), options.ids)
    return survey_planned(project, plan(project, configs.declarations, options), options)


def _orphans(project: Project) -> Lock:
    orphans = unnamed_entries(project)
    # A config that does not parse may name them.
    return {} if orphans and (project.configs.problems or project.usual_configs.problems) else orphans


def survey_planned(project: Project, plans: Sequence[Planned], options: SurveyOptions) -> Report:
    """Read and judge what has been planned. The same plans can be read again with another consent."""
    configs, orphans = project.configs, _orphans(project)
    plans = startable(project, plans, options)
    results = read_planned(project, plans, options)
    for server in orphans:
        if not options.ids or server in options.ids:
            expectation = expectation_for(project, server)
            results.append(Result(server, expectation, judge(expectation, "unconfigured")))
    if not (options.purpose.is_review or configs.problems):
        results += _of_stray_settings(project, results, options)
    results.sort(key=lambda result: result.server)
    warnings = (
        *_stray_settings(project, results),
        *_tables_left_behind(project, results),
        *dict.fromkeys(_unsettled(results)),
        *_not_upgraded(results, options),
        *project.unread_sources,
    )
    report = Report(tuple(results), tuple(configs.problems), warnings)
    return report if options.purpose.is_review else _with_shadows(project, report)


def _of_stray_settings(project: Project, results: Sequence[Result], options: SurveyOptions) -> list[Result]:
    """Judges protective settings for ids that are gone. A run for some servers gets those that may be about them."""
    suspected = {other for row in results for ids in row.expectation.other_ids for other in ids}
    return [
        Result(server, expectation, judge(expectation, "not-read"))
        for server, expectation in of_stray_settings(project).items()
        if not options.ids or server in suspected
    ]


def _unsettled(results: Sequence[Result]) -> Iterator[str]:
    for result in results:
        if result.reading and result.reading.stayed_empty:
            yield f"{result.server} lists no tools; if it adds them late, {SETTLE_HINT}"
        if result.reading and result.reading.withdrawn:
            yield f"{result.server} {withdrew(result.reading.withdrawn)}; if it starts so, {SETTLE_HINT}"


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


def _tables_left_behind(project: Project, results: Sequence[Result]) -> list[str]:
    """Warns of a renamed server's tables in the files that are for every project, which do not follow it."""
    renamed = dict.fromkeys((row.renamed_from, row.server) for row in results if row.renamed_from)
    return [
        f"{settings.source} has settings for `{old}`, which is now called `{new}`; copy them to that id"
        for settings in project.policy.layers
        for old, new in renamed
        if settings.layer != "project" and old in settings.servers and new not in settings.servers
    ]


def _breaches_below(project: Project) -> Iterator[McplockError]:
    """Yields what breaks an administrator's rules in the projects below, since anyone can put a lock into a folder."""
    sources = {each.source for each in project.policy.admins}
    for below in project.below():
        folder, config = (shown_path(path, project.root) for path in (below.root, *below.named_configs))
        for result, _ in plan(below, below.configs.declarations, _OFFLINE):
            denial, unmet = result.expectation.denial, result.expectation.unmet
            breaches = [f"is denied: {denial.message}"] if denial and denial.source in sources else []
            breaches += [each.message for each in unmet if each.source in sources]
            if breaches and not result.verdict.allows:
                yield ConfigError(f"{config}: {result.server} {breaches[0]}", f"run `mcplock verify` in {folder}")


def _denied_in_unchecked(project: Project) -> Iterator[McplockError]:
    """Yields the denied servers in unchecked files, for whoever looks for a banned package."""
    for config in project.unchecked_configs:
        named = project._replace(named_configs=(config.path,))
        for result, _ in plan(named, named.configs.declarations, _OFFLINE):
            if (denial := result.expectation.denial) and denial.kind == "deny":
                whose = "both the project's and the administrator's " if project.policy.limiting_admins else ""
                hint = f"remove it; if no client loads the file, name it in {whose}`exclude`"
                yield ConfigError(f"{config.shown}: {result.server} is denied: {denial.message}", hint)


def _with_shadows(project: Project, report: Report) -> Report:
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
    return report._replace(results=tuple(map(marked, report.results)), warnings=(*report.warnings, *unread))


def _starts_another(own: Declaration, rival: Declaration, result: Result) -> bool:
    """Whether the client would start something else than what the result speaks for."""
    pin = result.expectation.pin
    # An override is there to adjust the user's own server, unless the lock vouches for that id.
    if own.overrides and (pin is None or _digest(rival) in pin.launches):
        return False
    return rival.off != "disabled" and (own.off is not None or _digest(rival) != _digest(own))


def _digest(declaration: Declaration) -> str | None:
    return declaration.launch.digest if declaration.launch else None
