"""What to do about a report: for each finding, the command that finishes the job."""

from collections.abc import Iterable, Iterator, Sequence

from mcplock.core.packages import commit_in
from mcplock.core.result import Report, Result
from mcplock.core.verdict import Gap, Reason, Unmet
from mcplock.report.reasons import REASONS
from mcplock.report.wording import UNCHECKED_REMEDY, Invocation, having, ids_of, undo_command

WRAPPING_EFFECTS = {"release": "starts the locked code", "airlock": "holds those calls", "sandbox": "confines it"}
# The reasons whose step is not simply for the servers that have the reason.
_WORKED_OUT = (
    "changed",
    "unpinned",
    "new-release",
    "unsigned",
    "unlocked",
    "unwrapped",
    "unconfined",
    "unenforced",
    "denied",
)
_WAYS_TO_READ = {
    "--yes": "to go on, review with `{command}`",
    "--upgrade": "review another release with `{command}`",
    "--unconfined": "if you trust it with your real secrets, review with `{command}`",
}


def ways_to_read(results: Iterable[Result], invocation: Invocation, command: str, *flags: str) -> Iterator[str]:
    """Say how to read the servers that were not read because nobody has approved them."""
    by_flag: dict[str, list[Result]] = {}
    for row in results:
        if row.withheld and row.withheld.flag:
            by_flag.setdefault(row.withheld.flag, []).append(row)
    for flag, rows in by_flag.items():
        name = "diff" if flag == "--upgrade" else command
        yield _WAYS_TO_READ[flag].format(command=invocation.command(name, ids_of(rows), *flags, flag))


def remedies(result: Result) -> list[str]:
    """Say how to mend what no mcplock command can, such as a variable in a client's settings."""
    lacks: list[Gap | Unmet] = [*result.expectation.gaps, *result.unmet]
    return list(dict.fromkeys(each.remedy for each in lacks if each.remedy))


def next_steps(report: Report, invocation: Invocation) -> list[str]:
    """Say what to do about a report: review and pin, put protections in force, then change the configs."""
    arrivals = [row for row in report.results if _has_own_step(row, invocation)]
    # The step for such a server sees to all that it lacks, and to what stands under its old id.
    settled = {*ids_of(arrivals), *(invocation.renames.get(row.server) for row in arrivals)}
    steps = list(_arrival_steps(arrivals, report, invocation))
    report = report._replace(results=tuple(row for row in report.results if row.server not in settled))
    steps += [*_review_steps(report, invocation), *_protection_steps(report, invocation)]
    for reason, row in REASONS.items():
        if row.step and reason not in _WORKED_OUT:
            steps += step(reason, ids_of(having(report, reason)), invocation)
    steps += _denial_steps(having(report, "denied"), report, invocation)
    if report.unchecked:
        steps.append(UNCHECKED_REMEDY)
    return steps


def step(reason: Reason, ids: Sequence[str], invocation: Invocation, **more: str) -> Iterator[str]:
    """Give the step of a reason for these servers, if there are any."""
    if ids:
        yes = [] if invocation.can_ask else ["--yes"]
        commands = {name: invocation.command(name, ids) for name in ("diff", "remove", "sandbox")}
        commands["trust"] = invocation.command("trust", ids, "--text")
        commands["diff_release"] = invocation.command("diff", ids, "--release", *yes)
        commands["diff_package"] = invocation.command("diff", ids, *yes)
        yield REASONS[reason].step.format(**commands, **more)


def removal_steps(results: Iterable[Result], invocation: Invocation) -> Iterator[str]:
    """Give the step for the entries that no config names, but for those that a renamed server still needs."""
    gone = (row for row in results if row.verdict.reason == "unconfigured")
    return step("unconfigured", [each for each in ids_of(gone) if each not in invocation.renames.values()], invocation)


def _has_own_step(row: Result, invocation: Invocation) -> bool:
    """Whether it is new to the lock, and needs more than a pin: a guard, or what its old id has."""
    expectation, denial = row.expectation, row.expectation.denial
    if row.server in invocation.renames:  # `allow` may still have the old id.
        return row.is_in_use or (denial is not None and denial.kind == "allow")
    is_new = expectation.pin is None or (row.verdict.new_launch and bool(row.unwrapped))
    return row.is_in_use and is_new and _is_for_add(row, invocation)


def _is_for_add(row: Result, invocation: Invocation) -> bool:
    return invocation.guards and not row.expectation.needs_signature


def _yes_to_package(row: Result, invocation: Invocation) -> str | None:
    """Give the flag that a review needs for a package which `verify` would not even ask about."""
    return (
        "--yes" if not invocation.can_ask and any(each.reason == "unlocked" for each in row.expectation.unmet) else None
    )


def _arrival_steps(rows: Sequence[Result], report: Report, invocation: Invocation) -> Iterator[str]:
    pins = {row.server: row.expectation.pin for row in having(report, "unconfigured")}
    for server, row in {row.server: row for row in sorted(rows, key=lambda row: row.reading is None)}.items():
        flag = row.withheld.flag if row.withheld else _yes_to_package(row, invocation)
        old = invocation.renames.get(server)
        opening = f"{old} is now called {server}; " if old else ""
        old_pin = pins.get(old or "")
        if old_pin and all(each.launch_digest in old_pin.launches for each in rows if each.server == server):
            flag = None  # Its launch is approved.
        if not _is_for_add(row, invocation):
            review = invocation.command("diff", [server], *filter(None, [flag]))
        elif flag:
            review = invocation.command("add", [server], flag, "--dry-run")
        else:
            purpose = "to carry its pin over" if old else f"to review, pin and wrap {server}"
            yield f"{opening}{purpose}, run `{invocation.command('add', [server])}`"
            continue
        yield f"{opening}review with `{review}`, then run the command that it ends with"


def _lacking(report: Report, reason: Reason) -> list[Result]:
    """Find the servers that miss a requirement which the usual command would meet."""
    return [row for row in report.results if any(each.reason == reason and not each.remedy for each in row.unmet)]


def _review_steps(report: Report, invocation: Invocation) -> Iterator[str]:
    changed = [row for row in report.results if row.verdict.changes or row.verdict.grant_changes]
    signed = {row.server for row in report.results if row.expectation.needs_signature}
    to_sign = [row for row in having(report, "new-launch") if row.server in signed]
    withheld, relaunched = [], []
    for row in report.results:
        if row.withheld and row.withheld.flag and row.server not in signed:
            withheld.append(row)
        elif row.withheld and not row.withheld.flag and row.expectation.pin:
            relaunched.append(row)
    spoken_of = ids_of([*changed, *to_sign, *relaunched, *withheld])
    new = [row for row in having(report, "unpinned") if row.server not in spoken_of]
    relaunched += [row for row in having(report, "new-launch") if row.server not in spoken_of]

    # A server whose launches were not all read cannot be approved.
    unread = ids_of(withheld)
    yield from step("changed", ids_of(row for row in (*changed, *relaunched) if row.server not in unread), invocation)
    yield from ways_to_read((row for row in withheld if not row.expectation.pin), invocation, "trust", "--text")
    yield from ways_to_read((row for row in withheld if row.expectation.pin), invocation, "diff")
    yield from step("unpinned", ids_of(new), invocation)
    yield from step("unsigned", ids_of([*_lacking(report, "unsigned"), *to_sign]), invocation)


def _protection_steps(report: Report, invocation: Invocation) -> Iterator[str]:
    unlocked = _lacking(report, "unlocked")
    bumped = ids_of(row for row in unlocked if row.expectation.release_fit == "other")
    yield from step("new-release", bumped, invocation)
    yield from step("unlocked", ids_of(row for row in unlocked if row.server not in bumped), invocation)
    ids = ids_of(_lacking(report, "unwrapped"))
    yield from step("unwrapped", ids, invocation, wrap=_wrapping(ids, report, invocation))
    yield from step("unconfined", ids_of(_lacking(report, "unconfined")), invocation)
    gone = ids_of(having(report, "unconfigured"))
    yield from dict.fromkeys(remedy for row in report.results if row.server not in gone for remedy in remedies(row))
    first_gaps = {row.server: gap for row in report.results for gap in reversed(row.gaps) if gap.remedy is None}
    for protection, effect in WRAPPING_EFFECTS.items():
        ids = [server for server, gap in first_gaps.items() if gap.protection == protection]
        yield from step("unenforced", ids, invocation, wrap=_wrapping(ids, report, invocation), effect=effect)


def _wrapping(ids: Sequence[str], report: Report, invocation: Invocation) -> str:
    """Write the command that guards these servers. `wrap` keeps a guard's own command unless it is given another."""
    rows = [row for row in report.results if row.server in ids]
    is_unlisted = any(gap.protection == "guard" for row in rows for gap in row.expectation.gaps)
    return invocation.command("wrap", ids, *(["--command", "mcplock"] if is_unlisted else []))


def _denial_steps(denied: Sequence[Result], report: Report, invocation: Invocation) -> Iterator[str]:
    if revoked := ids_of(row for row in denied if row.expectation.revoked):
        denials = (row.expectation.denial for row in report.results if row.server in revoked)
        named = list(dict.fromkeys(server for denial in denials if denial for server in denial.revoked_ids))
        yield f"to lift a revocation, run `{undo_command(named, invocation.key_flags())}`"
    by_flags: dict[tuple[str, ...], list[Result]] = {}
    for row in denied:
        if flags := flags_round_denial(row):
            by_flags.setdefault(flags, []).append(row)
    for flags, rows in by_flags.items():
        review = invocation.command("diff", ids_of(rows), *flags)
        yield f"to look for a release that is not denied, review with `{review}`"
    yield from step("denied", ids_of(row for row in denied if row.server not in revoked), invocation)


def flags_round_denial(result: Result) -> tuple[str, ...]:
    """Give the flags with which `diff` may find a release that is not denied. There are none if that is hopeless."""
    from mcplock.core.deny_rules import PackageRule, deny_rule

    denial, tree, use = result.expectation.denial, result.expectation.tree, result.release_use
    if denial is None or not (denial.covered or tree) or (use and use.denial):
        return ()
    if denial.kind == "allow" and denial.covered:  # A rule there names a version, which only a release can have.
        return ("--upgrade" if tree else "--release"), "--yes"
    if not isinstance(rule := deny_rule(denial.rule), PackageRule):
        return ()
    if tree is None:
        return "--release", "--yes"
    is_the_commit = commit_in(tree.release.version) and rule.names(tree.release.ecosystem, tree.release.name)
    # Only one version from a registry gives way by itself.
    if rule.version and tree.files and not is_the_commit:
        return ("--yes",)
    return "--upgrade", "--yes"
