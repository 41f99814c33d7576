"""Starts the local servers as `verify` would, and watches each while it is listed."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mcplock.check import expectation_for
from mcplock.core.errors import StoreError, UsageError
from mcplock.core.launch import Target
from mcplock.core.result import Report, Result
from mcplock.core.verdict import EXIT_CODES, judge
from mcplock.launch.start import Step
from mcplock.observe import store
from mcplock.observe.findings import findings
from mcplock.observe.observation import Observation
from mcplock.observe.observer import Backend, Observer
from mcplock.project import Project
from mcplock.store.revocations import read_revocations
from mcplock.survey.ids import check_ids
from mcplock.survey.options import SurveyOptions
from mcplock.survey.planning import plan, with_releases
from mcplock.survey.reading import read_planned


class ObserveReport(NamedTuple):
    report: Report
    # One for each result; None where nothing was watched.
    observations: list[Observation | None]

    def rows(self) -> Iterator[tuple[Result, Observation | None]]:
        return zip(self.report.results, self.observations, strict=True)

    def exit_code(self, *, strict: bool) -> int:
        """The pin is `verify`'s business: only a denial, an error or a finding counts here."""
        if any(result.verdict.reason == "denied" for result in self.report.results):
            return EXIT_CODES["block"]
        found = strict and any(findings(observation) for observation in self.observations if observation)
        return self.report.error_code or (EXIT_CODES["fail"] if found else 0)


def observe(project: Project, request: SurveyOptions, backend: Backend, seconds: float) -> ObserveReport:
    configs, lock = project.configs, project.read_lock() or {}
    if not configs.files and not configs.problems and project.strict:
        raise UsageError("no MCP config was found, so nothing was observed", "name a config with --config")
    check_ids([*request.ids, *request.skip], configs.ids, certain=not configs.problems)
    local = [
        declaration for declaration in configs.declarations if not (declaration.launch and declaration.launch.remote)
    ]
    remote = [declaration for declaration in configs.declarations if declaration.launch and declaration.launch.remote]
    plans = plan(project, lock, local, request) + plan(project, lock, remote, replace(request, offline=True))
    plans = with_releases(project, sorted(plans, key=lambda item: item.result.server), request)
    observers: dict[Hashable, Observer] = {}

    @contextmanager
    def watched(target: Target, workspace: Path) -> Iterator[list[Step]]:
        observer = observers[target.identity] = Observer(backend, target, workspace, in_session=False)
        try:
            yield [observer.watch]
        finally:
            observer.finish()

    results = read_planned(project, plans, replace(request, steps=watched, stay=seconds))
    watchers = (observers[target.identity] if target else None for _, target in plans)
    observations = [
        observer.observation(result.launch_digest, result.surface, result.secrets)
        if observer and observer.started
        else None
        for result, observer in zip(results, watchers, strict=True)
    ]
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


def observed_by_guards(project: Project, request: SurveyOptions) -> ObserveReport:
    lock, revocations = project.read_lock() or {}, read_revocations()
    results: list[Result] = []
    observations: list[Observation | None] = []
    hint = "run the server under `mcplock guard --observe`, or leave out --seen"
    for server in sorted(request.ids or project.configs.ids | set(lock)):
        kept = store.load(project.lock_path, server, in_session=True)
        if request.ids and not kept:
            raise UsageError(f"no guard has observed `{server}` with this lock", hint)
        expectation = expectation_for(project, lock, revocations, server)
        results += [Result(server, expectation, judge(expectation, "not-read"), each.launch) for each in kept]
        observations += kept
    if not results:
        raise UsageError("no guard has observed a server with this lock", hint)
    return ObserveReport(Report(tuple(results)), observations)
