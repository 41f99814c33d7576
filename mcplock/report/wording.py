"""What each verdict says, in the words that every format shares. No server text but names."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from mcplock.config.clients.dialects import DIALECT_BY_KEY
from mcplock.core import launchers
from mcplock.core.changes import Change
from mcplock.core.policy import undo_command
from mcplock.core.result import Report, Result, Shadow, UncheckedConfig
from mcplock.core.verdict import Gap, Outcome, Unmet

LABELS: dict[Outcome, str] = {"pass": "ok", "warn": "warning", "fail": "failed", "error": "error", "block": "blocked"}
STRICT_REMINDER = "`--strict` would fail this"
UNCHECKED_REMEDY = (
    "name an unchecked file in `configs` in mcplock.toml, or give its folder a lock of its own (add an empty "
    "mcplock.toml there, and run `mcplock pin` in it); if no client loads it, name it in `exclude`"
)
SIGN_FLAGS = ("--sign", "--key", "KEY")
WRAPPING_EFFECTS = {"release": "starts the locked code", "airlock": "holds those calls"}
_MOST_IDS = 5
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

    def command(self, name: str, ids: Sequence[str] = (), *flags: str) -> str:
        if any(server.startswith("-") for server in ids):
            return shlex.join(["mcplock", name, *self.flags, *flags, "--", *ids])
        return shlex.join(["mcplock", name, *ids, *self.flags, *flags])


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def subject(result: Result, report: Report) -> str:
    """The id, with its place where the id has more than one launch."""
    several = result.server in report.with_several_launches
    return f"{result.server} ({result.declarations[0].place})" if several and result.declarations else result.server


def headline(result: Result) -> str:
    """What is the matter with a server, to follow its name."""
    verdict, surface, denial = result.verdict, result.surface, result.expectation.denial
    since = "its first use here" if verdict.pin_state == "unpinned" else "it was pinned"
    changed = f"changed since {since}: {change_counts(verdict.changes)}"
    if unmet := [each.message for each in result.expectation.unmet if each.reason == verdict.reason]:
        return unmet[0]
    if result.gaps:
        return result.gaps[0].lack
    if verdict.reason == "unpinned":
        size = f" ({count(len(surface.tools), 'tool')})" if surface else ""
        if verdict.changes:
            return f"is not pinned, and has {changed}"
        if result.baseline_recorded:
            return f"is not pinned{size}; recorded a baseline for this machine"
        return f"is not pinned{size}" + ("; it matches this machine's baseline" if verdict.variant else "")
    widened = count(sum(change.widened for change in verdict.changes), "tool")
    return {
        "matched": "matches its pin",
        "not-read": "was not read",
        "disabled": "only adjusts a server that is declared elsewhere"
        if any(declaration.overrides for declaration in result.declarations)
        else "is disabled in its config",
        "shadowed": f"is shadowed: {'; '.join(shadowing(shadow) for shadow in result.shadows if shadow.unchecked)}",
        "unchecked-override": f"was not checked: it is declared elsewhere, and this entry sets {_loosening(result)}",
        "doubtfully-disabled": "was not checked: it is marked as disabled in a way that its client may not obey",
        "changed": changed,
        "missing-tools": f"offers fewer tools than are pinned: {change_counts(verdict.changes)}",
        "rewritten": "rewrote a tool during the session",
        "new-launch": "names another package or version than its locked release, so no guard starts it"
        if result.expectation.release_fit == "other"
        else "is started or reached in a way that the lock does not list",
        "new-release": "would get another release than the lock holds",
        "unconfigured": "is in the lock but in no config",
        "unreadable": f"could not be checked: {result.secrets.mask(result.error.message) if result.error else ''}",
        "widened": f"widened {widened} since {since}",
        "denied": f"is denied: {denial.message if denial else ''}",
    }[verdict.reason]


def _loosening(result: Result) -> str:
    keys = dict.fromkeys(key for each in result.declarations for key in each.loosens)
    return ", ".join(f"`{key[:80]}`" for key in list(keys)[:_MOST_IDS])


def unchecked_headline(config: UncheckedConfig) -> str:
    """To follow the file's name."""
    if not config.servers:
        return "is unchecked: a client would look for MCP servers there, and it cannot be read"
    more = len(config.servers) - _MOST_IDS
    ids = ", ".join(server[:80] for server in config.servers[:_MOST_IDS]) + (f" and {more:,} more" if more > 0 else "")
    return f"is unchecked: it declares {count(len(config.servers), 'MCP server')} ({ids})"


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
    return f"{f'stays {new}' if old == new else f'{old} -> {new}'}, {'; '.join(rule.what for rule in change.widenings)}"


def why_it_matters(changes: Iterable[Change]) -> list[str]:
    return list(dict.fromkeys(rule.why for change in changes for rule in change.widenings))


def in_review_order(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: (not change.widened, change.change != "added"))


def left_out(report: Report) -> list[str]:
    """Everything that a clean result does not vouch for."""
    ignored = {
        row.server: ", ".join(sorted(row.expectation.ignore)) for row in report.results if row.expectation.ignore
    }
    unread = [row.server for row in report.results if row.verdict.reason == "not-read"]
    partial = dict.fromkeys(row.server for row in report.results if row.release and row.release.partial)
    off = [row for row in report.results if row.verdict.reason == "disabled"]
    elsewhere = [row.server for row in off if any(declaration.overrides for declaration in row.declarations)]
    disabled = [row.server for row in off if row.server not in elsewhere]
    return [
        *(
            f"{what}: {', '.join(dict.fromkeys(ids))}"
            for what, ids in (("not read", unread), ("disabled", disabled), ("declared elsewhere", elsewhere))
            if ids
        ),
        *(f"ignoring {parts} of {server}" for server, parts in ignored.items()),
        *([f"only one file is locked of {', '.join(partial)}"] if partial else []),
        *([f"excluding {', '.join(report.excluded)}"] if report.excluded else []),
    ]


def summary(report: Report, lock_name: str) -> str:
    read = [row for row in report.results if row.surface]
    unchecked = [count(len(report.unchecked), "unchecked file")] if report.unchecked else []
    if not report.results and not report.problems:
        return "; ".join(
            ["No MCP servers are configured here", *(unchecked or ["nothing to verify"]), *left_out(report)]
        )
    worst = {
        server: max((row.verdict.outcome for row in rows), key=list(LABELS).index)
        for server, rows in report.by_server().items()
    }
    if set(worst.values()) != {"pass"} or report.problems or (unchecked and report.unchecked_fail):
        tally = Counter(worst.values())
        words: dict[Outcome, str] = {
            "block": "blocked",
            "error": "not checked",
            "fail": "failed",
            "warn": "with warnings",
            "pass": "ok",
        }
        parts = [f"{tally[outcome]} {word}" for outcome, word in words.items() if tally[outcome]]
        parts += [count(len(report.problems), "other error")] if report.problems else []
        opening = f"Checked {count(len(worst), 'server')}: {', '.join(parts)}"
    elif read:
        tools = sum({row.server: len(row.surface.tools) for row in read if row.surface}.values())
        servers = count(len({row.server for row in read}), "server")
        releases = len({row.server for row in read if row.own_release})
        size = count(tools, "tool") + (f", {count(releases, 'release')}" if releases else "")
        opening = f"Verified {servers} ({size}) against {lock_name}"
    else:
        opening = f"{lock_name} agrees with the configs and policy"
    return "; ".join([opening, *unchecked, *left_out(report), *floating(report.results)])


def floating(results: Iterable[Result]) -> list[str]:
    """How many servers start a package whose code is not locked, if any do."""
    servers = {row.server for row in results if row.is_in_use and _floats(row)}
    return [f"{count(len(servers), 'package')} {'floats' if len(servers) == 1 else 'float'}"] if servers else []


def _floats(result: Result) -> bool:
    launch, pin = result.declarations[0].launch if result.declarations else None, result.expectation.pin
    if launch is None or launch.remote or (pin and pin.release):
        return False
    found = launchers.parse(launch.words)
    if not isinstance(found, launchers.PackageLaunch):
        return found is not None
    return found.package.source != "path" and not (found.package.version or "").startswith("sha256:")


def ways_to_read(report: Report, invocation: Invocation, command: str, *flags: str) -> list[str]:
    """For the servers that were not read because nobody has approved them."""
    by_flag: dict[str, list[str]] = {}
    for row in report.results:
        if row.withheld and row.withheld.flag and row.server not in by_flag.setdefault(row.withheld.flag, []):
            by_flag[row.withheld.flag].append(row.server)
    return [
        _WAYS_TO_READ[flag].format(
            command=invocation.command("diff" if flag == "--upgrade" else command, ids, *flags, flag)
        )
        for flag, ids in by_flag.items()
    ]


def _another_release_may_do(result: Result) -> bool:
    denial = result.expectation.denial
    return result.verdict.reason == "denied" and denial is not None and bool(denial.covered)


def remedies(result: Result) -> list[str]:
    """What no mcplock command can mend, such as a variable in a client's settings."""
    lacks: list[Gap | Unmet] = [*result.expectation.gaps, *result.unmet]
    return list(dict.fromkeys(each.remedy for each in lacks if each.remedy))


def next_steps(report: Report, invocation: Invocation) -> list[str]:
    def ids(*reasons: str) -> list[str]:
        return list(dict.fromkeys(row.server for row in report.results if row.verdict.reason in reasons))

    def lacking(reason: str) -> list[str]:
        unmet = ((row.server, each) for row in report.results for each in row.unmet)
        return list(dict.fromkeys(server for server, each in unmet if each.reason == reason and not each.remedy))

    def wrapping(servers: Sequence[str]) -> str:
        """`wrap` leaves alone a guard that has another lock, id or command."""
        rows = [row for row in report.results if row.server in servers]
        wrong = [row.server for row in rows if not row.unwrapped or any(each.guard_program for each in row.unwrapped)]
        first = f"{invocation.command('unwrap', list(dict.fromkeys(wrong)))} && " if wrong else ""
        return first + invocation.command("wrap", servers)

    steps = []
    if changed := list(dict.fromkeys(row.server for row in report.results if row.verdict.changes)):
        steps.append(f"see what changed with `{invocation.command('diff', changed)}`")
    signed = {row.server for row in report.results if row.expectation.needs_signature}
    to_sign = [server for server in ids("new-launch") if server in signed]
    withheld = [row for row in report.results if row.withheld and row.withheld.flag and row.server not in signed]
    steps += ways_to_read(Report(tuple(row for row in withheld if not row.expectation.pin)), invocation, "trust")
    steps += ways_to_read(Report(tuple(row for row in withheld if row.expectation.pin)), invocation, "diff")
    unread = (row for row in report.results if row.withheld and not row.withheld.flag and row.expectation.pin)
    if relaunched := list(dict.fromkeys(row.server for row in unread)):
        steps.append(f"see what changed with `{invocation.command('diff', relaunched)}`")
    spoken_of = {*changed, *to_sign, *relaunched, *(row.server for row in withheld)}
    if new := [server for server in ids("unpinned", "new-launch") if server not in spoken_of]:
        steps.append(f"review with `{invocation.command('trust', new)}`, then run `{invocation.command('pin', new)}`")
    if unsigned := list(dict.fromkeys([*lacking("unsigned"), *to_sign])):
        steps.append(
            f"a signer reviews with `{invocation.command('diff', unsigned)}`, then runs the command that it ends with"
        )
    if unlocked := lacking("unlocked"):
        lock = invocation.command("pin", unlocked, "--release")
        steps.append(f"lock the code with `{lock}`; if that finds no release to lock, the launch must change")
    if unwrapped := lacking("unwrapped"):
        steps.append(f"run `{wrapping(unwrapped)}`")
    steps += dict.fromkeys(remedy for row in report.results for remedy in remedies(row))
    unguarded = {row.server: gap for row in report.results for gap in reversed(row.gaps) if gap.remedy is None}
    for protection, effect in WRAPPING_EFFECTS.items():
        if servers := [server for server, gap in unguarded.items() if gap.protection == protection]:
            steps.append(f"run `{wrapping(servers)}`, so that the guard {effect}")
    if ids("unconfigured"):
        steps.append(f"`{invocation.command('pin')}` drops entries that no config names")
    if ids("shadowed"):
        steps.append("remove or rename the other declaration, so that the client starts what was checked")
    if ids("unchecked-override"):
        steps.append("declare the whole server in the project and pin it, or move those keys to your own config")
    if ids("doubtfully-disabled"):
        steps.append("remove the entry, or remove the key so that the server is checked")
    revoked = [row.server for row in report.results if row.verdict.reason == "denied" and row.expectation.revoked]
    if revoked:
        denials = (row.expectation.denial for row in report.results if row.server in revoked)
        named = list(dict.fromkeys(server for denial in denials if denial for server in denial.revoked_ids))
        steps.append(f"to lift a revocation, run `{undo_command(named, invocation.key_flags())}`")
    if movable := list(dict.fromkeys(row.server for row in report.results if _another_release_may_do(row))):
        review = invocation.command("diff", movable, "--release", "--upgrade")
        steps.append(f"`{review}` shows whether the newest release is denied too")
    if set(ids("denied")) - set(revoked):
        steps.append("remove a denied server from the config, or have the policy changed")
    return [*steps, UNCHECKED_REMEDY] if report.unchecked else steps
