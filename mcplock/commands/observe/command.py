from dataclasses import replace

from mcplock.admission.recording import record
from mcplock.commands.common import project_of, show_diagnostics, survey_options
from mcplock.commands.consent import ConsentOptions, consent_of
from mcplock.commands.observe.json_keys import observation_keys
from mcplock.commands.observe.text import observe_lines
from mcplock.commands.observe.watching import observe, observed_by_guards
from mcplock.commands.options import FormatOptions, ReadOptions, option, options, switch
from mcplock.core.errors import UsageError
from mcplock.core.limits import MAX_TIMEOUT
from mcplock.observe.observer import Backend, chosen_backend
from mcplock.observe.strace import strace_command
from mcplock.report.json_report import json_report
from mcplock.report.prose import Layout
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
    project, request, why_sampled = project_of(options, strict=options.strict), survey_options(options), ""
    request = replace(request, consent=consent_of(options), for_review=True)
    if options.seen:
        observed = observed_by_guards(project, request)
    else:
        observed = observe(project, request, chosen_backend(options.backend), options.seconds)
        observed = observed._replace(report=record(project, observed.report, "observe", options.audit_log))
        if options.backend == "auto" and isinstance(reason := strace_command(), str):
            why_sampled = reason
    show_diagnostics(observed.report)
    code = observed.exit_code(strict=options.strict)
    if options.format == "json":
        more = [observation_keys(*row, everything=options.everything) for row in observed.rows()]
        stdout().write(json_report(observed.report, code, more))
    else:
        layout = Layout(stdout().width, options.everything)
        stdout().show(observe_lines(observed, layout, strict=options.strict, why_sampled=why_sampled))
    return code
