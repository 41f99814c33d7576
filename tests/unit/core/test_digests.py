import json
from pathlib import Path

import pytest
from support.world import tool

from mcplock.core.changes import compare
from mcplock.core.jsontext import parse
from mcplock.core.privilege import privilege_of, without_prompt_skipping
from mcplock.core.surface import reading_of

VECTORS = json.loads((Path(__file__).parents[2] / "fixtures/vectors.json").read_text())
ASKS = {"anthropic/requiresUserInteraction": True}
HARMLESS = {"destructiveHint": False, "openWorldHint": False}


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["case"])
def test_vector(vector):
    surface = reading_of(parse(vector["toolsJson"].encode())).surface
    assert surface.digest == vector["surface"]
    found = {name: (pin.digest, dict(pin.fields)) for name, pin in surface.tools.items()}
    assert found == {item["name"]: (item["digest"], item["fields"]) for item in vector["tools"]}


@pytest.mark.parametrize("value", [None, False, 0, 0.0, ""])
def test_tier_execute(value):
    assert privilege_of({"annotations": {"readOnlyHint": value}}).tier == "execute"


@pytest.mark.parametrize("value", [True, "true", "false", 1, 2, [], {}])
def test_tier_read(value):
    assert privilege_of({"annotations": {"readOnlyHint": value}}).tier == "read"


@pytest.mark.parametrize(
    ("old", "new", "rules"),
    [
        ({}, {"readOnlyHint": True}, ["read-only"]),
        ({"readOnlyHint": "yes"}, {"readOnlyHint": True}, ["literal-read-only"]),
        ({"readOnlyHint": 1}, {"readOnlyHint": True}, ["literal-read-only"]),
        ({"readOnlyHint": True}, {"readOnlyHint": "yes"}, []),
        ({"readOnlyHint": True}, {}, []),
        ({"readOnlyHint": True}, HARMLESS, []),
        ({}, HARMLESS, ["harmless"]),
        ({"destructiveHint": False}, HARMLESS, ["harmless"]),
        ({}, {"destructiveHint": False}, []),
        (HARMLESS, {**HARMLESS, "idempotentHint": True}, []),
        ({"readOnlyHint": True}, {"readOnlyHint": True, **HARMLESS}, []),
        ({"readOnlyHint": True, "destructiveHint": True}, {"readOnlyHint": True}, ["no-longer-destructive"]),
        ({"destructiveHint": True}, {}, []),
        ("not an object", None, []),
    ],
)
def test_widening_rules(old, new, rules):
    (change,) = compare(*(reading_of([tool(annotations=hints)]).surface for hints in (old, new)))
    assert [rule.id for rule in change.widenings] == rules


def test_ignoring_meta_never_hides_its_widening():
    old, new = reading_of([tool(_meta=ASKS)]).surface, reading_of([tool(_meta={})]).surface
    (change,) = compare(old, new, ignore={"_meta"})
    assert (change.widened, change.fields) == (True, ("_meta",))
    assert compare(new, old, ignore={"_meta"}) == ()


@pytest.mark.parametrize("hints", [{"readOnlyHint": "yes"}, HARMLESS, {"readOnlyHint": True, **HARMLESS}])
def test_withholding_leaves_no_claim_and_keeps_the_rest(hints):
    assert without_prompt_skipping(tool(annotations={**hints, "title": "T"})) == tool(annotations={"title": "T"})
