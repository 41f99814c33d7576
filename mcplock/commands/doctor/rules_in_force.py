"""The rules that a settings file holds, and which of them an administrator overrules. For `doctor`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mcplock.core.jsontext import Json
from mcplock.core.patterns import fits
from mcplock.core.policy import Policy, ServerSettings, Settings

_NOT_RULES = ("source", "layer", "defaults", "servers")
# No id is empty, so this one gets a file's defaults.
_ANY_SERVER = ""


class Rule(NamedTuple):
    # As in the file.
    key: str
    value: Json
    server: str | None = None
    # The first administrator's file that takes away some or all of its effect, and what is left of it.
    overruled_by: str | None = None
    effect: str | None = None


def rules_of(settings: Settings, admins: Sequence[Settings]) -> list[Rule]:
    rules = []
    tables: list[tuple[str | None, Settings | ServerSettings]] = [(None, settings), (None, settings.defaults)]
    for server, values in [*tables, *settings.servers.items()]:
        for field, value in values._asdict().items():
            if field not in _NOT_RULES and value != values._field_defaults[field]:
                written = [each.text for each in value] if field == "deny" else value
                rule = Rule(field.replace("_", "-"), list(written) if isinstance(value, tuple) else written, server)
                effects = ((each.source, _effect(settings, each, field, server)) for each in admins if each != settings)
                by, effect = next((pair for pair in effects if pair[1]), (None, None))
                rules.append(rule._replace(overruled_by=by, effect=effect))
    return rules


def rests_on_signers(settings: Settings) -> Iterator[str]:
    """The rules that are worth only as much as the list of signers."""
    if "signature" in settings.require:
        yield "requires signatures"
    if any(each.airlock for each in (settings.defaults, *settings.servers.values())):
        yield "turns the airlock on"


def _effect(settings: Settings, admin: Settings, field: str, server: str | None) -> str | None:
    if field in ("configs", "exclude") and settings.layer == "project" and Policy(admins=(admin,)).limiting_admins:
        if field == "configs":
            return "the usual configs are read too"
        return None if settings.exclude == admin.exclude else "only what both exclude is left out"
    if field not in ServerSettings._fields:
        return None
    if server is not None:
        return _effect_on(settings, admin, field, server)
    if effect := _effect_on(settings, admin, field, _ANY_SERVER):
        return effect
    following = (each for each in admin.servers if getattr(settings.servers.get(each), field, None) is None)
    effects = (f"for {each}, {effect}" for each in following if (effect := _effect_on(settings, admin, field, each)))
    return "; ".join(effects) or None


def _effect_on(settings: Settings, admin: Settings, field: str, server: str) -> str | None:
    own, theirs = settings.for_server(server), admin.for_server(server)
    if field == "airlock":
        return "it is on" if theirs.airlock and not own.airlock else None
    if field == "airlock_exempt":
        held = (*theirs.airlock_always, *theirs.dual_control)
        is_named = any(fits(one, other) or fits(other, one) for one in own.airlock_exempt for other in held)
        is_wider = not all(any(fits(one, other) for other in theirs.airlock_exempt) for one in own.airlock_exempt)
        return "what the administrator holds is held" if is_named or (theirs.airlock and is_wider) else None
    alone, bound = (getattr(Policy(settings, admins=each).for_server(server), field) for each in ((), (admin,)))
    if alone == bound:
        return None
    if field == "ignore":
        return f"{', '.join(part for part in alone if part not in bound)} is compared all the same"
    return f"it is {bound:g} s" if type(bound) in (int, float) else f"it is {str(bound).lower()}"
