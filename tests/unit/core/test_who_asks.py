"""Widening, held to each client's rule as it is written over raw annotations."""

import itertools

import pytest

from mcplock.core.privilege import CLIENTS, privilege_of, widenings, without_prompt_skipping

ABSENT = object()
VALUES = {
    "readOnlyHint": (ABSENT, False, True, "yes"),
    "destructiveHint": (ABSENT, False, True),
    "openWorldHint": (ABSENT, False, True),
}
TOOLS = [
    {
        "annotations": {name: value for name, value in zip(VALUES, values, strict=True) if value is not ABSENT},
        "_meta": {"anthropic/requiresUserInteraction": interaction},
    }
    for values in itertools.product(*VALUES.values())
    for interaction in (False, True)
]


def codex_asks(hints, read_only):
    if hints.get("destructiveHint") is True:
        return True
    return not read_only and (hints.get("destructiveHint", True) or hints.get("openWorldHint", True))


def who_asks(tool):
    hints = tool["annotations"]
    literal, truthy = hints.get("readOnlyHint") is True, bool(hints.get("readOnlyHint"))
    interaction = tool["_meta"]["anthropic/requiresUserInteraction"]
    return [not literal, not truthy, codex_asks(hints, literal), codex_asks(hints, truthy), interaction]


def test_the_model_is_each_clients_rule():
    for tool in TOOLS:
        assert [client.asks(privilege_of(tool)) for client in CLIENTS] == who_asks(tool), tool


def test_a_change_widens_exactly_if_some_client_stops_asking():
    for old, new in itertools.product(TOOLS, repeat=2):
        stops = any(before and not after for before, after in zip(who_asks(old), who_asks(new), strict=True))
        assert bool(widenings(privilege_of(old), privilege_of(new))) == stops, (old, new)


def test_without_its_claims_a_tool_makes_every_client_ask():
    for tool in TOOLS:
        assert all(who_asks(without_prompt_skipping(tool))[:-1]), tool


@pytest.mark.parametrize("name", ["ReadOnlyHint", "readonlyhint", "READONLYH\u0130NT", "read_only_hint"])
def test_another_spelling_of_read_only_is_a_loose_claim(name):
    tool, literal = {"annotations": {name: True}}, {"annotations": {"readOnlyHint": True}}
    assert [rule.id for rule in widenings(privilege_of({}), privilege_of(tool))] == ["read-only"]
    assert [rule.id for rule in widenings(privilege_of(tool), privilege_of(literal))] == ["literal-read-only"]
    assert without_prompt_skipping(tool) == {"annotations": {}}
