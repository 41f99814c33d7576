"""What is new in the code of one installed tree, against another."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, get_args

from mcplock.core.jsontext import JsonObject
from mcplock.review.addresses import Kind
from mcplock.review.files import Package
from mcplock.review.old_code import Held, OldCode, held_in
from mcplock.review.search import Search


class Move(NamedTuple):
    """A package whose files differ. A side is None where the package is added or removed."""

    old: Package | None
    new: Package | None

    @property
    def name(self) -> str:
        package = self.new or self.old
        assert package
        return package.name

    @property
    def changed(self) -> list[str]:
        old, new = (_contents(each) if each else {} for each in self)
        return sorted(name for name in {*old, *new} if old.get(name) != new.get(name))


class Finding(NamedTuple):
    kind: Kind
    value: str
    package: str
    version: str
    file: str | None = None
    line: int | None = None
    excerpt: str = ""
    # How many more of the package's files have it.
    repeats: int = 0

    def as_json(self) -> JsonObject:
        return self._asdict()


class Unsearched(NamedTuple):
    package: str
    file: str
    why: str


class Comparison(NamedTuple):
    # The server's own package is the first of each of these.
    moves: Sequence[Move] = ()
    findings: Sequence[Finding] = ()
    unsearched: Sequence[Unsearched] = ()
    # The names of the files of the server's own package that count as code.
    own_code: frozenset[str] = frozenset()


class Code(NamedTuple):
    """What a review has to say of an upgrade's code."""

    # The name of the server's package.
    own: str
    comparison: Comparison
    why_not: str | None = None
    # Why the registry did not say who published the packages, if it failed.
    why_no_origins: str | None = None


def moves_between(old: Sequence[Package], new: Sequence[Package], own: str) -> list[Move]:
    """Pairs each copy that only one tree has with its nearest like in the other. No file is read."""
    before, after = _by_name(old), _by_name(new)
    moves = []
    for name in sorted({*before, *after}, key=lambda name: (name != own, name)):
        was, now = before.get(name, []), after.get(name, [])
        gone = [each for each in was if _contents(each) not in map(_contents, now)]
        come = [each for each in now if _contents(each) not in map(_contents, was)]
        pairs = [Move(_nearest(each, gone or was), each) for each in come]
        moves += [*pairs, *(Move(each, None) for each in gone if each not in (pair.old for pair in pairs))]
    return moves


def compare(moves: Sequence[Move], own: str) -> Comparison:
    """Searches the packages that moved."""
    search = Search()
    olds, news = [move.old for move in moves if move.old], [move.new for move in moves if move.new]
    code = list(zip(news, search.code_of(news), strict=True))
    held = OldCode(olds, search).lacks([each for package, files in code for each in held_in(package, files)])
    had = {(package.name, name, file.content) for package in olds for name, file in package.files.items()}
    unsearched = (
        Unsearched(package.name, name, searched.why_not)
        for package, files in code
        for name, searched in sorted(files.items())
        if searched.why_not and (package.name, name, package.files[name].content) not in had
    )
    own_files = search.code_of([package for package in olds if package.name == own])
    own_files += [files for package, files in code if package.name == own]
    own_code = frozenset(name for files in own_files for name in files)
    return Comparison(moves, in_order(_findings(held), own), list(dict.fromkeys(unsearched)), own_code)


def in_order(findings: Iterable[Finding], own: str) -> list[Finding]:
    return sorted(findings, key=lambda each: (each.package != own, each.package, get_args(Kind).index(each.kind)))


def _findings(held: Iterable[Held]) -> Iterator[Finding]:
    """Says each thing once for a package, however many of its files and copies have it."""
    places: dict[object, dict[str, Held]] = {}
    for each in held:
        places.setdefault((each.package.name, each.topic), {}).setdefault(each.file, each)
    for (package, file, _, spot), *others in map(dict.values, places.values()):
        yield Finding(spot.kind, spot.value, package.name, package.version, file, spot.line, spot.excerpt, len(others))


def _by_name(packages: Iterable[Package]) -> dict[str, list[Package]]:
    distinct = {(each.name, frozenset(_contents(each).items())): each for each in packages}
    grouped: dict[str, list[Package]] = {}
    for package in distinct.values():
        grouped.setdefault(package.name, []).append(package)
    return grouped


def _contents(package: Package) -> dict[str, str]:
    return {name: file.content for name, file in package.files.items()}


def _nearest(package: Package, others: Sequence[Package]) -> Package | None:
    def likeness(other: Package) -> tuple[bool, int]:
        same_major = other.version.partition(".")[0] == package.version.partition(".")[0]
        return same_major, len(_contents(other).items() & _contents(package).items())

    return max(others, key=likeness, default=None)
