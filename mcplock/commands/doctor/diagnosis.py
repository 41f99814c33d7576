"""From what is known about a declaration to what is wrong with it, and the command that mends that."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from mcplock.airlock.held_tools import HeldTools
from mcplock.core.errors import McplockError
from mcplock.core.grants import Refusal
from mcplock.core.launch import Declaration
from mcplock.core.policy import Denial
from mcplock.core.release import Release, Tree
from mcplock.core.result import Result
from mcplock.core.verdict import Reason, Unmet, Verdict, only_missing_tools
from mcplock.report.steps import flags_round_denial
from mcplock.report.wording import command_line, undo_command

# A verdict's reason, or something that only `doctor` looks for.
Kind = (
    Reason
    | Literal[
        "unchecked",
        "revoked",
        "unguarded",
        "damaged-release",
        "no-package-manager",
        "cannot-start",
        "no-mcplock",
        "no-sandbox",
        "reconnect",
        "unusable-state",
        "blocked",
        "idle-setting",
        "too-few-signers",
        "frozen",
    ]
)
_THEN_PIN = "then run the command that it ends with"
_RECONNECT = "then connect to it again in the client"


class Problem(NamedTuple):
    kind: Kind
    message: str
    # What to run. Where no command mends it, one that shows more.
    command: str
    hint: str | None = None


def unreadable(faults: Iterable[McplockError], command: str) -> list[Problem]:
    return [Problem("unreadable", fault.message, command, fault.hint) for fault in faults]


class GuardReport(NamedTuple):
    """What a running guard says of the server."""

    outcome: str
    reason: str
    cause: str | None
    time: str


class Readiness(NamedTuple):
    """Whether a locked release could start on this machine."""

    tree: Tree
    install: Literal["installed", "installing", "absent", "unknown"]
    # A program that it needs.
    missing: str | None = None
    # Why it cannot start, and a hint.
    fault: tuple[str, str | None] | None = None
    # When a guard met that fault. None if it was found just now.
    failed_at: str | None = None


class SandboxFacts(NamedTuple):
    refusals: Sequence[Refusal] = ()
    # A grant that cannot be given.
    fault: McplockError | None = None
    # Why this machine has no sandbox, whether the server then runs unconfined, and whether the user may choose that.
    why_none: str | None = None
    is_exempt: bool = False
    is_required: bool = False


class Facts(NamedTuple):
    declaration: Declaration
    # Of checking it against the lock and policy, without starting it.
    result: Result
    # What a command must be given to be about the same config and lock.
    flags: Sequence[str] = ()
    shadowed_by: Declaration | None = None
    guard_is_found: bool = True
    guards: Sequence[GuardReport] = ()
    # A guard's last reading, judged against the lock as it is now, and its time.
    last_reading: tuple[Verdict, str] | None = None
    held: HeldTools = HeldTools()
    # Why `wrap` would leave it alone.
    wrap_obstacle: McplockError | None = None
    readiness: Readiness | None = None
    # Why the native files of its release cannot be relied on.
    damage: McplockError | None = None
    # The project's lock holds this, and the lock that its guard is given does not.
    bypassed: Release | None = None
    # What signing its pin, or lifting its revocation, must be given.
    key_flags: str = ""
    # Whether every signer has a passkey, so that signing takes no `--key`.
    signs_by_passkey: bool = False
    # Its own project requires a guard, and the one that it has enforces another lock.
    unmet_for_owner: Sequence[Unmet] = ()
    # What would keep its guard, or the server behind that, from starting.
    start_faults: Sequence[McplockError] = ()
    # The last guard, if it never got a list from the server.
    failed_guard: GuardReport | None = None
    # A guard is running it under a launch that no config has any more.
    has_stale_guard: bool = False
    sandbox: SandboxFacts | None = None
    # What `problems_of` makes of the above.
    problems: Sequence[Problem] = ()

    @property
    def unmet(self) -> dict[str, Unmet]:
        """The requirements that it misses, by reason."""
        expectation = self.result.expectation
        unmet = (*self.unmet_for_owner, *expectation.unmet) if self.starts and not expectation.denial else ()
        return {each.reason: each for each in sorted(unmet, key=lambda each: each.reason == "unwrapped")}

    @property
    def release(self) -> Release | None:
        launch = self.declaration.launch
        return None if launch and launch.remote else self.bypassed or self.result.release

    @property
    def enforced(self) -> bool:
        """Whether the client starts the locked release or nothing."""
        fits = self.result.expectation.release_fit not in ("other", "remote") and not self.bypassed
        guarded = self.declaration.guarded and all(gap.protection != "release" for gap in self.result.expectation.gaps)
        return self.release is not None and self.starts and guarded and fits

    @property
    def starts(self) -> bool:
        return self.declaration.off != "disabled" and self.shadowed_by is None

    @property
    def pinned(self) -> bool:
        return self.result.expectation.pin is not None and not self.result.verdict.new_launch

    @property
    def blocking_guard(self) -> GuardReport | None:
        """A running guard that has shut the server out, for a cause that only a guard can know."""
        known = ("denied", *self.unmet, *(["widened"] if self.result.expectation.widens_sandbox else []))
        shut = (each for each in self.guards if each.outcome in ("fail", "block", "error") and each.reason not in known)
        return next(shut, None) if self.starts and self.declaration.guarded else None

    @property
    def wrapping_with_own_program(self) -> str:
        """`wrap` keeps a guard's command. A user's config needs an absolute one, which only a fresh `wrap` writes."""
        if "--user" in self.flags:
            return f"{self.command('unwrap')} && {self.command('wrap')}"
        return self.command("wrap", "--command", "mcplock")

    def command(self, name: str, *flags: str) -> str:
        if name == "pin":  # Its entry must meet every requirement at once.
            if "unlocked" in self.unmet and not (flags or self.release):
                flags = ("--release",)
            if self.result.expectation.needs_signature:
                flags += ("--sign",)
        key = (self.key_flags or " --key KEY") if "--sign" in flags and not self.signs_by_passkey else ""
        return command_line(name, [self.declaration.id], [*self.flags, *flags], key)


def problems_of(facts: Facts) -> list[Problem]:
    """List what is wrong with a declaration. Being shadowed, unreadable or denied hides the lesser problems."""
    if facts.shadowed_by:
        return list(_of_shadowed(facts, facts.shadowed_by))
    if not facts.starts:
        return []
    if error := facts.result.error:
        cause, hint = facts.result.secrets.mask(error.message), error.hint_for(facts.declaration.id)
        return [Problem("unreadable", f"cannot be checked: {cause}", facts.command("verify", "--offline"), hint)]
    if denial := facts.result.expectation.denial:
        return list(_of_denied(facts, denial))
    checks = (
        _of_guards,
        _of_pin,
        _of_required_entry,
        _of_release,
        _of_sandbox,
        _of_start,
        _of_required_guard,
        _of_settings,
    )
    return [problem for check in checks for problem in check(facts)]


def _of_shadowed(facts: Facts, winner: Declaration) -> Iterator[Problem]:
    """Report a project's server that loses to a user's. The other way round is the usual thing."""
    declaration = facts.declaration
    if declaration.scope == "project" and winner.scope != "project" and not declaration.off:
        added_by_claude = declaration.client == "claude-code" and winner.scope == "folder"
        removal = shlex.join(["claude", "mcp", "remove", "--scope", "local", declaration.id])
        command = removal if added_by_claude else facts.command("trust", "--offline")
        hint = f"remove it from {winner.source} to use the project's"
        yield Problem("shadowed", f"is shadowed by {winner.place}, which starts in its place", command, hint)


def _of_denied(facts: Facts, denial: Denial) -> Iterator[Problem]:
    still_runs = "" if facts.declaration.guarded else "; it is not guarded, so the client starts it all the same"
    if facts.result.expectation.revoked:
        undo = undo_command(denial.revoked_ids, facts.key_flags)
        message = f"is revoked{denial.under_other_ids}{still_runs}"
        yield Problem("revoked", message, undo, "lift it only if the cause is gone")
    else:
        command, hint = facts.command("verify", "--offline"), "remove it from the config, or have the policy changed"
        if flags := flags_round_denial(facts.result):
            command = facts.command("diff", *flags)
            hint = f"if every release is denied, {hint}"
        yield Problem("denied", f"is denied: {denial.message}{still_runs}", command, hint)
    yield from _of_wrapping(facts)


def _of_guards(facts: Facts) -> Iterator[Problem]:
    review = facts.command("diff", "--seen")
    if facts.has_stale_guard:
        message = "is running under a launch that its config no longer has; reconnect it in the client"
        yield Problem("reconnect", message, "mcplock doctor", "run that once you have reconnected it")
    elif (guard := facts.blocking_guard) and guard.outcome == "error":
        message = f"is blocked by a guard now, which could not check it: {guard.cause}"
        yield Problem("blocked", message, facts.command("verify"))
    elif guard:
        yield Problem("blocked", f"is blocked by a guard now, since {guard.time}: {guard.reason}", review)
    elif facts.last_reading and facts.declaration.guarded:
        verdict, time = facts.last_reading
        if not only_missing_tools(verdict.changes):
            effect = "" if verdict.allows else ", so a guard will block it"
            yield Problem("changed", f"had changed when a guard last read it, at {time}{effect}", review)


def _of_pin(facts: Facts) -> Iterator[Problem]:
    if facts.declaration.off:
        message = "is switched off in a way that its client may not obey"
        yield Problem("doubtfully-disabled", message, facts.command("verify", "--offline"), "remove it, or that key")
    elif facts.result.expectation.pin is None:
        if "unwrapped" in facts.unmet and "unsigned" not in facts.unmet:
            yield Problem("unpinned", "is not pinned", facts.command("add"))
        elif "unsigned" not in facts.unmet:
            review = f"review it first with `{facts.command('trust', '--text')}`"
            yield Problem("unpinned", "is not pinned", facts.command("pin"), review)
    elif facts.release and facts.result.expectation.release_fit == "other":
        message = f"names another package or version than its locked release, {facts.release.label}"
        yield Problem("new-launch", message, facts.command("diff"), _THEN_PIN)
    elif facts.result.verdict.new_launch:
        message = "is started in a way that the lock does not list"
        yield Problem("new-launch", message, facts.command("diff"), _THEN_PIN)


def _of_required_entry(facts: Facts) -> Iterator[Problem]:
    if unsigned := facts.unmet.get("unsigned"):
        hint = f"only an enrolled signer can, after a review with `{facts.command('diff')}`"
        yield Problem("unsigned", unsigned.message, facts.command("pin"), hint)
    if unlocked := facts.unmet.get("unlocked"):
        if facts.result.expectation.pin is None and not unsigned:
            yield Problem("unlocked", unlocked.message, facts.command("add"))
        else:
            yield Problem("unlocked", unlocked.message, facts.command("diff", "--release"), _THEN_PIN)


def _of_required_guard(facts: Facts) -> Iterator[Problem]:
    """Where a guard is required, that is said in place of the lesser problem."""
    problems, unwrapped = list(_of_wrapping(facts)), facts.unmet.get("unwrapped")
    if unwrapped is None:
        yield from problems
    elif unwrapped.remedy:
        yield Problem("unwrapped", unwrapped.message, facts.command("verify", "--offline"), unwrapped.remedy)
    elif facts.declaration.guarded:
        if facts.declaration.unlisted_guard:
            command, hint = facts.wrapping_with_own_program, f"or have it listed in {unwrapped.source}"
            yield Problem("unwrapped", unwrapped.message, command, hint)
        else:
            yield Problem("unwrapped", unwrapped.message, facts.command("wrap"))
    else:
        lesser = problems[-1]
        yield lesser._replace(kind="unwrapped", message=f"{lesser.message} (`require` in {unwrapped.source})")


def _of_release(facts: Facts) -> Iterator[Problem]:
    ready = facts.readiness
    if facts.damage:
        message = f"has locked files that cannot be relied on, so no guard starts it: {facts.damage.message}"
        hint = f"{_THEN_PIN}; or restore them from version control"
        yield Problem("damaged-release", message, facts.command("diff", "--upgrade"), hint)
    elif ready and ready.missing:
        message = f"cannot start its locked release: `{ready.missing}` is not on its PATH"
        yield Problem("no-package-manager", message, facts.command("install"), f"install {ready.missing} first")
    elif ready and ready.fault and facts.declaration.guarded:
        cause, advice = ready.fault
        if ready.tree.release.partial:
            yield Problem("cannot-start", f"cannot start: {cause}", facts.command("diff", "--upgrade"), _THEN_PIN)
        elif ready.failed_at:
            message = f"could not be started by a guard at {ready.failed_at}: {cause}"
            command = facts.command("install" if ready.install == "absent" else "verify")
            yield Problem("cannot-start", message, command, f"{advice}; {_RECONNECT}" if advice else _RECONNECT)
        else:
            yield Problem("cannot-start", f"cannot start: {cause}", facts.command("verify"), advice)


def _of_sandbox(facts: Facts) -> Iterator[Problem]:
    sandbox, expectation = facts.sandbox, facts.result.expectation
    if unconfined := facts.unmet.get("unconfined"):
        yield Problem("unconfined", unconfined.message, facts.command("sandbox"), _THEN_PIN)
    if expectation.widens_sandbox:
        wider = ", ".join(str(each) for each in expectation.grant_changes if each.widened and each.entry)
        message = f"has grants that the lock lacks ({wider})" if wider else "has lost the sandbox that the lock has"
        yield Problem("widened", f"{message}, so no guard starts it", facts.command("diff"), _THEN_PIN)
    elif expectation.grant_changes:
        yield Problem("changed", "has a sandbox that is narrower than the lock has it", facts.command("pin"))
    if sandbox and (fault := sandbox.fault):
        message = f"cannot start: {fault.message.removeprefix('was not started: ')}"
        yield Problem("cannot-start", message, facts.command("sandbox"), fault.hint)
    elif sandbox and sandbox.why_none and not sandbox.is_exempt:
        hint = f'to run it with all of your rights, put `unconfined = ["{facts.declaration.id}"]` in your own settings'
        if sandbox.is_required:
            hint = "a sandbox is required for it, so it can run only on a machine that has one"
        message = f"is not started: there is no sandbox here, since {sandbox.why_none}"
        yield Problem("no-sandbox", message, "mcplock doctor", hint)


def _of_start(facts: Facts) -> Iterator[Problem]:
    for fault in facts.start_faults:
        yield Problem("cannot-start", f"cannot start: {fault.message}", facts.command("verify"), fault.hint)
    is_explained = facts.start_faults or facts.blocking_guard or (facts.readiness and facts.readiness.fault)
    if (guard := facts.failed_guard) and not (is_explained or any(_of_sandbox(facts))):
        message = f"could not be reached by a guard at {guard.time}: {guard.cause}"
        yield Problem("cannot-start", message, facts.command("verify"), _RECONNECT)


def _of_settings(facts: Facts) -> Iterator[Problem]:
    for idle in facts.held.idle_settings:
        if idle.weakens:
            message = f"has a setting with no effect: {idle.message}"
            yield Problem("idle-setting", message, facts.command("trust"), "correct the name in mcplock.toml")


def _of_wrapping(facts: Facts) -> Iterator[Problem]:
    for gap in facts.result.expectation.gaps:
        if gap.remedy and gap.protection != "settings":
            yield Problem(gap.reason, gap.lack, facts.command("verify", "--offline"), gap.remedy)
    if not facts.declaration.guarded:
        yield _unguarded(facts)
    elif problem := _badly_guarded(facts):
        yield problem


def _unguarded(facts: Facts) -> Problem:
    if obstacle := facts.wrap_obstacle:
        message = f"is not guarded, and cannot be wrapped as it is: {facts.result.secrets.mask(obstacle.message)}"
        return Problem("unguarded", message, facts.command("verify"), obstacle.hint_for(facts.declaration.id))
    wrap = facts.command("wrap")
    if facts.release:
        return Problem("unenforced", "is not guarded, so its client does not start the locked release", wrap)
    if any(gap.protection == "airlock" for gap in facts.result.expectation.gaps):
        return Problem("unenforced", "is not guarded, so the airlock holds none of its calls", wrap)
    if facts.sandbox:
        return Problem("unenforced", "is not guarded, so its client starts it outside its sandbox", wrap)
    is_new = facts.result.expectation.pin is None and "unwrapped" in facts.unmet and "unsigned" not in facts.unmet
    return Problem("unguarded", "is not guarded", facts.command("add") if is_new else wrap)


def _badly_guarded(facts: Facts) -> Problem | None:
    if facts.bypassed:
        message = "has a locked release, which its client does not start: its guard is given another lock"
        return Problem("unenforced", message, facts.command("wrap"))
    for gap in facts.result.expectation.gaps:
        if gap.remedy is None:
            return Problem("unenforced", gap.lack, facts.command("wrap"))
    if facts.guard_is_found:
        return None
    if (program := facts.declaration.guard_program) and program != "mcplock":
        message = f"cannot start: the client will not find `{program}`"
        return Problem("no-mcplock", message, facts.wrapping_with_own_program, "or install it")
    message = "cannot start: the client will not find `mcplock` on its PATH"
    return Problem("no-mcplock", message, "pipx ensurepath", "or, if uv installed it, run `uv tool update-shell`")
