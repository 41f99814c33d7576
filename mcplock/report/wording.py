"""What each verdict says, in the words that every format shares. No server text but names."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from mcplock.config.clients.dialects import DIALECT_BY_KEY
from mcplock.core import launchers
from mcplock.core.changes import Change
from mcplock.core.escaping import command_line as command_line
from mcplock.core.launch import Launch
from mcplock.core.packages import commit_in
from mcplock.core.result import Report, Result, Shadow, UncheckedConfig
from mcplock.core.verdict import Gap, Outcome, Reason, Unmet
from mcplock.report.reasons import REASONS

LABELS: dict[Outcome, str] = {"pass": "ok", "warn": "warning", "fail": "failed", "error": "error", "block": "blocked"}
STRICT_REMINDER = "`--strict` would fail this"
DISPUTED = "has no approved launch, as after a merge in which both sides changed it"
UNCHECKED_REMEDY = (
    "name an unchecked file in `configs` in mcplock.toml, or give its folder a lock of its own (run "
    "`mcplock init` in it); if no client loads it, name it in `exclude`"
)
WRAPPING_EFFECTS = {"release": "starts the locked code", "airlock": "holds those calls"}
_MOST_IDS = 5
_READERS = ("pin", "verify", "diff", "trust", "add", "init", "observe")
_TALLIED = {"block": "blocked", "error": "not checked", "fail": "failed", "warn": "with warnings", "pass": "ok"}
# The reasons whose step is not simply for the servers that have the reason.
_WORKED_OUT = ("changed", "unpinned", "new-release", "unsigned", "unlocked", "unwrapped", "unenforced", "denied")
_WAYS_TO_READ = {
    "--yes": "to go on, review with `{command}`",
    "--upgrade": "review another release with `{command}`",
    "--unconfined": "if you trust it with your real secrets, review with `{command}`",
}


class Invocation(NamedTuple):
    """What a suggested command must repeat to be about the same servers and lock."""

    lock_name: str
    flags: Sequence[str] = ()
    # Gives ` --key KEY` once a signer is enrolled. It reads files, so it is called only for a hint that needs it.
    key_flags: Callable[[], str] = str
    # Further flags for a command that reads servers.
    read_flags: Sequence[str] = ()
    # Whether the project wraps its servers, so that a new one needs `add`, and whether its settings demand that.
    guards: bool = False
    requires_guard: bool = False
    # Whether a person could answer a question here. If not, a review that must start new code needs `--yes`.
    can_ask: bool = True
    # A new id: the one under which the lock has that server.
    renames: Mapping[str, str] = {}

    def command(self, name: str, ids: Sequence[str] = (), *flags: str) -> str:
        return command_line(name, ids, [*self.flags, *(self.read_flags if name in _READERS else ()), *flags])


def undo_command(ids: Sequence[str], key_flags: str) -> str:
    """Write the command that lifts a revocation. No ids means every server."""
    return command_line("revoke --undo", ids, [] if ids else ["--all"], key_flags)


def ids_of(results: Iterable[Result]) -> list[str]:
    return list(dict.fromkeys(result.server for result in results))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def subject(result: Result, report: Report) -> str:
    """Name a server by its id, with its place where the id has more than one launch."""
    several = result.server in report.with_several_launches
    return f"{result.server} ({result.declarations[0].place})" if several and result.declarations else result.server


def headline(result: Result) -> str:
    """Say what is the matter with a server, to follow its name."""
    verdict, expectation = result.verdict, result.expectation
    if verdict.reason == "disabled" and _only_adjusts(result):
        return "only adjusts a server that is declared elsewhere"
    if verdict.reason in ("new-launch", "unlocked") and expectation.release_fit == "other":
        return "names another package or version than its locked release, so no guard starts it"
    if verdict.reason == "new-launch" and is_disputed(result):
        return DISPUTED
    return REASONS[verdict.reason].headline.format(
        since="its first use here" if verdict.pin_state == "unpinned" else "it was pinned",
        changes=change_counts(verdict.changes),
        widened=count(sum(change.widened for change in verdict.changes), "tool"),
        baseline=_against_baseline(result),
        unmet=next((each.message for each in expectation.unmet if each.reason == verdict.reason), ""),
        gap=next((each.lack for each in result.gaps), ""),
        shadows="; ".join(shadowing(shadow) for shadow in result.shadows if shadow.unchecked),
        loosening=_loosening(result),
        error=result.secrets.mask(result.error.message) if result.error else "",
        denial=expectation.denial and expectation.denial.message,
    )


def is_disputed(result: Result) -> bool:
    return result.expectation.pin is not None and not result.expectation.pin.launches


def strict_reminder(result: Result) -> str:
    return f"; {STRICT_REMINDER}" if result.verdict.outcome == "warn" else ""


def _against_baseline(result: Result) -> str:
    if result.verdict.changes:
        return f", and has changed since its first use here: {change_counts(result.verdict.changes)}"
    size = f" ({count(len(result.surface.tools), 'tool')})" if result.surface else ""
    if result.baseline_recorded:
        return f"{size}; recorded a baseline for this machine"
    return f"{size}; it matches this machine's baseline" if result.verdict.variant else size


def _only_adjusts(result: Result) -> bool:
    return any(declaration.overrides for declaration in result.declarations)


def _loosening(result: Result) -> str:
    keys = dict.fromkeys(key for each in result.declarations for key in each.loosens)
    return ", ".join(f"`{key[:80]}`" for key in list(keys)[:_MOST_IDS])


def unchecked_outcome(report: Report) -> Outcome:
    return "fail" if report.unchecked_fail else "warn"


def unchecked_headline(config: UncheckedConfig) -> str:
    if not config.servers:
        return f"{config.shown} is unchecked: a client would look for MCP servers there, and it cannot be read"
    more = len(config.servers) - _MOST_IDS
    ids = ", ".join(server[:80] for server in config.servers[:_MOST_IDS]) + (f" and {more:,} more" if more > 0 else "")
    return f"{config.shown} is unchecked: it declares {count(len(config.servers), 'MCP server')} ({ids})"


def shadowing(shadow: Shadow) -> str:
    own, taken, _ = shadow
    client = DIALECT_BY_KEY[own.client].name
    if taken.place == own.place:
        return f"{client} adds keys from {taken.inherits_from} to {own.place}"
    return f"{client} takes {taken.place} in place of {own.place}"


def change_counts(changes: Iterable[Change]) -> str:
    tally = Counter((change.kind, change.change) for change in changes)
    return ", ".join(
        f"{count(number, kind) if kind in ('tool', 'prompt') else kind} {how}" for (kind, how), number in tally.items()
    )


def change_name(change: Change) -> str:
    return f"prompt {change.name}" if change.kind == "prompt" else change.name


def change_detail(change: Change) -> str:
    if change.arrives_unprompted and change.after:
        claim = "read-only" if change.after.tier == "read" else "non-destructive and closed-world"
        return f"added, and claims to need no prompt ({claim})"
    return ", ".join(change.fields) or change.change


def widening_detail(change: Change) -> str:
    assert change.before and change.after
    old, new = change.before.tier, change.after.tier
    move = f"stays {new}" if old == new else f"{old} -> {new}"
    return f"{move}, {'; '.join(rule.what for rule in change.widenings)}"


def why_it_matters(changes: Iterable[Change]) -> list[str]:
    return list(dict.fromkeys(rule.why for change in changes for rule in change.widenings))


def in_review_order(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: (not change.widened, change.change != "added"))


def left_out(report: Report) -> list[str]:
    """List everything that a clean result does not vouch for."""
    off = _having(report, "disabled")
    elsewhere = ids_of(row for row in off if _only_adjusts(row))
    unread = {
        "not read": ids_of(_having(report, "not-read")),
        "disabled": ids_of(row for row in off if row.server not in elsewhere),
        "declared elsewhere": elsewhere,
    }
    parts = [f"{what}: {', '.join(ids)}" for what, ids in unread.items() if ids]
    ignored = {row.server: row.expectation.ignore for row in report.results if row.expectation.ignore}
    parts += [f"ignoring {', '.join(sorted(ignore))} of {server}" for server, ignore in ignored.items()]
    if partial := ids_of(row for row in report.results if row.release and row.release.partial):
        parts.append(f"only one file is locked of {', '.join(partial)}")
    if report.excluded:
        parts.append(f"excluding {', '.join(report.excluded)}")
    return parts


def summary(report: Report, lock_name: str) -> str:
    """Sum a report up in one line."""
    unchecked = [count(len(report.unchecked), "unchecked file")] if report.unchecked else []
    if not report.results and not report.problems:
        parts = ["No MCP servers are configured here", *(unchecked or ["nothing to verify"])]
    elif report.exit_code or any(row.verdict.outcome != "pass" for row in report.results):
        parts = [_tally(report), *unchecked]
    elif read := [row for row in report.results if row.surface]:
        parts = [f"Verified {_size(read)} against {lock_name}", *unchecked]
    else:
        parts = [f"{lock_name} agrees with the configs and policy", *unchecked]
    return "; ".join([*parts, *left_out(report)]) + floating(report.results)


def _tally(report: Report) -> str:
    """Count the servers by the worst outcome of each."""
    outcomes = ([row.verdict.outcome for row in rows] for rows in report.by_server().values())
    worst: Counter[str] = Counter(max(each, key=list(LABELS).index) for each in outcomes)
    parts = [f"{worst[outcome]} {word}" for outcome, word in _TALLIED.items() if worst[outcome]]
    if report.problems:
        parts.append(count(len(report.problems), "other error"))
    return f"Checked {count(worst.total(), 'server')}: {', '.join(parts)}"


def _size(read: Sequence[Result]) -> str:
    tools = {row.server: len(row.surface.tools) for row in read if row.surface}
    contents = count(sum(tools.values()), "tool")
    if with_release := ids_of(row for row in read if row.own_release):
        contents += f", {count(len(with_release), 'release')}"
    return f"{count(len(tools), 'server')} ({contents})"


def floating(results: Iterable[Result]) -> str:
    """Say how many servers start a package whose code is not locked, if any do, to end a summary."""
    number = len(ids_of(row for row in results if row.is_in_use and _floats(row)))
    verb = "floats" if number == 1 else "float"
    return f"; {count(number, 'package')} {verb}" if number else ""


def launch_of(result: Result) -> Launch | None:
    return result.declarations[0].launch if result.declarations else None


def _floats(result: Result) -> bool:
    launch, pin = launch_of(result), result.expectation.pin
    if launch is None or launch.remote or (pin and pin.release):
        return False
    found = launchers.parse(launch.words)
    if not isinstance(found, launchers.PackageLaunch):
        return found is not None
    return found.package.source != "path" and not (found.package.version or "").startswith("sha256:")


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
            steps += step(reason, ids_of(_having(report, reason)), invocation)
    steps += _denial_steps(_having(report, "denied"), report, invocation)
    if report.unchecked:
        steps.append(UNCHECKED_REMEDY)
    return steps


def step(reason: Reason, ids: Sequence[str], invocation: Invocation, **more: str) -> Iterator[str]:
    """Give the step of a reason for these servers, if there are any."""
    if ids:
        yes = [] if invocation.can_ask else ["--yes"]
        commands = {name: invocation.command(name, ids) for name in ("diff", "remove")}
        commands["trust"] = invocation.command("trust", ids, "--text")
        commands["diff_release"] = invocation.command("diff", ids, "--release", *yes)
        commands["diff_package"] = invocation.command("diff", ids, *yes)
        yield REASONS[reason].step.format(**commands, **more)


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
    pins = {row.server: row.expectation.pin for row in _having(report, "unconfigured")}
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


def _having(report: Report, *reasons: Reason) -> list[Result]:
    return [row for row in report.results if row.verdict.reason in reasons]


def _lacking(report: Report, reason: Reason) -> list[Result]:
    """Find the servers that miss a requirement which the usual command would meet."""
    return [row for row in report.results if any(each.reason == reason and not each.remedy for each in row.unmet)]


def _review_steps(report: Report, invocation: Invocation) -> Iterator[str]:
    changed = [row for row in report.results if row.verdict.changes]
    signed = {row.server for row in report.results if row.expectation.needs_signature}
    to_sign = [row for row in _having(report, "new-launch") if row.server in signed]
    withheld, relaunched = [], []
    for row in report.results:
        if row.withheld and row.withheld.flag and row.server not in signed:
            withheld.append(row)
        elif row.withheld and not row.withheld.flag and row.expectation.pin:
            relaunched.append(row)
    spoken_of = ids_of([*changed, *to_sign, *relaunched, *withheld])
    new = [row for row in _having(report, "unpinned") if row.server not in spoken_of]
    relaunched += [row for row in _having(report, "new-launch") if row.server not in spoken_of]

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
    gone = ids_of(_having(report, "unconfigured"))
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
