"""Asks docker or podman what a tag stands for, and has it pull an image."""

import re

from mcplock.core.digests import DIGEST, digest_bytes
from mcplock.core.errors import ServerError
from mcplock.core.jsontext import object_in
from mcplock.core.launch import Target
from mcplock.core.release import NotLockableError, ReleaseError
from mcplock.releases.oci.images import Container, Failure, StoredImage, failure_of, stored_image
from mcplock.releases.running import Finished, run

# The message and the hint. The engine's own words may hold an address, so they are only quoted.
_PULL_FAILURES: dict[Failure | None, tuple[str, str]] = {
    "platform": ("its image is not built for this platform", "give `--platform` in the config, or use another image"),
    "space": ("{} has no space left for its image", "free some space"),
    "unreachable": ("{} cannot reach its image's registry", "check the network, and the proxy and certificates of {}"),
    "denied": ("the registry refused {} its image", "check the image's name, and log in with `{} login`"),
    "unknown": ("the registry does not have its image", "check the image's name and tag, and that it was not deleted"),
    None: ("{} could not pull its image", "try `{} pull` on the image"),
}


class Engine:
    def __init__(self, program: str, container: Container, target: Target) -> None:
        self._program, self._container, self._target = program, container, target
        self._image = container.image

    def newest(self) -> str:
        """The digest of the tag's index, or of its one manifest. Raises `NotLockableError` for a local build."""
        stored = self._stored()
        newest = self._look_up(self._image.tagged)
        if stored and not self._container.always_pulls and newest not in stored.digests:
            self._require_from_registry(stored)
        return newest or self._pull_tag(stored)

    def fetch(self, digest: str) -> None:
        reference = self._image.at(digest)
        # `image inspect` also finds an image that is there for another platform only.
        if self._container.platform_flags or self._run("image", "inspect", reference).status:
            self._require_pulled(self._pull(reference))

    def _stored(self) -> StoredImage | None:
        done = self._run("image", "inspect", self._image.tagged)
        if done.status:
            self._require_running()
            return None
        if stored := stored_image(self._image, done.out):
            return stored
        raise ReleaseError(f"{self._program} did not describe its image", "check the flags before `run`")

    def _look_up(self, reference: str) -> str | None:
        """Without a pull. None also if buildx is missing, or lacks a mirror or certificate that the engine has."""
        if self._program != "docker":
            return None
        done = self._run("buildx", "imagetools", "inspect", "--raw", reference)
        is_manifest = not done.status and object_in(done.out).get("schemaVersion") == 2
        return digest_bytes(done.out.encode()) if is_manifest else None

    def _require_from_registry(self, stored: StoredImage) -> None:
        """The launch runs the stored image. If that is a local build, the registry's may be a stranger's."""
        for reference in map(self._image.at, stored.digests):
            if self._look_up(reference) or not (done := self._pull(reference)).status:
                return
            if self._failure(done) not in ("denied", "unknown"):
                self._require_pulled(done)
        if not stored.digests:
            raise NotLockableError("its image was built or loaded on this machine")
        raise NotLockableError(
            "the registry does not give the image that this machine has under its name: it was built here, has been"
            " deleted there, or needs a login"
        )

    def _pull_tag(self, before: StoredImage | None) -> str:
        self._require_pulled(done := self._pull(self._image.tagged))
        try:
            if said := re.search(rf"(?m)^Digest: ({DIGEST.pattern})\s*$", done.out):
                return said[1]
            pulled = self._stored()
        finally:
            if before:
                self._put_back(before)
        return self._choose(pulled.digests if pulled else ())

    def _put_back(self, stored: StoredImage) -> None:
        """Otherwise whatever else starts the tag would run an image that nobody has reviewed."""
        for tag in stored.tags:
            if (done := self._run("tag", stored.id, tag)).status:
                raise ReleaseError(
                    f"{self._program} could not put its tag back on the image that it had",
                    f"run `{self._program} tag {stored.id}` with the image's name",
                    done.last_words,
                )

    def _choose(self, digests: tuple[str, ...]) -> str:
        """Podman does not say which of an image's digests the tag has, so compare what the registry gives for each."""
        if len(digests) == 1:
            return digests[0]
        if self._container.lookup_flags is None:
            raise ReleaseError(
                f"{self._program} cannot look up its image's index with `--creds` or `--cert-dir`",
                f"use `{self._program} login` and a `certs.d` folder instead, or name the image by its digest",
            )
        indexes = {digest: self._index(self._image.at(digest)) for digest in digests}
        of_tag = self._index(self._image.tagged)
        # A look-up also fails for a single manifest. That is believed only where another look-up has worked.
        for digest in digests if any(indexes.values()) else ():
            if indexes[digest] == of_tag and (of_tag or not self._pull(self._image.at(digest)).status):
                return digest
        raise ReleaseError(
            f"{self._program} does not say which of its image's digests the tag has",
            f"remove the image with `{self._program} rmi` and try again, or name the image by its digest",
        )

    def _index(self, reference: str) -> dict[str, object] | None:
        done = self._run("manifest", "inspect", *self._container.lookup_flags or (), reference)
        index = object_in(done.out)
        return index if not done.status and index.get("manifests") else None

    def _pull(self, reference: str) -> Finished:
        return self._run("pull", *self._container.pull_flags, reference)

    def _require_pulled(self, done: Finished) -> None:
        if done.status:
            self._require_running()
            message, hint = (text.format(self._program) for text in _PULL_FAILURES[self._failure(done)])
            raise ReleaseError(message, hint, done.last_words)

    def _require_running(self) -> None:
        if (done := self._run("version")).status:
            raise ReleaseError(
                f"the engine of {self._program} is not running, or not open to this user",
                f"start it, and check with `{self._program} version`",
                done.last_words,
            )

    def _failure(self, done: Finished) -> Failure | None:
        return failure_of(self._image, "".join(done.last_words[-1:]))

    def _run(self, *words: str) -> Finished:
        try:
            return run((*self._container.engine, *words), self._target.cwd, self._target.env)
        except ServerError as error:
            raise ReleaseError(error.message, error.hint) from None
