"""Locks the image of `docker run` or `podman run` by its digest, with the user's own engine."""

from pathlib import Path
from typing import TYPE_CHECKING

from mcplock.core.errors import ServerError
from mcplock.core.launch import Target
from mcplock.core.launchers import PackageLaunch
from mcplock.core.release import Tree, single_tree
from mcplock.releases import running
from mcplock.releases.manager import Manager, Resolution
from mcplock.releases.oci.images import by_digest, container_of
from mcplock.releases.variables import manager_environment

if TYPE_CHECKING:
    from mcplock.releases.oci.engine import Engine


class ContainerManager(Manager):
    """It knows no dates, since an image's own is whatever its builder wrote."""

    def __init__(self, launch: PackageLaunch, target: Target, root: Path) -> None:
        self._launch, self._target, self._root = launch, target, root
        self._container = container_of(launch, target.argv)
        self._image = self._container.image
        self.package = self.request = self._image.package

    def admits(self, tree: Tree) -> bool:
        return self._image.admits(tree.release)

    def resolve(self, resolution: Resolution) -> Tree:
        """A tag has no earlier release to fall back to, so `before` has no effect."""
        if resolution.keep and self.admits(resolution.keep):
            return resolution.keep
        return single_tree(self.package, self._image.version, self._image.digest or self._engine().newest())

    def runtime(self, tree: Tree) -> str:
        return self._launch.launcher.program

    def install(self, tree: Tree, folder: Path) -> None:
        """The engine keeps the image, and checks each layer against the digest."""
        self._engine().fetch(tree.release.tree)

    def is_usable(self, tree: Tree, folder: Path) -> bool:
        argv = (*self._container.engine, "image", "inspect", "--format={{.Id}}", self._image.at(tree.release.tree))
        try:
            return bool(running.ask(argv, self._for_engine()))
        except ServerError:
            return False  # `install` then says why.

    def locked_target(self, tree: Tree, folder: Path) -> Target:
        argv = by_digest(self._launch, self._target.argv, self._image.at(tree.release.tree))
        return self._target._replace(argv=argv)

    def _engine(self) -> "Engine":
        from mcplock.releases.oci.engine import Engine

        return Engine(self._launch.launcher.program, self._container, self._for_engine())

    def _for_engine(self) -> Target:
        return self._target._replace(env=manager_environment(self._target, self._root, "oci"))
