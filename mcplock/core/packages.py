"""A package or image as a command line names it, and the order of versions in each ecosystem."""

import re
from typing import Any, Literal, NamedTuple

Ecosystem = Literal["npm", "pypi", "oci", "nuget"]
# `other` is a URL, a git repository, or text that is no name, such as a variable.
Source = Literal["registry", "path", "other"]

_FOLDER_VARIABLE = r"\$(?:\{[^{}]*\}|\w+)[/\\]|\$\{?\w*(?i:folder|root|dir|home|cwd|pwd)\}?$"
_PATH = rf"[./~\\]|file:|[A-Za-z]:[/\\]|{_FOLDER_VARIABLE}|[\w./\\-]+\.(?:py|whl|tgz|tar\.gz)$"
_COMMIT = r"[@#][0-9a-f]{40}(?:$|[#&:])"
# An image's id, or a digest after a name with a variable in it.
_CONTENT_ONLY = r"(?:sha256:|[^$]*\$.*@sha256:)?[0-9a-f]{64}"

# Ecosystem: the name and the version in a reference, and a version that admits no other.
_SYNTAX: dict[Ecosystem, tuple[str, str]] = {
    "npm": (
        r"(?:(?:@?[\w./-]+@)?npm:)?((?:@[\w.~-]+/)?[\w.~-]+)(?:@([^:/]*))?",
        r"=?v?\d+\.\d+\.\d+(?:[-+][\w.+-]+)?",
    ),
    "pypi": (
        r"([\w.-]+) *+(?:\[[\w,. -]*\])? *+([@=<>~!][^:/]*)?",
        r"(?:===?|@) *v?\d[\w.+!-]*",
    ),
    "nuget": (r"([\w.-]+)(?:@(.*))?", r"\d[\w.+-]*|\[\d[\w.+-]*\]"),
    # Any tag can be moved. One that spells a version, a date or a commit is taken at its word.
    "oci": (
        r"((?:[\w.-]+:\d+/)?[\w./-]+)(?:(?::[\w.-]+)?@(?=sha\d+:)|:|$)((?:sha\d+:)?[\w.-]+)?",
        r"sha\d+:[0-9a-f]+|(?:sha-|git-)?[0-9a-f]{7,}"
        r"|(?!.*\b(?i:latest|main|master|nightly|edge|stable|snapshot|x)\b)(?:v?\d+\.\d+|\d{4}-\d\d-\d\d)[\w.-]*",
    ),
}


class Package(NamedTuple):
    ecosystem: Ecosystem
    # As written, such as `pkg[cli]==1.2`.
    text: str
    # The index in argv of the word that holds `text`, perhaps after `--flag=` or inside a script.
    position: int
    source: Source
    # Outside a registry, the name is all of `text`.
    name: str
    # A version, range, tag or digest. Python's keeps its operator: `==1.2`, `@latest`.
    version: str | None = None
    exact: bool = False

    @property
    def normal_name(self) -> str:
        return normalised(self.name) if self.ecosystem == "pypi" else self.name

    @property
    def floating(self) -> bool:
        return not self.exact and self.source != "path"


def package_of(ecosystem: Ecosystem, text: str, position: int, version: str | None = None) -> Package:
    """Parse a reference to a package. `version` is one that a flag gave, and one in the text outranks it."""
    if ecosystem in ("npm", "pypi") and re.match(_PATH, text):
        return Package(ecosystem, text, position, "path", text)
    if ecosystem == "oci" and re.fullmatch(_CONTENT_ONLY, text):
        return Package(ecosystem, text, position, "other", text, exact=True)
    reference, exact = _SYNTAX[ecosystem]
    parts = re.fullmatch(reference, text)
    if parts is None:
        return Package(ecosystem, text, position, "other", text, exact=re.search(_COMMIT, text) is not None)
    version = parts[2] or version
    return Package(ecosystem, text, position, "registry", parts[1], version, bool(re.fullmatch(exact, version or "")))


def image_parts(repository: str) -> tuple[str | None, str]:
    """Split an image's repository into registry and name. A registry has a dot, port or capital, or is `localhost`."""
    first, slash, rest = repository.partition("/")
    registry, name = (first, rest) if slash and re.search(r"[.:A-Z]|^localhost$", first) else (None, repository)
    return registry, re.sub(r"^library/(?=[^/]+$)", "", name)


def normalised(name: str) -> str:
    """Normalise the name of a Python package."""
    return re.sub(r"[-_.]+", "-", name).lower()


def order(ecosystem: str, version: str) -> tuple[Any, ...]:
    """Make a key to sort by: PEP 440 for Python, else SemVer. What is no version comes first. Commits are equal."""
    if ecosystem == "pypi":
        from packaging.version import Version

        try:
            return (Version(version.partition("+git.")[0]),)
        except ValueError:
            return ()
    release, _, prerelease = version.partition("+")[0].partition("-")
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)*", release):
        return ()
    return _identifiers(release), not prerelease, _identifiers(prerelease)


def at_commit(version: str, commit: str) -> str:
    return f"{version.partition('+')[0]}+git.{commit[:12]}"


def commit_in(version: str) -> str | None:
    """Return the start of the commit's hash, if the version is locked to one."""
    found = re.search(r"\+git\.([0-9a-f]{7,40})$", version)
    return found[1] if found else None


def has_commit_of(named: str, version: str) -> bool:
    """Whether a version is of the commit that `named` has. Every version is, if that has none."""
    wanted, found = commit_in(named.lower()), commit_in(version.lower())
    return wanted is None or (found is not None and (found.startswith(wanted) or wanted.startswith(found)))


def _identifiers(text: str) -> list[tuple[bool, int, str]]:
    """Numbers come before words. They are compared by length and digits, since `int` refuses very long ones."""
    return [
        (False, len(digits := part.lstrip("0")), digits) if part.isdecimal() else (True, 0, part)
        for part in text.split(".")
    ]
