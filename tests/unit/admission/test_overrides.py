"""Entries and lists that switch a server on or off from another file."""

import pytest

from mcplock.config.clients.gemini import is_listed_off
from mcplock.config.clients.tables import loosened_against, loosening_keys


@pytest.mark.parametrize(
    ("table", "loosens"),
    [
        ({"enabled": True}, False),
        ({"default_tools_approval_mode": "approve"}, True),
        ({"default_tools_approval_mode": "auto"}, True),
        ({"tools": {"a": {"approval_mode": "prompt"}, "b": {"approval_mode": "writes"}}}, True),
        ({"disabled_tools": []}, True),
        ({"scopes": ["admin"]}, True),
        ({"a_later_key": 1}, True),
        ({"enabled": False, "default_tools_approval_mode": "approve"}, False),
        ({"default_tools_approval_mode": "prompt"}, False),
        ({"tools": {"a": {"approval_mode": "prompt"}}}, False),
        ({"enabled_tools": ["a"]}, False),
        ({"disabled_tools": ["a"]}, False),
        ({"startup_timeout_sec": 30, "timeout": 5}, False),
    ],
)
def test_what_loosens(table, loosens):
    assert loosening_keys(table) == (tuple(table) if loosens else ())


@pytest.mark.parametrize(
    ("key", "own", "users", "widens"),
    [
        ("enabled_tools", ["a"], ["a", "b"], False),
        ("enabled_tools", ["a", "c"], ["a", "b"], True),
        ("disabled_tools", ["a", "b"], ["a"], False),
        ("disabled_tools", ["b"], ["a"], True),
    ],
)
def test_a_list_replaces_the_users(key, own, users, widens):
    assert loosened_against({key: own}, [{key: users}]) == (key,) * widens
    assert loosened_against({key: own}, [{"command": "x"}]) == ()


@pytest.mark.parametrize(
    ("sections", "off"),
    [
        ([{}, {"excluded": ["s"]}], True),
        ([{"excluded": "s"}], False),
        ([{"allowed": ["a"]}, {}], True),
        ([{"allowed": ["a"]}, {"allowed": ["a", "s"]}], True),
        ([{"allowed": ["a"]}, {"allowed": ["s"]}], False),
        ([{"allowed": []}], False),
        ([{"allowed": ["$NAME"]}], False),
    ],
)
def test_geminis_lists_together(sections, off):
    assert is_listed_off("s", sections) == off
