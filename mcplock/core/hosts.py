"""Hosts in URLs, and the patterns that settings give for them."""

from urllib.parse import urlsplit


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
