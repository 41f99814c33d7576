"""What `deny` means to a resolver: which versions to pass over, which to take in their place, and when to give up."""

from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile

from mcplock.core.deny_rules import PackageRule, index_of
from mcplock.core.packages import order
from mcplock.core.policy import Denial, Policy
from mcplock.core.release import NATIVE_FILES, ReleaseError, Tree

_MOST_DEPENDENTS = 3


class NoWayRoundError(ReleaseError):
    """Every tree that the launch admits holds something that is denied."""

    def __init__(self, denial: Denial) -> None:
        super().__init__(denial.message, "name another version in the config, or have the policy changed")
        self.denial = denial


def rules_for(policy: Policy, ecosystem: str, name: str) -> Iterator[tuple[str, PackageRule]]:
    """Yields the rules that name a package, in whatever version, each after its settings file."""
    for settings in policy.layers:
        for place in sorted(index_of(settings.deny).for_package(ecosystem, name)):
            rule = settings.deny[place]
            if isinstance(rule, PackageRule) and rule.names(ecosystem, name):
                yield settings.source, rule


def denial_of(policy: Policy, ecosystem: str, name: str, version: str | None) -> Denial | None:
    """Finds the rule that covers a version, preferring one for the whole package. A `version` of None may be any."""
    rules = sorted(rules_for(policy, ecosystem, name), key=lambda found: found[1].version is not None)
    covering = ((source, rule) for source, rule in rules if rule.covers(ecosystem, name, version))
    return next((Denial("deny", source, rule=rule.text) for source, rule in covering), None)


def is_wholly_denied(policy: Policy, ecosystem: str, name: str) -> bool:
    return any(rule.version is None for _, rule in rules_for(policy, ecosystem, name))


def denied_in(policy: Policy, tree: Tree) -> list[tuple[str, str]]:
    """Lists the name and version of each denied package. An image or a file has none that could give way."""
    ecosystem = tree.release.ecosystem
    if not (policy.denies and NATIVE_FILES[ecosystem]):
        return []
    return sorted({each[:2] for each in tree.packages if denial_of(policy, ecosystem, each.name, each.version)})


def nearest(ecosystem: str, version: str, others: Collection[str]) -> str:
    """Chooses from the closest series, such as 1.2 before 1: the next later version, or else the last earlier one."""

    def shared_parts(other: str) -> int:
        pairs = zip(version.split(".")[:2], other.split("."), strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    closest = max(map(shared_parts, others))
    series = sorted((each for each in others if shared_parts(each) == closest), key=lambda each: order(ecosystem, each))
    # A later one is more likely to have mended whatever the rule is about.
    return next((each for each in series if order(ecosystem, each) > order(ecosystem, version)), series[-1])


def no_way_round(
    policy: Policy, ecosystem: str, name: str, version: str | None, dependents: Iterable[str], *, for_age: bool = False
) -> NoWayRoundError:
    """Words the block for a denied package. `for_age` says that a version was passed over as too young."""
    denial = denial_of(policy, ecosystem, name, version)
    assert denial
    package, needing = f"{name} {version}" if version else name, sorted(set(dependents))
    covered = f"its release would hold {package}"
    if needing:
        more = ", ..." if needing[_MOST_DEPENDENTS:] else ""
        covered += f" (needed by {', '.join(needing[:_MOST_DEPENDENTS])}{more})"
    if for_age:
        covered += ", no version that could replace it is old enough for `min-age` or --as-of"
    elif not is_wholly_denied(policy, ecosystem, name):
        covered += ", no other version fits"
    return NoWayRoundError(denial._replace(covered=covered))
