"""Members that a reader which ignores case, such as Go's, would take for the ones that we read."""

from mcplock.core.digests import canonical
from mcplock.core.errors import MalformedError
from mcplock.core.jsontext import Json, JsonObject

# Some readers fold these to `i`, which `casefold` does not.
_TURKISH_I = {0x130: "i", 0x131: "i"}


def folded(name: str) -> str:
    return name.lower() if name.isascii() else name.translate(_TURKISH_I).casefold()


class Members:
    """The members that are read from one kind of object."""

    def __init__(self, *names: str) -> None:
        self._names = frozenset(names)
        self._by_folded = {folded(name): name for name in names}

    def check(self, members: JsonObject) -> None:
        """Raise `MalformedError` for a lookalike, unless it only repeats the real member."""
        if respelled := self.respelled(members):
            raise _ambiguous(min(respelled))

    def respelled(self, members: JsonObject) -> dict[str, list[str]]:
        """Map each member that is there only in another case to its keys. Raises `MalformedError` if twins differ."""
        lookalikes: dict[str, list[str]] = {}
        for key in sorted(members.keys() - self._names):
            if name := self._by_folded.get(folded(key)):
                lookalikes.setdefault(name, []).append(key)
        for name, keys in lookalikes.items():
            if len({canonical(members[key]) for key in (name, *keys) if key in members}) > 1:
                raise _ambiguous(name)
        return {name: keys for name, keys in lookalikes.items() if name not in members}


def in_any_case(members: JsonObject, name: str) -> Json:
    """Look a member up as a reader does that ignores case."""
    if name in members:
        return members[name]
    wanted = folded(name)
    return next((value for key, value in members.items() if folded(key) == wanted), None)


def has_lookalike(members: JsonObject, *names: str) -> bool:
    """Whether a member is one of `names`, which are in lower case, in another case."""
    for key in members:  # noqa: SIM110  On every call's path, where a generator costs twice as much.
        if key not in names and folded(key) in names:
            return True
    return False


def without_lookalikes(members: JsonObject, *names: str) -> JsonObject:
    """Drop each member that is one of `names` in another case, such as `Tools` beside the `tools` that we judged."""
    wanted = set(map(folded, names))
    return {key: value for key, value in members.items() if key in names or folded(key) not in wanted}


def _ambiguous(name: str) -> MalformedError:
    return MalformedError(
        f"sent a member that differs from `{name}` only in case, which some clients read and others do not",
        f"the server must spell it `{name}`",
    )
