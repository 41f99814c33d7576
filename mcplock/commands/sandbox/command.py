"""`sandbox`: each server's grants and refusals, a draft of what it needs, and the command that pins that."""

from collections.abc import Iterator, Sequence

from mcplock.commands.common import at_terminal, confirm, invocation_of, project_of, show_diagnostics, survey_options
from mcplock.commands.options import FormatOptions, LoggedOptions, ReadOptions, argument, filled, switch
from mcplock.commands.sandbox.gathering import Standing, has_news, standings
from mcplock.commands.sandbox.tables import with_grants
from mcplock.config.drafts import write_draft
from mcplock.core.escaping import json_text
from mcplock.core.jsontext import JsonObject
from mcplock.report.json_report import VERSION
from mcplock.report.sandbox_text import grant_lines, refusal_json, refusal_lines
from mcplock.report.terminal import Line, Styled, stderr, stdout
from mcplock.report.text import column_width, done, hint, labelled
from mcplock.report.wording import Invocation
from mcplock.sandbox.step import why_none
from mcplock.signing.enrolled import sign_flags
from mcplock.survey.ids import check_ids
from mcplock.survey.options import Consent, Purpose

_MOST_REFUSALS = 20
_WIDEST_COLUMN = 48


class Options(LoggedOptions, FormatOptions):
    ids: list[str] | None = argument("ID", "Only these servers.")
    yes: bool = switch("--yes", "Write the drafted grants without asking.")


def run(options: Options) -> int:
    """Show what each server is granted and was refused, and draft the grants that it needs.

    Example: mcplock sandbox filesystem
    """
    project = project_of(options)
    if project.configs.problems:
        raise project.configs.problems[0]
    check_ids(project, options.ids or ())
    survey = survey_options(filled(ReadOptions, vars(options)), Purpose.DRAFT)._replace(consent=Consent())
    found, listed = standings(project, survey)
    show_diagnostics(listed._replace(results=tuple(row._replace(notes=(), refusals=()) for row in listed.results)))
    invocation = invocation_of(options, project)
    if options.format == "text":
        stdout().show(line for standing in found for line in _lines(standing, invocation))
        stdout().show([] if found else [["No MCP servers are configured here"]])
    if why := why_none():
        stderr().show([labelled("warning", "yellow", f"there is no sandbox here, since {why}")])

    drafted = [standing for standing in found if has_news(standing)]
    may_ask = at_terminal() and options.format == "text"
    accepted = [each for each in drafted if options.yes or (may_ask and confirm(_question(each)))]
    edited = with_grants(project, {each.result.server: each.draft.grants for each in accepted if each.draft})
    for draft in edited.drafts.values():
        write_draft(draft)
    steps = list(_steps(found, accepted, invocation))
    if drafted and not (options.yes or may_ask):
        ids = [standing.result.server for standing in drafted]
        steps.append(f"to write the draft, run `{invocation.command('sandbox', ids, '--yes')}`")
    is_refused = bool(options.ids) and any(standing.obstacle for standing in found)
    code = 2 if is_refused or any(standing.fault for standing in found) else 0
    if options.format == "json":
        servers = [_as_json(standing, is_written=standing in accepted) for standing in found]
        document = {"version": VERSION, "exitCode": code, "noSandbox": why, "servers": servers, "hints": steps}
        stdout().write(json_text(document, indent=2) + "\n")
    else:
        stdout().show([*(done(f"Wrote {draft.shown}") for draft in edited.drafts.values()), *map(hint, steps)])
    return code


def _question(standing: Standing) -> str:
    server = standing.result.server
    return f"Grant {server} this too?" if standing.result.expectation.grants else f"Confine {server} to this?"


def _lines(standing: Standing, invocation: Invocation) -> Iterator[Line]:
    result, draft = standing.result, standing.draft
    name, tables = Styled(result.server, "bold"), result.expectation.sandbox_tables
    if standing.obstacle:
        yield [name, f" {standing.obstacle[0]}"]
        return
    yield [name, "" if tables or standing.fault else " has no sandbox"]
    for source, grants in tables:
        yield ["  ", Styled(f"{source}:", "dim"), f" {grants}"]
    if len(tables) > 1:
        yield ["  it gets only what all of these grant"]
    yield from grant_lines([each for each in result.expectation.grant_changes if each.widened])
    for excluded in standing.excluded:
        yield ["  ", *labelled("note", "yellow", f"it cannot {excluded}")]
    yield from refusal_lines(standing.refusals, most=_MOST_REFUSALS)
    if result.withheld:
        yield [f"  it was not listed: {result.withheld.why}"]
    if fault := standing.fault:
        yield ["  ", *labelled("error", "red", result.secrets.mask(fault.message))]
        if advice := fault.hint_for(result.server):
            yield ["  ", *hint(advice)]
    if draft and has_news(standing):
        yield ["  ", Styled("draft:", "bold"), "" if draft.grants else " it needs no grant so far"]
        width = column_width((f"{each.kind} {each.entry}" for each in draft.grants), _WIDEST_COLUMN)
        for kind, entry, source in draft.grants:
            yield ["    ", Styled("+", "green"), f" {f'{kind} {entry}'.ljust(width)}  ", Styled(source, "dim")]
    for kind, entry, why in draft.left_out[:_MOST_REFUSALS] if draft else ():
        yield ["  ", Styled("not drafted:", "dim"), f" {kind} {entry}, which {why}"]


def _steps(found: Sequence[Standing], accepted: Sequence[Standing], invocation: Invocation) -> Iterator[str]:
    """End with what puts the grants in force: a release, a guard, and the pin."""
    for standing in found:
        if standing.obstacle and (flag := standing.obstacle[1]):
            server = standing.result.server
            command = invocation.command("diff", [server], flag) if standing.result.expectation.pin else None
            yield f"to lock the release of {server}, run `{command or invocation.command('add', [server])}`"
    confined = [each.result for each in found if each in accepted or each.result.expectation.sandbox_tables]
    if unwrapped := [row.server for row in confined if row.unwrapped]:
        yield f"run `{invocation.command('wrap', unwrapped)}`, so that your clients start the sandbox"
    pending = [each for each in found if each in accepted or each.result.expectation.grant_changes]
    widens = any(_widens(each, is_written=each in accepted) for each in pending)
    signs = sign_flags() if any(each.result.expectation.needs_signature for each in pending) else []
    if pending:
        ids, flags = [each.result.server for each in pending], ["--allow-widening"] if widens else []
        flags += ["--release"] if any(each.result.gains_release for each in pending) else []
        yield f"to approve the grants, run `{invocation.command('pin', ids, *flags, *signs)}`"


def _widens(standing: Standing, *, is_written: bool) -> bool:
    expectation = standing.result.expectation
    is_locked = expectation.pin is not None and expectation.pin.sandbox is not None
    return is_locked and (is_written or expectation.widens_sandbox)


def _as_json(standing: Standing, *, is_written: bool) -> JsonObject:
    result, draft = standing.result, standing.draft
    return {
        "server": result.server,
        "tables": [{"file": source, **grants.as_json()} for source, grants in result.expectation.sandbox_tables],
        "refused": list(map(refusal_json, standing.refusals)),
        "draft": [each._asdict() for each in draft.grants] if draft and has_news(standing) else None,
        "notDrafted": [{"kind": kind, "entry": entry, "why": why} for kind, entry, why in (draft or ((), ()))[1]],
        "written": is_written,
        "noTable": standing.obstacle and standing.obstacle[0],
        "error": standing.fault and result.secrets.mask(standing.fault.message),
    }
