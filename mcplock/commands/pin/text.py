"""Says what went into the lock and what did not."""

from collections.abc import Collection, Iterator, Sequence

from mcplock.commands.release_options import script_flags
from mcplock.commands.release_text import release_lines
from mcplock.core.lock import ServerPin
from mcplock.core.pinning import PinResult
from mcplock.core.release import Tree
from mcplock.core.release_changes import release_change
from mcplock.core.result import Result
from mcplock.report import wording
from mcplock.report.sandbox_text import sandbox_lines
from mcplock.report.steps import removal_steps, step, ways_to_read
from mcplock.report.terminal import Line, Styled
from mcplock.report.text import change_lines, done, finding_lines, hint, labelled, problem_lines
from mcplock.report.wording import Invocation, count


def pin_lines(outcome: PinResult, invocation: Invocation, again: Sequence[str], *, dry_run: bool) -> Iterator[Line]:
    """Say what was pinned, and what is left to do. `again` are the flags that read the servers as this run did."""
    yield from server_lines(outcome)
    yield from _summary_lines(outcome, outcome.pinned, invocation.lock_name, dry_run=dry_run)
    yield from map(hint, script_hints(outcome, invocation, again if dry_run else ()))
    if not dry_run:
        yield from map(hint, _guard_hints(outcome, invocation))
    yield from map(hint, unpinned_hints(outcome, invocation, again))


def server_lines(outcome: PinResult, *, with_notes: bool = True) -> Iterator[Line]:
    for server, rows in outcome.report.by_server().items():
        yield from _server_lines(server, rows, outcome)
        if with_notes and (use := _with_release(rows).release_use) and use.why_none:
            yield labelled("note", "cyan", f"{server} has no release to lock: {rows[0].secrets.mask(use.why_none)}")
        yield from (
            line for row in rows if row.verdict.outcome != "pass" for line in finding_lines(row, outcome.report)
        )
    yield from problem_lines(outcome.report)


def signing_hints(outcome: PinResult, invocation: Invocation) -> Iterator[str]:
    pinned = outcome.pinned.items()
    if unsigned := [server for server, rows in pinned if _still_needs_signature(rows[0], outcome.lock[server])]:
        ids, review = ", ".join(unsigned), invocation.command("diff", unsigned)
        yield f"{ids} cannot start until a signer runs `{review}`, and the command that it ends with"


def unpinned_hints(outcome: PinResult, invocation: Invocation, again: Sequence[str]) -> Iterator[str]:
    """Say how to go on with the servers that keep their old pin."""
    kept = [row for row in outcome.report.results if outcome.actions[row.server] == "kept"]
    yield from ways_to_read(kept, invocation, "diff", *again)
    if widened := wording.ids_of(row for row in kept if row.verdict.reason == "widened"):
        review = invocation.command("diff", widened, *again)
        yield f"review with `{review}`, which ends with the `--allow-widening` command that accepts it"
    yield from step("unconfined", wording.ids_of(row for row in kept if row.expectation.lacks_sandbox), invocation)
    yield from removal_steps(kept, invocation)


def _summary_lines(outcome: PinResult, pinned: Collection[str], lock_name: str, *, dry_run: bool) -> Iterator[Line]:
    tools = sum(len(outcome.lock[server].main.surface.tools) for server in pinned)
    size = f"{count(len(pinned), 'server')} ({count(tools, 'tool')})"
    left_out = "".join(f"; {part}" for part in wording.left_out(outcome.report))
    if outcome.has_changed:
        yield done(f"{'Would pin' if dry_run else 'Pinned'} {size} in {lock_name}{left_out}")
    elif outcome.report.exit_code or (outcome.actions and not pinned):
        yield [f"{lock_name} was not changed{left_out}"]
    elif pinned:
        yield [f"{lock_name} is up to date: {size}{left_out}"]
    else:
        yield ["No MCP servers are configured here; nothing to pin"]
        yield hint("name a config with --config, or use --user for your own clients' configs")


def script_hints(outcome: PinResult, invocation: Invocation, again: Sequence[str]) -> Iterator[str]:
    for server, rows in outcome.pinned.items():
        use = _with_release(rows).release_use
        if use and use.moved and use.chosen and (flags := script_flags(sorted(use.chosen.scripts_off))):
            allow = invocation.command("pin", [server], *again, *flags)
            yield f"{server} may fail without its install scripts; to run them, use `{allow}`"


def _guard_hints(outcome: PinResult, invocation: Invocation) -> Iterator[str]:
    """Name the servers that were just pinned, and that a client would start without their guard."""
    rows = [row for server, rows in outcome.pinned.items() for row in rows if outcome.actions[server] != "unchanged"]
    unguarded = [row for row in rows if row.unwrapped]
    if not invocation.guards:
        unguarded = [row for row in unguarded if row.own_release or row.expectation.grants]
    if unguarded:
        what = "the locked code and not the launcher" if any(row.own_release for row in unguarded) else "the guard"
        yield f"run `{invocation.command('wrap', wording.ids_of(unguarded))}`, so that your clients start {what}"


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
        pin = rows[0].expectation.pin
        release = f", and its release {pin.release.label}" if pin and pin.release else ""
        if all(row.renamed_from != server for row in outcome.report.results):
            yield done(f"Dropped {server}, which no config names{release}", "red")
    elif action in ("added", "updated"):
        old, new = rows[0].expectation.pin, outcome.lock[server]
        yield _pinned_line(server, action, rows[0], new)
        if use and use.dropped and (was := locked.expectation.pin) and was.release:
            yield from release_lines(release_change(Tree(was.release), None), 0, stat=True)
        elif use and use.moved:
            yield from release_lines(release_change(use.locked, use.chosen), 0, stat=True)
        yield from sandbox_lines(rows[0]._replace(refusals=()))
        yield from change_lines(list(dict.fromkeys(change for row in rows for change in row.verdict.changes)))
        if old and old.launches and any(row.verdict.new_launch for row in rows):
            yield ["  its launch is new: the command, arguments, URL or variables changed"]
        if old and old.signature and not new.signature:
            yield ["  it has lost its signature"]
        for variant in outcome.dropped_variants.get(server, ()):
            yield [f"  dropped variant {variant}, which was not read again"]


def _with_release(rows: Sequence[Result]) -> Result:
    """Pick a launch that has the release. One that is switched off has none."""
    return next((row for row in rows if row.release_use), rows[0])
