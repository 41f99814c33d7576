"""Hosts in URLs, and the patterns that settings give for them."""

import posixpath
from typing import NamedTuple
from urllib.parse import unquote, urlsplit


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
