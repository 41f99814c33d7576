"""`pin` for people: what went into the lock, and what did not."""

from collections.abc import Collection, Iterator, Sequence

from mcplock.commands.release_options import script_flags
from mcplock.commands.release_text import release_lines
from mcplock.core.lock import ServerPin
from mcplock.core.pinning import PinResult
from mcplock.core.release import Tree
from mcplock.core.release_changes import release_change
from mcplock.core.result import Result
from mcplock.report import wording
from mcplock.report.terminal import Line, Styled
from mcplock.report.text import change_lines, done, finding_lines, hint, labelled, problem_lines
from mcplock.report.wording import Invocation, count

_IN_THE_LOCK = ("added", "updated", "unchanged")


def pin_lines(
    outcome: PinResult, invocation: Invocation, again: Sequence[str], *, dry_run: bool, signing: bool
) -> Iterator[Line]:
    """Say what was pinned, and what is left to do. `again` are the flags that read the servers as this run did."""
    report, by_server = outcome.report, outcome.report.by_server()
    pinned = {server: by_server[server] for server, action in outcome.actions.items() if action in _IN_THE_LOCK}
    for server, rows in by_server.items():
        yield from _server_lines(server, rows, outcome)
    yield from problem_lines(report)
    yield from _summary_lines(outcome, pinned, invocation.lock_name, dry_run=dry_run)
    yield from map(hint, _release_hints(pinned, invocation, again, dry_run=dry_run))
    unsigned = [server for server, rows in pinned.items() if _still_needs_signature(rows[0], outcome.lock[server])]
    if unsigned and not signing:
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
        if new.signature:
            verb, facts = "Signed", facts + _signed_release(new)
        else:
            facts.append("its launch digest now covers the values that are no secret")
    elif new.signature:
        facts.append("signed")
    return [*done(f"{verb} {server}"), " ", Styled(f"({'; '.join(facts)})", "dim")]


def _signed_release(pin: ServerPin) -> list[str]:
    """Name the release that a new signature vouches for. Nothing has changed, so no other line does."""
    if pin.release is None:
        return []
    scripts = [f"scripts of {', '.join(sorted(pin.release.scripts))}"] if pin.release.scripts else []
    return [pin.release.label, *scripts]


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
