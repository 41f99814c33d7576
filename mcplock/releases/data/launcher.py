"""What each launcher says of the copies that it makes of a server, in which that may have kept data."""

from pathlib import Path
from typing import NamedTuple, Protocol

from mcplock.core.release import Tree
from mcplock.releases.manifest import Manifest


class Written(NamedTuple):
    """By a server, in a folder that has no manifest."""

    added: list[str]
    # Files that a package brought, and links.
    changed: list[str]
    # Another value means that the launcher has made the folder anew.
    birth: str
    # All of the folder's files.
    names: list[str]
    # Added files that are not data.
    code: list[str]


class Launcher(Protocol):
    # Where an install has what is at the top of a launcher's copy.
    inside: str

    def copies(self) -> list[Path]:
        """Lists those that exist of this launch, the newest first. No program is run."""

    def watched(self) -> list[Path]:
        """Paths of which one changes when the launcher makes a copy."""

    def is_in(self, folder: Path) -> bool:
        """Whether the folder holds the server's package."""

    def written_in(self, folder: Path, manifest: Manifest) -> Written:
        """Finds what a server wrote there. `manifest` is of an install of the package, perhaps in another version."""

    def next_copy(self, tree: Tree) -> Path | None:
        """Has the launcher make the copy that it would start now, without starting it. None if it keeps none."""
