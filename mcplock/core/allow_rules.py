"""Which packages and URLs a rule in `allow` matches.

The rules are written as those of `deny` are, and read the other way: where two spellings may differ, only one matches.
"""

import re
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from mcplock.core.deny_rules import DOCKER_HUB, DenyRule, PackageRule, UrlRule
from mcplock.core.packages import image_parts, normalised
from mcplock.core.patterns import address_of, fits, normal_host

# Servers differ on where such a path leads.
_UNCLEAR_PATH = r"(?:^|[/\\])\.\.?(?:[/\\;]|$)|%"


def matches_name(rule: PackageRule, ecosystem: str, name: str) -> bool:
    if ecosystem != rule.ecosystem:
        return False
    if ecosystem == "pypi":
        return fits(normalised(name), normalised(rule.name))
    if ecosystem == "nuget":
        return fits(name.lower(), rule.name.lower())
    if ecosystem == "oci" and rule.name != "*":
        return all(map(fits, _registry_and_path(name), _registry_and_path(rule.name)))
    return fits(name, rule.name)  # npm has packages that differ only in case.


def matches_version(rule: PackageRule, version: str) -> bool:
    """Whether a rule that names a version names this one. For an image, that is a tag or a digest."""
    assert rule.version
    if rule.ecosystem == "oci":
        return version == rule.version
    version = version.strip("=@[] ").removeprefix("v")
    if rule.ecosystem == "pypi":
        from packaging.utils import canonicalize_version

        return canonicalize_version(version) == canonicalize_version(rule.version)
    return version == rule.version


def has_rule_for(rules: Sequence[DenyRule], url: str) -> bool:
    return any(isinstance(rule, UrlRule) and _matches_url(rule, url) for rule in rules)


def _matches_url(rule: UrlRule, url: str) -> bool:
    """Whether the URL has the rule's scheme, host, port and path. A rule without a port means the usual one."""
    address = address_of(url)
    if address is None or "\\" in url:  # Parsers differ on which host a URL with a backslash has.
        return False
    parts = urlsplit(url.strip())
    return (
        parts.scheme in ("http", "https")
        and rule.scheme in ("*", parts.scheme)
        and re.fullmatch(r"[\w.:-]+", parts.hostname or "") is not None
        and fits(address.host, normal_host(rule.host))
        and (rule.any_port or address.port == (rule.port or address.usual_port))
        and _matches_path(rule.path, unquote(parts.path))
    )


def _matches_path(pattern: str, path: str) -> bool:
    """A slash at the end makes no difference, since many servers redirect to add one."""
    if pattern == "/*":
        return True
    path, pattern = path.removesuffix("/"), unquote(pattern)
    return not re.search(_UNCLEAR_PATH, path) and (fits(path, pattern) or fits(f"{path}/", pattern))


def _registry_and_path(image: str) -> tuple[str, str]:
    """An image that names no registry is Docker Hub's, and only there may `library/` be left out."""
    registry, path = image_parts(image)
    if registry is None or registry.lower() in DOCKER_HUB:
        return DOCKER_HUB[0], path
    return registry.lower(), image.partition("/")[2]
