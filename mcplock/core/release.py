"""The code behind a launch: its entry in the lock (`Release`), and all that the native files say of it (`Tree`)."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from mcplock.core.digests import digest
from mcplock.core.errors import SERVER_ID, ServerError
from mcplock.core.jsontext import JsonObject
from mcplock.core.policy import Denial

# The prefix of a release's `package`: the files that are committed for it.
NATIVE_FILES: Mapping[str, tuple[str, ...]] = {
    "npm": ("package.json", "package-lock.json"),
    "pypi": ("requirements.in", "requirements.txt"),
    "oci": (),
    "file": (),
}


# The message and the hint.
NO_DATES = (
    "its registry gives no upload times, so the age of a release cannot be told",
    'set `min-age = "0"` for this server, and give no date to resolve by',
)
WITHDRAWN = (
    "its registry does not have a version that is locked",
    f"check the registry settings; if it was withdrawn, review another with `mcplock diff {SERVER_ID} --upgrade`",
)


class Release(NamedTuple):
    # Such as `npm:@scope/name`. An image has no registry here, and a file no folder.
    package: str
    version: str
    # The digest of the native files. Where there are none, of the image or the file.
    tree: str
    # The packages whose install scripts a person allowed.
    scripts: frozenset[str] = frozenset()

    @property
    def ecosystem(self) -> str:
        return self.package.partition(":")[0]

    @property
    def name(self) -> str:
        return self.package.partition(":")[2]

    @property
    def label(self) -> str:
        return f"{self.package} {self.version}"

    def spelled(self, names: Iterable[str]) -> frozenset[str]:
        """Names of packages as its native files have them."""
        from mcplock.core.packages import normalised  # The guard of a server with no release does without.

        return frozenset(map(normalised, names) if self.ecosystem == "pypi" else names)

    def as_json(self) -> JsonObject:
        return {**self._asdict(), "scripts": sorted(self.scripts), "partial": self.partial}

    @property
    def partial(self) -> bool:
        """Whether only a part of the code is locked, as a file is without what it imports."""
        return self.ecosystem == "file"


class LockedPackage(NamedTuple):
    # As the registry knows it, never an alias. A Python name is normalised.
    name: str
    version: str
    # Empty for one that comes inside another's archive.
    hashes: frozenset[str] = frozenset()
    has_script: bool = False


class Tree(NamedTuple):
    release: Release
    # The text of each native file, with LF line ends.
    files: Mapping[str, str] = {}
    # The server's own package too.
    packages: frozenset[LockedPackage] = frozenset()
    # Just resolved, and the registry did not give the age of all of it.
    undated: bool = False

    @property
    def with_scripts(self) -> frozenset[str]:
        return frozenset(package.name for package in self.packages if package.has_script)

    @property
    def scripts_off(self) -> frozenset[str]:
        return self.with_scripts - self.release.scripts

    def allowing(self, scripts: frozenset[str]) -> "Tree":
        return self._replace(release=self.release._replace(scripts=self.release.spelled(scripts) & self.with_scripts))

    def has_script(self, name: str) -> bool:
        return self.release.spelled([name]) <= self.with_scripts

    def could_build(self, names: Iterable[str]) -> bool:
        """Whether one is a Python package that has a wheel where it was locked. Another platform may have none."""
        with_wheels = {package.name for package in self.packages} - self.with_scripts
        return self.release.ecosystem == "pypi" and bool(self.release.spelled(names) & with_wheels)


class ReleaseUse(NamedTuple):
    """What a command made of one server's release."""

    locked: Tree | None = None
    # What is started, and what `pin` would lock.
    chosen: Tree | None = None
    # Why there is none, although one was asked for.
    why_none: str | None = None
    # By `pin --no-release`.
    dropped: bool = False
    # Why none was chosen, if resolving found no way round `deny`.
    denial: Denial | None = None

    @property
    def moved(self) -> bool:
        return self.chosen is not None and (self.locked is None or self.locked.release != self.chosen.release)


class NotLockableError(Exception):
    """`why` completes "has no release to lock: ". It may name a flag or a program, but never a flag's value."""

    def __init__(self, why: str) -> None:
        super().__init__(why)
        self.why = why


class TreeError(Exception):
    """A native file that cannot be relied on. `cause` follows the file's name."""

    def __init__(self, file: str, cause: str) -> None:
        super().__init__(cause)
        self.file, self.cause = file, cause


class ReleaseError(ServerError):
    """A release could not be resolved, installed or checked. As for any server, `message` follows the server's id."""


class OtherBytesError(ReleaseError):
    """A registry has replaced a version that is locked."""


class BuildNeededError(ReleaseError):
    """Resolving cannot go on without running code of these packages."""

    def __init__(self, message: str, hint: str, packages: frozenset[str]) -> None:
        super().__init__(message, hint)
        self.packages = packages


def single_tree(package: str, version: str, content: str) -> Tree:
    """Make the tree of an image or a file, whose digest is `content`."""
    release = Release(package, version, content)
    return Tree(release, {}, frozenset({LockedPackage(release.name, version, frozenset({content}))}))


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def tree_digest(files: Mapping[str, str]) -> str:
    return digest({name: with_lf(text) for name, text in files.items()})
