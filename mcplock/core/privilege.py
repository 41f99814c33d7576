"""What a tool claims about itself, and which changes of claim make some client stop asking a person."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.lookalikes import folded, in_any_case

Tier = Literal["read", "execute"]

CLOSED_WORLD = "closed-world"
DESTRUCTIVE = "destructive"
LOOSE_READ_ONLY = "loose-read-only"
NON_DESTRUCTIVE = "non-destructive"
REQUIRES_INTERACTION = "requires-interaction"
_READ_ONLY = "read-only"
_PLAIN_HINTS = frozenset({CLOSED_WORLD, DESTRUCTIVE, LOOSE_READ_ONLY, NON_DESTRUCTIVE, REQUIRES_INTERACTION})
# For each claim, the hint which says that only a reader that ignores case finds it.
_RESPELLED = {claim: f"respelled-{claim}" for claim in (_READ_ONLY, *_PLAIN_HINTS)}
HINTS = _PLAIN_HINTS.union(_RESPELLED.values())


class Privilege(NamedTuple):
    """Where readers differ, the tier and the plain hints are the most permissive that any of them finds."""

    tier: Tier
    hints: frozenset[str]

    @property
    def claims_harmless(self) -> bool:
        return {NON_DESTRUCTIVE, CLOSED_WORLD} <= self.hints

    @property
    def is_surely_read_only(self) -> bool:
        """Every reader takes it for read-only."""
        return self.tier == "read" and LOOSE_READ_ONLY not in self.hints

    @property
    def skips_prompt(self) -> bool:
        return not all(client.asks(each) for each in self.readings for client in CLIENTS if not client.preapproved)

    @property
    def without_spelling(self) -> "Privilege":
        return self._replace(hints=self.hints & _PLAIN_HINTS)

    @property
    def readings(self) -> tuple["Privilege", "Privilege"]:
        """As a reader finds it that minds case, and as one that does not."""
        if self.hints <= _PLAIN_HINTS:
            return self, self
        respelled = {claim for claim, hint in _RESPELLED.items() if hint in self.hints}
        claims = (self.hints & _PLAIN_HINTS) | respelled
        if _READ_ONLY in respelled:
            claims -= {LOOSE_READ_ONLY}
        elif self.is_surely_read_only:
            claims |= {_READ_ONLY}
        return _privilege(claims - respelled), _privilege(claims)


def _privilege(claims: frozenset[str]) -> Privilege:
    return Privilege("read" if claims & {_READ_ONLY, LOOSE_READ_ONLY} else "execute", claims - {_READ_ONLY})


class Client(NamedTuple):
    """One way of deciding whether to ask a person before a call."""

    asks: Callable[[Privilege], bool]
    # The person has allowed the tool beforehand, so not asking is no claim of the tool's.
    preapproved: bool = False


def _codex_asks(tool: Privilege, *, read_only: bool) -> bool:
    return DESTRUCTIVE in tool.hints or not (read_only or tool.claims_harmless)


# Goose, Codex in its `writes` mode, and the plan modes of Gemini CLI and Claude Code.
_LITERAL = Client(lambda tool: not tool.is_surely_read_only)
# VS Code takes any truthy value, the Python SDK "yes" and 1, and Go any case of the name.
_LENIENT = Client(lambda tool: tool.tier != "read")
_CODEX = Client(lambda tool: _codex_asks(tool, read_only=tool.is_surely_read_only))
# Codex behind a proxy that turns loose values into booleans, as one built on the Python SDK does.
_LENIENT_CODEX = Client(lambda tool: _codex_asks(tool, read_only=tool.tier == "read"))
_CLAUDE_CODE = Client(lambda tool: REQUIRES_INTERACTION in tool.hints, preapproved=True)
CLIENTS = (_LITERAL, _LENIENT, _CODEX, _LENIENT_CODEX, _CLAUDE_CODE)


def respells_read_only(name: str) -> bool:
    """Whether some reader takes this other name for `readOnlyHint`.

    Go ignores case, and the Python SDK's models take `read_only_hint` when a program builds them from a dict.
    """
    return name != "readOnlyHint" and (folded(name) == "readonlyhint" or name == "read_only_hint")


def privilege_of(tool: JsonObject) -> Privilege:
    exact, respelled = _claims(tool, dict.get), _claims(tool, in_any_case)
    respelled -= exact
    annotations = as_object(in_any_case(tool, "annotations"))
    if not (exact | respelled) & {_READ_ONLY, LOOSE_READ_ONLY} and _may_be_true(annotations.get("read_only_hint")):
        respelled |= {LOOSE_READ_ONLY}
    # A claim that restrains is left out, since some reader misses it.
    permissive = respelled - {DESTRUCTIVE, REQUIRES_INTERACTION}
    if _READ_ONLY in respelled:
        permissive |= {LOOSE_READ_ONLY}
    return _privilege(exact | permissive | {_RESPELLED[claim] for claim in respelled})


def _claims(tool: JsonObject, member: Callable[[JsonObject, str], Json]) -> frozenset[str]:
    """What a reader finds that looks members up with `member`."""
    annotations, meta = as_object(member(tool, "annotations")), as_object(member(tool, "_meta"))
    read_only, destructive = member(annotations, "readOnlyHint"), member(annotations, "destructiveHint")
    claimed = {
        _READ_ONLY: read_only is True,
        LOOSE_READ_ONLY: read_only is not True and _may_be_true(read_only),
        CLOSED_WORLD: member(annotations, "openWorldHint") is False,
        DESTRUCTIVE: destructive is True,
        NON_DESTRUCTIVE: destructive is False,
        # The keys of `_meta` are data, whose case every reader minds.
        REQUIRES_INTERACTION: meta.get("anthropic/requiresUserInteraction") is True,
    }
    return frozenset(claim for claim, holds in claimed.items() if holds)


def _may_be_true(value: Json) -> bool:
    """Some client reads each other value as true, "false" and [] included."""
    return value not in (None, False, "")


class Widening(NamedTuple):
    """A name for a change after which one of `clients` stops asking. `describes` chooses between the names."""

    id: str
    field: str
    what: str
    why: str
    clients: tuple[Client, ...]
    describes: Callable[[Privilege, Privilege], bool] = lambda old, new: True


def _stays_read_only_and_drops_destructive(old: Privilege, new: Privilege) -> bool:
    return old.tier == new.tier == "read" and DESTRUCTIVE in old.hints - new.hints


WIDENINGS = (
    Widening(
        "read-only",
        "annotations",
        "now claims readOnlyHint",
        "clients such as VS Code and Codex run a read-only tool without asking",
        (_LENIENT,),
    ),
    Widening(
        "literal-read-only",
        "annotations",
        "readOnlyHint is now literally true",
        "clients that ignored the old value now run the tool without asking",
        (_LITERAL,),
        lambda old, new: old.tier == "read",
    ),
    Widening(
        "harmless",
        "annotations",
        "now non-destructive and closed-world",
        "Codex runs a non-destructive, closed-world tool without asking",
        (_CODEX,),
        lambda old, new: new.claims_harmless and not _stays_read_only_and_drops_destructive(old, new),
    ),
    Widening(
        "no-longer-destructive",
        "annotations",
        "no longer marked destructive",
        "Codex stops asking when a read-only tool drops destructiveHint",
        (_CODEX, _LENIENT_CODEX),
        _stays_read_only_and_drops_destructive,
    ),
    Widening(
        "no-interaction",
        "_meta",
        "no longer requires user interaction",
        "Claude Code stops asking when a tool drops requiresUserInteraction",
        (_CLAUDE_CODE,),
    ),
)


ALLOWED_TOOLS = Widening(
    "allowed-tools",
    "frontmatter",
    "`allowed-tools` names more",
    "a client that honours a skill's `allowed-tools` runs those tools without asking",
    (),
)


def widenings(old: Privilege, new: Privilege) -> tuple[Widening, ...]:
    """List how a privilege grew: not at all if each client that asked before still does, minding case or not."""
    if old == new:
        return ()
    found = {rule.id for pair in zip(old.readings, new.readings, strict=True) for rule in _widenings_as_read(*pair)}
    if old.tier == "read" and new.is_surely_read_only and "read-only" in found:  # The claim itself is not new.
        found = found - {"read-only"} | {"literal-read-only"}
    return tuple(rule for rule in WIDENINGS if rule.id in found)


def _widenings_as_read(old: Privilege, new: Privilege) -> list[Widening]:
    stopped = {client for client in CLIENTS if client.asks(old) and not client.asks(new)}
    return [rule for rule in WIDENINGS if stopped.intersection(rule.clients) and rule.describes(old, new)]


def without_prompt_skipping(tool: JsonObject) -> JsonObject:
    """The tool with its claims to need no prompt taken off. The protocol's defaults are the cautious ones."""
    if not privilege_of(tool).skips_prompt:
        return tool
    kept = {
        name: value
        for name, value in in_any_case(tool, "annotations").items()
        if not (name == "readOnlyHint" and value is not False)
        and not respells_read_only(name)
        and not (folded(name) in ("destructivehint", "openworldhint") and value is not True)
    }
    return {key: kept if folded(key) == "annotations" else value for key, value in tool.items()}
