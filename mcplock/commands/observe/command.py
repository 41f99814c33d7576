"""`observe`: what each server touched, grouped by folder, then where that disagrees with its claims."""

import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mcplock.admission.recording import record
from mcplock.commands.common import ConsentOptions, project_of, show_diagnostics, survey_options
from mcplock.commands.options import FormatOptions, ReadOptions, option, switch
from mcplock.commands.prose import Layout
from mcplock.connect.start import Step
from mcplock.core.errors import StoreError, UsageError
from mcplock.core.jsontext import JsonObject
from mcplock.core.launch import Target
from mcplock.core.limits import MAX_TIMEOUT
from mcplock.core.result import Report, Result
from mcplock.core.verdict import EXIT_CODES, judge
from mcplock.observe import store
from mcplock.observe.findings import findings, folded, unseen, ways_out
from mcplock.observe.observation import KINDS, Observation, Touch
from mcplock.observe.observer import Backend, Observer, chosen_backend
from mcplock.observe.strace import strace_command
from mcplock.project import Project
from mcplock.report import wording
from mcplock.report.json_report import json_report
from mcplock.report.terminal import Line, Styled, stdout, wrapped
from mcplock.report.text import done, finding_lines, labelled, problem_lines
from mcplock.report.wording import count
from mcplock.survey.consent import startable
from mcplock.survey.ids import check_ids
from mcplock.survey.options import Purpose, SurveyOptions
from mcplock.survey.planning import plan
from mcplock.survey.reading import read_planned
from mcplock.survey.seen import as_admitted, row_for

# One for each result of a report; None where nothing was watched.
Observations = Sequence[Observation | None]

_MISSES = {
    "strace": "strace sees each program, address and opened file, however brief. It misses host names, work done"
    " through io_uring, and what another process does on the server's behalf",
    "psutil": "psutil samples what is open. It misses whatever is brief, which is most files and many connections,"
    " and local sockets",
}
_MOST_NAMES = 4
_MOST_ROWS = 6
_LABEL_WIDTH = 11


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
    project, survey = project_of(options, strict=options.strict), survey_options(options, Purpose.OBSERVE)
    if options.seen:
        report, observations = _observed_by_guards(project, survey)
    else:
        report, observations = _observe(project, survey, chosen_backend(options.backend), options.seconds)
        report = record(project, report, "observe", options.audit_log)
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
        stdout().show(_lines(report, observations, layout, options))
    return code


def _observation_keys(result: Result, observation: Observation | None, *, everything: bool) -> JsonObject:
    """Give the keys that JSON adds to a server. `findings` is null, not empty, for one that was not watched."""
    if observation is None:
        return {"observation": None, "findings": None, "unseen": [f"everything: it {_why_unwatched(result)}"]}
    own, runtime, launcher = folded(observation)
    claims = observation.claims
    details = {
        "backend": observation.backend,
        "misses": _MISSES[observation.backend],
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
    options = options._replace(watches=True)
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


def _lines(report: Report, observations: Observations, layout: Layout, options: Options) -> Iterator[Line]:
    for result, observation in zip(report.results, observations, strict=True):
        if observation:
            yield from _server_lines(wording.subject(result, report), observation, layout)
        if result.verdict.reason in ("denied", "unreadable"):
            yield from finding_lines(result, report)
        elif observation is None:
            yield labelled("not observed", "yellow", f"{wording.subject(result, report)} {_why_unwatched(result)}")
        if observation:
            yield []
    yield from problem_lines(report)
    made = [observation for observation in observations if observation]
    if not made:
        yield ["Nothing was observed" if report.results or report.problems else "No MCP servers are configured here"]
        return
    yield _summary(made, of_all=len(made) == len(observations), strict=options.strict)
    why = ""
    if options.backend == "auto" and not options.seen and isinstance(obstacle := strace_command(), str):
        why = f" ({obstacle})"
    for backend in sorted({observation.backend for observation in made}):
        yield from wrapped([_MISSES[backend] + why], layout.width, labelled("note", "cyan", ""))


def _summary(made: Sequence[Observation], *, of_all: bool, strict: bool) -> Line:
    opening = f"Observed {count(len(made), 'server')}"
    if found := sum(len(findings(observation)) for observation in made):
        reminder = "" if strict else f"; {wording.STRICT_REMINDER}"
        return done(f"{opening}: {count(found, 'finding')}{reminder}", "yellow")
    if of_all and all(each.claims and not unseen(each) for each in made):
        return done(f"{opening}: no findings")
    return done(f"{opening}: no findings in what could be seen")


def _why_unwatched(result: Result) -> str:
    launch = wording.launch_of(result)
    if result.set_aside or result.verdict.reason in ("denied", "unreadable"):
        return wording.headline(result)
    if result.withheld:
        return f"was not started: {result.withheld.why}; add {result.withheld.flag}"
    if result.was_confined:
        return "runs in a sandbox, where it cannot be watched; `mcplock sandbox` shows its grants and refusals"
    return "is remote, so nothing that it does can be seen from here" if launch and launch.remote else "was skipped"


def _server_lines(name: str, observation: Observation, layout: Layout) -> Iterator[Line]:
    def shown(texts: Sequence[str]) -> Sequence[str]:
        return texts if layout.everything else _some(texts, _MOST_ROWS)

    yield [Styled(name, "bold"), "  ", Styled(_how(observation), "dim")]
    for label, texts, style in _sections(observation, layout):
        for index, text in enumerate(shown(texts)):
            first: Line = ["  ", Styled(("" if index else label).ljust(_LABEL_WIDTH), "dim")]
            yield from wrapped([Styled(text, style)], layout.width, first, [" " * (_LABEL_WIDTH + 4)])
    for finding in findings(observation):
        yield from wrapped([f"{name} {finding.message}"], layout.width, labelled("finding", "yellow", ""))
        yield from (["  ", _from_home(text, observation.places.home)] for text in shown(finding.evidence))


def _sections(observation: Observation, layout: Layout) -> Iterator[tuple[str, Sequence[str], str]]:
    """Give the label, the rows and the style of each section."""
    own, runtime, launcher = folded(observation)
    touches = observation.touches if layout.everything else own
    for kind in KINDS:
        if texts := _listed([touch for touch in touches if touch.kind == kind], observation.places.home, layout):
            yield kind, texts, ""
        elif kind != "sought":
            yield kind, ["none seen"], "dim"
    if not layout.everything and (runtime or launcher):
        yield "folded", [_folded_counts(runtime, launcher)], "dim"
    declared = "unknown: its tools were not listed"
    if claims := observation.claims:
        declared = f"{count(claims.tools, 'tool')}: {claims.read_only} read-only, {claims.closed_world} closed-world"
    yield "declares", [declared], ""
    yield "not seen", unseen(observation), "yellow"


def _how(observation: Observation) -> str:
    what = f"a guarded session up to {observation.time}" if observation.in_session else "start and listing, no calls"
    return f"{observation.backend}, {observation.seconds:g} s, {what}"


def _listed(touches: Sequence[Touch], home: str, layout: Layout) -> list[str]:
    if layout.everything:
        return [_from_home(touch.what, home) + (" (launcher)" if touch.by_launcher else "") for touch in touches]
    texts = list(dict.fromkeys(_from_home(touch.what, home) for touch in touches))
    if not touches or touches[0].kind in ("listened", "contacted"):
        return [re.sub(r":0\Z", ", a port that the system chose", text) for text in texts]
    folders: dict[str, list[str]] = {}
    for text in texts:
        folder, _, name = text.rpartition("/")
        folders.setdefault(folder, []).append(name)
    return [
        f"{folder}/{names[0]}"
        if len(names) == 1
        else f"{folder}/: {', '.join(_some([name or '(its listing)' for name in names], _MOST_NAMES))}"
        for folder, names in folders.items()
    ]


def _folded_counts(runtime: Sequence[Touch], launcher: Sequence[Touch]) -> str:
    addresses = {touch.what for touch in launcher if touch.kind == "contacted"}
    files = {touch.what for touch in launcher} - addresses
    parts = [f"{count(len({touch.what for touch in runtime}), 'file')} of the runtime"] if runtime else []
    if launcher:
        parts.append(f"{count(len(files), 'file')} and {count(len(addresses), 'contact')} of the launcher")
    return "; ".join(parts) + " (--all lists them)"


def egress_cell(observation: Observation) -> str:
    """Sum up the outside contacts for `trust`'s table."""
    if outward := ways_out(observation):
        return f"{len(outward)} seen"
    return "unseen" if unseen(observation) else "none seen"


def egress_summary(observation: Observation) -> str:
    outward = ways_out(observation)
    parts = [f"contacted {', '.join(_some(outward, _MOST_NAMES))}" if outward else "no outside contact seen"]
    parts += [f"not seen: {gap}" for gap in unseen(observation)]
    parts += [finding.message for finding in findings(observation)]
    when = "" if observation.in_session else f", at {observation.time}"
    return f"{'; '.join(parts)} ({_how(observation)}{when})"


def _some(texts: Sequence[str], most: int) -> list[str]:
    return list(texts) if len(texts) <= most + 1 else [*texts[:most], f"and {len(texts) - most:,} more"]


def _from_home(path: str, home: str) -> str:
    return "~" + path[len(home) :] if len(home) > 1 and path.startswith(home + "/") else path
