"""Tells from a reading that a release only fetches the real server as it starts, and so locks next to nothing."""

import re

from mcplock.core.result import Result

# A label that marks the host of a package registry, public or a company's own.
_REGISTRY = r"(?:^|\.)(?:registry|npm|pypi|pythonhosted|artifactory|jfrog|nexus|codeartifact)[.-]"


def why_partial(result: Result) -> str | None:
    """Say why its release is partial, if the sandbox shows that. One that answers was only looking for updates."""
    hosts = (each.target for each in result.refusals if each.kind == "hosts" and re.search(_REGISTRY, each.target))
    if result.reading or not result.own_release or (host := min(hosts, default=None)) is None:
        return None
    return f"it needs the registry {host} to start, and what it fetches is not locked; name that package in the config"
