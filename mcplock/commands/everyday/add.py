"""`add`: reviews one server, then declares, pins, locks and wraps it."""

import re
import shlex
from collections.abc import Collection, Iterator

from mcplock.admission.recording import record
from mcplock.commands.common import at_terminal, confirm, flag_words, invocation_of
from mcplock.commands.diff.command import lines_of_review, review_lines
from mcplock.commands.diff.reviews import since_trial
from mcplock.commands.everyday import text
from mcplock.commands.everyday.adoption import APPROVED, Adoption, AdoptOptions, planned_adoption
from mcplock.commands.everyday.declaring import literal_secrets, new_server, with_declaration
from mcplock.commands.everyday.folders import project_to_edit
from mcplock.commands.options import argument, option, switch
from mcplock.commands.pin.command import check_token
from mcplock.commands.pin.text import script_hints, server_lines, unpinned_hints
from mcplock.commands.pin_commands import any_widened
from mcplock.commands.pin_hints import APPROVE
from mcplock.commands.prose import Layout
from mcplock.commands.release_options import script_flags
from mcplock.config.clients.discovery import user_files
from mcplock.config.clients.new_entries import NewServer
from mcplock.core.errors import McplockError, UsageError
from mcplock.core.result import Report, Result
from mcplock.project import Project, read_configs
from mcplock.report import wording
from mcplock.report.terminal import Line, stdout
from mcplock.report.text import hint, labelled
from mcplock.report.wording import Invocation
from mcplock.survey.seen import keep_trials


class Options(AdoptOptions):
    server: str = argument("ID", "The server's id.", required=True)
    command: list[str] | None = argument("-- COMMAND", "The command that starts a new local server.")
    url: str | None = option("--url", "The URL of a new remote server.", "URL")
    env: list[str] | None = option("--env", "Pass this variable on, or set it with NAME=VALUE. Repeatable.", "NAME")
    header: list[str] | None = option("--header", "Such as 'Authorization: Bearer ${TOKEN}'. Repeatable.", "HEADER")
    expect: str | None = option("--expect", "Add it unasked, if it offers exactly what a review showed.", "TOKEN")
    allow_widening: bool = switch("--allow-widening", "Accept tools that now skip a prompt, and a wider sandbox.")
    unconfined: bool = switch("--unconfined", "Review it with your real secrets.")


def run(options: Options) -> int:
    """Review a server, then declare it in each config, pinned, locked and wrapped.

    Example: mcplock add memory -- npx -y @modelcontextprotocol/server-memory
    """
    check_token(options.expect)
    project, new = _with_server(project_to_edit(options), options)
    adoption = planned_adoption(project, options, [options.server])
    adoption = adoption._replace(may_widen=[options.server] if options.allow_widening else [])
    again = _Again(options, invocation_of(options, project), new)
    if options.dry_run or not (options.yes or options.expect):
        return _review(adoption, again)

    report = _read(adoption, again, approved=True)
    if options.expect and not (report.error_code or report.matches(options.expect)):
        stdout().show(_mismatch_lines(project, report, again))
        return 1
    if not options.expect:
        stdout().show(_review_lines(adoption, report))
    return _write(adoption, report, (), again, is_shown=not options.expect)


def _with_server(project: Project, options: Options) -> tuple[Project, NewServer | None]:
    """Draft the declarations of a new server. One that is only named must be declared already."""
    server = options.server
    # A named config need not exist yet.
    if project.configs.problems and not project.named_configs:
        raise project.configs.problems[0]
    if not (options.command or options.url or options.env or options.header):
        if server not in project.configs.ids and not project.configs.problems:
            raise UsageError(f"no config names a server `{server}`", _how_to_declare(project, server))
        return project, None
    new = new_server(server, options.command or (), options.url, options.env or (), options.header or ())
    _refuse_other_launch(project, new)
    edited, left_out = with_declaration(project, new)
    stdout().show(labelled("warning", "yellow", each) for each in left_out)
    return edited, new


def _how_to_declare(project: Project, server: str) -> str:
    # `claude mcp add` writes there, unless it is given `--scope project`.
    if not project.user and server in read_configs(user_files()).ids:
        return f"one of your own configs does; for that, run `{wording.command_line('add', [server], ['--user'])}`"
    return f"to declare it, write `{wording.command_line('add', [server])} -- COMMAND`, or `--url URL`"


def _refuse_other_launch(project: Project, new: NewServer) -> None:
    """The same command may be run again, but it replaces no declaration."""
    for each in (each for each in project.configs.declarations if each.id == new.id and each.launch):
        assert each.launch
        launch = each.launch
        given = {*launch.env, *launch.forwarded, *launch.headers, *launch.header_variables}
        is_same = launch.url == new.url if launch.remote else launch.words == new.words
        values = {**launch.env, **launch.headers}
        literals = {name: value for name, value in {**new.env, **new.headers}.items() if "${" not in value}
        if not (is_same and given == {*new.env, *new.headers} and literals.items() <= values.items()):
            remove = wording.command_line("remove", [new.id])
            remedy = f"choose another id, or run `{remove}` first; to change it, edit it there and run `mcplock diff`"
            raise UsageError(f"`{new.id}` is declared otherwise at {each.place}", remedy)


class _Again:
    """Writes this command once more, with other flags."""

    def __init__(self, options: Options, invocation: Invocation, new: NewServer | None) -> None:
        self.options, self.invocation, self._new = options, invocation, new

    def command(self, *flags: str) -> str:
        options = self.options
        own = script_flags(options.allow_scripts or ())
        own += ["--as-of", options.as_of] if options.as_of and "--as-of" not in flags else []
        start = self.invocation.command("add", [options.server], *own, *flags)
        if self._new is None:
            return start
        if any(literal_secrets(self._new)):
            return f"{start} ... (with the rest as before)"
        named = [("--url", options.url), *(("--env", each) for each in options.env or ())]
        named += [("--header", each) for each in options.header or ()]
        words = flag_words(named)
        return f"{start} {shlex.join([*words, '--', *options.command] if options.command else words)}"

    def approving(self, report: Report) -> str:
        return self.command(*(["--allow-widening"] if any_widened(report.results) else []), "--expect", report.token)

    def with_own_hints(self, report: Report) -> Report:
        """Point hints at this command: no other knows a server that is not declared, or wraps it."""
        other = re.compile(rf"`mcplock (diff|pin|login) {re.escape(shlex.quote(self.options.server))}((?: [^`]*)?)`")

        def own_command(found: re.Match[str]) -> str:
            flags = [each for each in shlex.split(found[2]) if each not in ("--release", "--upgrade", "--yes")]
            return f"`{self.command(*flags)}`" + (" at a terminal" if found[1] == "login" else "")

        def redirected(row: Result) -> Result:
            advice = row.error and row.error.hint_for(row.server)
            if row.expectation.entry or not (row.error and advice and other.search(advice)):
                return row
            return row._replace(error=McplockError(row.error.message, other.sub(own_command, advice)))

        return report._replace(results=tuple(map(redirected, report.results)))


def _read(adoption: Adoption, again: _Again, *, approved: bool) -> Report:
    """Read the server, after signing in if it needs that and a person is there."""
    options = again.options
    consent = APPROVED if approved else adoption.survey.consent._replace(unconfined=options.unconfined)
    expect = options.expect if approved else None
    report = adoption.read(consent, expect)
    needs_login = any(row.error and row.error.message.startswith("needs a login") for row in report.results)
    if (
        needs_login
        and at_terminal()
        and not options.dry_run
        and (options.yes or confirm(f"Sign in to {options.server}?"))
    ):
        from mcplock.commands.login.command import sign_in

        if sign_in(adoption.project, options.server) == 0:
            report = adoption.read(consent, expect)
    return again.with_own_hints(report)


def _review(adoption: Adoption, again: _Again) -> int:
    """Show the server, and then ask, or give the command that approves what was shown."""
    options, server = again.options, again.options.server
    shown = _read(adoption, again, approved=False)
    keep_trials(adoption.project, shown)
    edited = adoption.wrapping([server])
    is_read = server in shown.fully_read()
    planned = adoption.planned(shown)
    if is_read and not (edited.drafts or planned.has_changed or shown.exit_code):
        stdout().show([[f"Nothing to do: {server} is as {adoption.project.lock_name} has it"]])
        return 0
    stdout().show(_review_lines(adoption, shown))
    if shown.error_code or any(row.expectation.denial for row in shown.results):
        return _write(adoption, shown, (), again, is_shown=True)
    stdout().show(text.draft_lines(edited, edited.configs.declarations, with_text=options.dry_run))
    if not is_read:
        stdout().show([] if options.dry_run else [text.DECLINED if at_terminal() else text.NOBODY_TO_ASK])
        stdout().show(map(hint, _ways_to_read(shown, again)))
        return 0 if options.dry_run else 2
    if options.dry_run or not at_terminal():
        stdout().show([] if options.dry_run else [text.NOBODY_TO_ASK])
        stdout().show([hint(APPROVE), ["  ", again.approving(shown)]])
        return 0 if options.dry_run else 2
    widens = any_widened(shown.results)
    if not confirm(f"Add {server} with this widening?" if widens else f"Add {server}?"):
        stdout().show([text.DECLINED])
        return 1
    adoption = adoption._replace(may_widen=[server] if widens else adoption.may_widen)
    report, declined = adoption.read_after(shown)
    return _write(adoption, again.with_own_hints(report), declined, again, is_shown=report is shown)


def _ways_to_read(report: Report, again: _Again) -> Iterator[str]:
    flags = {row.withheld.flag for row in report.results if row.withheld}
    last = [] if at_terminal() else ["--dry-run"]
    if "--unconfined" in flags:
        yield f"if you trust it with your real secrets, review with `{again.command('--unconfined', *last)}`"
    elif flags and last:
        yield f"review it with `{again.command('--yes', *last)}`, then run the command that it ends with"
    elif not flags:
        yield "it is switched off, or of a kind that cannot be read; change that in its config first"


def _review_lines(adoption: Adoption, report: Report) -> Iterator[Line]:
    """Show what it starts, and all of its text that the lock does not have."""
    yield from lines_of_review([row for row in report.results if not row.set_aside], stdout().width)
    yield from text.obstacle_lines(adoption.obstacles, report)


def _mismatch_lines(project: Project, report: Report, again: _Again) -> Iterator[Line]:
    reviews = since_trial(project, report, again.options.expect or "")
    for review in reviews:
        yield from review_lines(review, report, Layout(stdout().width))
    yield from text.fault_lines(report)
    what = "what was read" if report.fully_read() else "what would be started"
    yield labelled("failed", "red", f"{what} is not what the token approves, so nothing was written")
    if reviews:
        yield from (hint(APPROVE), ["  ", again.approving(report)])
    else:
        yield hint(f"review again with `{again.command('--dry-run')}`")


def _write(adoption: Adoption, report: Report, declined: Collection[str], again: _Again, *, is_shown: bool) -> int:
    """Write it all, or nothing if the server cannot be pinned. `is_shown` says that its findings are on the screen."""
    server, invocation = again.options.server, again.invocation
    planned = adoption.planned(report, declined)
    if server not in planned.pinned:
        record(adoption.project, planned.report, "add", again.options.audit_log)
        stdout().show([*(() if is_shown else server_lines(planned)), text.DECLINED])
        if not adoption.project.drafts:
            stdout().show(map(hint, unpinned_hints(planned, invocation, ())))
        return planned.report.exit_code or (1 if declined else 2)
    outcome, edited = adoption.write(adoption.wrapping([server]), report, declined, "add")
    if not (outcome.has_changed or edited.drafts):
        stdout().show([[f"Nothing to do: {server} is as {edited.lock_name} has it"]])
        return outcome.report.exit_code
    stdout().show([*server_lines(outcome, with_notes=False), *text.written_lines(edited)])
    stdout().show(labelled("warning", "yellow", warning) for warning in outcome.report.warnings)
    code = text.show_what_is_left(edited, invocation, only={server, invocation.renames.get(server, server)})
    stdout().show(map(hint, script_hints(outcome, invocation, ())))
    stdout().show(() if code else text.sandbox_offers(outcome.pinned, invocation))
    stdout().show([*text.client_hints(edited, server), *text.commit_lines(edited)])
    return max(outcome.report.exit_code, code)
