import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcplock.core.lock import ServerPin, Variant
from mcplock.core.merging import merged, sides_of
from mcplock.core.release import Release
from mcplock.core.surface import Surface


def pin(text="old", launch="launch", version=None):
    release = version and Release("npm:srv", version, f"tree of {version}")
    return ServerPin((Variant(Surface({}, instructions=text), frozenset([launch])),), release)


OLD, NEW = pin(version="1.0.0"), pin("new", version="1.0.0")


@pytest.mark.parametrize(
    ("base", "one", "other", "result"),
    [
        ({}, {"a": OLD}, {"b": pin(launch="b")}, {"a": OLD, "b": pin(launch="b")}),
        ({"a": OLD}, {"a": NEW}, {"a": OLD}, {"a": NEW}),
        ({"a": OLD}, {"a": NEW}, {"a": NEW}, {"a": NEW}),
        ({"a": OLD}, {}, {"a": OLD}, {}),
        ({"a": OLD}, {}, {}, {}),
        ({"a": OLD}, {}, {"a": NEW}, {"a": NEW}),
        ({"a": OLD}, {"b": OLD}, {"a": NEW}, {"b": NEW}),
        ({"a": OLD}, {"a": NEW._replace(signature="s")}, {"a": NEW}, {"a": NEW._replace(signature="s")}),
    ],
)
def test_what_one_side_did_stands(base, one, other, result):
    assert merged(base, one, other, {}) == merged(base, other, one, {}) == (result, {})


def test_what_both_changed_approves_no_launch_and_keeps_each_sides_news():
    upgraded = pin(version="1.1.0")._replace(signature="s")
    for sides in ((NEW, upgraded), (upgraded, NEW)):
        lock, disputed = merged({"a": OLD}, *({"a": each} for each in sides), {})
        entry = lock["a"]
        assert (entry.launches, entry.signature, disputed) == (frozenset(), None, {"a": None})
        assert (entry.release.version, entry.main.surface.instructions) == ("1.1.0", "new")


@pytest.mark.parametrize(("configured", "kept", "lost"), [("x", "1.9.0", "1.10.0"), ("z", "1.10.0", "1.9.0")])
def test_of_two_upgrades_the_configured_one_stays_or_else_the_later(configured, kept, lost):
    sides = {"a": pin(launch="x", version="1.9.0")}, {"a": pin(launch="y", version="1.10.0")}
    lock, disputed = merged({"a": OLD}, *sides, {"a": frozenset([configured])})
    assert (lock["a"].release.version, disputed["a"].version) == (kept, lost)


PINS = st.builds(pin, st.sampled_from("xy"), st.sampled_from("lm"), st.sampled_from([None, "1", "2"]))
LOCKS = st.dictionaries(st.sampled_from("abc"), PINS)


@given(LOCKS, LOCKS, LOCKS)
def test_no_merge_approves_what_neither_side_did(base, ours, theirs):
    lock, disputed = merged(base, ours, theirs, {})
    for server, entry in lock.items():
        assert not entry.launches if server in disputed else entry in (*ours.values(), *theirs.values())


def test_the_sides_of_a_text():
    text = "a\n<<<<<<< HEAD\nb\n||||||| base\n=======\nc\n>>>>>>> other\nd\n"
    assert sides_of(text.replace("\n", "\r\n")) == ("a\nb\nd\n", "a\nc\nd\n", "a\nd\n")
    assert sides_of(text.replace("||||||| base\n", "")).base is None
