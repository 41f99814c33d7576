"""What a back end reports, and an observation made of it."""

import ipaddress
from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

# `sought` is a credential location that could not be opened.
Kind = Literal["ran", "listened", "contacted", "read", "wrote", "sought"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class Touch(NamedTuple):
    """`what` is a path (a folder's ends in a slash), or an address such as `tcp [::1]:80` or `unix /run/x`."""

    kind: Kind
    what: str
    by_launcher: bool = False


Note = Callable[[Touch], None]


class Claims(NamedTuple):
    tools: int
    read_only: int
    closed_world: int


class Places(NamedTuple):
    """The server's surroundings, which decide what a path or an address means."""

    home: str
    working: tuple[str, ...] = ()
    temporary: tuple[str, ...] = ()
    caches: tuple[str, ...] = ()
    proxy_ports: tuple[int, ...] = ()


class Observation(NamedTuple):
    backend: str
    time: str
    seconds: float
    # Whether a guard made it, so that it covers calls.
    in_session: bool
    launch: str | None
    places: Places
    # None if the tools could not be listed.
    claims: Claims | None
    touches: tuple[Touch, ...]
    # What went unseen this time, beyond what the back end always misses.
    gaps: tuple[str, ...] = ()


def address(protocol: str, host: str, port: int) -> str:
    return f"{protocol} [{host}]:{port}" if ":" in host else f"{protocol} {host}:{port}"


def port_of(text: str) -> int | None:
    port = text.rpartition(":")[2]
    return int(port) if port.isdecimal() and not text.startswith("unix ") else None


def is_local(text: str, *, listening: bool) -> bool:
    """Whether an address stays on this machine. To connect to 0.0.0.0 does; to listen on it does not."""
    protocol, _, rest = text.partition(" ")
    if protocol == "unix":
        return True
    try:
        host = ipaddress.ip_address(rest.rpartition(":")[0].strip("[]"))
    except ValueError:
        return False
    host = getattr(host, "ipv4_mapped", None) or host
    return host.is_loopback or (host.is_unspecified and not listening)
