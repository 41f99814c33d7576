"""Asks docker or podman what a tag stands for, and has it pull an image."""

from mcplock.core.digests import DIGEST
from mcplock.core.images import Container
from mcplock.core.launch import Target
from mcplock.core.release import ReleaseError
from mcplock.releases.running import Finished, run


class Engine:
    def __init__(self, program: str, container: Container, target: Target) -> None:
        self._program, self._container, self._target = program, container, target

    def newest(self) -> str:
        tagged = self._container.image.tagged
        done = self._run("buildx", "imagetools", "inspect", "--format={{.Manifest.Digest}}", tagged)
        if done.status or not (found := DIGEST.search(done.out)):
            raise ReleaseError(f"{self._program} could not look up its image", "check the registry", done.last_words)
        return found[0]

    def pull(self, reference: str) -> None:
        done = self._run("pull", "--quiet", *self._container.pull_flags, reference)
        if done.status:
            raise ReleaseError(f"{self._program} could not pull its image", "check the registry", done.last_words)

    def _run(self, *words: str) -> Finished:
        return run((*self._container.engine, *words), self._target.cwd, self._target.env)
