"""The entries of the `deny` setting, and which packages and URLs each covers.

Where two spellings may mean the same, the rule covers both: a ban must not depend on how a config writes a name.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from mcplock.core.packages import has_commit_of, image_parts, normalised
from mcplock.core.patterns import PatternIndex, address_of, fits, normal_host, normal_path

DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io", "registry.hub.docker.com")
# Ecosystem: a name, in which `*` may be used, and perhaps one exact version.
_PACKAGE_RULES = {
    "npm": r"((?:@[\w.~*-]+/)?[\w.~*-]+)(?:@=?v?(\d+\.\d+\.\d+(?:[-+][\w.+-]+)?))?",
    "pypi": r"([\w.*-]+)(?:(?:@|===?)v?(\d[\w.+!-]*))?",
    "nuget": r"([\w.*-]+)(?:@(\d[\w.+-]*))?",
    "oci": r"((?:[\w.*-]+:\d+/)?[\w./*-]+)(?:[:@](sha256:[0-9a-f]{64}|\w[\w.-]*))?",
}
_URL_RULE = r"((?i:https?|\*))://([\w.*-]+|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}|\*))?(/[^\s?#]*)?"


class PackageRule(NamedTuple):
    text: str
    ecosystem: str
    name: str
    # None for every version.
    version: str | None

    def names(self, ecosystem: str, name: str) -> bool:
        if ecosystem != self.ecosystem:
            return False
        if ecosystem != "oci":
            return fits(_normal_name(ecosystem, name), _normal_name(ecosystem, self.name))
        (registry, path), (own_registry, own_path) = _image_parts(name), _image_parts(self.name)
        if own_registry is not None:
            return fits(path, own_path) and fits(registry or DOCKER_HUB[0], own_registry)
        # A company's mirror may put its own folder in front.
        mirrored = f"*/{own_path}" if "/" in own_path else f"*/library/{own_path}"
        return fits(path, own_path) or (registry not in (None, DOCKER_HUB[0]) and fits(path, mirrored))

    def covers(self, ecosystem: str, name: str, version: str | None) -> bool:
        """Whether the rule bans this version of a package. A `version` of None may be any."""
        if self.version and version and not has_commit_of(self.version, version):
            return False
        return self.names(ecosystem, name) and (
            self.version is None
            or version is None
            or _normal_version(ecosystem, version) == _normal_version(ecosystem, self.version)
        )


class UrlRule(NamedTuple):
    """In `deny` it holds for http and https alike."""

    text: str
    host: str
    # None for every port.
    port: int | None
    path: str
    # Only `allow` looks at these: the scheme, which may be `*`, and whether the port is written as `*`.
    scheme: str = "*"
    any_port: bool = False

    def covers(self, url: str) -> bool:
        if (address := address_of(url)) is None:
            return False
        path, pattern = address.path, normal_path(self.path)
        in_path = fits(path, pattern) or fits(f"{path.rstrip('/')}/", pattern)
        return fits(address.host, normal_host(self.host)) and self.port in (None, address.port) and in_path


DenyRule = PackageRule | UrlRule


class RuleIndex:
    """Shortlists the rules of one `deny` for a package or a URL, by their places in it."""

    def __init__(self, rules: Sequence[DenyRule]) -> None:
        patterns: dict[str, list[tuple[int, str]]] = {kind: [] for kind in (*_PACKAGE_RULES, "url")}
        for place, rule in enumerate(rules):
            if isinstance(rule, UrlRule):
                patterns["url"].append((place, normal_host(rule.host)))
            elif rule.ecosystem == "oci":  # A mirror may put a folder in front.
                patterns["oci"].append((place, f"*{_image_parts(rule.name)[1]}"))
            else:
                patterns[rule.ecosystem].append((place, _normal_name(rule.ecosystem, rule.name)))
        self._indexes = {kind: PatternIndex(numbered) for kind, numbered in patterns.items()}

    def for_package(self, ecosystem: str, name: str) -> set[int]:
        text = _image_parts(name)[1] if ecosystem == "oci" else _normal_name(ecosystem, name)
        return self._indexes[ecosystem].candidates(text)

    def for_url(self, url: str) -> set[int]:
        address = address_of(url)
        return self._indexes["url"].candidates(address.host) if address else set()


# Every server of a project is held to the same few lists.
index_of = lru_cache(maxsize=8)(RuleIndex)


def deny_rule(text: str) -> DenyRule | None:
    """Parse one rule of `deny` or `allow`. Return None if the text is no rule."""
    kind, _, rest = text.partition(":")
    if kind == "url" and (parts := re.fullmatch(_URL_RULE, rest)):
        scheme, host, port, path = parts.groups()
        number = None if port in (None, "*") else int(port)
        return UrlRule(text, host, number, "/*" if path in (None, "/") else path, scheme.lower(), port == "*")
    if kind in _PACKAGE_RULES and (parts := re.fullmatch(_PACKAGE_RULES[kind], rest, re.A)):
        return PackageRule(text, kind, parts[1], parts[2])
    return None


def normal_package(ecosystem: str, name: str) -> str:
    """Spell a package's or an image's name in the one way that all its spellings share."""
    if ecosystem != "oci":
        return _normal_name(ecosystem, name)
    registry, path = _image_parts(name)
    return f"{registry or DOCKER_HUB[0]}/{path}"


def _normal_name(ecosystem: str, name: str) -> str:
    return normalised(name) if ecosystem == "pypi" else name.lower()


def _normal_version(ecosystem: str, version: str) -> str:
    if ecosystem == "oci":
        return version
    version = version.lower().strip("=@[] ").removeprefix("v").partition("+")[0]
    if ecosystem == "pypi":
        from packaging.utils import canonicalize_version

        return canonicalize_version(version)
    return re.sub(r"(\.0)+(?=$|-)", "", re.sub(r"(?<![\w-])0+(?=\d)", "", version))


def _image_parts(name: str) -> tuple[str | None, str]:
    registry, path = image_parts(name.lower())
    return DOCKER_HUB[0] if registry in DOCKER_HUB else registry, path
