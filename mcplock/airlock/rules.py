"""Which calls the airlock holds, and how many people must approve each."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from mcplock.core.changes import compare_tool
from mcplock.core.patterns import fits
from mcplock.core.policy import SETTINGS, OtherIds, Policy
from mcplock.core.surface import ToolPin
from mcplock.core.verdict import Expectation

DEFAULT_HOLD: float = SETTINGS["hold"].default
DEFAULT_MAX_GRANT = int(SETTINGS["max-grant"].default)
_NO_OTHERS = OtherIds()

# Which calls a freeze stops: every one, or those that may change something.
Freeze = Literal["all", "writes"]


class AirlockRules(NamedTuple):
    on: bool = False
    hold: float = DEFAULT_HOLD
    always: tuple[str, ...] = ()
    dual_control: tuple[str, ...] = ()
    # A tool is exempt if there is such a list, and each of them names it.
    exempt_lists: tuple[tuple[str, ...], ...] = ()
    # In seconds. None until settings have been read.
    max_grant: int | None = None

    def would_hold(self, tool: str, *, pinned_as_read: bool) -> bool:
        """Apart from exemptions, and whether or not the airlock is on. Any freeze refuses these calls."""
        return not pinned_as_read or _matches(tool, (*self.always, *self.dual_control))

    def needs(self, tool: str, *, pinned_as_read: bool) -> int:
        """How many different people must approve a call. An exemption never beats a rule that names the tool."""
        if not self.on:
            return 0
        if _matches(tool, self.dual_control):
            return 2
        return int(_matches(tool, self.always) or not (pinned_as_read or self.exempts(tool)))

    def exempts(self, tool: str) -> bool:
        return bool(self.exempt_lists) and all(_matches(tool, names) for names in self.exempt_lists)

    def tightened(self, new: "AirlockRules") -> "AirlockRules":
        """Takes up what changed settings add, and none of their loosening, as a running guard must."""
        if self.on and new.on:
            both = (*self.exempt_lists, *new.exempt_lists) if self.exempt_lists and new.exempt_lists else ()
        else:
            both = self.exempt_lists if self.on else new.exempt_lists
        return AirlockRules(
            self.on or new.on,
            new.hold,
            _union([self.always, new.always]),
            _union([self.dual_control, new.dual_control]),
            tuple(dict.fromkeys(both)),
            min((each.max_grant for each in (self, new) if each.max_grant is not None), default=None),
        )


def rules_for(policy: Policy, server: str, other_ids: OtherIds = _NO_OTHERS, *, flag: bool = False) -> AirlockRules:
    """Combine the layers' rules for a server. `flag` is the guard's `--airlock`."""
    files = (policy.user, policy.project, *policy.narrowing)
    layers = [each.for_server(server) for each in files]
    layers += [each.for_server(other) for each in files for other in other_ids.same if other in each.servers]
    naming_tools = [*layers, *map(policy.project.for_server, other_ids.stray)]
    always = _union(layer.airlock_always for layer in naming_tools)
    dual_control = _union(layer.dual_control for layer in naming_tools)
    exempt_lists = [layer.airlock_exempt for layer in layers if layer.airlock]
    if flag:  # It is the choice of whoever wrapped the server, which a project's settings cannot undo.
        exempt_lists.append(layers[0].airlock_exempt)
    if not exempt_lists and (always or dual_control):
        exempt_lists.append(("*",))  # Naming a tool is enough to hold it, and holds nothing else.
    return AirlockRules(
        on=bool(exempt_lists),
        hold=next((layer.hold for layer in layers if layer.hold is not None), DEFAULT_HOLD),
        always=always,
        dual_control=dual_control,
        exempt_lists=tuple(exempt_lists),
        max_grant=min(
            (int(each.max_grant) for each in layers if each.max_grant is not None), default=DEFAULT_MAX_GRANT
        ),
    )


class LockedTool(NamedTuple):
    """What the lock says of a live tool."""

    is_pinned: bool = False
    pinned_as_read: bool = False
    # The digest of its pinned description.
    description: str | None = None


def locked_tool(name: str, live: ToolPin, expectation: Expectation, launch_digest: str | None) -> LockedTool:
    """Finds what the lock holds for a tool of this launch. A baseline is nobody's review, so it does not count."""
    entry = expectation.pin
    if entry is None or expectation.release_fit == "other" or launch_digest not in (None, *entry.launches):
        return LockedTool()
    pins = [each.surface.tools[name] for each in entry.variants_for(launch_digest) if name in each.surface.tools]
    same = [pin for pin in pins if not compare_tool(name, pin, live, expectation.ignore)]
    is_read = live.privilege.is_surely_read_only and any(pin.privilege.is_surely_read_only for pin in same)
    return LockedTool(bool(same), is_read, (same or pins)[0].fields.get("description") if pins else None)


def _union(lists: Iterable[Sequence[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for names in lists for name in names))


def _matches(tool: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern names the tool. Every call asks, and most lists are empty."""
    return bool(patterns) and any(fits(tool, pattern) for pattern in patterns)
