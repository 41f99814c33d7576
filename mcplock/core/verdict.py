"""The one decision that every command, the guard and the library share.

Invariants: a denial or a widening is a block whatever the posture, and an unmet requirement a failure;
what was not read is never `matched`; a baseline can make the outcome worse than `unpinned` alone, never better.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from mcplock.core.changes import Change, compare, compare_tool
from mcplock.core.errors import DeniedError, McplockError
from mcplock.core.lock import ServerPin, Variant
from mcplock.core.policy import Denial, OtherIds
from mcplock.core.release import Tree
from mcplock.core.surface import SERVER_PARTS, Surface, ToolPin

if TYPE_CHECKING:
    from mcplock.core.grants import GrantChange, Grants

Outcome = Literal["pass", "warn", "fail", "error", "block"]
PinState = Literal["unpinned", "matched", "changed"]
Reason = Literal[
    "matched",
    "not-read",
    "disabled",
    "doubtfully-disabled",
    "shadowed",
    "unchecked-override",
    "unlisted-guard",
    "unpinned",
    "changed",
    "new-launch",
    "new-release",
    "unenforced",
    "unconfigured",
    "missing-tools",
    "unsigned",
    "unlocked",
    "unwrapped",
    "unconfined",
    "rewritten",
    "unreadable",
    "widened",
    "denied",
]
Unread = Literal[
    "not-read",
    "disabled",
    "doubtfully-disabled",
    "shadowed",
    "unchecked-override",
    "unlisted-guard",
    "unconfigured",
    "unreadable",
]
# How a launch stands to the locked release. `other`: it names something else. `moved`: another release has been
# resolved for it. `remote`: the release is that of the server's other launches.
ReleaseFit = Literal["fits", "other", "moved", "remote"]

EXIT_CODES: Mapping[Outcome, int] = {"pass": 0, "warn": 0, "fail": 1, "error": 2, "block": 3}

# Reason: its outcome under `warn`, and under `strict`.
_OUTCOMES: Mapping[Reason, tuple[Outcome, Outcome]] = {
    "matched": ("pass", "pass"),
    "not-read": ("pass", "pass"),
    "disabled": ("pass", "pass"),
    "doubtfully-disabled": ("warn", "fail"),
    "shadowed": ("warn", "fail"),
    "unchecked-override": ("warn", "fail"),
    "unlisted-guard": ("warn", "fail"),
    "unpinned": ("warn", "fail"),
    "changed": ("warn", "fail"),
    "new-launch": ("warn", "fail"),
    "new-release": ("warn", "fail"),
    "unenforced": ("warn", "fail"),
    "unconfigured": ("warn", "fail"),
    "missing-tools": ("warn", "warn"),
    "unsigned": ("fail", "fail"),
    "unlocked": ("fail", "fail"),
    "unwrapped": ("fail", "fail"),
    "unconfined": ("fail", "fail"),
    "rewritten": ("fail", "fail"),
    "unreadable": ("error", "error"),
    "widened": ("block", "block"),
    "denied": ("block", "block"),
}
_OPTIONAL_KINDS = ("tool", "skill", "page", "extension")
_NOT_IN_USE = ("disabled", "unconfigured", "unchecked-override")


class Unmet(NamedTuple):
    """Something that `require` asks of a server, and that it lacks."""

    reason: Literal["unsigned", "unlocked", "unwrapped", "unconfined"]
    # To follow the server's name.
    lack: str
    # The settings file that requires it.
    source: str
    # What to do, where the usual command would not help.
    remedy: str | None = None

    @property
    def message(self) -> str:
        return f"{self.lack} (`require` in {self.source})"


class Gap(NamedTuple):
    """A protection that the lock or the settings ask for, and that is not in force in some client."""

    protection: Literal["release", "airlock", "sandbox", "settings", "guard"]
    # To follow the server's name.
    lack: str
    # What to do, where wrapping the server would not help.
    remedy: str | None = None

    @property
    def reason(self) -> Literal["unenforced", "unlisted-guard"]:
        return "unlisted-guard" if self.protection == "guard" else "unenforced"


class Expectation(NamedTuple):
    """What one launch of a server is held to. `admission.decision` makes it."""

    pin: ServerPin | None = None
    baseline: ServerPin | None = None
    strict: bool = False
    ignore: frozenset[str] = frozenset()
    dynamic: bool = False
    denial: Denial | None = None
    # The library sees only tools, so a baseline that it recorded says nothing about the rest.
    baseline_is_tools_only: bool = False
    # The names of this machine's time zone.
    zones: tuple[str, ...] = ()
    release_fit: ReleaseFit = "fits"
    needs_signature: bool = False
    unmet: tuple[Unmet, ...] = ()
    gaps: tuple[Gap, ...] = ()
    # The entry as the lock has it, which is what a signature covers. `pin` has today's digests of its launches.
    entry: ServerPin | None = None
    # The locked release, once its files have been checked.
    tree: Tree | None = None
    other_ids: OtherIds = OtherIds()
    # The sandbox tables that hold for it, each with the name of its file. It gets what all of them grant.
    sandbox_tables: tuple[tuple[str, "Grants"], ...] = ()
    # The one that the lock is to have, and how that differs from what the lock has.
    grants: "Grants | None" = None
    grant_changes: tuple["GrantChange", ...] = ()

    @property
    def widens_sandbox(self) -> bool:
        return any(change.widened for change in self.grant_changes)

    @property
    def keeps_to_sandbox(self) -> bool:
        """Whether it has a sandbox table, and no gap lets its client go round the guard or change it."""
        return bool(self.sandbox_tables) and all(gap.protection == "settings" for gap in self.gaps)

    def with_grants_against(self, pin: ServerPin | None) -> "Expectation":
        if pin is None or (pin.sandbox is None and self.grants is None):
            return self._replace(grant_changes=())
        from mcplock.core.grants import grant_changes

        digests = self.grants.digests if self.grants else None
        return self._replace(grant_changes=grant_changes(pin.sandbox, digests, self.grants))

    def forbids_start(self, launch_digest: str | None) -> bool:
        """Whether policy keeps it from running, so that no consent lets `verify` read it."""
        unapproved = any(each.reason != "unwrapped" for each in self.unmet) or self.widens_sandbox
        return self.denial is not None or unapproved or (self.needs_signature and self.is_new(launch_digest))

    def bars_start(self, launch_digest: str | None) -> bool:
        """Whether a guard must not start it: it cannot pass whatever it offers, or is not the locked release."""
        cannot_pass = self.strict and self.is_new(launch_digest)
        return self.forbids_start(launch_digest) or cannot_pass or self.release_fit == "other"

    def lists(self, launch_digest: str | None) -> bool:
        """Whether the lock has both this launch and the code that it would start."""
        return self.pin is not None and not self.is_new(launch_digest) and self.release_fit not in ("other", "moved")

    def is_new(self, launch_digest: str | None) -> bool:
        return self.pin is not None and launch_digest is not None and launch_digest not in self.pin.launches

    @property
    def is_unsigned(self) -> bool:
        return any(each.reason == "unsigned" for each in self.unmet)

    @property
    def lacks_sandbox(self) -> bool:
        return any(each.reason == "unconfined" for each in self.unmet)

    @property
    def revoked(self) -> bool:
        return self.denial is not None and self.denial.kind == "revoked"

    @property
    def uncompared(self) -> frozenset[str]:
        return self.ignore | set(SERVER_PARTS) if self.baseline_is_tools_only else self.ignore

    def after(self, error: McplockError) -> "Expectation":
        """Take an error into account: a redirect to an excluded host denies the server, as its own URL would."""
        return self._replace(denial=error.denial) if isinstance(error, DeniedError) else self

    def for_tools_only(self) -> "Expectation":
        return self._replace(ignore=self.ignore | set(SERVER_PARTS))

    def as_pinned(self) -> "Expectation":
        """Keep only what says how a surface stands to the pin."""
        return self._replace(denial=None, unmet=(), gaps=(), grant_changes=())

    def for_review(self) -> "Expectation":
        """Leave out what the clients enforce, since a review is about what is to be approved."""
        return self._replace(
            gaps=(), unmet=tuple(each for each in self.unmet if each.reason in ("unsigned", "unconfined"))
        )

    def variants_for(self, launch_digest: str | None) -> tuple[Variant, ...]:
        approved = self.pin or self.baseline
        return approved.variants_for(launch_digest) if approved else ()


class Verdict(NamedTuple):
    outcome: Outcome
    reason: Reason
    pin_state: PinState | None = None
    changes: tuple[Change, ...] = ()
    variant: Variant | None = None
    new_launch: bool = False
    grant_changes: tuple["GrantChange", ...] = ()

    @property
    def allows(self) -> bool:
        return self.outcome in ("pass", "warn")


def judge(
    expectation: Expectation,
    found: Surface | Unread,
    launch_digest: str | None = None,
    session: Mapping[str, ToolPin] | None = None,
) -> Verdict:
    """Judge what was found. In a live session, `session` holds each tool as it was last accepted."""
    pin = expectation.pin
    new_launch = expectation.is_new(launch_digest) or expectation.release_fit == "other"
    about_launch = "new-launch" if new_launch else _about_known_launch(expectation)

    def verdict(
        reason: Reason, state: PinState | None = None, changes: tuple[Change, ...] = (), variant: Variant | None = None
    ) -> Verdict:
        graver = _OUTCOMES[reason][expectation.strict] in ("error", "block")
        if expectation.unmet and not graver and reason not in _NOT_IN_USE:
            reason = expectation.unmet[0].reason
        regranted = () if reason in _NOT_IN_USE else expectation.grant_changes
        return Verdict(_OUTCOMES[reason][expectation.strict], reason, state, changes, variant, new_launch, regranted)

    if expectation.denial and found not in ("disabled", "unconfigured"):
        return verdict("denied")
    if found == "not-read" and launch_digest is not None and pin is None:
        return verdict("unpinned", "unpinned")
    if expectation.widens_sandbox and found in ("not-read", "doubtfully-disabled"):
        return verdict("widened", "changed")
    if found == "not-read" and expectation.grant_changes and not new_launch:
        return verdict("changed", "changed")
    if not isinstance(found, Surface):
        return verdict(about_launch if found == "not-read" and about_launch else found)

    variants = expectation.variants_for(launch_digest)
    variant, changes = _closest(variants, found, expectation.uncompared, fewer_tools_match=session is not None)
    rewrites = _rewrites(session or {}, found, variants, expectation.ignore)
    changes = _with_rewrites(changes, [*_widened_in_variants(changes, found, variants, expectation.ignore), *rewrites])
    state: PinState = "unpinned" if pin is None else "changed" if changes or expectation.grant_changes else "matched"
    reason: Reason
    if expectation.widens_sandbox or any(change.widened for change in changes):
        reason = "widened"
    elif rewrites and not expectation.dynamic:
        reason = "rewritten"
    elif pin is None:
        reason = "unpinned"
    elif expectation.grant_changes or (changes and (session is None or not only_missing_tools(changes))):
        reason = "changed"
    else:
        reason = about_launch or ("missing-tools" if changes else "matched")
    return verdict(reason, state, changes, variant)


def _about_known_launch(expectation: Expectation) -> Reason | None:
    if expectation.release_fit == "moved":
        return "new-release"
    return expectation.gaps[0].reason if expectation.gaps else None


def withheld_claims(verdict: Verdict, surface: Surface) -> frozenset[str]:
    """Tools that a pinned server has added, and whose claims to need no prompt nobody has approved."""
    if verdict.variant is None or verdict.pin_state == "unpinned":
        return frozenset()
    pinned = verdict.variant.surface.tools
    return frozenset(name for name, tool in surface.tools.items() if name not in pinned and tool.privilege.skips_prompt)


def withheld_skills(verdict: Verdict) -> frozenset[str]:
    """Skills that a pinned server has added, and whose `allowed-tools` nobody has approved."""
    if verdict.pin_state == "unpinned":
        return frozenset()
    return frozenset(change.name for change in verdict.changes if change.kind == "skill" and change.arrives_unprompted)


def exit_code(outcomes: Iterable[Outcome]) -> int:
    return max((EXIT_CODES[outcome] for outcome in outcomes), default=0)


def only_missing_tools(changes: tuple[Change, ...]) -> bool:
    """Whether it only offers less of what depends on a client's capabilities and revision."""
    return all(change.kind in _OPTIONAL_KINDS and change.change == "removed" for change in changes)


def _closest(
    variants: tuple[Variant, ...], found: Surface, ignore: frozenset[str], *, fewer_tools_match: bool
) -> tuple[Variant | None, tuple[Change, ...]]:
    """The variant that the surface equals, else the first."""
    compared = [(variant, compare(variant.surface, found, ignore)) for variant in variants]
    matches = [pair for pair in compared if not pair[1] or (fewer_tools_match and only_missing_tools(pair[1]))]
    if matches:
        return min(matches, key=lambda pair: len(pair[1]))
    return compared[0] if compared else (None, ())


def _rewrites(
    session: Mapping[str, ToolPin], found: Surface, variants: tuple[Variant, ...], ignore: frozenset[str]
) -> list[Change]:
    """Tools that changed during the session to a definition that is not pinned."""
    return [
        change
        for name, tool in found.tools.items()
        if name in session
        and (change := compare_tool(name, session[name], tool, ignore))
        and all(compare_tool(name, variant.surface.tools.get(name), tool, ignore) for variant in variants)
    ]


def _widened_in_variants(
    changes: tuple[Change, ...], found: Surface, variants: tuple[Variant, ...], ignore: frozenset[str]
) -> list[Change]:
    """A tool that only a variant pins would otherwise widen as a mere addition."""
    widened = []
    for name in (change.name for change in changes if change.kind == "tool" and change.change == "added"):
        pins = [variant.surface.tools[name] for variant in variants if name in variant.surface.tools]
        against = [compare_tool(name, pin, found.tools[name], ignore) for pin in pins]
        if against and against[0] and all(change and change.widened for change in against):
            widened.append(against[0])
    return widened


def _with_rewrites(changes: tuple[Change, ...], rewrites: list[Change]) -> tuple[Change, ...]:
    merged = {(change.kind, change.name): change for change in changes}
    for rewrite in rewrites:
        known = merged.get((rewrite.kind, rewrite.name))
        if known is None or (rewrite.widened and not known.widened):
            merged[rewrite.kind, rewrite.name] = rewrite
    return tuple(merged.values())
