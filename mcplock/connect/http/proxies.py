"""Which proxy the environment names for a URL."""

import ipaddress
import re
import sys
from collections.abc import Mapping
from urllib.parse import urlsplit

from httpx2 import URL

from mcplock.core.errors import ServerError

_SCHEMES = {"http": "http", "https": "https", "socks": "socks5", "socks5": "socks5", "socks5h": "socks5h"}
_SOCKS_PORT = 1080


def proxy_for(url: URL, environ: Mapping[str, str]) -> str | None:
    """The URL of the proxy to use, if any. Never one for loopback, which it cannot reach, whatever is set."""
    _, exclusions = _read("no", environ)
    if _is_loopback(url.raw_host.decode()) or any(_excludes(entry, url) for entry in re.split(r"[,\s]+", exclusions)):
        return None
    for kind in (url.scheme, "all"):
        name, value = _read(kind, environ)
        if value:
            return _checked(name, value)
    if sys.platform in ("darwin", "win32"):
        from urllib.request import getproxies

        if value := getproxies().get(url.scheme, ""):
            return _checked("the system's proxy setting", value)
    return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _read(kind: str, environ: Mapping[str, str]) -> tuple[str, str]:
    """The lower-case name wins, even when it is empty."""
    name = f"{kind}_proxy" if f"{kind}_proxy" in environ else f"{kind}_proxy".upper()
    return name, environ.get(name, "").strip()


def _checked(name: str, value: str) -> str:
    try:
        parts = urlsplit(value if "://" in value else f"http://{value}")
        port, scheme = parts.port, _SCHEMES.get(parts.scheme)
        if scheme and port != 0 and re.fullmatch(r"[\w.:%-]+", parts.hostname or "") and value.isprintable():
            usual = f":{_SOCKS_PORT}" if port is None and scheme.startswith("socks") else ""
            return f"{scheme}://{parts.netloc.rstrip(':')}{usual}"
    except ValueError:
        pass
    # The value is not shown, since it may hold a password.
    hint = "give it as http://, https:// or socks5:// with a host and a port"
    raise ServerError(f"cannot be reached, because {name} is not a usable proxy URL", hint)


def _excludes(entry: str, url: URL) -> bool:
    """As in curl and Go, an entry that cannot be parsed excludes nothing."""
    scheme, _, entry = entry.lower().rpartition("://")
    if scheme not in ("", "all", url.scheme):
        return False
    if entry == "*":
        return True
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,5})/?", entry):
        if int(with_port[2]) != url.origin.port:
            return False
        entry = with_port[1]
    entry = entry.replace("[", "").replace("]", "").rstrip("./")
    host = url.raw_host.decode()
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        name, host = entry.lstrip("*."), host.rstrip(".")
        return bool(name) and (host.endswith(f".{name}") or host == entry)
