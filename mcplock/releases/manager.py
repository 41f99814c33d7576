"""What each package manager does for one launch."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from mcplock.core.launch import Target
from mcplock.core.policy import Policy
from mcplock.core.release import Tree

if TYPE_CHECKING:
    from datetime import datetime

    from mcplock.core.release_changes import Origin
    from mcplock.releases.data.places import Launcher


class Resolution(NamedTuple):
    # Later releases are passed over, except a version that the launch names exactly and what that cannot do without.
    before: "datetime | None" = None
    # The packages whose code may run. Only a Python source distribution needs that in order to be resolved.
    scripts: frozenset[str] = frozenset()
    # The tree to move away from as little as the launch allows. None asks for the newest of everything.
    keep: Tree | None = None
    # Whether a package whose age the registry does not give may be taken. The tree is then `undated`.
    takes_undated: bool = False
    # Those of `scripts` that count even if this platform needs no build of them, since another may.
    foreseen: frozenset[str] = frozenset()
    # Whether to take what the launcher would start now, where it has a copy that is not the newest.
    as_launched: bool = False
    # The date that a person gave. Unlike an age it applies to commits, whose dates are their author's word.
    as_of: "datetime | None" = None
    # The versions that its `deny` covers give way to others.
    policy: Policy = Policy()


class Manager(Protocol):
    """Made for one target, without I/O. A method that fails raises `ReleaseError`."""

    # As a release has it. If only a repository can tell the name, something that stands for the repository.
    package: str
    # What the launch asks for, as its launcher tells one copy from another.
    request: str

    def admits(self, tree: Tree) -> bool:
        """Whether the tree is of this package and has all that the launch names, in versions that it allows. No I/O."""

    def resolve(self, resolution: Resolution) -> Tree:
        """Chooses a tree, whose release allows no scripts yet.

        Raises `NotLockableError` if the launcher would not use a registry, and `NoWayRoundError` if a denied
        package in it cannot give way.
        """

    def newest_version(self, resolution: Resolution) -> str:
        """Of the server's package. No code runs for this, even where resolving would need a build."""
        return self.resolve(resolution).release.version

    def published(self, name: str, version: str) -> "datetime | None":
        """When that version of a package appeared, if the registry says and still has it."""
        return None

    def origins(self, versions: Mapping[str, Collection[str]]) -> "Mapping[tuple[str, str], Origin]":
        """Who published these versions of each package, by name and version, as far as the registry says."""
        return {}

    def runtime(self, tree: Tree) -> str:
        """Installs are shared where this and the platform are equal. Every start asks, so it must be quick."""

    def install(self, tree: Tree, folder: Path) -> None:
        """Fill the empty folder with exactly the tree, and run only the scripts that its release allows."""

    def is_usable(self, tree: Tree, folder: Path) -> bool:
        """Whether a finished install is still there. It looks at no more than a few files."""

    def launcher(self) -> "Launcher | None":
        """None where the server has no folder of code that an install replaces."""
        return None

    def seclude(self, folder: Path) -> None:
        """Keep the runtime from finding packages outside the install. Every start asks. Raises `OSError`."""
        return

    def logins(self) -> frozenset[str]:
        """The variables that the package manager's settings files refer to."""
        return frozenset()

    def locked_target(self, tree: Tree, folder: Path) -> Target:
        """Starts the install with the arguments, environment and working folder that the launcher would give it."""
