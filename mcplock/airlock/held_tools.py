"""What the airlock would hold of one server, and which of its settings have no effect. For `trust` and `doctor`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mcplock.airlock.rules import AirlockRules, locked_tool, rules_for
from mcplock.core.patterns import fits
from mcplock.core.policy import Policy
from mcplock.core.result import Result


class IdleSetting(NamedTuple):
    message: str
    # Someone counts on a protection that is not there. An idle exemption only holds more than was meant.
    weakens: bool


class HeldTools(NamedTuple):
    on: bool = False
    # Tool: how many people must approve a call to it.
    needs: Mapping[str, int] = {}
    idle_settings: Sequence[IdleSetting] = ()


def held_tools(policy: Policy, result: Result, *, flag: bool) -> HeldTools:
    """Says which tools the airlock holds.

    Of the tools that were read, or else of the pinned ones. `flag` is the guard's `--airlock`.
    """
    expectation, launch = result.expectation, result.launch_digest
    rules = rules_for(policy, result.server, expectation.other_ids, flag=flag)
    pinned = [variant.surface for variant in expectation.pin.variants_for(launch)] if expectation.pin else []
    needs: dict[str, int] = {}
    for surface in ([result.surface] if result.surface else pinned) if rules.on else ():
        for name, tool in surface.tools.items():
            as_read = locked_tool(name, tool, expectation, launch).pinned_as_read
            if number := rules.needs(name, pinned_as_read=as_read):
                needs[name] = number
    names = {name for surface in pinned for name in surface.tools} if pinned else None
    return HeldTools(rules.on, dict(sorted(needs.items())), _idle_settings(policy, result.server, rules, names))


def _idle_settings(policy: Policy, server: str, rules: AirlockRules, pinned: set[str] | None) -> list[IdleSetting]:
    layers = [each.for_server(server) for each in policy.layers]
    exempt = tuple(dict.fromkeys(pattern for layer in layers for pattern in layer.airlock_exempt))
    idle = []
    if exempt and not rules.on:
        idle.append(IdleSetting("`airlock-exempt` is set, but the airlock is off", weakens=False))
        exempt = ()
    elif outranked := [each for each in exempt if not rules.exempts(each)]:
        message = f"`{outranked[0]}` in `airlock-exempt` has no effect: not all that turns the airlock on exempts it"
        idle.append(IdleSetting(message, weakens=False))
    for key, patterns, weakens in (
        ("dual-control", [pattern for layer in layers for pattern in layer.dual_control], True),
        ("airlock-always", [pattern for layer in layers for pattern in layer.airlock_always], True),
        ("airlock-exempt", exempt, False),
    ):
        idle += [
            IdleSetting(f"`{pattern}` in `{key}` names no pinned tool", weakens)
            for pattern in dict.fromkeys(patterns)
            if pinned is not None and not any(fits(name, pattern) for name in pinned)
        ]
    return idle
