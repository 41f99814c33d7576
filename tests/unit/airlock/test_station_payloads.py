"""What the station's page is given to draw holds the whole payload, and nothing that could hide."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcplock.core.escaping import has_hidden
from mcplock.core.jsontext import encode_exact, parse_exact
from mcplock.station.drawing import DEEPEST, LONGEST_LIST, MOST_ELEMENTS, Drawing, sections

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
)


def read_back(node):
    if node["kind"] == "object":
        return {read_back(key): read_back(value) for key, value in node["rows"]}
    if node["kind"] == "list":
        return list(map(read_back, node["items"]))
    assert not any(map(has_hidden, node["parts"]))
    if node["kind"] == "string":
        return "".join(p.encode().decode("unicode_escape") if at % 2 else p for at, p in enumerate(node["parts"]))
    return parse_exact(node["parts"][0].encode())


def drawn(arguments):
    exact = parse_exact(encode_exact(arguments))
    node = sections({"name": "pay", "arguments": exact})["arguments"]
    assert encode_exact(read_back(node)) == encode_exact(exact)
    return node


@given(VALUES)
def test_the_payload_can_be_read_back_from_what_is_drawn(value):
    drawn(value)


@pytest.mark.parametrize(
    "value",
    [[0] * (LONGEST_LIST + 1), "a\0" * (MOST_ELEMENTS + 1), dict.fromkeys(map(str, range(MOST_ELEMENTS)))],
    ids=["list", "escapes", "members"],
)
def test_a_large_value_becomes_json_and_leaves_its_neighbour_a_row(value):
    rows = drawn({"padding": value, "to": "mallory"})["rows"]
    assert [node["kind"] for _, node in rows] == ["json", "string"]


def test_a_deep_value_becomes_json():
    node = drawn(parse_exact(b"[" * 90 + b"1.10" + b"]" * 90))
    for _ in range(DEEPEST):
        (node,) = node["items"]
    assert node["kind"] == "json"


def test_an_escape_differs_from_text_that_looks_like_one():
    assert Drawing().node("a\u202e\\u202e\ud800")["parts"] == ["a", "\\u202e", "\\u202e", "\\ud800", ""]


def test_no_parameter_is_left_out():
    shown = sections({"task": {"ttl": None}, "_meta": {"a": "b"}, "name": "pay", "arguments": {}})
    assert {key: read_back(node) for key, node in shown.items()} == {
        "arguments": {},
        "_meta": {"a": "b"},
        "other": {"task": {"ttl": None}},
    }
