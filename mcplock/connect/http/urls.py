"""What httpx2's URLs leave to us: their ports and their origins."""

from httpx2 import URL

_PORTS = {"http": 80, "https": 443}


def port_of(url: URL) -> int | None:
    return url.port or _PORTS.get(url.scheme)


def same_origin(url: URL, other: URL) -> bool:
    """Whether the headers for `url` may go to `other`. An upgrade from http to https on the default ports counts."""
    here, there = (url.scheme, port_of(url)), (other.scheme, port_of(other))
    is_upgrade = (here, there) == (("http", 80), ("https", 443))
    return url.raw_host == other.raw_host and (here == there or is_upgrade)
