"""Names with `*` in them, as settings give them."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def fits(name: str, pattern: str) -> bool:
    """Whether a name fits a pattern. Only `*` is special, since a name may hold any other character."""
    if "*" not in pattern:  # Most have none, and `fnmatch` would compile each.
        return name == pattern
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))


class PatternIndex:
    """Finds the few of many patterns that a name may fit, in a time that does not grow with their number."""

    def __init__(self, numbered: Iterable[tuple[int, str]]) -> None:
        self._plain: dict[str, list[int]] = {}
        # A name that fits a pattern holds each piece between its stars. The longest tells the most.
        self._by_piece: dict[str, list[int]] = {}
        for number, pattern in numbered:
            table = self._by_piece if "*" in pattern else self._plain
            table.setdefault(max(pattern.split("*"), key=len), []).append(number)
        self._lengths = set(map(len, self._by_piece))

    def candidates(self, name: str) -> set[int]:
        """Return the numbers of all the patterns that the name fits, and perhaps of others."""
        found = set(self._plain.get(name, ()))
        for length in self._lengths:
            for start in range(len(name) - length + 1):
                found.update(self._by_piece.get(name[start : start + length], ()))
        return found
