"""A container launch taken apart, the same launch by digest, and what an engine's answers mean."""

import json
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from mcplock.core.digests import DIGEST, bare
from mcplock.core.launchers import PackageLaunch
from mcplock.core.packages import image_parts
from mcplock.core.release import NotLockableError, Release

# The flags of `run` that `pull` takes too.
_PLATFORM_FLAGS = ("--platform", "--arch", "--os", "--variant")
_LOOKUP_FLAGS = ("--authfile", "--tls-verify")
_PULL_ONLY_ACCESS = ("--cert-dir", "--creds")
_OTHER_PULL_FLAGS = ("--decryption-key", "--retry", "--retry-delay")
# Podman reads `dir:x` as a folder, not as the tag `x` of the image `dir`.
_TRANSPORTS = ("containers-storage", "dir", "docker-archive", "docker-daemon", "oci", "oci-archive", "sif", "tarball")
_REFERENCE = r"((?:[\w.-]+:\d+/)?[\w][\w./-]*)(?::(\w[\w.-]*))?(?:@(.+))?"
_IMAGE_ID = r"sha256:[0-9a-f]+|[0-9a-f]{12,64}"

Failure = Literal["platform", "space", "denied", "unknown", "unreachable"]
# An engine exits with one status for all of these, so only its last line tells them apart. The first match counts.
_FAILURES: dict[Failure, str] = {
    "platform": r"no matching manifest|no match for platform|no image found in",
    "space": r"no space left",
    "unreachable": r"dial tcp|connection re|timeout|deadline exceeded|x509|tls:|proxyconnect|pinging container",
    "denied": r"denied|unauthorized|forbidden|authentication required|no basic auth|invalid username",
    "unknown": r"manifest unknown|name unknown|not found",
}


class Image(NamedTuple):
    # As written, so with its registry if it names one.
    repository: str
    tag: str | None
    digest: str | None

    @property
    def package(self) -> str:
        return f"oci:{name_of(self.repository)}"

    @property
    def version(self) -> str:
        return self.tag or (bare(self.digest)[:12] if self.digest else "latest")

    @property
    def tagged(self) -> str:
        return f"{self.repository}:{self.tag or 'latest'}"

    def at(self, digest: str) -> str:
        return f"{self.repository}@{digest}"

    def admits(self, release: Release) -> bool:
        """An engine ignores the tag beside a digest."""
        same = release.tree == self.digest if self.digest else release.version == self.version
        return same and release.package == self.package


class Container(NamedTuple):
    image: Image
    # The program, and the flags that say which engine and store it uses.
    engine: tuple[str, ...]
    platform_flags: tuple[str, ...]
    # For `manifest inspect`. None if it lacks a flag that the launch needs to reach the registry.
    lookup_flags: tuple[str, ...] | None
    pull_flags: tuple[str, ...]
    always_pulls: bool


class StoredImage(NamedTuple):
    """What an engine holds under a tag."""

    id: str
    # The tag, in the engine's own spelling.
    tags: tuple[str, ...]
    # Podman lists the platform's manifest and every index that led to it. A local build may have one too.
    digests: tuple[str, ...]


def name_of(repository: str) -> str:
    return image_parts(repository)[1]


def container_of(launch: PackageLaunch, argv: Sequence[str]) -> Container:
    """Takes a container launch apart. Raises `NotLockableError`."""
    program = launch.launcher.program
    if program not in ("docker", "podman"):
        raise NotLockableError(f"mcplock locks images for docker and podman, but not for {program}")
    policy = [option.value for option in launch.options if option.flag == "--pull"][-1:]
    if policy == ["never"]:
        raise NotLockableError("its `--pull` rules out a registry")
    values = {option.position for option in launch.options}
    subcommand = next(at for at, word in enumerate(argv) if at and at not in values and not word.startswith("-"))

    def flags(*names: str) -> tuple[str, ...]:
        given = (option for option in launch.options if option.flag in names)
        return tuple(flag if value is None else f"{flag}={value}" for flag, value, _ in given)

    return Container(
        _image_of(launch.package.text, program),
        tuple(argv[:subcommand]),
        flags(*_PLATFORM_FLAGS),
        None if flags(*_PULL_ONLY_ACCESS) else flags(*_LOOKUP_FLAGS),
        flags(*_PLATFORM_FLAGS, *_LOOKUP_FLAGS, *_PULL_ONLY_ACCESS, *_OTHER_PULL_FLAGS),
        policy in (["always"], ["newer"]),
    )


def by_digest(launch: PackageLaunch, argv: Sequence[str], reference: str) -> tuple[str, ...]:
    """Rewrites the launch to name a digest. That cannot change, so `--pull always` would only ask for a network."""
    words = list(argv)
    words[launch.package.position] = reference
    for flag, value, position in launch.options:
        if flag == "--pull" and value:
            words[position] = words[position].removesuffix(value) + "missing"
    return tuple(words)


def stored_image(image: Image, inspected: str) -> StoredImage | None:
    """Reads the output of `image inspect`. None if that is not what an engine writes."""

    def is_ours(repository: str) -> bool:
        built_by_podman = repository.startswith("localhost/") and not image.repository.startswith("localhost/")
        return name_of(repository) == name_of(image.repository) and not built_by_podman

    try:
        (about,) = json.loads(inspected)
        tags = [tag.rpartition(":") for tag in about.get("RepoTags") or ()]
        digests = [digest.partition("@") for digest in about.get("RepoDigests") or ()]
        return StoredImage(
            str(about["Id"]),
            tuple(f"{name}:{tag}" for name, _, tag in tags if is_ours(name) and tag == image.version),
            tuple(dict.fromkeys(digest for name, _, digest in digests if is_ours(name) and DIGEST.fullmatch(digest))),
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def failure_of(image: Image, last_line: str) -> Failure | None:
    text = re.sub(rf"\b{re.escape(name_of(image.repository))}[:@/,]", "", last_line).lower()
    return next((failure for failure, words in _FAILURES.items() if re.search(words, text)), None)


def _image_of(text: str, program: str) -> Image:
    if re.fullmatch(_IMAGE_ID, text):
        raise NotLockableError("it names an image by its id, which no registry knows")
    parts = re.fullmatch(_REFERENCE, text, re.ASCII)
    if parts is None or (program == "podman" and parts[2] and parts[1] in _TRANSPORTS):
        raise NotLockableError("it does not name an image in a registry")
    if parts[3] and not DIGEST.fullmatch(parts[3]):
        raise NotLockableError("its image's digest is not a SHA-256")
    if program == "podman" and text.startswith("localhost/"):
        raise NotLockableError("its image was built on this machine")
    return Image(parts[1], parts[2], parts[3])
