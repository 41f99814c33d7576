"""Names with `*` in them and hosts in URLs, and how the patterns that settings give fit them."""

import posixpath
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote, urlsplit


def fits(name: str, pattern: str) -> bool:
    """Whether a name fits a pattern. Only `*` is special, since a name may hold any other character."""
    if "*" not in pattern:  # Most have none, and `fnmatch` would compile each.
        return name == pattern
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))


class PatternIndex:
    """Finds the few of many patterns that a name may fit, in a time that does not grow with their number."""

    def __init__(self, numbered: Iterable[tuple[int, str]]) -> None:
        self._plain: dict[str, list[int]] = {}
        # A name that fits a pattern holds each piece between its stars. The longest tells the most.
        self._by_piece: dict[str, list[int]] = {}
        for number, pattern in numbered:
            table = self._by_piece if "*" in pattern else self._plain
            table.setdefault(max(pattern.split("*"), key=len), []).append(number)
        self._lengths = set(map(len, self._by_piece))

    def candidates(self, name: str) -> set[int]:
        """Return the numbers of all the patterns that the name fits, and perhaps of others."""
        found = set(self._plain.get(name, ()))
        for length in self._lengths:
            for start in range(len(name) - length + 1):
                found.update(self._by_piece.get(name[start : start + length], ()))
        return found


class Address(NamedTuple):
    """A URL in one spelling."""

    host: str
    port: int | None
    # The one that its scheme implies.
    usual_port: int | None
    path: str
    query: str


def address_of(url: str) -> Address | None:
    try:
        parts = urlsplit(url.strip().replace("\\", "/"))
        host, usual = normal_host(unquote(parts.hostname or "")), {"http": 80, "https": 443}.get(parts.scheme)
        return Address(host, parts.port or usual, usual, normal_path(parts.path), parts.query) if host else None
    except ValueError:
        return None


def normal_path(path: str) -> str:
    return posixpath.normpath("/" + unquote(path).lower().lstrip("/"))


def host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def host_matches(host: str, rule: str) -> bool:
    host, rule = normal_host(host), normal_host(rule)
    return rule == "*" or host == rule or (rule.startswith("*.") and host.endswith(rule[1:]))


def normal_host(host: str) -> str:
    host = host.lower().strip("[]").rstrip(".")
    try:
        return host if host.isascii() else host.encode("idna").decode().rstrip(".")
    except UnicodeError:
        return host
