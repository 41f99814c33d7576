"""The digests that never change, from a server's bytes to the lock."""

import json

import pytest
from support.world import REPOSITORY

VECTORS = json.loads((REPOSITORY / "tests/fixtures/vectors.json").read_text())


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["case"])
def test_vector_through_a_real_server(world, vector):
    world.server(raw={"tools/list": f'{{"tools":{vector["toolsJson"]}}}'})
    world.pin()
    entry = world.pinned["notes"]
    assert entry["surface"] == vector["surface"]
    pinned = {name: (table["digest"], table["fields"]) for name, table in entry.get("tools", {}).items()}
    assert pinned == {item["name"]: (item["digest"], item["fields"]) for item in vector["tools"]}
    world.run("verify", "--strict", expect=0)
