"""Names with `*` in them, as settings give them."""

from collections.abc import Iterable


def fits(name: str, pattern: str) -> bool:
    """Only `*` is special, since a name may hold any other character."""
    first, *rest = pattern.split("*")
    if not rest or not name.startswith(first):
        return name == pattern
    at = len(first)
    for part in rest[:-1]:
        if (found := name.find(part, at)) < 0:
            return False
        at = found + len(part)
    return name[at:].endswith(rest[-1])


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
        """The numbers of all the patterns that the name fits, and perhaps of others."""
        found = set(self._plain.get(name, ()))
        for length in self._lengths:
            for start in range(len(name) - length + 1):
                found.update(self._by_piece.get(name[start : start + length], ()))
        return found
