"""What a lock holds: for each server its pin, of one or more variants and perhaps a release, grants and a signature."""

from collections.abc import Mapping
from typing import NamedTuple

from mcplock.core.release import Release
from mcplock.core.surface import Surface

LOCK_NAME = "mcp-tools.lock"


class Variant(NamedTuple):
    surface: Surface
    launches: frozenset[str]
    # None for the main variant.
    name: str | None = None


class ServerPin(NamedTuple):
    """The main variant, then the others in order of name."""

    variants: tuple[Variant, ...]
    release: Release | None = None
    # An SSHSIG blob in base64, over all the rest and the server's id.
    signature: str | None = None
    # The kind and digest of each grant. None if it has no sandbox.
    sandbox: frozenset[str] | None = None

    @classmethod
    def of(cls, *variants: Variant) -> "ServerPin":
        return cls(tuple(sorted(variants, key=lambda variant: (variant.name is not None, variant.name or ""))))

    @property
    def unsigned(self) -> "ServerPin":
        return self._replace(signature=None)

    @property
    def main(self) -> Variant:
        return self.variants[0]

    @property
    def launches(self) -> frozenset[str]:
        return frozenset().union(*(variant.launches for variant in self.variants))

    def with_tools_of(self, other: "ServerPin") -> "ServerPin":
        tools = other.main.surface.tools
        return ServerPin(tuple(each._replace(surface=each.surface._replace(tools=tools)) for each in self.variants))

    def with_digests(self, renamed: Mapping[str, frozenset[str]]) -> "ServerPin":
        """The same pin, with each launch digest that is a key of `renamed` replaced by those that it stands for."""
        variants = (
            each._replace(launches=frozenset().union(*(renamed.get(old, [old]) for old in each.launches)))
            for each in self.variants
        )
        return self._replace(variants=tuple(variants))

    def variants_for(self, launch_digest: str | None) -> tuple[Variant, ...]:
        """The variants that a reading is held against. With an unknown launch, any will do."""
        if launch_digest is None:
            return self.variants
        return tuple(variant for variant in self.variants if launch_digest in variant.launches) or (self.main,)


Lock = Mapping[str, ServerPin]
