"""What differs between two trees."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Literal, NamedTuple

from mcplock.core.jsontext import JsonObject
from mcplock.core.packages import order
from mcplock.core.release import LockedPackage, Release, Tree


class PackageChange(NamedTuple):
    """A tree may hold several versions of one package. These are the ones that only one side has."""

    name: str
    old: tuple[str, ...]
    new: tuple[str, ...]


class Origin(NamedTuple):
    """What a registry says of how one version was published."""

    publisher: str | None
    has_provenance: bool


class ReleaseChange(NamedTuple):
    old: Release | None
    new: Release | None
    # Of dependencies.
    added: tuple[PackageChange, ...] = ()
    removed: tuple[PackageChange, ...] = ()
    moved: tuple[PackageChange, ...] = ()
    # `name version` of each whose version stays, and that now admits other bytes.
    rehashed: tuple[str, ...] = ()
    # The packages whose install script is new to the tree, or comes in another version or other bytes.
    new_scripts: tuple[str, ...] = ()
    # By name, the versions of a moved package that both trees hold.
    kept: Mapping[str, tuple[str, ...]] = {}

    @property
    def dependency_count(self) -> int:
        return len(self.added) + len(self.removed) + len(self.moved)

    @property
    def is_unexplained(self) -> bool:
        """The native files differ in something else, such as which package is found under which name."""
        old, new = self.old, self.new
        if old is None or new is None or old.label != new.label or old.tree == new.tree:
            return False
        return not (self.dependency_count or self.rehashed)

    def as_json(self) -> JsonObject:
        lists = {"added": self.added, "removed": self.removed, "moved": self.moved}
        return {
            "old": self.old and self.old.as_json(),
            "new": self.new and self.new.as_json(),
            **{kind: [change._asdict() for change in changes] for kind, changes in lists.items()},
            "otherBytes": self.rehashed,
            "newScripts": self.new_scripts,
        }


def release_change(old: Tree | None, new: Tree | None) -> ReleaseChange:
    """Compare two trees. Either may be missing, and giving up a release lists no packages."""
    old_release, old_packages = (old.release, old.packages) if old else (None, frozenset())
    if new is None:
        return ReleaseChange(old_release, None)
    before, after = _versions(old), _versions(new)
    known, hashed = _hashes(old_packages), _hashes(new.packages)
    # One that was only bundled before is a new download, even under the same version.
    new_downloads = hashed.keys() - known.keys()
    added, removed, moved = [], [], []
    for name in sorted({*before, *after}):
        was = {version for version in before.get(name, ()) if f"{name} {version}" not in new_downloads}
        now = after.get(name, set())
        if was == now:
            continue
        change = PackageChange(name, _in_order(old, was - now), _in_order(new, now - was))
        if not was:
            added.append(change)
        elif not now:
            removed.append(change)
        else:
            moved.append(change)
    rehashed = sorted(key for key, hashes in hashed.items() if not hashes <= known.get(key, hashes))
    scripts = sorted({each.name for each in new.packages - old_packages if each.has_script})
    kept = {name: _in_order(new, after[name] - set(come)) for name, _, come in moved}
    return ReleaseChange(
        old_release, new.release, tuple(added), tuple(removed), tuple(moved), tuple(rehashed), tuple(scripts), kept
    )


def origin_changes(old: Origin | None, new: Origin | None) -> Iterator[tuple[Literal["publisher", "provenance"], str]]:
    """Say what is worth a look in how a version was published. Where the registry says nothing, nothing is known."""
    if old is None or new is None:
        return
    if old.publisher and new.publisher and old.publisher != new.publisher:
        yield "publisher", f"{old.publisher} -> {new.publisher}"
    if old.has_provenance and not new.has_provenance:
        yield "provenance", "the old version had it"


def replaced_packages(old: Tree, new: Tree) -> list[str]:
    """List `name version` of each that lost one file and gained another. A Python version may honestly gain wheels."""
    before, after = _hashes(old.packages), _hashes(new.packages)
    return sorted(key for key in before.keys() & after.keys() if before[key] - after[key] and after[key] - before[key])


def lowered_packages(old: Tree, new: Tree) -> list[tuple[str, str]]:
    """List the name and version of each that has left the tree, while an earlier version of it is there."""
    versions: dict[str, set[str]] = {}
    for each in new.packages:
        versions.setdefault(each.name, set()).add(each.version)
    still_there = (each for each in old.packages if each.hashes and each.name in versions)
    gone = (each for each in still_there if each.version not in versions[each.name])
    key = partial(order, new.release.ecosystem)
    return sorted(each[:2] for each in gone if min(map(key, versions[each.name])) < key(each.version))


def _in_order(tree: Tree | None, versions: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(sorted(versions), key=partial(order, tree.release.ecosystem))) if tree else ()


def _versions(tree: Tree | None) -> dict[str, set[str]]:
    versions: dict[str, set[str]] = {}
    for package in tree.packages if tree else ():
        if tree and (package.name, package.version) != (tree.release.name, tree.release.version):
            versions.setdefault(package.name, set()).add(package.version)
    return versions


def _hashes(packages: Iterable[LockedPackage]) -> dict[str, frozenset[str]]:
    hashes: dict[str, frozenset[str]] = {}
    for package in (each for each in packages if each.hashes):
        key = f"{package.name} {package.version}"
        hashes[key] = hashes.get(key, frozenset()) | package.hashes
    return hashes
