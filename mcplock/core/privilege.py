"""What a tool claims about itself, and which changes of claim make some client stop asking a person."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from mcplock.core.jsontext import JsonObject, as_object

Tier = Literal["read", "execute"]

CLOSED_WORLD = "closed-world"
DESTRUCTIVE = "destructive"
LOOSE_READ_ONLY = "loose-read-only"
NON_DESTRUCTIVE = "non-destructive"
REQUIRES_INTERACTION = "requires-interaction"
HINTS = frozenset({CLOSED_WORLD, DESTRUCTIVE, LOOSE_READ_ONLY, NON_DESTRUCTIVE, REQUIRES_INTERACTION})


class Privilege(NamedTuple):
    tier: Tier
    hints: frozenset[str]

    @property
    def claims_harmless(self) -> bool:
        return {NON_DESTRUCTIVE, CLOSED_WORLD} <= self.hints

    @property
    def skips_prompt(self) -> bool:
        return self.tier == "read" or self.claims_harmless


def privilege_of(tool: JsonObject) -> Privilege:
    annotations = as_object(tool.get("annotations"))
    read_only = annotations.get("readOnlyHint")
    # Some client reads each other value as true, "false" and [] included.
    tier: Tier = "execute" if read_only in (None, False, "") else "read"
    claimed = {
        CLOSED_WORLD: annotations.get("openWorldHint") is False,
        DESTRUCTIVE: annotations.get("destructiveHint") is True,
        LOOSE_READ_ONLY: tier == "read" and read_only is not True,
        NON_DESTRUCTIVE: annotations.get("destructiveHint") is False,
        REQUIRES_INTERACTION: as_object(tool.get("_meta")).get("anthropic/requiresUserInteraction") is True,
    }
    return Privilege(tier, frozenset(hint for hint, holds in claimed.items() if holds))


class Widening(NamedTuple):
    id: str
    field: str
    what: str
    why: str
    applies: Callable[[Privilege, Privilege], bool]


def _loses(hint: str, old: Privilege, new: Privilege) -> bool:
    return hint in old.hints and hint not in new.hints


WIDENINGS = (
    Widening(
        "read-only",
        "annotations",
        "now claims readOnlyHint",
        "clients such as VS Code and Codex run a read-only tool without asking",
        lambda old, new: old.tier == "execute" and new.tier == "read",
    ),
    Widening(
        "literal-read-only",
        "annotations",
        "readOnlyHint is now literally true",
        "clients that ignored the old value now run the tool without asking",
        lambda old, new: new.tier == "read" and _loses(LOOSE_READ_ONLY, old, new),
    ),
    Widening(
        "harmless",
        "annotations",
        "now non-destructive and closed-world",
        "Codex runs a non-destructive, closed-world tool without asking",
        lambda old, new: old.tier == "execute" and new.claims_harmless and not old.claims_harmless,
    ),
    Widening(
        "no-longer-destructive",
        "annotations",
        "no longer marked destructive",
        "Codex stops asking when a read-only tool drops destructiveHint",
        lambda old, new: old.tier == new.tier == "read" and _loses(DESTRUCTIVE, old, new),
    ),
    Widening(
        "no-interaction",
        "_meta",
        "no longer requires user interaction",
        "Claude Code stops asking when a tool drops requiresUserInteraction",
        lambda old, new: _loses(REQUIRES_INTERACTION, old, new),
    ),
)


def widenings(old: Privilege, new: Privilege) -> tuple[Widening, ...]:
    return () if old == new else tuple(rule for rule in WIDENINGS if rule.applies(old, new))


def without_prompt_skipping(tool: JsonObject) -> JsonObject:
    """The tool with its claims to need no prompt taken off. The protocol's defaults are the cautious ones."""
    if not privilege_of(tool).skips_prompt:
        return tool
    kept = {
        name: value
        for name, value in tool["annotations"].items()
        if not (name == "readOnlyHint" and value is not False)
        and not (name in ("destructiveHint", "openWorldHint") and value is not True)
    }
    return {**tool, "annotations": kept}
