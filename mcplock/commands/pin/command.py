import contextlib
import re
from dataclasses import replace
from pathlib import Path

from mcplock.admission.recording import record, with_log_fault, write_events
from mcplock.audit import writer
from mcplock.commands.common import at_terminal, confirm, invocation_of, project_of, show_diagnostics, survey_options
from mcplock.commands.options import FormatOptions, option, options, switch
from mcplock.commands.pin.text import pin_lines
from mcplock.commands.release_options import ResolveOptions, ask_scripts, release_flags, releases_of
from mcplock.core.digests import DIGEST, PREFIX, bare
from mcplock.core.errors import LockError, StoreError, UsageError, cause_of
from mcplock.core.lock import Lock
from mcplock.core.pinning import PinOptions, PinResult, apply_pins, refusal
from mcplock.core.result import Report
from mcplock.project import Project
from mcplock.releases import failed_starts, lock_files
from mcplock.report.json_report import json_report, unchecked_keys
from mcplock.report.terminal import Line, stderr, stdout
from mcplock.report.text import change_lines, finding_lines, hint, labelled, problem_lines, unchecked_lines
from mcplock.report.wording import Invocation, headline, subject
from mcplock.store import guards
from mcplock.store.lockfile import unwritable, write_lock
from mcplock.store.state import ServerState
from mcplock.survey.live import survey_with_unchecked
from mcplock.survey.options import Consent, Purpose, SurveyOptions
from mcplock.survey.seen import survey_seen
from mcplock.system.files import exclusive, make_private_folder


@options
class Options(ResolveOptions, FormatOptions):
    allow_widening: bool = switch("--allow-widening", "Accept tools that now skip a client's approval prompt.")
    expect: str | None = option("--expect", "Pin only if the servers offer exactly what diff or trust showed.", "TOKEN")
    variant: str | None = option("--variant", "Add this reading as a further variant of the server.", "NAME")
    seen: bool = switch("--seen", "Pin what a guard last saw, starting nothing.")
    no_release: bool = switch("--no-release", "Stop locking the code behind a launch.")
    sign: bool = switch("--sign", "Sign each pinned entry with --key.")
    key: Path | None = option("--key", "The SSH key that signs.", "FILE")
    dry_run: bool = switch("--dry-run", "Say what would change, and write nothing.")


def run(options: Options) -> int:
    """Read the servers, say what changed, and write the lock.

    Example: mcplock pin github
    """
    _check_usage(options)
    project = project_of(options)
    read = survey_seen if options.seen else survey_with_unchecked
    report = read(project, _survey_options(project, options))
    show_diagnostics(report)
    stderr().show(unchecked_lines(report))
    unchecked = unchecked_keys(report)
    if options.audit_log and report.results:
        writer.write([], options.audit_log, project.folder)  # An approval that cannot be logged as asked is not made.

    as_expected = options.expect is None or report.matches(options.expect)
    outcome = _pin_and_record(project, report, options, as_expected=as_expected)
    report = outcome.report
    stderr().show(labelled("warning", "yellow", warning) for warning in report.warnings)

    code, invocation = max(report.exit_code, 0 if as_expected else 1), invocation_of(options, project)
    again = ["--seen"] if options.seen else release_flags(options)
    if options.format == "json":
        signed = {server for server, entry in outcome.lock.items() if entry.signature}
        actions = [{"action": outcome.actions[row.server], "signed": row.server in signed} for row in report.results]
        stdout().write(json_report(report, code, actions, dryRun=options.dry_run, asExpected=as_expected, **unchecked))
    elif as_expected:
        stdout().show(pin_lines(outcome, invocation, again, dry_run=options.dry_run, signing=options.sign))
    else:
        invocation = invocation._replace(flags=[*invocation.flags, *again])
        stdout().show(_mismatch_lines(project, report, options, invocation))
    return code


def _survey_options(project: Project, options: Options) -> SurveyOptions:
    survey = survey_options(options, Purpose.PIN)
    releases = releases_of(options, survey.releases)._replace(for_new_launches=project.has_releases)
    if options.no_release:
        releases = releases._replace(lock=False)
        if not options.dry_run:
            from mcplock.commands.releases.server_data import require_data_at_launchers

            require_data_at_launchers(project, options.ids or project.configs.ids - set(survey.skip))
    elif at_terminal() and not options.dry_run and options.expect is None:
        releases = releases._replace(ask_scripts=ask_scripts)
    consent = Consent(unconfined=not options.dry_run, rehearses=options.dry_run)
    return survey._replace(releases=releases, consent=consent, expect=options.expect)


def _pin_and_record(project: Project, report: Report, options: Options, *, as_expected: bool) -> PinResult:
    """Sign and write the pins, unless they are not what the token approves, and log what came of it."""
    all_configs = not (options.config or options.seen or report.problems)
    pin_options = PinOptions(
        may_widen=_may_widen(report, options, ask=as_expected),
        variant=options.variant,
        drop_unconfigured=all_configs and not options.ids,
        launches=_configured_launches(project),
        all_configs=all_configs,
        signing=options.sign,
    )
    signed = None
    if options.key and as_expected and not options.dry_run:  # Before the lock is held: a person may take long.
        from mcplock.commands.pin.signatures import signed_pins

        signed = signed_pins(options.key, _pin(project, report, pin_options, dry_run=True))
        pin_options = pin_options._replace(signed=signed.entries)
    if as_expected:
        outcome = _pin(project, report, pin_options, dry_run=options.dry_run)
    else:
        outcome = refusal(report, pin_options)
    command = "pin --dry-run" if options.dry_run else "pin"
    report = record(project, replace(outcome.report, warnings=()), command, options.audit_log)
    if signed:
        fault = write_events(signed.events(outcome.lock), options.audit_log, project)
        report = with_log_fault(report, fault, options.audit_log)
    return outcome._replace(report=report)


def _mismatch_lines(project: Project, report: Report, options: Options, invocation: Invocation) -> list[Line]:
    """Say that the token does not fit. Where the review was of a trial, show the difference for approval."""
    from mcplock.commands.diff.reviews import since_trial
    from mcplock.commands.diff.text import review_lines
    from mcplock.commands.pin_hints import pin_hint_lines
    from mcplock.commands.prose import Layout

    reviews = since_trial(project, report, options.expect or "")
    lines = [line for each in reviews for line in review_lines(each, report, Layout(stdout().width, False))]
    for row in report.results:
        if row.verdict.outcome in ("error", "block"):
            lines += finding_lines(row, report)
    what = "what was read" if report.fully_read() else "what would be started"
    failure = f"{what} is not what the token approves, so {invocation.lock_name} was not changed"
    lines += [*problem_lines(report), labelled("failed", "red", failure)]
    if reviews:
        return [*lines, *pin_hint_lines(report, invocation, named=bool(options.ids))]
    return [*lines, hint(f"review again with `{invocation.command('diff', options.ids or ())}`")]


def _check_usage(options: Options) -> None:
    if options.variant is not None and not options.ids:
        raise UsageError("--variant needs a server id", "write `mcplock pin ID --variant NAME`")
    if options.variant is not None and not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", options.variant, re.A):
        raise UsageError("that is not a variant name", "use up to 64 letters, digits, dots, dashes and underscores")
    if options.sign != (options.key is not None):
        raise UsageError("--sign and --key go together", "write `mcplock pin --sign --key ~/.ssh/id_ed25519`")
    if options.key and not options.key.expanduser().is_file():
        raise UsageError(f"there is no key at {options.key}", "give --key the file of an SSH key")
    if (flags := release_flags(options)) and options.no_release:
        raise UsageError(f"--no-release does not go with {flags[0]}", "leave one of them out")
    if options.seen and (flags or options.no_release):
        raise UsageError("--seen starts nothing, so it cannot change a release", "leave out --seen")
    if options.expect is not None and not DIGEST.fullmatch(PREFIX + bare(options.expect)):
        raise UsageError("--expect was not given a token", "copy the whole command that `mcplock diff` ends with")


def _may_widen(report: Report, options: Options, *, ask: bool) -> set[str]:
    readable = report.fully_read()
    if options.allow_widening:
        return set(readable)
    if options.dry_run or not (ask and at_terminal()):
        return set()
    allowed = set()
    for server, rows in readable.items():
        widened = [row for row in rows if row.verdict.reason == "widened"]
        for row in widened:
            stderr().show([[f"{subject(row, report)} {headline(row)}"], *change_lines(row.verdict.changes)])
        if widened and confirm(f"Pin {server} with this widening?"):
            allowed.add(server)
    return allowed


def _configured_launches(project: Project) -> dict[str, frozenset[str]]:
    launches: dict[str, frozenset[str]] = {}
    for declaration in project.configs.declarations:
        if declaration.launch:
            launches[declaration.id] = launches.get(declaration.id, frozenset()) | {declaration.launch.digest}
    return launches


def _pin(project: Project, report: Report, options: PinOptions, *, dry_run: bool) -> PinResult:
    """Apply the readings to the lock and write it, as nothing else does. A dry run only gives the result."""
    if dry_run or not report.results:
        return apply_pins(project.read_lock() or {}, report, options)
    try:
        if project.user:
            make_private_folder(project.lock_path.parent)
        # Read again under the cross-process lock, so that pins of other servers made meanwhile are kept.
        with exclusive(project.lock_path):
            old = project.read_lock() or {}
            pinned = _write(project, old, apply_pins(old, report, options))
    except OSError as fault:
        raise unwritable(project.lock_name, fault) from None
    for server, action in pinned.actions.items():
        if action not in ("kept", "dropped"):
            with contextlib.suppress(StoreError):  # Where state cannot be written, no guard is waiting for it.
                state = ServerState(project.lock_path, server)
                failed_starts.forget(state)
                guards.forget_failure(state)
                state.record_pin()
    return pinned


def _write(project: Project, old: Lock, pinned: PinResult) -> PinResult:
    """Write the lock and its native files. Once the pins stand they must be logged, so a later fault is reported."""

    def write() -> None:
        if pinned.lock != old:
            write_lock(project.lock_path, project.lock_name, pinned.lock)

    files = {}
    for row in pinned.report.results:
        if row.release_use and (tree := row.release_use.chosen):
            files[tree.release.tree] = tree.files
        elif row.release and row.renamed_from and row.reading:
            files[row.release.tree] = lock_files.read_files(
                project.lock_path, project.lock_name, row.renamed_from, row.release
            )
    try:
        lock_files.write_with_lock(project.lock_path, old, pinned.lock, files, write)
    except lock_files.UnfinishedError as unfinished:
        folder = lock_files.folder_of(project.lock_path).name
        state = "is as it was" if pinned.lock == old else "was written"
        problem = LockError(
            f"{project.lock_name} {state}, but {folder} could not be updated: {cause_of(unfinished.fault)}",
            f"check the permissions and the free space of {folder}, then pin again before you commit",
        )
        return pinned._replace(report=replace(pinned.report, problems=(*pinned.report.problems, problem)))
    return pinned
