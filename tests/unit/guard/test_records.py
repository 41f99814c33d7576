"""`records` must do what the standard library does, so each test runs on both."""

import copy
import dataclasses
import importlib
import pkgutil
import typing
from functools import cached_property
from types import SimpleNamespace

import pytest

import mcplock
from mcplock.core import records

STANDARD = SimpleNamespace(**vars(dataclasses), NamedTuple=typing.NamedTuple)
both = pytest.mark.parametrize("library", [records, STANDARD], ids=["ours", "standard"])
BAD_ARGUMENTS = [((), {}), ((1, 2, 3, 4, 5), {}), ((1,), {"a": 2}), ((1, 2), {"b": 2}), ((1,), {"unknown": 2})]


def assert_refuses_bad_arguments(cls):
    for values, keywords in BAD_ARGUMENTS:
        with pytest.raises(TypeError):
            cls(*values, **keywords)


@both
def test_a_named_tuple(library):
    class Pair(library.NamedTuple):
        a: int
        b: int = 2

        @property
        def total(self):
            return self.a + self.b

    pair = Pair(1)
    assert pair == Pair(b=2, a=1) == Pair._make([1, 2]) == copy.deepcopy(pair) == (1, 2)
    assert (pair.total, pair._replace(b=5).total, pair._asdict()) == (3, 6, {"a": 1, "b": 2})
    assert (Pair._fields, Pair.__match_args__, Pair._field_defaults) == (("a", "b"), ("a", "b"), {"b": 2})
    assert (repr(pair), type(Pair)) == ("Pair(a=1, b=2)", type)
    assert_refuses_bad_arguments(Pair)
    with pytest.raises((TypeError, ValueError)):
        pair._replace(unknown=1)
    for name in ("a", "unknown"):
        with pytest.raises(AttributeError):
            setattr(pair, name, 0)


@both
@pytest.mark.parametrize("slots", [False, True])
def test_a_frozen_dataclass(library, slots):
    @library.dataclass(frozen=True, slots=slots)
    class Row:
        a: int
        b: int = 2
        secret: dict = library.field(default_factory=dict, repr=False, hash=False)
        note: str = library.field(default="", compare=False)

    row = Row(1)
    assert row == Row(1, note="other") == copy.deepcopy(row)
    assert row not in (Row(2), Row(1, 3), Row(1, secret={"key": 1}), (1, 2, {}, ""))
    assert hash(row) == hash(Row(1, secret={"key": 1})) != hash(Row(2))
    assert row.secret is not Row(1).secret
    assert repr(row).endswith("Row(a=1, b=2, note='')")
    assert library.replace(row, b=3) == dataclasses.replace(row, b=3) == Row(1, 3)
    assert dataclasses.asdict(row) == {"a": 1, "b": 2, "secret": {}, "note": ""}
    assert hasattr(row, "__dict__") is not slots
    assert_refuses_bad_arguments(Row)
    with pytest.raises(dataclasses.FrozenInstanceError):
        row.a = 2


@both
def test_inherited_fields_and_a_copy_that_has_cached_nothing(library):
    @library.dataclass(eq=False)
    class First:
        a: int = library.field(default=1, metadata={"about": "a"})

    @library.dataclass
    class Second:
        b: int = 2

    @library.dataclass(eq=False)
    class Both(Second, First):
        c: int = 3

        @cached_property
        def once(self):
            return object()

    for fields in (library.fields(Both), dataclasses.fields(Both)):
        assert [(each.name, each.type, each.default) for each in fields] == [
            ("a", int, 1),
            ("b", int, 2),
            ("c", int, 3),
        ]
        assert fields[0].metadata["about"] == "a"
    assert (First() == First(), Second() == Second(), Second.__hash__) == (False, True, None)
    one = Both(c=4)
    assert one.once is one.once is not library.replace(one).once


def test_no_class_of_ours_needs_more_than_records_has():
    names = [each.name for each in pkgutil.walk_packages(mcplock.__path__, "mcplock.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith(("__main__", "winapi", "windows"))]
    ours = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
    ours = [each for each in ours if "_record_fields" in vars(each)]
    assert ours
    for cls in ours:
        standard = [(each.name, each.init, each.kw_only) for each in dataclasses.fields(cls)]
        assert standard == [(name, True, False) for name in cls.__match_args__], cls
        for base in cls.__mro__:
            assert "_record_fields" in vars(base) or not dataclasses.is_dataclass(base), cls
