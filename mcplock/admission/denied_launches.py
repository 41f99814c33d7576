"""Whether `deny` covers a command line, or the tree that is locked for it."""

import re
from collections.abc import Iterator, Sequence

from mcplock.core import launchers
from mcplock.core.deny_rules import PackageRule, RuleIndex, index_of
from mcplock.core.packages import Ecosystem, Package, package_of
from mcplock.core.policy import Denial, Policy
from mcplock.core.release import LockedPackage, Tree

# Punctuation may end a URL in a script, or be part of its password.
_URLS = (r"""(?i)https?://[^\s"',;&|()<>]+""", r"(?i)https?://\S+")
_INSTALLED: dict[Ecosystem, str] = {
    "npm": r"node_modules[/\\]((?:@[\w.~-]+[/\\])?\w[\w.~-]*)",
    "pypi": r"(?:uv[/\\]tools|pipx[/\\]venvs)[/\\]([\w.-]+)",
}
_TAG = r":(\w[\w.-]*)(?:@|$)"


def command_denial(
    policy: Policy,
    argv: Sequence[str],
    tree: Tree | None,
    installed: Sequence[Package] = (),
    *,
    release_pending: bool = False,
) -> Denial | None:
    """Find the rule that covers it. While its release is pending, a launch of any version is not denied for one."""
    launched = list(_named_packages(argv))
    for settings in policy.layers:
        index = index_of(settings.deny)
        held = _held_by_rule(index, tree)
        by_name = (index.for_package(package.ecosystem, package.name) for package in (*launched, *installed))
        for place in sorted(set(held).union(*by_name)):
            rule = settings.deny[place]
            assert isinstance(rule, PackageRule)
            # The names of installs are guesses, and one may be the project's own module.
            named = launched if rule.name == "*" else [*launched, *installed]
            covered = _covered(rule, named, tree, held.get(place, ()), release_pending=release_pending)
            if covered is not None:
                return Denial("deny", settings.source, rule=rule.text, covered=covered)
    urls = (url for word in argv for pattern in _URLS for url in re.findall(pattern, word))
    return next((denial for url in urls if (denial := policy.url_denial(url))), None)


def _held_by_rule(index: RuleIndex, tree: Tree | None) -> dict[int, list[LockedPackage]]:
    """For the place of a rule, the packages of the tree that it may cover."""
    held: dict[int, list[LockedPackage]] = {}
    if tree and tree.files:
        for package in tree.packages:
            for place in index.for_package(tree.release.ecosystem, package.name):
                held.setdefault(place, []).append(package)
    return held


def _named_packages(argv: Sequence[str]) -> Iterator[Package]:
    for launch in launchers.parse_all(argv):
        if isinstance(launch, launchers.PackageLaunch):
            for package in launch.packages:
                yield from _names_in(package)
        elif launch.launcher.syntax:  # There is no telling which word is the package, so each may be.
            ecosystem = launch.launcher.syntax.ecosystem
            words = (part for word in argv for part in re.split(r"\s+|^--?[\w-]+=", word) if part)
            yield from (package_of(ecosystem, word, 0) for word in words)
    for package in launchers.added_packages(argv):
        yield from _names_in(package)
    for ecosystem, pattern in _INSTALLED.items():
        names = (name for word in argv for name in re.findall(pattern, word))
        yield from (Package(ecosystem, name, 0, "path", name.replace("\\", "/")) for name in names)


def _names_in(package: Package) -> Iterator[Package]:
    """Yield it under each name that it may have. An archive or a repository is commonly called as its package is."""
    if package.source == "registry":
        yield package
        return
    text = re.sub(r"(?<=\w)(\.git\b|[#?]|-\d+\.\d.*\.(tgz|whl|tar\.gz)|@(?!.*[/:])).*", "", package.text)
    names = {text.rstrip("/\\").replace("\\", "/").rpartition("/")[2], re.split(r"\s*@\s*(?=\S+:)", text)[0]}
    names |= set(re.findall(r"(@[\w.~-]+/[\w.~-]+)/-/", text))
    yield from (package._replace(name=name, version=None, exact=False) for name in sorted(names))


def _covered(
    rule: PackageRule,
    named: Sequence[Package],
    tree: Tree | None,
    held: Sequence[LockedPackage],
    *,
    release_pending: bool,
) -> str | None:
    """In words, how the rule applies. Empty where the launch plainly names it, and None where it does not apply."""
    floating = None
    for package in named:
        if rule.names(package.ecosystem, package.name):
            version = _version(rule, package, tree)
            if rule.version is None or (version and rule.covers(package.ecosystem, package.name, version)):
                return ""
            if version is None and tree is None and not release_pending:
                floating = "with no locked release it may be any version"
    for each in sorted(held, key=lambda each: each[:2]):
        if tree and rule.covers(tree.release.ecosystem, each.name, each.version):
            return f"its release holds {each.name} {each.version}"
    return floating


def _version(rule: PackageRule, package: Package, tree: Tree | None) -> str | None:
    """What the launch starts, in the rule's terms, or None if it does not say."""
    if package.ecosystem != "oci":
        return package.version if package.exact else None
    if (rule.version or "").startswith("sha256:"):
        if (package.version or "").startswith("sha256:"):
            return package.version
        return tree.release.tree if tree else None
    tags = re.findall(_TAG, re.sub(r"@.*", "@", package.text))
    tag = tags[0] if tags else package.version or "latest"
    return tag if package.exact or tag == rule.version else None
