from collections.abc import Sequence
from dataclasses import replace

from mcplock.admission.recording import record
from mcplock.commands.common import ConsentOptions, consent_of, project_of, show_diagnostics, survey_options
from mcplock.commands.observe.text import MISSES, observe_lines, why_unwatched
from mcplock.commands.observe.watching import observe, observed_by_guards
from mcplock.commands.options import FormatOptions, ReadOptions, option, options, switch
from mcplock.commands.prose import Layout
from mcplock.core.errors import UsageError
from mcplock.core.jsontext import JsonObject
from mcplock.core.limits import MAX_TIMEOUT
from mcplock.core.result import Result
from mcplock.observe.findings import findings, folded, unseen
from mcplock.observe.observation import KINDS, Observation, Touch
from mcplock.observe.observer import Backend, chosen_backend
from mcplock.observe.strace import strace_command
from mcplock.report.json_report import json_report
from mcplock.report.terminal import stdout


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
    project, survey, why_sampled = project_of(options, strict=options.strict), survey_options(options), ""
    survey = replace(survey, consent=consent_of(options), for_review=True)
    if options.seen:
        observed = observed_by_guards(project, survey)
    else:
        observed = observe(project, survey, chosen_backend(options.backend), options.seconds)
        observed = observed._replace(report=record(project, observed.report, "observe", options.audit_log))
        if options.backend == "auto" and isinstance(reason := strace_command(), str):
            why_sampled = reason
    show_diagnostics(observed.report)
    code = observed.exit_code(strict=options.strict)
    if options.format == "json":
        more = [_observation_keys(*row, everything=options.everything) for row in observed.rows()]
        stdout().write(json_report(observed.report, code, more))
    else:
        layout = Layout(stdout().width, options.everything)
        stdout().show(observe_lines(observed, layout, strict=options.strict, why_sampled=why_sampled))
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
