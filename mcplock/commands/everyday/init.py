"""`init`: adopts a repository's servers, with one question."""

from collections.abc import Iterator, Sequence

from mcplock.admission.unapproved import Question
from mcplock.commands.common import answer_to, at_terminal, confirm, flag_words, invocation_of
from mcplock.commands.diff.command import lines_of_review
from mcplock.commands.everyday import text
from mcplock.commands.everyday.adoption import APPROVED, Adoption, AdoptOptions, planned_adoption
from mcplock.commands.everyday.first_settings import with_first_settings
from mcplock.commands.everyday.folders import project_to_adopt
from mcplock.commands.pin.text import script_hints, server_lines, unpinned_hints
from mcplock.commands.pin_commands import has_unseen_text
from mcplock.commands.release_options import script_flags
from mcplock.commands.release_text import launch_words, shown_launch, variable_names, version_of
from mcplock.config.clients.dialects import DIALECT_BY_KEY
from mcplock.core.pinning import PinResult
from mcplock.core.result import Report, Result
from mcplock.project import Project
from mcplock.report import wording
from mcplock.report.terminal import Line, stdout
from mcplock.report.text import done, hint, lined_up
from mcplock.report.wording import Invocation, count
from mcplock.survey.options import Consent

_WIDEST_COLUMN = 40


class Options(AdoptOptions):
    pass


def run(options: Options) -> int:
    """Pin, lock and wrap this repository's servers, and keep later ones so.

    Example: mcplock init
    """
    project = project_to_adopt(options)
    invocation = invocation_of(options, project)
    adoption = planned_adoption(project, options)
    unread = adoption.unread
    ready = [server for server, rows in unread.by_server().items() if _can_be_read(rows)]
    edited = with_first_settings(adoption.wrapping(ready), adoption.obstacles)
    stdout().show([*_table_lines(unread), *text.obstacle_lines(adoption.obstacles, unread), *text.fault_lines(unread)])
    if not (ready or edited.drafts or project.lock is None):
        stdout().show([] if unread.results else [[f"Nothing to do: {_size(project)} in {project.lock_name}"]])
        return max(unread.exit_code, text.show_what_is_left(project, invocation, besides=unread.by_server()))

    if options.dry_run or not (options.yes or at_terminal()):
        return _show_plan(adoption, edited, len(ready), invocation)
    shown = None
    if not options.yes:
        stdout().show(text.draft_lines(edited, (), with_text=False))
        is_approved, shown = _ask(adoption, len(ready))
        if not is_approved:
            stdout().show([text.DECLINED])
            return 1
    return _adopt(adoption, shown, invocation)


def _can_be_read(rows: Sequence[Result]) -> bool:
    active = [row for row in rows if not row.set_aside]
    return bool(active) and all(row.is_in_use for row in active)


def _size(project: Project) -> str:
    servers = len(project.lock or ())
    return f"{count(servers, 'server')} {'is' if servers == 1 else 'are'}"


def _table_lines(report: Report) -> Iterator[Line]:
    """Show all that the answer approves: each launch, with the variables that it gets, and its release."""
    clients: dict[tuple[str, str, str], list[str]] = {}
    for row in report.results:
        if row.is_in_use and (launch := wording.launch_of(row)):
            starts = shown_launch(launch_words(launch, row.secrets))
            if names := variable_names(launch):
                starts += f"  ({'sends' if launch.remote else 'with'} {', '.join(names)})"
            if row.expectation.grants:
                starts += f"  (sandbox: {row.expectation.grants})"
            release = version_of(row.own_release) if row.own_release else "-"
            names = [DIALECT_BY_KEY[each.client].name for each in row.declarations]
            clients.setdefault((row.server, release, starts), []).extend(names)
    cells = [(server, ", ".join(dict.fromkeys(names)), *rest) for (server, *rest), names in clients.items()]
    if cells:
        yield from lined_up(("server", "clients", "release", "starts"), cells, _WIDEST_COLUMN)
        yield []


def _show_plan(adoption: Adoption, edited: Project, servers: int, invocation: Invocation) -> int:
    options = adoption.options
    lines = list(text.draft_lines(edited, adoption.project.configs.declarations, with_text=options.dry_run))
    lines.append(done(f"Would pin {count(servers, 'server')} in {invocation.lock_name}"))
    if options.dry_run:
        stdout().show(lines)
        return adoption.unread.error_code
    flags = [*script_flags(options.allow_scripts or ()), *flag_words([("--as-of", options.as_of)])]
    advice = f"to go ahead, run `{invocation.command('init', (), *flags, '--yes')}`"
    if servers:
        advice += f"; `{invocation.command('trust', (), '--text')}` shows their text first"
    stdout().show([*lines, text.NOBODY_TO_ASK, hint(advice)])
    return 2


def _ask(adoption: Adoption, servers: int) -> tuple[bool, Report | None]:
    """Ask once. Also returns the readings that were shown, if the person wanted to see the text."""
    if not servers:
        return confirm("Go ahead?"), None
    stdout().show([["Pinning starts each server with its real secrets. `t` tries them without, and shows their text."]])
    question = f"Pin and wrap {count(servers, 'server')}?"
    answer = answer_to(question, "y/N/t")
    if answer != "t":
        return answer in ("y", "yes"), None

    def ask(what: Question, rows: Sequence[tuple[Result, str]]) -> bool:
        """The table has shown what starts, but sending a secret still needs a yes of its own."""
        assert adoption.survey.consent.ask
        return what != "secrets" or adoption.survey.consent.ask(what, rows)

    shown = adoption.read(Consent(ask=ask))
    stdout().show(lines_of_review([row for row in shown.results if not row.set_aside], stdout().width))
    return confirm(question), shown


def _adopt(adoption: Adoption, shown: Report | None, invocation: Invocation) -> int:
    report, declined = adoption.read_after(shown) if shown else (adoption.read(APPROVED), set())
    # An answer to the table approves no change to text that was pinned, or in use.
    seen = shown.fully_read() if shown else {}
    declined |= {row.server for row in report.results if has_unseen_text(row) and row.server not in seen}
    edited = with_first_settings(adoption.wrapping(adoption.planned(report, declined).pinned), adoption.obstacles)
    outcome, edited = adoption.write(edited, report, declined, "init")
    stdout().show(_outcome_lines(outcome, adoption.unread, edited))
    code = text.show_what_is_left(edited, invocation, besides=_left_out(outcome).by_server())
    stdout().show(_closing_lines(outcome, edited, invocation))
    return max(outcome.report.exit_code, code, int(bool(declined)))


def _left_out(outcome: PinResult) -> Report:
    return Report(tuple(row for row in outcome.report.results if outcome.actions[row.server] == "kept"))


def _outcome_lines(outcome: PinResult, unread: Report, edited: Project) -> Iterator[Line]:
    failed_before = {row.server for row in unread.results if row.error or row.expectation.denial}
    results = tuple(row for row in outcome.report.results if row.server not in failed_before)
    yield from server_lines(outcome._replace(report=outcome.report._replace(results=results)), with_notes=False)
    tools = sum(len(outcome.lock[server].main.surface.tools) for server in outcome.pinned)
    yield done(f"Pinned {count(len(outcome.pinned), 'server')} ({count(tools, 'tool')}) in {edited.lock_name}")
    yield from text.written_lines(edited)


def _closing_lines(outcome: PinResult, edited: Project, invocation: Invocation) -> Iterator[Line]:
    yield from map(hint, script_hints(outcome, invocation, ()))
    yield from map(hint, unpinned_hints(outcome, invocation, ()))
    for server, rows in _left_out(outcome).by_server().items():
        if any(row.verdict.reason != "widened" and not (row.set_aside or row.expectation.denial) for row in rows):
            yield hint(f"{server} was left as it is; to go on with it, run `{invocation.command('add', [server])}`")
    if not edited.configs.declarations:
        yield hint(f"add a server with `{invocation.command('add', ['ID'])} -- COMMAND`, or with `--url URL`")
    yield from text.sandbox_offers(outcome.pinned, invocation)
    yield from text.client_hints(edited, "the servers")
    yield from text.commit_lines(edited)
    if not edited.user:
        yield hint(f"in CI, run `{invocation._replace(read_flags=()).command('verify', (), '--strict')}`")
