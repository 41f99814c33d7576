from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mcplock.admission.recording import record
from mcplock.commands.common import ConsentOptions, project_of, show_diagnostics, survey_options
from mcplock.commands.observe.text import MISSES, Observations, observe_lines, why_unwatched
from mcplock.commands.options import FormatOptions, ReadOptions, option, options, switch
from mcplock.commands.prose import Layout
from mcplock.connect.start import Step
from mcplock.core.errors import StoreError, UsageError
from mcplock.core.jsontext import JsonObject
from mcplock.core.launch import Target
from mcplock.core.limits import MAX_TIMEOUT
from mcplock.core.result import Report, Result
from mcplock.core.verdict import EXIT_CODES, judge
from mcplock.observe import store
from mcplock.observe.findings import findings, folded, unseen
from mcplock.observe.observation import KINDS, Observation, Touch
from mcplock.observe.observer import Backend, Observer, chosen_backend
from mcplock.observe.strace import strace_command
from mcplock.project import Project
from mcplock.report.json_report import json_report
from mcplock.report.terminal import stdout
from mcplock.survey.consent import startable
from mcplock.survey.ids import check_ids
from mcplock.survey.options import Purpose, SurveyOptions
from mcplock.survey.planning import plan
from mcplock.survey.reading import read_planned
from mcplock.survey.seen import as_admitted, row_for


@options
class Options(ReadOptions, FormatOptions, ConsentOptions):
    seconds: float = option("--for", "Keep watching this long after the listing (default 1).", "SECONDS", 1.0)
    everything: bool = switch("--all", "Also list the runtime's and the launcher's files.")
    seen: bool = switch("--seen", "Start nothing: show what `guard --observe` last recorded.")
    strict: bool = switch("--strict", "Exit 1 when there is a finding.")
    backend: Backend = option("--backend", "How to watch: auto, strace or psutil.", "NAME", "auto")


def run(options: Options) -> int:
    """Show the programs, ports, addresses and files that a local server touches. It is no sandbox.

    Example: mcplock observe memory --for 10
    """
    if not 0 <= options.seconds <= MAX_TIMEOUT:
        raise UsageError("--for must be between 0 and a day", "give it in seconds, such as --for 30")
    project, why_sampled = project_of(options, strict=options.strict), ""
    survey = survey_options(options, Purpose.OBSERVE)
    if options.seen:
        report, observations = _observed_by_guards(project, survey)
    else:
        report, observations = _observe(project, survey, chosen_backend(options.backend), options.seconds)
        report = record(project, report, "observe", options.audit_log)
        if options.backend == "auto" and isinstance(reason := strace_command(), str):
            why_sampled = reason
    show_diagnostics(report)
    # Only a denial, an error or a finding counts. The pin is `verify`'s business.
    found = options.strict and any(findings(each) for each in observations if each)
    code = report.error_code or (EXIT_CODES["fail"] if found else 0)
    if any(result.verdict.reason == "denied" for result in report.results):
        code = EXIT_CODES["block"]
    if options.format == "json":
        rows = zip(report.results, observations, strict=True)
        more = [_observation_keys(*row, everything=options.everything) for row in rows]
        stdout().write(json_report(report, code, more))
    else:
        layout = Layout(stdout().width, options.everything)
        stdout().show(observe_lines(report, observations, layout, strict=options.strict, why_sampled=why_sampled))
    return code


def _observation_keys(result: Result, observation: Observation | None, *, everything: bool) -> JsonObject:
    """Give the keys that JSON adds to a server. `findings` is null, not empty, for one that was not watched."""
    if observation is None:
        return {"observation": None, "findings": None, "unseen": [f"everything: it {why_unwatched(result)}"]}
    own, runtime, launcher = folded(observation)
    claims = observation.claims
    details = {
        "backend": observation.backend,
        "misses": MISSES[observation.backend],
        "time": observation.time,
        "seconds": observation.seconds,
        "inSession": observation.in_session,
        "claims": claims and {"tools": claims.tools, "readOnly": claims.read_only, "closedWorld": claims.closed_world},
        **_by_kind(own),
        "folded": {"runtime": len(runtime), "launcher": len(launcher)},
        **({"runtime": _by_kind(runtime), "launcher": _by_kind(launcher)} if everything else {}),
    }
    found = [finding._asdict() for finding in findings(observation)]
    return {"observation": details, "findings": found, "unseen": unseen(observation)}


def _by_kind(touches: Sequence[Touch]) -> JsonObject:
    return {kind: sorted({touch.what for touch in touches if touch.kind == kind}) for kind in KINDS}


def _observe(project: Project, options: SurveyOptions, backend: Backend, seconds: float) -> tuple[Report, Observations]:
    """Start the local servers as `verify` would, watch each while it is listed, and keep what was seen."""
    configs = project.configs
    if not configs.files and not configs.problems and project.strict:
        raise UsageError("no MCP config was found, so nothing was observed", "name a config with --config")
    check_ids(project, [*options.ids, *options.skip])
    local = [each for each in configs.declarations if not (each.launch and each.launch.remote)]
    remote = [each for each in configs.declarations if each.launch and each.launch.remote]
    plans = plan(project, local, options) + plan(project, remote, options._replace(offline=True))
    plans = startable(project, sorted(plans, key=lambda item: item.result.server), options)
    observers: dict[Hashable, Observer] = {}

    @contextmanager
    def watched(target: Target, workspace: Path) -> Iterator[list[Step]]:
        observer = observers[target.identity] = Observer(backend, target, workspace, in_session=False)
        try:
            yield [observer.watch]
        finally:
            observer.finish()

    results = read_planned(project, plans, options._replace(steps=watched, stay=seconds))
    observations: list[Observation | None] = []
    by_server: dict[str, list[Observation]] = {}
    for result, (_, target) in zip(results, plans, strict=True):
        observation = None
        if target and (observer := observers[target.identity]).started:
            observation = observer.observation(result.launch_digest, result.surface, result.secrets)
            by_server.setdefault(result.server, []).append(observation)
        observations.append(observation)
    try:
        for server, own in by_server.items():
            store.save(project.lock_path, server, own)
    except StoreError as error:
        return Report(tuple(results), tuple(configs.problems), (error.message,)), observations
    return Report(tuple(results), tuple(configs.problems)), observations


def _observed_by_guards(project: Project, options: SurveyOptions) -> tuple[Report, Observations]:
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
    return Report(tuple(results)), observations
