from dataclasses import replace

from mcplock.check import reading_to_review, record
from mcplock.cli.common import (
    at_terminal,
    confirm,
    invocation_of,
    pin_hint_lines,
    project_of,
    request_of,
    show_diagnostics,
)
from mcplock.cli.options import FormatOptions, ReadOptions, options, switch
from mcplock.core.errors import McplockError, StoreError
from mcplock.core.launch import Declaration
from mcplock.core.masking import Secrets
from mcplock.core.result import Result
from mcplock.observe import store
from mcplock.ops.held import open_requests
from mcplock.project import Project
from mcplock.report.airlock_text import fault_lines
from mcplock.report.json_report import json_report, unchecked_keys
from mcplock.report.launch_text import launch_words, shown_launch
from mcplock.report.observe_text import egress_cell, egress_summary
from mcplock.report.prose import Layout
from mcplock.report.terminal import Line, stderr, stdout
from mcplock.report.text import problem_lines, unchecked_lines
from mcplock.report.trust_rows import PinSignature, TrustRow, trust_rows
from mcplock.report.trust_text import detail_lines, model_text, table_lines, text_lines, tool_lines
from mcplock.report.wording import count
from mcplock.survey.live import survey_with_unchecked


@options
class Options(ReadOptions, FormatOptions):
    text: bool = switch("--text", "Print everything that the model would read.")
    offline: bool = switch("--offline", "Start nothing: show only what the configs, lock and policy say.")
    yes: bool = switch("--yes", "Start commands that you have not started before without asking.")


def run(options: Options) -> int:
    """Show what an approver needs to know about each server. Writes no lock.

    Example: mcplock trust github --text
    """
    project = project_of(options)
    may_start = _may_start if at_terminal() and not options.yes else None
    request = request_of(options)
    request = replace(
        request,
        releases=request.releases._replace(resolves=True, checks_enforcement=True),
        offline=options.offline,
        keep_texts=options.text,
        may_start=may_start,
        follow_renames=True,
        shadows=True,
    )
    report = record(project, survey_with_unchecked(project, request), "trust", options.audit_log)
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
    closing = [
        *problem_lines(report),
        *pin_hint_lines(report, invocation_of(options, project), named=bool(options.ids)),
    ]
    stdout().show([*lines, *([[]] if lines and closing else []), *closing])
    return code


def _may_start(declaration: Declaration) -> bool:
    assert declaration.launch
    variables = [f"  with {', '.join(declaration.launch.env)} set"] if declaration.launch.env else []
    command = shown_launch(launch_words(declaration.launch, Secrets()))
    stderr().show(
        [text]
        for text in (
            f"{declaration.id} ({declaration.place}) runs a command that you have not started before:",
            f"  {command}",
            *variables,
        )
    )
    return confirm("Start it?")


def _signature(result: Result) -> PinSignature | None:
    if (pin := result.expectation.pin) is None or pin.signature is None:
        return None
    if result.renamed_from:
        return PinSignature(fault=f"its entry in the lock has another id, {result.renamed_from}")
    from mcplock.airlock.enrolled import enrolled_signers
    from mcplock.airlock.signed_pins import NotSignedError, signature_of, signer_of_pin
    from mcplock.airlock.signers import Signer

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
        observation = store.latest(project.lock_path, row.result.server, row.result.launch_digest)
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
