"""`pin`: writes readings into the lock, and says what went in and what did not."""

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from mcplock.admission.recording import record, with_code_keys, with_log_fault, write_events
from mcplock.audit import writer
from mcplock.commands.common import at_terminal, confirm, invocation_of, project_of, show_diagnostics, survey_options
from mcplock.commands.options import FormatOptions, option, switch
from mcplock.commands.release_options import ResolveOptions, ask_scripts, release_flags, releases_of, script_flags
from mcplock.commands.release_text import release_lines
from mcplock.core.digests import DIGEST, PREFIX, bare
from mcplock.core.errors import LockError, StoreError, UsageError, cause_of
from mcplock.core.lock import Lock, ServerPin
from mcplock.core.pinning import PinOptions, PinResult, apply_pins, refusal
from mcplock.core.release import Tree
from mcplock.core.release_changes import release_change
from mcplock.core.result import Report, Result
from mcplock.project import Project
from mcplock.releases import failed_starts, lock_files
from mcplock.report import wording
from mcplock.report.json_report import json_report, unchecked_keys
from mcplock.report.terminal import Line, Styled, stderr, stdout
from mcplock.report.text import change_lines, done, finding_lines, hint, labelled, problem_lines, unchecked_lines
from mcplock.report.wording import Invocation, count
from mcplock.store import guards
from mcplock.store.lockfile import unwritable, write_lock
from mcplock.store.state import ServerState
from mcplock.survey.live import survey_with_unchecked
from mcplock.survey.options import Consent, Purpose, SurveyOptions
from mcplock.survey.seen import survey_seen
from mcplock.system.files import exclusive, make_private_folder

_IN_THE_LOCK = ("added", "updated", "unchanged")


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
        stdout().show(_lines(outcome, invocation, again, options))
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
    launches: dict[str, frozenset[str]] = {}
    for each in project.configs.declarations:
        if each.launch:
            launches[each.id] = launches.get(each.id, frozenset()) | {each.launch.digest}
    all_configs = not (options.config or options.seen or report.problems)
    pin_options = PinOptions(
        may_widen=_may_widen(report, options, ask=as_expected),
        variant=options.variant,
        drop_unconfigured=all_configs and not options.ids,
        launches=launches,
        all_configs=all_configs,
        signing=options.sign,
    )
    signed = None
    if options.key and as_expected and not options.dry_run:  # Before the lock is held: a person may take long.
        from mcplock.commands.signing import signed_pins

        signed = signed_pins(options.key, _pin(project, report, pin_options, dry_run=True))
        pin_options = pin_options._replace(signed=signed.entries)
    if as_expected:
        outcome = _pin(project, report, pin_options, dry_run=options.dry_run)
    else:
        outcome = refusal(report, pin_options)
    command = "pin --dry-run" if options.dry_run else "pin"
    report = record(project, outcome.report._replace(warnings=()), command, options.audit_log)
    if signed:
        events = with_code_keys(project._replace(), signed.events(outcome.lock))  # A copy reads the new lock.
        fault = write_events(events, options.audit_log, project)
        report = with_log_fault(report, fault, options.audit_log)
    return outcome._replace(report=report)


def _mismatch_lines(project: Project, report: Report, options: Options, invocation: Invocation) -> list[Line]:
    """Say that the token does not fit. Where the review was of a trial, show the difference for approval."""
    from mcplock.commands.diff.command import review_lines
    from mcplock.commands.diff.reviews import since_trial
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
            stderr().show(
                [[f"{wording.subject(row, report)} {wording.headline(row)}"], *change_lines(row.verdict.changes)]
            )
        if widened and confirm(f"Pin {server} with this widening?"):
            allowed.add(server)
    return allowed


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
        return pinned._replace(report=pinned.report._replace(problems=(*pinned.report.problems, problem)))
    return pinned


def _lines(outcome: PinResult, invocation: Invocation, again: Sequence[str], options: Options) -> Iterator[Line]:
    """Say what was pinned, and what is left to do. `again` are the flags that read the servers as this run did."""
    report, by_server = outcome.report, outcome.report.by_server()
    pinned = {server: by_server[server] for server, action in outcome.actions.items() if action in _IN_THE_LOCK}
    for server, rows in by_server.items():
        yield from _server_lines(server, rows, outcome)
    yield from problem_lines(report)
    yield from _summary_lines(outcome, pinned, invocation.lock_name, dry_run=options.dry_run)
    yield from map(hint, _release_hints(pinned, invocation, again, dry_run=options.dry_run))
    unsigned = [server for server, rows in pinned.items() if _still_needs_signature(rows[0], outcome.lock[server])]
    if unsigned and not options.sign:
        ids, review = ", ".join(unsigned), invocation.command("diff", unsigned)
        yield hint(f"{ids} cannot start until a signer runs `{review}`, and the command that it ends with")
    yield from map(hint, wording.ways_to_read(report.results, invocation, "diff", *again))
    blocked = (row for rows in by_server.values() for row in rows if row.verdict.outcome == "block")
    if refused := wording.ids_of(row for row in blocked if row.verdict.reason == "widened"):
        review = invocation.command("diff", refused, *again)
        accept = invocation.command("pin", refused, *again, "--allow-widening")
        yield hint(f"review with `{review}`; to accept, run `{accept}`")


def _summary_lines(outcome: PinResult, pinned: Collection[str], lock_name: str, *, dry_run: bool) -> Iterator[Line]:
    tools = sum(len(outcome.lock[server].main.surface.tools) for server in pinned)
    size = f"{count(len(pinned), 'server')} ({count(tools, 'tool')})"
    left_out = "".join(f"; {part}" for part in wording.left_out(outcome.report))
    if {"added", "updated", "dropped"} & set(outcome.actions.values()):
        yield done(f"{'Would pin' if dry_run else 'Pinned'} {size} in {lock_name}{left_out}")
    elif outcome.report.exit_code or (outcome.actions and not pinned):
        yield [f"{lock_name} was not changed{left_out}"]
    elif pinned:
        yield [f"{lock_name} is up to date: {size}{left_out}"]
    else:
        yield ["No MCP servers are configured here; nothing to pin"]
        yield hint("name a config with --config, or use --user for your own clients' configs")


def _release_hints(
    pinned: dict[str, list[Result]], invocation: Invocation, again: Sequence[str], *, dry_run: bool
) -> Iterator[str]:
    needs_guard = False
    for server, rows in pinned.items():
        use = _with_release(rows).release_use
        if not (use and use.moved and use.chosen):
            continue
        needs_guard |= any(row.unwrapped for row in rows)
        if flags := script_flags(sorted(use.chosen.scripts_off)):
            allow = invocation.command("pin", [server], *(again if dry_run else ()), *flags)
            yield f"{server} may fail without its install scripts; to run them, use `{allow}`"
    if needs_guard and not dry_run:
        yield f"run `{invocation.command('wrap')}`, so that your clients start the locked code and not the launcher"


def _still_needs_signature(result: Result, pin: ServerPin) -> bool:
    return result.expectation.is_unsigned or (result.expectation.needs_signature and pin.signature is None)


def _pinned_line(server: str, action: str, result: Result, new: ServerPin) -> Line:
    old, verb = result.expectation.pin, action.capitalize()
    facts = [
        (f"variant {variant.name}: " if variant.name else "") + count(len(variant.surface.tools), "tool")
        for variant in new.variants
    ]
    if result.renamed_from:
        facts.append(f"renamed from {result.renamed_from}")
    if old and old.unsigned == new.unsigned and not result.renamed_from:
        if not new.signature:
            facts.append("its launch digest now covers the values that are no secret")
        else:
            verb = "Signed"
            if new.release:  # The signature vouches for it. Nothing has changed, so no other line names it.
                facts.append(new.release.label)
            if new.release and new.release.scripts:
                facts.append(f"scripts of {', '.join(sorted(new.release.scripts))}")
    elif new.signature:
        facts.append("signed")
    return [*done(f"{verb} {server}"), " ", Styled(f"({'; '.join(facts)})", "dim")]


def _server_lines(server: str, rows: list[Result], outcome: PinResult) -> Iterator[Line]:
    action, locked = outcome.actions[server], _with_release(rows)
    use = locked.release_use
    if action == "dropped":
        yield done(f"Dropped {server}, which no config names", "red")
    elif action in ("added", "updated"):
        old, new = rows[0].expectation.pin, outcome.lock[server]
        yield _pinned_line(server, action, rows[0], new)
        if use and use.dropped and (was := locked.expectation.pin) and was.release:
            yield from release_lines(release_change(Tree(was.release), None), 0, stat=True)
        elif use and use.moved:
            yield from release_lines(release_change(use.locked, use.chosen), 0, stat=True)
        yield from change_lines(list(dict.fromkeys(change for row in rows for change in row.verdict.changes)))
        if any(row.verdict.new_launch for row in rows):
            yield ["  its launch is new: the command, arguments, URL or variables changed"]
        if old and old.signature and not new.signature:
            yield ["  it has lost its signature"]
        for variant in outcome.dropped_variants.get(server, ()):
            yield [f"  dropped variant {variant}, which was not read again"]
    if use and use.why_none:
        yield labelled("note", "cyan", f"{server} has no release to lock: {rows[0].secrets.mask(use.why_none)}")
    for row in rows:
        if row.verdict.outcome != "pass":
            yield from finding_lines(row, outcome.report)


def _with_release(rows: Sequence[Result]) -> Result:
    """Pick a launch that has the release. One that is switched off has none."""
    return next((row for row in rows if row.release_use), rows[0])
