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
        """Raises `MalformedError`. A lookalike that only repeats the real member leaves nothing to disagree on."""
        if respelled := self.respelled(members):
            raise _ambiguous(min(respelled))

    def respelled(self, members: JsonObject) -> dict[str, list[str]]:
        """Each member that is there only in another case, with its keys. Raises `MalformedError` if twins disagree."""
        lookalikes: dict[str, list[str]] = {}
        for key in sorted(members.keys() - self._names):
            if name := self._by_folded.get(folded(key)):
                lookalikes.setdefault(name, []).append(key)
        for name, keys in lookalikes.items():
            if len({canonical(members[key]) for key in (name, *keys) if key in members}) > 1:
                raise _ambiguous(name)
        return {name: keys for name, keys in lookalikes.items() if name not in members}


def in_any_case(members: JsonObject, name: str) -> Json:
    """What a reader that ignores case finds under the name, or None."""
    if name in members:
        return members[name]
    wanted = folded(name)
    return next((value for key, value in members.items() if folded(key) == wanted), None)


def _ambiguous(name: str) -> MalformedError:
    return MalformedError(
        f"sent a member that differs from `{name}` only in case, which some clients read and others do not",
        f"the server must spell it `{name}`",
    )
