"""Which calls the airlock holds, and how many people must approve each."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mcplock.core.changes import compare_tool
from mcplock.core.patterns import fits
from mcplock.core.policy import Policy, ServerSettings
from mcplock.core.surface import ToolPin
from mcplock.core.verdict import Expectation

DEFAULT_HOLD = 45.0


class AirlockRules(NamedTuple):
    on: bool = False
    hold: float = DEFAULT_HOLD
    always: tuple[str, ...] = ()
    dual_control: tuple[str, ...] = ()
    # A tool is exempt if there is such a list, and each of them names it.
    exempt_lists: tuple[tuple[str, ...], ...] = ()

    def would_hold(self, tool: str, *, pinned_as_read: bool) -> bool:
        """Apart from exemptions, and whether or not the airlock is on. These are the calls that a freeze refuses."""
        return not pinned_as_read or _matches(tool, (*self.always, *self.dual_control))

    def needs(self, tool: str, *, pinned_as_read: bool) -> int:
        """How many different people must approve a call. An exemption never beats a rule that names the tool."""
        if not self.on:
            return 0
        if _matches(tool, self.dual_control):
            return 2
        return int(_matches(tool, self.always) or not (pinned_as_read or self._exempts(tool)))

    def _exempts(self, tool: str) -> bool:
        return bool(self.exempt_lists) and all(_matches(tool, names) for names in self.exempt_lists)

    def tightened(self, new: "AirlockRules") -> "AirlockRules":
        """What a running guard goes by once the settings have changed. It takes up no loosening."""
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
        )


def rules_for(policy: Policy, server: str, *, flag: bool = False) -> AirlockRules:
    """`flag` is the guard's `--airlock`. With that alone, an exemption of the user's or the project's counts."""
    layers: list[ServerSettings] = [
        each.for_server(server) for each in (policy.user, policy.project, *policy.narrowing)
    ]
    turning_on = [layer for layer in layers if layer.airlock]
    exempt_lists = [layer.airlock_exempt for layer in turning_on]
    if flag and not any(layer.airlock for layer in layers[:2]):  # The other files only narrow.
        exempt_lists.append(_union(layer.airlock_exempt for layer in layers[:2]))
    admins = (each.for_server(server) for each in policy.admins)
    if not exempt_lists and any(each.airlock_always or each.dual_control for each in admins):
        exempt_lists.append(("*",))  # Leaving the airlock off must not lift those rules. It holds nothing else then.
    return AirlockRules(
        on=bool(exempt_lists),
        hold=next((layer.hold for layer in layers if layer.hold is not None), DEFAULT_HOLD),
        always=_union(layer.airlock_always for layer in layers),
        dual_control=_union(layer.dual_control for layer in layers),
        exempt_lists=tuple(exempt_lists),
    )


class Standing(NamedTuple):
    """What the lock says of a live tool."""

    is_pinned: bool = False
    pinned_as_read: bool = False
    # The digest of its pinned description.
    description: str | None = None


def standing_of(name: str, live: ToolPin, expectation: Expectation, launch_digest: str | None) -> Standing:
    pins = pins_of(name, expectation, launch_digest)
    same = [pin for pin in pins if not compare_tool(name, pin, live, expectation.ignore)]
    is_read = live.privilege.tier == "read" and any(pin.privilege.tier == "read" for pin in same)
    return Standing(bool(same), is_read, (same or pins)[0].fields.get("description") if pins else None)


def pins_of(name: str, expectation: Expectation, launch_digest: str | None) -> list[ToolPin]:
    """What the lock holds for a tool of this launch. A baseline is nobody's review, so it does not count."""
    pin = expectation.pin
    if (
        pin is None
        or expectation.release_fit == "other"
        or (launch_digest is not None and launch_digest not in pin.launches)
    ):
        return []
    return [each.surface.tools[name] for each in pin.variants_for(launch_digest) if name in each.surface.tools]


def _union(lists: Iterable[Sequence[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for names in lists for name in names))


def _matches(tool: str, patterns: Sequence[str]) -> bool:
    """Every call asks, and most lists are empty."""
    return bool(patterns) and any(fits(tool, pattern) for pattern in patterns)
