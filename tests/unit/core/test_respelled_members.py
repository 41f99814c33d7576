"""Members in another case, which a reader such as Go's obeys and others ignore."""

import itertools

import pytest
from support.world import tool

from mcplock.core.changes import compare
from mcplock.core.errors import MalformedError
from mcplock.core.privilege import CLIENTS, HINTS, Privilege, privilege_of, widenings, without_prompt_skipping
from mcplock.core.surface import IDENTITY_MEMBERS, IGNORABLE, NAMED_FIELDS, Surface, reading_of

INTERACTION = {"anthropic/requiresUserInteraction": True}
KNOWN = {name.lower(): name for name in ("annotations", "_meta", "readOnlyHint", "destructiveHint", "openWorldHint")}


def spellings(name, *values):
    return [{}, *({key: value} for key in (name, name.upper()) for value in values)]


HINT_SETS = [
    read_only | destructive | open_world
    for read_only in spellings("readOnlyHint", True, "yes")
    for destructive in spellings("destructiveHint", True, False)
    for open_world in spellings("openWorldHint", False)
]
TOOLS = [
    *({"annotations": hints} for hints in HINT_SETS),
    *({"Annotations": hints} for hints in HINT_SETS if all(key in KNOWN.values() for key in hints)),
    *spellings("_meta", INTERACTION),
]


def as_go_reads(value):
    if not isinstance(value, dict):
        return value
    return {KNOWN.get(key.lower(), key): as_go_reads(each) for key, each in value.items()}


def as_others_read(value):
    if not isinstance(value, dict):
        return value
    return {key: as_others_read(each) for key, each in value.items() if KNOWN.get(key.lower(), key) == key}


def who_asks(listed):
    return [client.asks(privilege_of(read(listed))) for read in (as_go_reads, as_others_read) for client in CLIENTS]


def surface(*tools, prompts=()):
    return reading_of(tools, prompts).surface


def test_a_change_widens_exactly_if_some_client_stops_asking_under_either_reading():
    known = [(each, privilege_of(each), who_asks(each)) for each in TOOLS]
    assert {hint for _, privilege, _ in known for hint in privilege.hints} == HINTS
    for (old, was, asked), (new, now, asks) in itertools.product(known, repeat=2):
        stops = any(before and not after for before, after in zip(asked, asks, strict=True))
        assert bool(widenings(was, now)) == stops, (old, new)


def test_claims_are_taken_off_in_every_spelling():
    harmless = {"destructiveHint": False, "DestructiveHint": False, "openWorldHint": False, "OpenWorldHint": False}
    for each in [*TOOLS, {"annotations": harmless, "Annotations": harmless}]:
        asks = zip(who_asks(without_prompt_skipping(each)), CLIENTS * 2, strict=True)
        assert all(does or client.preapproved for does, client in asks), each


@pytest.mark.parametrize("name", NAMED_FIELDS)
def test_a_member_is_pinned_as_its_field_and_with_its_spelling(name):
    one, other, usual = (
        surface({"name": "t", key: value}) for key, value in ((name.upper(), "a"), (name.upper(), "b"), (name, "a"))
    )
    assert [change.fields for change in compare(one, other, IGNORABLE - {name})] == [(name,)]
    assert [change.fields for change in compare(one, usual)] == [("other",)]
    assert (one.digest != other.digest) == (name in IDENTITY_MEMBERS)


def test_prompts():
    one, other = (surface(prompts=[{"Name": "p", "Description": text}]) for text in "ab")
    assert [(change.name, change.change) for change in compare(one, other)] == [("p", "modified")]
    with pytest.raises(MalformedError, match="only in case"):
        surface(prompts=[{"name": "p", "description": "a", "Description": "b"}])


def test_a_stored_pin_that_does_not_say_respelled_still_matches():
    found = surface(tool("t", annotations={"ReadOnlyHint": True}))
    stored = found.tools["t"]._replace(privilege=Privilege("read", frozenset({"loose-read-only"})))
    assert compare(Surface({"t": stored}), found) == ()
