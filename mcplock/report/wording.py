"""What each verdict says, in the words that every format shares. No server text but names."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from mcplock.config.clients.dialects import DIALECT_BY_KEY
from mcplock.core import launchers
from mcplock.core.changes import NAMED_KINDS, Change
from mcplock.core.escaping import command_line as command_line
from mcplock.core.launch import Launch
from mcplock.core.pages import GAINS
from mcplock.core.result import Report, Result, Shadow, UncheckedConfig
from mcplock.core.verdict import Outcome, Reason, Verdict
from mcplock.report.reasons import REASONS

LABELS: dict[Outcome, str] = {"pass": "ok", "warn": "warning", "fail": "failed", "error": "error", "block": "blocked"}
STRICT_REMINDER = "`--strict` would fail this"
DISPUTED = "has no approved launch, as after a merge in which both sides changed it"
UNCHECKED_REMEDY = (
    "name an unchecked file in `configs` in mcplock.toml, or give its folder a lock of its own (run "
    "`mcplock init` in it); if no client loads it, name it in `exclude`"
)
_MOST_IDS = 5
_MOST_FIELDS = 10
_READERS = ("pin", "verify", "diff", "trust", "add", "init", "observe")
_TALLIED = {"block": "blocked", "error": "not checked", "fail": "failed", "warn": "with warnings", "pass": "ok"}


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
    if verdict.reason == "new-launch" and result.is_disputed:
        return DISPUTED
    return REASONS[verdict.reason].headline.format(
        since="its first use here" if verdict.pin_state == "unpinned" else "it was pinned",
        changes=all_change_counts(verdict),
        widened=_widened(verdict),
        baseline=_against_baseline(result),
        unmet=next((each.message for each in expectation.unmet if each.reason == verdict.reason), ""),
        gap=next((each.lack for each in result.gaps), ""),
        shadows="; ".join(shadowing(shadow) for shadow in result.shadows if shadow.unchecked),
        loosening=_loosening(result),
        error=result.secrets.mask(result.error.message) if result.error else "",
        denial=expectation.denial and expectation.denial.message,
    )


def all_change_counts(verdict: Verdict) -> str:
    return ", ".join(filter(None, [change_counts(verdict.changes), "sandbox changed" if verdict.grant_changes else ""]))


def _widened(verdict: Verdict) -> str:
    kinds = Counter(change.kind for change in verdict.changes if change.widened)
    sandbox = ["its sandbox"] if any(change.widened for change in verdict.grant_changes) else []
    return " and ".join([*(count(number, kind) for kind, number in kinds.items()), *sandbox])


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
        f"{count(number, kind) if kind in NAMED_KINDS else kind} {how}" for (kind, how), number in tally.items()
    )


def change_name(change: Change) -> str:
    return f"{change.kind} {change.name}" if change.kind in NAMED_KINDS and change.kind != "tool" else change.name


def change_detail(change: Change) -> str:
    if change.arrives_unprompted and change.after:
        claim = "read-only" if change.after.tier == "read" else "non-destructive and closed-world"
        return f"added, and claims to need no prompt ({claim})"
    if change.arrives_unprompted:
        return "added, and claims that tools need no prompt (`allowed-tools`)"
    more = len(change.fields) - _MOST_FIELDS
    fields = ", ".join(change.fields[:_MOST_FIELDS]) + (f" and {more:,} more" if more > 0 else "")
    gains = [GAINS[kind] for kind in change.gains if kind in GAINS and change.change == "modified"]
    return "; ".join([fields or change.change, *gains])


def widening_detail(change: Change) -> str:
    what = "; ".join(rule.what for rule in change.widenings)
    if not (change.before and change.after):
        return what
    old, new = change.before.tier, change.after.tier
    move = f"stays {new}" if old == new else f"{old} -> {new}"
    return f"{move}, {what}"


def why_it_matters(changes: Iterable[Change]) -> list[str]:
    return list(dict.fromkeys(rule.why for change in changes for rule in change.widenings))


def in_review_order(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: (not change.widened, change.change != "added"))


def left_out(report: Report) -> list[str]:
    """List everything that a clean result does not vouch for."""
    off = having(report, "disabled")
    elsewhere = ids_of(row for row in off if _only_adjusts(row))
    unread = {
        "not read": ids_of(having(report, "not-read")),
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


def having(report: Report, *reasons: Reason) -> list[Result]:
    return [row for row in report.results if row.verdict.reason in reasons]
