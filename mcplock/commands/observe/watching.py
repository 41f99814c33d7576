"""Starts the local servers as `verify` would, and watches each while it is listed."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mcplock.connect.start import Step
from mcplock.core.errors import StoreError, UsageError
from mcplock.core.launch import Target
from mcplock.core.result import Report, Result
from mcplock.core.verdict import EXIT_CODES, judge
from mcplock.observe import store
from mcplock.observe.findings import findings
from mcplock.observe.observation import Observation
from mcplock.observe.observer import Backend, Observer
from mcplock.project import Project
from mcplock.survey.consent import startable
from mcplock.survey.ids import check_ids
from mcplock.survey.options import SurveyOptions
from mcplock.survey.planning import plan
from mcplock.survey.reading import read_planned
from mcplock.survey.seen import as_admitted, row_for


class ObserveReport(NamedTuple):
    report: Report
    # One for each result; None where nothing was watched.
    observations: list[Observation | None]

    def rows(self) -> Iterator[tuple[Result, Observation | None]]:
        return zip(self.report.results, self.observations, strict=True)

    def exit_code(self, *, strict: bool) -> int:
        """Count only a denial, an error or a finding. The pin is `verify`'s business."""
        if any(result.verdict.reason == "denied" for result in self.report.results):
            return EXIT_CODES["block"]
        found = strict and any(findings(observation) for observation in self.observations if observation)
        return self.report.error_code or (EXIT_CODES["fail"] if found else 0)


def observe(project: Project, options: SurveyOptions, backend: Backend, seconds: float) -> ObserveReport:
    configs = project.configs
    if not configs.files and not configs.problems and project.strict:
        raise UsageError("no MCP config was found, so nothing was observed", "name a config with --config")
    check_ids(project, [*options.ids, *options.skip])
    local = [each for each in configs.declarations if not (each.launch and each.launch.remote)]
    remote = [each for each in configs.declarations if each.launch and each.launch.remote]
    plans = plan(project, local, options) + plan(project, remote, replace(options, offline=True))
    plans = startable(project, sorted(plans, key=lambda item: item.result.server), options)
    observers: dict[Hashable, Observer] = {}

    @contextmanager
    def watched(target: Target, workspace: Path) -> Iterator[list[Step]]:
        observer = observers[target.identity] = Observer(backend, target, workspace, in_session=False)
        try:
            yield [observer.watch]
        finally:
            observer.finish()

    results = read_planned(project, plans, replace(options, steps=watched, stay=seconds))
    observations: list[Observation | None] = []
    for result, (_, target) in zip(results, plans, strict=True):
        if target and (observer := observers[target.identity]).started:
            observations.append(observer.observation(result.launch_digest, result.surface, result.secrets))
        else:
            observations.append(None)
    return _kept(project, ObserveReport(Report(tuple(results), tuple(configs.problems)), observations))


def _kept(project: Project, observed: ObserveReport) -> ObserveReport:
    by_server: dict[str, list[Observation]] = {}
    for result, observation in observed.rows():
        if observation:
            by_server.setdefault(result.server, []).append(observation)
    try:
        for server, observations in by_server.items():
            store.save(project.lock_path, server, observations)
    except StoreError as error:
        return observed._replace(report=replace(observed.report, warnings=(error.message,)))
    return observed


def observed_by_guards(project: Project, options: SurveyOptions) -> ObserveReport:
    results: list[Result] = []
    observations: list[Observation | None] = []
    hint = "run the server under `mcplock guard --observe`, or leave out --seen"
    for server in sorted(options.ids or project.configs.ids | set(project.lock or ())):
        kept = store.load(project.lock_path, server, in_session=True)
        if options.ids and not kept:
            raise UsageError(f"no guard has observed `{server}` with this lock", hint)
        rows = as_admitted(project, server, options) if kept else []
        for each in kept:
            expectation = (row_for(rows, each.launch) or rows[0]).expectation
            results.append(Result(server, expectation, judge(expectation, "not-read"), each.launch))
        observations += kept
    if not results:
        raise UsageError("no guard has observed a server with this lock", hint)
    return ObserveReport(Report(tuple(results)), observations)
