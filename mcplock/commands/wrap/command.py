"""`mcplock wrap`, and the work that `unwrap` shares with it."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence

from mcplock.audit import writer
from mcplock.commands.airlock.held import approving_way, enrolled_people
from mcplock.commands.common import invocation_of, project_of
from mcplock.commands.edit_text import edit_lines
from mcplock.commands.options import ProjectOptions, argument, option, switch
from mcplock.commands.wrap.writing import Guarding, Rewrite, plan_rewrite, write_rewrite
from mcplock.config import guard_command
from mcplock.config.clients.discovery import shown_path
from mcplock.config.drafts import write_draft
from mcplock.config.settings import PYPROJECT_NAME, SETTINGS_NAME
from mcplock.config.settings_edits import SettingsText
from mcplock.core.errors import ConfigError, McplockError, UsageError
from mcplock.core.launch import Declaration, UnsupportedError, split_words
from mcplock.project import Project
from mcplock.report.terminal import Line, stdout
from mcplock.report.text import done, error_lines, hint, labelled
from mcplock.signing.enrolled import administrators_way
from mcplock.signing.own_keys import first_enrolment
from mcplock.survey.ids import check_ids
from mcplock.system.files import is_present
from mcplock.system.folders import home, settings_folder


class EditOptions(ProjectOptions):
    ids: list[str] | None = argument("ID", "Only these servers.")
    dry_run: bool = switch("--dry-run", "Show the edit, and write nothing.")


class Options(EditOptions):
    check: bool = switch("--check", "Write nothing, and exit with 1 if a server is not wrapped.")
    command: str | None = option(
        "--command", "How clients start mcplock, such as 'uvx --from git+URL mcplock'.", "COMMAND"
    )
    strict: bool = switch("--strict", "Have the guards run with --strict.")
    observe: bool = switch("--observe", "Have the guards run with --observe.")
    airlock: bool = switch("--airlock", "Have the guards hold each call that may change something for your approval.")


def run(options: Options) -> int:
    """Put the guard in front of each server in the client configs.

    Example: mcplock wrap --dry-run
    """
    project = project_of(options)
    handed_on = {"--strict": options.strict, "--observe": options.observe, "--airlock": options.airlock}
    guarding = Guarding(handed_on, _program(options.command))
    if options.check:
        return _check(project, options, guarding)
    code, changed = rewrite_configs(project, options, guarding)
    if changed and not options.dry_run and os.environ.get("MCPLOCK_HOME"):
        with contextlib.suppress(McplockError):  # By the log, a guard knows that this folder is the user's.
            writer.write([], None, project.folder)
    is_wrapped = bool(changed or (code == 0 and project.configs.declarations))
    advice = list(_advice(project, options, guarding, changed)) if changed else []
    if is_wrapped and options.command:
        _list_command(project, options.command, dry_run=options.dry_run)
    if is_wrapped and options.airlock and not options.dry_run:
        advice += _airlock_advice()
    stdout().show(map(hint, advice))
    return code


def _advice(project: Project, options: Options, guarding: Guarding, changed: list[Declaration]) -> Iterator[str]:
    """What is left to do before the new guards work."""
    invocation = invocation_of(options, project)
    if not is_present(project.lock_path):
        yield f"the guards will not start without a lock; run `{invocation.command('pin')}`"
    for server in sorted(invocation.renames.keys() & {each.id for each in changed}):
        yield f"{server} has its pin under another id; to carry that over, run `{invocation.command('add', [server])}`"
    program = guarding.program[0] if guarding.program else "mcplock"
    is_own_path = project.user and not guarding.program
    if not is_own_path and not shutil.which(os.path.expanduser(program)):
        yield f"clients will look for `{program}` on their PATH, and it is not on this one"
    if not project.user and any(os.path.isabs(word) or "file://" in word for word in guarding.program):
        yield "--command names a path of this machine, which your teammates may not have"
    if signing_in := [each.id for each in changed if _may_sign_in(each)]:
        login = invocation.command("login", signing_in if len(signing_in) == 1 else ["ID"])
        yield f"a guard cannot use a client's login; if a remote server needs one, run `{login}`"
    if not options.dry_run:
        yield "restart the servers in each client"


def _list_command(project: Project, command: str, *, dry_run: bool) -> None:
    """Add it to `guard-commands`, without which `verify --strict` would fail what was just wrapped."""
    words = split_words(command)
    settings, folder = (project.policy.user, settings_folder()) if project.user else project.own_settings
    is_listed = words in map(split_words, settings.guard_commands or ())
    if is_listed or not guard_command.needs_listing(words, in_project=not project.user):
        return
    path = folder / (PYPROJECT_NAME if settings.source == PYPROJECT_NAME else SETTINGS_NAME)
    shown = shown_path(path, home() if project.user else project.root)
    if not dry_run:
        draft = project.draft_of(path, shown)
        text = SettingsText(path, shown, draft.after)
        text.extend(["guard-commands"], [command])
        write_draft(draft._replace(after=text.text))
    stdout().show([done(f"{'Would list' if dry_run else 'Listed'} the command in `guard-commands` in {shown}")])


def _airlock_advice() -> list[str]:
    try:
        if enrolled_people():
            return [f"when a call is held, {approving_way()}"]
        if way := administrators_way():
            return [f"nobody may approve a held call yet; {way}"]
    except McplockError as error:
        return [f"held calls will be refused: {error.message}"]
    return [
        f"nobody may approve a held call yet; to enrol with an SSH key, run `{first_enrolment()}`",
        "or enrol with a passkey in `mcplock station`",
    ]


def _may_sign_in(declaration: Declaration) -> bool:
    launch = declaration.launch
    return bool(
        launch and launch.remote and not declaration.guarded and not (launch.headers or launch.header_variables)
    )


def _program(command: str | None) -> list[str]:
    words = split_words(command or "")
    if command is not None and not guard_command.is_program(words):
        raise UsageError(
            "--command is not a way to start mcplock that `verify` can see through",
            "write `uvx --from git+URL mcplock`, `pipx run --spec git+URL mcplock`, or an absolute path to mcplock",
        )
    if any(map(guard_command.has_credentials, words)):
        raise UsageError(
            "the URL in --command holds credentials, which would be written to the config",
            "leave them out, and use a git credential helper or a `git+ssh://` URL",
        )
    return words


def _check(project: Project, options: Options, guarding: Guarding) -> int:
    """Name each server that is on and not wrapped as asked, and return the exit code."""
    ids = options.ids or ()
    check_ids(project, ids)
    rewrites, problems = _planned(project, ids, guarding)
    off = _switched_off(project)
    lines: list[Line] = []
    fixable = False
    for rewrite in rewrites:
        for each in rewrite.changed:
            if (each.place, each.id) not in off:
                lines.append(labelled("fail", "red", f"{each.id} is not wrapped: {each.place}"))
                fixable = True
        for each, reason in rewrite.left:
            if (each.place, each.id) in off:
                continue
            if each.problem and not isinstance(reason, UnsupportedError):
                problems.append(reason)
            else:
                lines.append(labelled("fail", "red", f"{each.id} is not wrapped as asked: {reason.message}"))
    if fixable:
        flags = [flag for flag, given in guarding.options.items() if given]
        lines.append(hint(f"run `{invocation_of(options, project).command('wrap', ids, *flags)}`"))
    if not lines and not problems:
        stdout().show([done("Every server is wrapped") if project.configs.declarations else ["Nothing to wrap"]])
        return 0
    stdout().show([*lines, *(line for problem in problems for line in error_lines(problem))])
    return 2 if problems else 1


def _switched_off(project: Project) -> set[tuple[str, str]]:
    """Return the place and id of each declaration that no client starts."""
    return {(each.place, each.id) for each in project.configs.declarations if each.off == "disabled" and not each.on_in}


def _planned(project: Project, ids: Sequence[str], guarding: Guarding) -> tuple[list[Rewrite], list[McplockError]]:
    """Plan the edit of each config. Returns the edits, and each fault in the configs once."""
    rewrites = []
    problems: list[McplockError] = list(project.configs.problems)
    known = {problem.message for problem in problems}
    for file in project.configs.files:
        try:
            rewrites.append(plan_rewrite(project, file, ids, guarding))
        except ConfigError as problem:
            if problem.message not in known:
                problems.append(problem)
    return rewrites, problems


def _carry_data(project: Project, changed: list[Declaration], *, to_releases: bool) -> dict[str, McplockError]:
    """Takes along what the servers keep beside their code. Returns why not, for each whose data cannot go."""
    if not is_present(project.lock_path):
        return {}
    from mcplock.commands.releases.server_data import carry_to_launchers, carry_to_releases

    return (carry_to_releases if to_releases else carry_to_launchers)(project, {each.id for each in changed})


def rewrite_configs(project: Project, options: EditOptions, guarding: Guarding | None) -> tuple[int, list[Declaration]]:
    """Wrap, or without `guarding` unwrap, and say so. Returns the exit code, and the declarations that changed."""
    verb, configs = "wrap" if guarding else "unwrap", project.configs
    check_ids(project, options.ids or ())
    lines: list[Line] = []
    problems: list[McplockError] = []
    changed: list[Declaration] = []
    out_of_reach: list[Declaration] = []
    for file in configs.files:
        try:
            rewrite = plan_rewrite(project, file, options.ids or (), guarding)
            if rewrite.changed and not options.dry_run:
                stopped = _carry_data(project, rewrite.changed, to_releases=guarding is not None)
                for server, fault in stopped.items():
                    problems.append(ConfigError(f"{server} was not {verb}ped: {fault.message}", fault.hint_for(server)))
                if stopped:
                    if not (others := {each.id for each in rewrite.changed} - stopped.keys()):
                        continue
                    rewrite = plan_rewrite(project, file, others, guarding)._replace(left=rewrite.left)
                write_rewrite(rewrite)
        except ConfigError as problem:
            problems.append(problem)
            continue
        changed += rewrite.changed
        lines += _change_lines(project, rewrite, verb, dry_run=options.dry_run)
        for declaration, reason in rewrite.left:
            if isinstance(reason, UnsupportedError):
                out_of_reach.append(declaration)
                lines.append(labelled("warning", "yellow", f"{declaration.id} cannot be guarded: {reason.message}"))
            else:
                problems.append(
                    ConfigError(
                        f"{declaration.id} was not {verb}ped: {reason.message}", reason.hint_for(declaration.id)
                    )
                )
    lines += (line for problem in problems for line in error_lines(problem))
    stdout().show(lines or [[f"Nothing to {verb}"]])
    asked_for = [each for each in configs.declarations if not options.ids or each.id in options.ids]
    did_nothing = out_of_reach and len(out_of_reach) == len(asked_for)
    return 2 if problems or did_nothing else 0, changed


def _change_lines(project: Project, rewrite: Rewrite, verb: str, *, dry_run: bool) -> list[Line]:
    if not rewrite.changed:
        return []
    what = f"{', '.join(each.id for each in rewrite.changed)} in {rewrite.file.shown}"
    if not dry_run:
        return [done(f"{verb.capitalize()}ped {what}")]
    declarations = [each for each in project.configs.declarations if each.path == rewrite.file.path]
    return [done(f"Would {verb} {what}"), *edit_lines(rewrite.draft.after, rewrite.after, declarations)]
