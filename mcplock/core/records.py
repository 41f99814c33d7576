"""`NamedTuple` and `dataclass` for the modules that the guard loads, at a fraction of their cost at start-up.

The standard ones compile every method of every class as it is defined, and `dataclasses` loads `inspect`, which would
be a quarter of the guard's start. These classes share their methods, and nothing is compiled.
Type checkers see the standard names, and the functions of `dataclasses` work on these classes too.

An instance takes a little longer to make, so what every guarded call makes is a `typing.NamedTuple` or a plain class.
"""

from collections import _tuplegetter  # type: ignore[attr-defined]
from collections.abc import Callable, Iterable
from functools import cache, partial
from operator import attrgetter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

__all__ = ["NamedTuple", "dataclass", "field", "fields", "replace"]

_MISSING = object()
_new_tuple = tuple.__new__


def _bind(cls: Any, values: tuple[Any, ...], keywords: dict[str, Any], defaults: dict[str, Any]) -> tuple[Any, ...]:
    """Gives a value for each field, in order, from a constructor's arguments."""
    names = cls.__match_args__
    try:
        rest = [keywords.pop(name) if name in keywords else defaults[name] for name in names[len(values) :]]
    except KeyError as missing:
        raise TypeError(f"{cls.__name__} needs a value for {missing}") from None
    if keywords or len(values) > len(names):
        raise TypeError(f"{cls.__name__} takes one value for each of {names}, and no other")
    return (*values, *rest)


class _Tuple(tuple[Any, ...]):
    __slots__ = ()
    _fields: tuple[str, ...]
    _field_defaults: dict[str, Any]

    def __new__(cls, /, *values: Any, **keywords: Any) -> Any:
        if keywords or len(values) != len(cls._fields):
            values = _bind(cls, values, keywords, cls._field_defaults)
        return _new_tuple(cls, values)

    @classmethod
    def _make(cls, values: Iterable[Any]) -> Any:
        return cls(*values)

    def _replace(self, /, **changes: Any) -> Any:
        changed = _new_tuple(type(self), map(changes.pop, self._fields, self))
        if changes:
            raise TypeError(f"{type(self).__name__} has no field {', '.join(changes)}")
        return changed

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
        return f"{type(self).__name__}({shown})"


class _NamedTupleType(type):
    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        # Of plain `type`, since `isinstance` is slower with any other.
        made: Any = type(name, (_Tuple,), {**namespace, "__slots__": ()})
        made._fields = made.__match_args__ = tuple(made.__annotations__)  # type: ignore[misc]
        made._field_defaults = {each: namespace[each] for each in made._fields if each in namespace}
        for index, each in enumerate(made._fields):
            setattr(made, each, _tuplegetter(index, None))
        return made


class _Field(SimpleNamespace):
    """Has the keywords that `field` was given, and these in place of the rest."""

    default = default_factory = _MISSING
    compare = True
    hash = None


class _FromStandard:
    """A seldom needed class attribute, which is taken from the standard dataclass with the same fields."""

    def __init__(self, cls: type, name: str) -> None:
        self._cls, self._name = cls, name

    def __get__(self, instance: object, owner: type) -> object:
        found = getattr(_standard_twin(self._cls), self._name)
        return found.__get__(instance, owner) if callable(found) else found


def _dataclass(
    cls: Any = None, /, *, eq: bool = True, repr: bool = True, frozen: bool = False, slots: bool = False
) -> Any:
    if cls is None:
        return partial(_dataclass, eq=eq, repr=repr, frozen=frozen, slots=slots)
    if hasattr(cls, "__post_init__"):
        raise TypeError(f"{cls.__name__} has a __post_init__, so it needs the standard dataclass")
    declared = _collect_fields(cls)
    if slots:
        kept = {name: value for name, value in vars(cls).items() if name not in (*declared, "__dict__", "__weakref__")}
        cls = type(cls.__name__, cls.__bases__, {**kept, "__slots__": tuple(declared), "__reduce__": _reduce})
    cls._record_fields, cls.__match_args__ = declared, tuple(declared)  # type: ignore[misc]
    cls._record_options = {"eq": eq, "repr": repr, "frozen": frozen}
    cls.__init__ = _initializer(cls)
    for name in ("__dataclass_fields__", "__dataclass_params__"):
        setattr(cls, name, _FromStandard(cls, name))
    if repr and "__repr__" not in vars(cls):
        cls.__repr__ = _FromStandard(cls, "__repr__")
    if frozen:
        cls.__setattr__ = cls.__delattr__ = _refuse_change
    if eq:
        _compare_by_fields(cls, frozen=frozen)
    return cls


def _collect_fields(cls: Any) -> dict[str, _Field]:
    """Gathers the inherited fields and the class's own, and leaves plain defaults on the class."""
    declared: dict[str, _Field] = {}
    for base in reversed(cls.__mro__):
        declared |= getattr(base, "_record_fields", {})
    for name, kind in cls.__annotations__.items():
        value = getattr(cls, name, _MISSING)
        each = declared[name] = value if isinstance(value, _Field) else _Field(default=value)
        each.name, each.type = name, kind
        if each.default is not _MISSING:
            setattr(cls, name, each.default)
        elif name in vars(cls):
            delattr(cls, name)
    return declared


def _initializer(cls: Any) -> Callable[..., None]:
    declared, names, put = cls._record_fields.values(), cls.__match_args__, object.__setattr__
    defaults = {each.name: each.default for each in declared if each.default is not _MISSING}
    factories = {each.name: each.default_factory for each in declared if each.default_factory is not _MISSING}

    def __init__(self: object, /, *values: Any, **keywords: Any) -> None:
        fresh = defaults | {name: make() for name, make in factories.items()} if factories else defaults
        for name, value in zip(names, _bind(cls, values, keywords, fresh), strict=True):
            put(self, name, value)

    return __init__


def _compare_by_fields(cls: Any, *, frozen: bool) -> None:
    compared = [each for each in cls._record_fields.values() if each.compare]
    # With `__class__`, there is a tuple even if there is one field.
    values = attrgetter("__class__", *(each.name for each in compared))
    hashed = attrgetter("__class__", *(each.name for each in compared if each.hash is not False))

    def equals(self: object, other: object) -> Any:
        return values(self) == values(other) if type(other) is type(self) else NotImplemented

    if vars(cls).get("__hash__") is None:
        cls.__hash__ = (lambda self: hash(hashed(self))) if frozen else None
    if "__eq__" not in vars(cls):
        cls.__eq__ = equals


def _refuse_change(self: object, name: str, value: object = None) -> None:
    from dataclasses import FrozenInstanceError

    raise FrozenInstanceError(f"cannot change the field {name!r}")


def _reduce(self: Any) -> tuple[type, tuple[Any, ...]]:
    return type(self), attrgetter("__class__", *self._record_fields)(self)[1:]


@cache
def _standard_twin(cls: Any) -> type:
    """Makes the standard dataclass that has the same fields."""
    import dataclasses

    members = []
    for name, each in cls._record_fields.items():
        given = {
            key: value for key, value in vars(each).items() if key not in ("name", "type") and value is not _MISSING
        }
        members.append((name, each.type, dataclasses.field(**given)))
    return dataclasses.make_dataclass(cls.__name__, members, **cls._record_options)


def _fields(cls: Any) -> tuple[Any, ...]:
    return tuple((vars(cls).get("_record_fields") or cls.__dataclass_fields__).values())


def _replace(record: Any, /, **changes: Any) -> Any:
    values = {each.name: getattr(record, each.name) for each in _fields(type(record))}
    return type(record)(**values | changes)


if TYPE_CHECKING:
    from dataclasses import dataclass, field, fields, replace
    from typing import NamedTuple
else:
    NamedTuple = type.__new__(_NamedTupleType, "NamedTuple", (), {})
    dataclass, field, fields, replace = _dataclass, _Field, _fields, _replace
