from dataclasses import replace

from mcplock.admission.recording import reading_to_review, record
from mcplock.commands.airlock.held import open_requests
from mcplock.commands.airlock.text import fault_lines
from mcplock.commands.common import (
    invocation_of,
    project_of,
    show_diagnostics,
    survey_options,
)
from mcplock.commands.consent import ConsentOptions, consent_of
from mcplock.commands.observe.text import egress_cell, egress_summary
from mcplock.commands.options import FormatOptions, ReadOptions, options, switch
from mcplock.commands.pin_hints import pin_hint_lines
from mcplock.commands.trust.rows import PinSignature, TrustRow, trust_rows
from mcplock.commands.trust.text import detail_lines, model_text, table_lines, text_lines, tool_lines
from mcplock.core.errors import McplockError, StoreError
from mcplock.core.result import Result
from mcplock.observe import store
from mcplock.project import Project
from mcplock.report.json_report import json_report, unchecked_keys
from mcplock.report.prose import Layout
from mcplock.report.terminal import Line, stderr, stdout
from mcplock.report.text import hint, problem_lines, unchecked_lines
from mcplock.report.wording import count, ways_to_read
from mcplock.survey.live import survey_with_unchecked
from mcplock.survey.trials import keep_trials


@options
class Options(ReadOptions, FormatOptions, ConsentOptions):
    text: bool = switch("--text", "Print everything that the model would read.")
    offline: bool = switch("--offline", "Start nothing: show only what the configs, lock and policy say.")


def run(options: Options) -> int:
    """Show what an approver needs to know about each server. Writes no lock.

    Example: mcplock trust github --text
    """
    project = project_of(options)
    request = survey_options(options)
    request = replace(
        request,
        releases=request.releases._replace(resolves=True),
        offline=options.offline,
        keep_texts=options.text,
        consent=consent_of(options)._replace(asks_about_listed=True),
        follow_renames=True,
    )
    report = record(project, survey_with_unchecked(project, request), "trust", options.audit_log)
    keep_trials(project, report)
    show_diagnostics(report)
    stderr().show(unchecked_lines(report))
    code = report.error_code
    known = [_with_observation(project, _with_history(project, row)) for row in trust_rows(report, project.policy)]
    known = [row._replace(signature=_signature(row.result)) for row in known]
    requests, faults = open_requests(project.lock_path)
    stderr().show(fault_lines(faults))
    known = [
        row._replace(requests=[each for each in requests if each.request.subject.server == row.result.server])
        for row in known
    ]

    if options.format == "json":
        more = [row.as_json() | ({"text": dict(model_text(row.result))} if options.text else {}) for row in known]
        stdout().write(json_report(report, code, more, token=report.token, **unchecked_keys(report)))
        return code
    layout = Layout(stdout().width, everything=True)
    lines: list[Line] = [*table_lines(known, layout.width)] if known else []
    for row in known:
        lines += [[], *detail_lines(row, layout)]
        if options.ids or options.text:
            lines += tool_lines(row.result)
        if options.text:
            lines += text_lines(row.result, layout)
    if not known and not report.problems:
        lines.append(["No MCP servers are configured here"])
    invocation = invocation_of(options, project)
    closing = [
        *problem_lines(report),
        *map(hint, ways_to_read(report, invocation, "trust", *["--text"] * options.text)),
        *pin_hint_lines(report, invocation, named=bool(options.ids)),
    ]
    stdout().show([*lines, *([[]] if lines and closing else []), *closing])
    return code


def _signature(result: Result) -> PinSignature | None:
    if (pin := result.expectation.entry) is None or pin.signature is None:
        return None
    if result.renamed_from:
        return PinSignature(fault=f"its entry in the lock has another id, {result.renamed_from}")
    from mcplock.signing.enrolled import enrolled_signers
    from mcplock.signing.signed_pins import NotSignedError, signature_of, signer_of_pin
    from mcplock.signing.signers import Signer

    key = None
    try:
        key = Signer("", signature_of(result.server, pin).key).fingerprint
        return PinSignature(signer_of_pin(result.server, pin, enrolled_signers()).name, key)
    except NotSignedError as fault:
        return PinSignature(key=key, fault=f"it {fault.lack}")
    except McplockError as fault:
        return PinSignature(key=key, fault=fault.message)


def _with_observation(project: Project, row: TrustRow) -> TrustRow:
    if not row.launch or row.launch.remote:
        return row
    try:
        observation = store.latest(project.lock_path, row.result.server, row.launch.digests)
    except StoreError as error:
        return row._replace(observed=error.message)
    if observation is None:
        return row
    return row._replace(egress=egress_cell(observation), observed=egress_summary(observation))


def _with_history(project: Project, row: TrustRow) -> TrustRow:
    try:
        seen = reading_to_review(project, row.result.server, row.result.expectation)
    except StoreError as error:
        return row._replace(guard_saw=error.message)
    if seen:
        surface = seen.reading.surface
        what = f"last saw {count(len(surface.tools), 'tool')} ({surface.digest[:19]}) at {seen.time}: {seen.outcome}"
        row = row._replace(guard_saw=what + ("" if seen.outcome == "pass" else "; see `mcplock diff --seen`"))
    return row
