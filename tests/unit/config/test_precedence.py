from pathlib import Path

import pytest

from mcplock.config.clients.tables import effective
from mcplock.core.launch import Declaration, Launch

HERE = Path("/project")


def declared(client, scope, workspace=HERE, **more):
    return Declaration("a", client, scope, 1, Path("/", scope), workspace, Launch(command=scope), scope=scope, **more)


def winners(*declarations):
    found = effective(declarations, HERE)
    return {each.declaration.scope: each.shadowed_by and each.shadowed_by.scope for each in found}


@pytest.mark.parametrize(
    ("client", "expected"),
    [
        ("cursor", {"user": "project", "project": None}),
        ("claude-code", {"user": "folder", "project": "folder", "folder": None, "agent": None}),
    ],
)
def test_the_higher_scope_wins(client, expected):
    assert winners(*(declared(client, scope) for scope in expected)) == expected


def test_a_section_for_another_folder_is_left_out():
    other = declared("claude-code", "folder", Path("/other"))
    assert winners(other, declared("claude-code", "project")) == {"project": None}


def test_clients_do_not_shadow_each_other():
    assert winners(declared("cursor", "user"), declared("zed", "project")) == {"user": None, "project": None}


@pytest.mark.parametrize(("client", "winner"), [("claude-code", None), ("codex", "project")])
def test_a_project_entry_that_is_off(client, winner):
    assert winners(declared(client, "user"), declared(client, "project", off="disabled"))["user"] == winner


def test_a_header_helper_is_part_of_the_launch():
    digests = {Launch("http", url="http://h", headers_helper=helper).digest for helper in (None, "a", "b")}
    assert len(digests) == 3
