"""What uv is told of `deny`, and what its output says about who needs a package."""

import contextlib
import re
from collections.abc import Iterable

from packaging.version import InvalidVersion, Version

from mcplock.core.deny_rules import PackageRule
from mcplock.core.packages import commit_in, normalised
from mcplock.core.policy import Policy
from mcplock.releases.denied import rules_for


def named_by_rules(policy: Policy) -> set[str]:
    """Lists the packages that a rule names outright. What a pattern covers is known only once it is met."""
    rules = (rule for settings in policy.layers for rule in settings.deny if isinstance(rule, PackageRule))
    return {normalised(rule.name) for rule in rules if rule.ecosystem == "pypi" and "*" not in rule.name}


def constraints(policy: Policy, names: Iterable[str]) -> dict[str, str]:
    """Gives each of these packages that has denied versions the clauses that keep them out, such as `!=1.0,!=1.1`."""
    clauses: dict[str, set[str]] = {}
    for name in sorted(filter(_is_name, names)):
        for _, rule in rules_for(policy, "pypi", name):
            with contextlib.suppress(InvalidVersion):  # No package has such a version.
                if rule.version and not commit_in(rule.version):
                    clauses.setdefault(name, set()).add(f"!={Version(rule.version).public}")
    return {name: ",".join(sorted(each)) for name, each in clauses.items()}


def dependents_in(annotated: str) -> dict[str, set[str]]:
    """Reads uv's `# via` comments: for each package, the names of those that need it."""
    dependents: dict[str, set[str]] = {}
    name = ""
    for line in annotated.splitlines():
        if pinned := re.match(r"[\w.-]+", line):
            name = normalised(pinned[0])
        elif via := re.fullmatch(r" +#(?: via|  ) (\w[\w.-]*)", line):
            dependents.setdefault(name, set()).add(normalised(via[1]))
    return dependents


def _is_name(name: str) -> bool:
    """A rule may spell what is no name to uv, which would then refuse every constraint."""
    return re.fullmatch(r"[a-z0-9]+(?:-[a-z0-9]+)*", name) is not None
