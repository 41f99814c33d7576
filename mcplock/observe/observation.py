"""What a back end reports and whether a launcher did it, and an observation made of that."""

import ipaddress
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, get_args

from mcplock.core.command_line import program_name
from mcplock.core.launchers import LAUNCHERS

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


def _programs(*families: str) -> frozenset[str]:
    return frozenset(name for name, launcher in LAUNCHERS.items() if launcher.family in families)


_ON_NODE = _programs("node")
_CONTAINER_CLIENTS = _programs("container", "ssh")
# Not ssh, whose use of the user's keys is worth showing.
_FAMILIES = [
    _programs(family) for family in {launcher.family for launcher in LAUNCHERS.values()} if family and family != "ssh"
]


class Launchers(NamedTuple):
    """The launchers that the config's command line names. One that the server starts by itself is the server."""

    names: frozenset[str] = frozenset()

    @classmethod
    def named_in(cls, argv: Iterable[str]) -> "Launchers":
        words = {program_name(word) for argument in argv for word in argument.split()}
        return cls(frozenset(name for family in _FAMILIES if words & family for name in family))

    def after_exec(self, launcher: str | None, program: str) -> str | None:
        """Which launcher a process is, if any, once it runs `program`."""
        name = program_name(program)
        if name in self.names:
            return name
        return launcher if launcher in _ON_NODE and name in ("env", "node") else None


def container_client(programs: Iterable[str]) -> str | None:
    """Name one of the programs that has its work done out of our sight."""
    return min(_CONTAINER_CLIENTS.intersection(map(program_name, programs)), default=None)
