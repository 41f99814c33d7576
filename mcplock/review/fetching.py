"""Tells from a reading that a release only fetches the real server as it starts, and so locks next to nothing."""

import re
from collections.abc import Iterable, Sequence

from mcplock.core.launchers import PackageLaunch, parse_all

# A label that marks the host of a package registry, public or a company's own.
_REGISTRY = re.compile(r"(?:^|\.)(?:registry|npm|pypi|pythonhosted|artifactory|jfrog|nexus|codeartifact)[.-]")


def fetched_at_start(refused: Iterable[str], children: Iterable[Sequence[str]], *, has_answered: bool) -> str | None:
    """Says why the release is partial, or None if the reading does not show that.

    `refused` holds each `host:port` that the server was kept from, and `children` the command lines that it started.
    One that answers without its registry was only looking for updates.
    """
    for words in children:
        for launch in parse_all(tuple(words)):
            if isinstance(launch, PackageLaunch):
                return _partial(f"runs `{launch.launcher.program} {launch.package.text}`")
    hosts = sorted(host for each in refused if _REGISTRY.search(host := each.rpartition(":")[0].lower()))
    return _partial(f"needs the registry {hosts[0]}") if hosts and not has_answered else None


def _partial(evidence: str) -> str:
    return f"partial: it {evidence} as it starts, and what it fetches is not locked; name that package in the config"
