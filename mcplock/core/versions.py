"""The order of versions in each ecosystem, and the version of a package that is locked to a commit."""

import re
from typing import Any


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
