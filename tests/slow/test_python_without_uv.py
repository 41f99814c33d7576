"""The real pip, against an index on loopback. Each run of it takes seconds."""

import pytest
from support.python_machine import refusal

pytestmark = pytest.mark.registry


def test_pip_installs_where_there_is_no_uv(machine, index):
    index.publish("part", "1.0", sdist=True)
    command = "uvx --with part srv"
    tree = machine.resolve(command, scripts=["part"])
    assert index.was_built("part")
    machine.lose_uv()
    machine.env |= {"PIP_INDEX_URL": f"{index.url}nothing/", "PIP_NO_BINARY": ":all:", "PIP_TARGET": "elsewhere"}
    assert "uv is needed" in refusal(machine.resolve).message
    assert refusal(machine.install, tree, command).packages == {"part"} and not index.was_built("part")
    assert machine.start(tree.allowing(frozenset({"part"})), command)["dependencies"] == {"dep": "1.0"}


@pytest.mark.parametrize("cause", ["other bytes", "refused the login", "cannot be reached"])
def test_pip_names_the_cause(machine, index, cause):
    tree = machine.resolve()
    machine.lose_uv()
    index.tamper("dep", "1.0")
    index.login = "me:SECRET" if "login" in cause else None
    if "reached" in cause:
        index.stop()
    assert cause in refusal(machine.install, tree).message
