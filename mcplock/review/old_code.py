"""Says whether the old code held what the new code holds. It searches no more of it than that takes."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from mcplock.review.abilities import ABILITIES, PROGRAM_MODULES
from mcplock.review.addresses import ADDRESSES
from mcplock.review.files import Package, content_of
from mcplock.review.search import Search, Searched, Spot
from mcplock.review.side_files import is_side

# For more addresses than these, searching a file is faster than looking for each in it.
_MOST_SOUGHT = 40


class Held(NamedTuple):
    """A spot in a file of a package."""

    package: Package
    file: str
    is_code: bool
    spot: Spot

    @property
    def topic(self) -> object:
        """What it has in common with the spots that say the same."""
        kind, value = self.spot.kind, self.spot.value
        if kind in ADDRESSES:
            return kind, value
        if kind in ABILITIES:
            return self.package.name, kind
        if kind == "startup":
            return self.package.name, self.file, self.package.files[self.file].content
        return self.package.name, kind, value

    @property
    def key(self) -> object:
        """What the old code must have for this not to be new."""
        return (self.topic, self.spot.value) if self.spot.value in PROGRAM_MODULES else self.topic


def held_in(package: Package, files: Mapping[str, Searched]) -> list[Held]:
    """Lists the spots. Code comes before text, and what Node.js runs before the TypeScript that it was made from."""
    names = sorted(files, key=lambda name: (not files[name].is_code, name.endswith("ts"), name))
    return [Held(package, name, files[name].is_code, spot) for name in names for spot in files[name].spots]


class OldCode:
    def __init__(self, packages: Sequence[Package], search: Search) -> None:
        self._packages, self._search = packages, search
        self._anywhere: set[object] = set()
        self._in_code: set[object] = set()

    def lacks(self, held: Sequence[Held]) -> list[Held]:
        """Picks what is new. It looks in the same files, then in the same packages, and then in the others."""
        copies: dict[str, list[Package]] = {}
        for package in self._packages:
            copies.setdefault(package.name, []).append(package)
        for (name, file), in_file in groupby(held, lambda each: (each.package.name, each.file)):
            if any(map(self._is_new, in_file)) and not is_side(file):
                for package in copies.get(name, ()):
                    if file in package.files:
                        self._learn_file(package, file)
        names = {each.package.name for each in held if self._is_new(each)}
        whole = [package for package in self._packages if package.name in names]
        for package, files in zip(whole, self._search.code_of(whole), strict=True):
            self._learn(held_in(package, files))
        if sought := {each.spot.value for each in held if each.spot.kind in ADDRESSES and self._is_new(each)}:
            for package in self._packages:
                if package.name not in names:
                    self._learn_addresses(package, sought)
        return [each for each in held if self._is_new(each)]

    def _is_new(self, held: Held) -> bool:
        """What only some note or web page mentioned is new in code."""
        return held.key not in (self._in_code if held.is_code else self._anywhere)

    def _learn_addresses(self, package: Package, sought: set[str]) -> None:
        for name, file in package.files.items():
            if not is_side(name):
                text = content_of(file).text.lower()
                if len(sought) > _MOST_SOUGHT or any(address.lstrip("*") in text for address in sought):
                    self._learn_file(package, name)

    def _learn_file(self, package: Package, name: str) -> None:
        self._learn(held_in(package, {name: self._search.file(name, package.files[name])}))

    def _learn(self, held: Iterable[Held]) -> None:
        for each in held:
            self._anywhere |= {each.key, each.topic}
            if each.is_code:
                self._in_code |= {each.key, each.topic}
