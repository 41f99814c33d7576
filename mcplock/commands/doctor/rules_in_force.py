"""The rules that a settings file holds, and which of them an administrator overrules. For `doctor`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mcplock.core.grants import Grants
from mcplock.core.jsontext import Json
from mcplock.core.patterns import fits
from mcplock.core.policy import SETTINGS, Policy, ServerSettings, Setting, Settings

_BY_FIELD = {row.field: row for row in SETTINGS.values()}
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
    """List what a file sets, each with what an administrator leaves of it."""
    top = settings
    if settings.allow_rules:  # The file has them in one list with the ids.
        top = settings._replace(allow=(*(settings.allow or ()), *(rule.text for rule in settings.allow_rules)))
    tables: list[tuple[str | None, Settings | ServerSettings]] = [(None, top), (None, settings.defaults)]
    return [
        _rule(settings, admins, _BY_FIELD[field], value, server)
        for server, table in [*tables, *settings.servers.items()]
        for field, value in table._asdict().items()
        if field in _BY_FIELD and value != table._field_defaults[field]
    ]


def _rule(settings: Settings, admins: Sequence[Settings], row: Setting, value: Json, server: str | None) -> Rule:
    if isinstance(value, Grants):
        value = {kind: entries for kind, entries in value.as_json().items() if entries}
    elif isinstance(value, tuple):
        value = [getattr(entry, "text", entry) for entry in value]
    for admin in admins:
        if admin != settings and (effect := _effect(settings, admin, row, server)):
            return Rule(row.key, value, server, admin.source, effect)
    return Rule(row.key, value, server)


def rests_on_signers(settings: Settings) -> Iterator[str]:
    """The rules that are worth only as much as the list of signers."""
    if "signature" in settings.require:
        yield "requires signatures"
    if any(each.airlock for each in (settings.defaults, *settings.servers.values())):
        yield "turns the airlock on"


def _effect(settings: Settings, admin: Settings, row: Setting, server: str | None) -> str | None:
    """What is left of a rule under this administrator's file, if that takes anything from it."""
    if row.key == "allow":
        return _effect_on_allow(settings, admin)
    if row.place == "top":
        return _effect_on_files(settings, admin, row.key)
    field = row.field
    if server is not None:
        return _effect_on(settings, admin, field, server)
    if effect := _effect_on(settings, admin, field, _ANY_SERVER):
        return effect
    following = (each for each in admin.servers if getattr(settings.servers.get(each), field, None) is None)
    effects = (f"for {each}, {effect}" for each in following if (effect := _effect_on(settings, admin, field, each)))
    return "; ".join(effects) or None


def _effect_on_allow(settings: Settings, admin: Settings) -> str | None:
    """Rules may overlap in part, so only an entry that both files have is known to be left whole."""
    has_more_ids = admin.allow is not None and not set(settings.allow or ()) <= set(admin.allow)
    has_other_rules = bool(admin.allow_rules) and not set(settings.allow_rules) <= set(admin.allow_rules)
    return "only what both allow may run" if has_more_ids or has_other_rules else None


def _effect_on_files(settings: Settings, admin: Settings, key: str) -> str | None:
    if settings.layer != "project" or not Policy(admins=(admin,)).limiting_admins:
        return None
    if key == "configs":
        return "the usual configs are read too"
    if key == "exclude" and settings.exclude != admin.exclude:
        return "only what both exclude is left out"
    return None


def _effect_on(settings: Settings, admin: Settings, field: str, server: str) -> str | None:
    own, theirs = settings.for_server(server), admin.for_server(server)
    if field == "sandbox":
        return "only what both grant is granted" if theirs.sandbox not in (None, own.sandbox) else None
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
