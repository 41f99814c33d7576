"""`remove`: takes servers out of the configs, the lock and the settings. It starts nothing."""

from collections.abc import Collection, Iterator, Sequence

from mcplock.admission.recording import record
from mcplock.audit import writer
from mcplock.commands.common import at_terminal, confirm, invocation_of
from mcplock.commands.everyday import text
from mcplock.commands.everyday.adoption import WriteOptions
from mcplock.commands.everyday.folders import project_to_edit
from mcplock.commands.options import AuditedOptions, ProjectOptions, argument
from mcplock.commands.pin.writing import write_pins
from mcplock.commands.releases.server_data import saved_data
from mcplock.commands.wrap.writing import is_ours_to_edit
from mcplock.config.clients.discovery import shown_path
from mcplock.config.clients.new_entries import without_server
from mcplock.config.settings_edits import SettingsText
from mcplock.connect.http import tokens
from mcplock.core.errors import ConfigError
from mcplock.core.launch import Owner
from mcplock.core.pinning import PinOptions
from mcplock.core.policy import is_rule
from mcplock.core.result import Report, Result
from mcplock.core.verdict import Expectation, judge
from mcplock.project import Project
from mcplock.report.terminal import Line, Styled, stdout
from mcplock.report.text import done, hint, labelled, problem_lines
from mcplock.report.wording import Invocation
from mcplock.survey.ids import check_ids
from mcplock.system.folders import home


class Options(AuditedOptions, ProjectOptions, WriteOptions):
    ids: list[str] = argument("ID", "The servers to remove.", required=True)


def run(options: Options) -> int:
    """Take servers out of the configs, the lock and the settings. No other pin changes.

    Example: mcplock remove github
    """
    project, ids = project_to_edit(options), list(dict.fromkeys(options.ids))
    for problem in (*project.configs.problems, *project.usual_configs.problems):
        raise problem  # That config may declare them.
    check_ids(project, ids, {*(project.lock or ()), *project.policy.project.servers})
    edited = _without_declarations(project, ids)
    leaving = [server for server in ids if server not in edited.usual_configs.ids]
    edited = _without_settings(edited, leaving)
    invocation = invocation_of(options, project)

    if options.dry_run or not options.yes:
        stdout().show(_summary_lines(project, edited, ids, leaving, "Would remove"))
        stdout().show(_rename_lines(ids, invocation))
        if options.dry_run:
            stdout().show(text.draft_lines(edited, project.configs.declarations, with_text=True))
            return 0
        if not at_terminal():
            stdout().show(
                [text.NOBODY_TO_ASK, hint(f"to go ahead, run `{invocation.command('remove', ids, '--yes')}`")]
            )
            return 2
        if not confirm(f"Remove {', '.join(ids)}?"):
            stdout().show([text.DECLINED])
            return 1
    report = _write(edited, leaving, options)
    stdout().show([*_summary_lines(project, edited, ids, leaving, "Removed"), *problem_lines(report)])
    stdout().show(_remainder_lines(project, ids, leaving, invocation))
    return report.error_code


def _without_declarations(project: Project, ids: Sequence[str]) -> Project:
    edited = project
    for file in project.configs.files:
        for each in {each.id: each for each in project.configs.declarations if each.path == file.path}.values():
            if each.id not in ids:
                continue
            if not is_ours_to_edit(file):
                cause = f"{each.place} declares `{each.id}`, and is a plugin's, an administrator's or above the project"
                raise ConfigError(cause, "remove it there first")
            draft = edited.draft_of(file.path, file.shown)
            edited = edited.edited(draft, without_server(file, draft.after, each.id))
    return edited


def _without_settings(project: Project, ids: Collection[str]) -> Project:
    """Draft the project's settings without these ids. A user's own hold for every project, and stay."""
    settings = project.policy.project
    if not settings.source:
        return project
    draft = project.settings_draft()
    edit = SettingsText(draft.path, draft.shown, draft.after)
    for server in ids:
        if server in settings.servers:
            edit.remove("servers", server)
        # With its last id gone, a list that has rules too would allow any id.
        while server in (allowed := edit.get("allow") or ()) and not _widens_without(allowed, server):
            edit.remove("allow", allowed.index(server))
    return project.edited(draft, edit.text)


def _widens_without(allowed: Sequence[str], server: str) -> bool:
    others = [entry for entry in allowed if entry != server]
    return bool(others) and all(map(is_rule, others))


def _write(edited: Project, leaving: Sequence[str], options: Options) -> Report:
    lock = edited.lock or {}
    expectations = {server: Expectation(pin=lock[server], entry=lock[server]) for server in leaving if server in lock}
    report = Report(tuple(Result(server, each, judge(each, "unconfigured")) for server, each in expectations.items()))
    if options.audit_log:
        writer.write([], options.audit_log, edited.folder)
    outcome = write_pins(edited, report, PinOptions(drop_unconfigured=True))
    return record(edited, outcome.report, "remove", options.audit_log)


def _summary_lines(
    project: Project, edited: Project, ids: Sequence[str], leaving: Collection[str], verb: str
) -> Iterator[Line]:
    for server in ids:
        places = [each.source for each in project.configs.declarations if each.id == server]
        pin = (project.lock or {}).get(server) if server in leaving else None
        places += [project.lock_name] if pin else []
        settings = project.policy.project
        places += [settings.source] if server in leaving and server in settings.servers else []
        release = f" (with its release {pin.release.label})" if pin and pin.release else ""
        yield [*done(f"{verb} {server} from {', '.join(dict.fromkeys(places))}", "red"), Styled(release, "dim")]
        if others := [each.source for each in edited.usual_configs.declarations if each.id == server]:
            yield [f"  it keeps its pin, since {others[0]} declares it too"]


def _rename_lines(ids: Collection[str], invocation: Invocation) -> Iterator[Line]:
    for new, old in invocation.renames.items():
        if old in ids and new not in ids:
            keep = invocation.command("add", [new])
            yield labelled(
                "warning", "yellow", f"{old} is now called {new}; `{keep}` carries its pin and settings over"
            )


def _remainder_lines(
    project: Project, ids: Sequence[str], leaving: Sequence[str], invocation: Invocation
) -> Iterator[Line]:
    """Say what stays on this machine."""
    for server in leaving:
        if folder := saved_data(project, server):
            yield [f"The data of {server} stays in {shown_path(folder, home())}, and comes back if you add it again"]
        owner = Owner(home() if project.user else project.root, server)
        if any(tokens.belongs_to(owner, each) for each in tokens.login_folders()):
            yield hint(
                f"you are still signed in to {server}; to end that, run `{invocation.command('logout', [server])}`"
            )
        if server in project.policy.user.servers:
            yield labelled("note", "cyan", f"{project.policy.user.source} keeps its table, which is for every project")
    if running := [server for server in ids if server in project.configs.ids]:
        yield hint(f"a client that is running keeps {', '.join(running)} until you restart it")
