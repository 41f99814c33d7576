"""`pin`: reads the servers, asks where a person is there, and has their pins written."""

import re
from collections.abc import Sequence
from pathlib import Path

from mcplock.admission.recording import record, with_code_keys, with_log_fault, write_events
from mcplock.audit import writer
from mcplock.commands.common import (
    at_terminal,
    confirm,
    invocation_of,
    passkey_at_hand,
    plain_invocation,
    project_of,
    show_diagnostics,
    survey_options,
)
from mcplock.commands.options import FormatOptions, option, switch
from mcplock.commands.pin.text import pin_lines, signing_hints
from mcplock.commands.pin.writing import configured_launches, planned_pins, with_following_edits, write_pins
from mcplock.commands.pin_commands import has_unseen_text
from mcplock.commands.release_options import ResolveOptions, ask_scripts, release_flags, releases_of
from mcplock.core.digests import DIGEST, PREFIX, bare
from mcplock.core.errors import LockError, UsageError
from mcplock.core.pinning import PinOptions, PinResult, refusal
from mcplock.core.result import Report
from mcplock.project import Project
from mcplock.releases import lock_files
from mcplock.report.json_report import json_report, unchecked_keys
from mcplock.report.terminal import Line, stderr, stdout
from mcplock.report.text import done, finding_lines, hint, labelled, problem_lines, unchecked_lines
from mcplock.report.wording import Invocation
from mcplock.store.lockfile import ConflictError, merge_hint
from mcplock.survey.live import survey_with_unchecked
from mcplock.survey.options import Consent, Purpose, SurveyOptions
from mcplock.survey.seen import survey_seen


class Options(ResolveOptions, FormatOptions):
    allow_widening: bool = switch("--allow-widening", "Accept tools that now skip a prompt, and a wider sandbox.")
    expect: str | None = option("--expect", "Pin only if the servers offer exactly what diff or trust showed.", "TOKEN")
    variant: str | None = option("--variant", "Add this reading as a further variant of the server.", "NAME")
    seen: bool = switch("--seen", "Pin what a guard last saw, starting nothing.")
    no_release: bool = switch("--no-release", "Stop locking the code behind a launch.")
    sign: bool = switch("--sign", "Sign each pinned entry, with --key or a passkey.")
    key: Path | None = option("--key", "The SSH key that signs.", "FILE")
    yes: bool = switch("--yes", "Approve changed text without being shown it and asked.")
    dry_run: bool = switch("--dry-run", "Say what would change, and write nothing.")


def run(options: Options) -> int:
    """Read the servers, say what changed, and write the lock. After a merge, mend its conflicts.

    Example: mcplock pin github
    """
    _check_usage(options)
    project = project_of(options)
    if _has_conflict(project):
        from mcplock.commands.pin.merging import merge_lock

        if options.format == "json" or _asks_for_more(options):
            raise LockError(f"{project.lock_name} has an unresolved merge conflict", merge_hint(project.lock_name))
        return merge_lock(project, plain_invocation(options, project), dry_run=options.dry_run)
    read = survey_seen if options.seen else survey_with_unchecked
    report = read(project, _survey_options(project, options))
    show_diagnostics(report)
    stderr().show(unchecked_lines(report))
    unchecked = unchecked_keys(report)
    if options.audit_log and report.results:
        writer.write([], options.audit_log, project.folder)  # An approval that cannot be logged as asked is not made.

    as_expected = options.expect is None or report.matches(options.expect)
    invocation = invocation_of(options, project)
    outcome, declined = _pin_and_record(project, report, options, as_expected=as_expected)
    is_refused = bool(declined) or not as_expected
    if not is_refused:
        outcome = _unless_idle(outcome, options)
    report = outcome.report
    stderr().show(labelled("warning", "yellow", warning) for warning in report.warnings)

    code = max(report.exit_code, int(is_refused))
    again = ["--seen"] if options.seen else release_flags(options)
    if options.format == "json":
        signed = {server for server, entry in outcome.lock.items() if entry.signature}
        actions = [{"action": outcome.actions[row.server], "signed": row.server in signed} for row in report.results]
        stdout().write(json_report(report, code, actions, dryRun=options.dry_run, asExpected=as_expected, **unchecked))
    elif as_expected:
        stdout().show(pin_lines(outcome, invocation, again, dry_run=options.dry_run))
        stdout().show(() if options.sign else map(hint, signing_hints(outcome, invocation)))
    else:
        invocation = invocation._replace(flags=[*invocation.flags, *again])
        stdout().show(_mismatch_lines(project, report, options.expect or "", options.ids or (), invocation))
    return code


def _survey_options(project: Project, options: Options) -> SurveyOptions:
    survey = survey_options(options, Purpose.PIN)
    releases = releases_of(options, survey.releases)._replace(for_new_launches=project.has_releases)
    asks = at_terminal() and not (options.dry_run or options.yes or options.expect)
    if options.no_release:
        releases = releases._replace(lock=False)
        if not options.dry_run:
            from mcplock.commands.releases.server_data import require_data_at_launchers

            require_data_at_launchers(project, options.ids or project.configs.ids - set(survey.skip))
    elif asks:
        releases = releases._replace(ask_scripts=ask_scripts)
    consent = Consent(unconfined=not options.dry_run, rehearses=options.dry_run)
    return survey._replace(
        releases=releases,
        consent=consent,
        expect=options.expect,
        keep_texts=at_terminal(),
        may_widen=options.allow_widening,
    )


def _pin_and_record(
    project: Project, report: Report, options: Options, *, as_expected: bool
) -> tuple[PinResult, set[str]]:
    """Ask, sign and write the pins, unless they are not what the token approves, and log what came of it.

    Also returns the servers that a person declined.
    """
    all_configs = not (options.config or options.seen or report.problems)
    may_widen, declined = _answers(report, options, ask=as_expected)
    pin_options = PinOptions(
        may_widen=may_widen,
        declined=declined,
        variant=options.variant,
        drop_unconfigured=all_configs and not options.ids,
        launches=configured_launches(project),
        all_configs=all_configs,
        signing=options.sign,
    )
    outcome = planned_pins(project, report, pin_options) if as_expected else refusal(report, pin_options)
    signed = None
    if as_expected and report.results and not options.dry_run:
        if options.sign:  # Before the lock is held: a person may take long.
            from mcplock.commands.signing import signed_pins

            signed = signed_pins(options.key, outcome)
            pin_options = pin_options._replace(signed=signed.entries)
        edited = with_following_edits(project, outcome)
        outcome = write_pins(edited, report, pin_options)
        stderr().show(done(f"Updated {draft.shown} to go with the lock") for draft in edited.drafts.values())
    command = "pin --dry-run" if options.dry_run else "pin"
    report = record(project, outcome.report._replace(warnings=()), command, options.audit_log)
    if signed:
        events = with_code_keys(project._replace(), signed.events(outcome.lock))  # A copy reads the new lock.
        fault = write_events(events, options.audit_log, project)
        report = with_log_fault(report, fault, options.audit_log)
    return outcome._replace(report=report), declined


def _mismatch_lines(
    project: Project, report: Report, token: str, ids: Sequence[str], invocation: Invocation
) -> list[Line]:
    """Say that the token does not fit. Where the review was of a trial, show the difference for approval."""
    from mcplock.commands.diff.command import review_lines
    from mcplock.commands.diff.reviews import since_trial
    from mcplock.commands.pin_hints import pin_hint_lines
    from mcplock.commands.prose import Layout

    reviews = since_trial(project, report, token)
    lines = [line for each in reviews for line in review_lines(each, report, Layout(stdout().width, False))]
    for row in report.results:
        if row.verdict.outcome in ("error", "block"):
            lines += finding_lines(row, report)
    what = "what was read" if report.fully_read() else "what would be started"
    failure = f"{what} is not what the token approves, so {invocation.lock_name} was not changed"
    lines += [*problem_lines(report), labelled("failed", "red", failure)]
    if reviews:
        return [*lines, *pin_hint_lines(report, invocation, named=bool(ids))]
    return [*lines, hint(f"review again with `{invocation.command('diff', ids)}`")]


def _check_usage(options: Options) -> None:
    if options.variant is not None and not options.ids:
        raise UsageError("--variant needs a server id", "write `mcplock pin ID --variant NAME`")
    if options.variant is not None and not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", options.variant, re.A):
        raise UsageError("that is not a variant name", "use up to 64 letters, digits, dots, dashes and underscores")
    if options.sign != (options.key is not None) and not (options.sign and passkey_at_hand()):
        raise UsageError(
            "--sign and --key go together",
            "write `mcplock pin --sign --key ~/.ssh/id_ed25519`; for an enrolled passkey, run it in a terminal",
        )
    if options.key and not options.key.expanduser().is_file():
        raise UsageError(f"there is no key at {options.key}", "give --key the file of an SSH key")
    if (flags := release_flags(options)) and options.no_release:
        raise UsageError(f"--no-release does not go with {flags[0]}", "leave one of them out")
    if options.seen and (flags or options.no_release):
        raise UsageError("--seen starts nothing, so it cannot change a release", "leave out --seen")
    check_token(options.expect)


def check_token(token: str | None) -> None:
    if token is not None and not DIGEST.fullmatch(PREFIX + bare(token)):
        raise UsageError("--expect was not given a token", "copy the whole command that `mcplock diff` ends with")


def _answers(report: Report, options: Options, *, ask: bool) -> tuple[set[str], set[str]]:
    """Show a person the changed text, and ask. Returns the servers that may widen, and those that were declined."""
    may_widen = set(report.fully_read()) if options.allow_widening else set()
    declined: set[str] = set()
    if options.dry_run or options.yes or not (ask and at_terminal()):
        return may_widen, declined
    for server, rows in report.fully_read().items():
        widened = any(row.verdict.reason == "widened" for row in rows)
        is_unseen = options.expect is None and any(map(has_unseen_text, rows))
        if not (is_unseen or (widened and server not in may_widen)):
            continue
        from mcplock.commands.diff.command import lines_of_review

        stderr().show(lines_of_review(rows, stderr().width))
        if confirm(f"Pin {server} with this widening?" if widened else f"Pin {server} with these changes?"):
            may_widen.add(server)
        else:
            declined.add(server)
    return may_widen, declined | _releases_to_keep(report, options)


def _releases_to_keep(report: Report, options: Options) -> set[str]:
    """Ask about each release that would go with an entry which no config names."""
    if options.ids or options.config or options.expect:
        return set()
    renamed = {row.renamed_from for row in report.results}
    gone = (row for row in report.results if row.verdict.reason == "unconfigured" and row.server not in renamed)
    return {
        row.server
        for row in gone
        if row.release and not confirm(f"No config names {row.server}. Drop it and its release, {row.release.label}?")
    }


def _unless_idle(outcome: PinResult, options: Options) -> PinResult:
    """Add an error if the run has done nothing of what it was asked, and nothing else says so."""
    report = outcome.report
    if outcome.has_changed or report.exit_code:
        return outcome
    is_local = (not each.launch.remote for row in report.results for each in row.declarations if each.launch)
    wants_release = options.release or options.upgrade or options.as_of
    if options.ids and not outcome.pinned:
        fault = UsageError("nothing was pinned")
    elif wants_release and (options.ids or any(is_local)) and not any(row.release for row in report.results):
        fault = UsageError("no release was locked")
    else:
        return outcome
    return outcome._replace(report=report._replace(problems=(fault,)))


def _has_conflict(project: Project) -> bool:
    try:
        lock = project.lock or {}
    except ConflictError:
        return True
    top = lock_files.folder_of(project.lock_path)
    return any(
        pin.release and lock_files.has_conflict(top / lock_files.folder_name(each)) for each, pin in lock.items()
    )


def _asks_for_more(options: Options) -> bool:
    """Whether it was run for more than to mend a merge."""
    return any((options.ids, options.expect, options.seen, options.sign, options.no_release, release_flags(options)))
