from dataclasses import replace

from mcplock.admission.recording import reading_to_review, record
from mcplock.commands.airlock.held import open_requests
from mcplock.commands.airlock.text import fault_lines
from mcplock.commands.common import (
    ConsentOptions,
    consent_of,
    invocation_of,
    project_of,
    show_diagnostics,
    survey_options,
)
from mcplock.commands.observe.text import egress_cell, egress_summary
from mcplock.commands.options import FormatOptions, ReadOptions, options, switch
from mcplock.commands.pin_hints import pin_hint_lines
from mcplock.commands.prose import Layout
from mcplock.commands.trust.rows import PinSignature, TrustRow, trust_rows
from mcplock.commands.trust.text import detail_lines, model_text, table_lines, text_lines, tool_lines
from mcplock.core.errors import McplockError, StoreError
from mcplock.core.result import Report, Result
from mcplock.observe import store
from mcplock.project import Project
from mcplock.report.json_report import json_report, unchecked_keys
from mcplock.report.terminal import Line, stderr, stdout
from mcplock.report.text import hint, problem_lines, unchecked_lines
from mcplock.report.wording import Invocation, count, ways_to_read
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
    survey = survey_options(options)
    survey = replace(
        survey,
        releases=survey.releases._replace(resolves=True),
        offline=options.offline,
        keep_texts=options.text,
        consent=consent_of(options)._replace(asks_about_listed=True),
        follow_renames=True,
    )
    report = record(project, survey_with_unchecked(project, survey), "trust", options.audit_log)
    keep_trials(project, report)
    show_diagnostics(report)
    stderr().show(unchecked_lines(report))
    requests, faults = open_requests(project.lock_path)
    stderr().show(fault_lines(faults))
    rows = []
    for row in trust_rows(report, project.policy):
        own = [each for each in requests if each.request.subject.server == row.result.server]
        row = row._replace(guard_saw=_guard_saw(project, row.result), signature=_signature(row.result), requests=own)
        rows.append(_with_observation(project, row))

    if options.format == "json":
        more = [row.as_json() | ({"text": dict(model_text(row.result))} if options.text else {}) for row in rows]
        stdout().write(json_report(report, report.error_code, more, token=report.token, **unchecked_keys(report)))
    else:
        stdout().show(_lines(rows, report, options, invocation_of(options, project)))
    return report.error_code


def _lines(rows: list[TrustRow], report: Report, options: Options, invocation: Invocation) -> list[Line]:
    layout = Layout(stdout().width, everything=True)
    lines: list[Line] = []
    if rows:
        lines += table_lines(rows, layout.width)
    elif not report.problems:
        lines.append(["No MCP servers are configured here"])
    for row in rows:
        lines += [[], *detail_lines(row, layout)]
        if options.ids or options.text:
            lines += tool_lines(row.result)
        if options.text:
            lines += text_lines(row.result, layout)
    again = ["--text"] if options.text else []
    closing = [
        *problem_lines(report),
        *map(hint, ways_to_read(report.results, invocation, "trust", *again)),
        *pin_hint_lines(report, invocation, named=bool(options.ids)),
    ]
    if lines and closing:
        lines.append([])
    return lines + closing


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


def _guard_saw(project: Project, result: Result) -> str | None:
    try:
        seen = reading_to_review(project, result.server, result.expectation)
    except StoreError as error:
        return error.message
    if not seen:
        return None
    surface = seen.reading.surface
    what = f"last saw {count(len(surface.tools), 'tool')} ({surface.digest[:19]}) at {seen.time}: {seen.outcome}"
    return what if seen.outcome == "pass" else f"{what}; see `mcplock diff --seen`"
