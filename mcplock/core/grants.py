"""What a sandbox table grants, how the lock knows each grant, and what a confined server was refused."""

import ipaddress
import posixpath
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from mcplock.core.digests import bare, digest
from mcplock.core.jsontext import JsonObject
from mcplock.core.patterns import host_matches, normal_host

MOST_GRANTS = 256
_USUAL_PORT = 443
_HOST = r"(?P<name>\*|(?:\*\.)?[\w-]{1,63}(?:\.[\w-]{1,63}){0,30}\.?|\[[0-9a-fA-F:.]+\])(?::(?P<port>[0-9]{1,5}))?"
_LONGEST_PATH = 1024


class Host(NamedTuple):
    """A name or an address, and a port. In a grant, the name may be `*` or start with `*.`."""

    name: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Host | None":
        found = re.fullmatch(_HOST, text)
        if found is None or not 0 < (port := int(found["port"] or _USUAL_PORT)) < 2**16:
            return None
        name = normal_host(found["name"])
        if address := address_in(name):
            return cls(str(address), port)
        # A resolver would take `127.1` or `0x7f000001` for an address.
        is_name = not found["name"].startswith("[") and not re.fullmatch(r"\d+|0x\w*", name.rpartition(".")[2])
        return cls(name, port) if is_name and name.isascii() else None

    def covers(self, other: "Host") -> bool:
        """Whether this grant includes another. `*` stands for public addresses only."""
        if self.port != other.port:
            return False
        if {self.name, other.name} <= {"localhost", "127.0.0.1"} or (self.name, other.name) == ("localhost", "::1"):
            return True
        if self.name != other.name and other.is_private:
            return False
        return host_matches(other.name, self.name)

    @property
    def is_private(self) -> bool:
        """Whether it is spelled as something on this machine or its network."""
        if (address := address_in(self.name)) is None:
            return self.name == "localhost"
        if isinstance(address, ipaddress.IPv6Address):
            is_translated = address in ipaddress.ip_network("64:ff9b::/32")
            address = ipaddress.IPv4Address(address.packed[-4:]) if is_translated else address.sixtofour or address
        return not address.is_global or address.is_multicast

    @property
    def authority(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"

    def __str__(self) -> str:
        return self.authority.removesuffix(f":{_USUAL_PORT}")


def address_in(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_grantable(path: str) -> bool:
    """Whether a path says plainly where it leads: it has no `..`, pattern, variable or other user's home."""
    is_plain = re.fullmatch(r"(?!~[^/])[^\x00-\x1f*$\\]+", path) is not None
    return is_plain and len(path) <= _LONGEST_PATH and ".." not in path.split("/")


class Grants(NamedTuple):
    """One sandbox table, with each entry in its normal spelling."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    sockets: tuple[str, ...] = ()
    # No key of the table. The file's `pass-env` gives a confined server more too, so the lock holds it with the grants.
    variables: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: JsonObject) -> "Grants":
        """Takes a table that has been checked."""
        lists = {kind: map(_normal_path, entries) for kind, entries in table.items() if kind != "hosts"}
        hosts = (str(Host.parse(entry)) for entry in table.get("hosts", ()))
        return cls(**{kind: tuple(dict.fromkeys(entries)) for kind, entries in {**lists, "hosts": hosts}.items()})

    def each(self) -> Iterator[tuple[str, str]]:
        return ((kind, entry) for kind, entries in self._asdict().items() for entry in entries)

    @property
    def digests(self) -> frozenset[str]:
        """What the lock holds for it."""
        return frozenset(_locked(kind, entry) for kind, entry in self.each())

    def as_json(self) -> JsonObject:
        return {kind: list(entries) for kind, entries in self._asdict().items()}

    def __str__(self) -> str:
        lists = (f"{kind} {', '.join(entries)}" for kind, entries in self._asdict().items() if entries)
        return "; ".join(lists) or "nothing is granted"


def _normal_path(path: str) -> str:
    normal = re.sub("^/+", "/", posixpath.normpath(path))
    return f"./{normal}" if normal.startswith("~") and not path.startswith("~") else normal


def _locked(kind: str, entry: str) -> str:
    return f"{kind} {digest(entry)}"


class GrantChange(NamedTuple):
    """One way in which a table is not what the lock holds."""

    # A key of the table, or `sandbox` for the table itself.
    kind: str
    # The entry. Of one that only a lock has, the start of its digest.
    entry: str
    change: Literal["added", "removed"]
    widened: bool

    def __str__(self) -> str:
        return f"{self.kind} {self.entry}".strip()


def grant_changes(
    locked: frozenset[str] | None, now: frozenset[str] | None, table: Grants | None
) -> tuple[GrantChange, ...]:
    """Compare two sets of digests, where None is no sandbox. `table` gives the names of those that it has."""
    if now is None:
        return () if locked is None else (GrantChange("sandbox", "", "removed", widened=True),)
    names = {_locked(kind, entry): entry for kind, entry in (table or Grants()).each()}

    def change(grant: str, how: Literal["added", "removed"], *, widened: bool) -> GrantChange:
        kind, _, of_entry = grant.partition(" ")
        return GrantChange(kind, names.get(grant) or f"({bare(of_entry)[:12]})", how, widened)

    if locked is None:
        added = sorted(change(grant, "added", widened=False) for grant in now)
        return GrantChange("sandbox", "", "added", widened=False), *added
    # What may be written may be read.
    new = (change(grant, "added", widened=grant.replace("read", "write", 1) not in locked) for grant in now - locked)
    return *sorted(new), *sorted(change(grant, "removed", widened=False) for grant in locked - now)


class Refusal(NamedTuple):
    """Something that a confined server tried. The target is its own text, spelled as a grant would be."""

    kind: Literal["read", "write", "hosts", "sockets", "listen", "process"]
    target: str
    # Why a grant of that target would not help. Empty if it would.
    why: str = ""

    def __str__(self) -> str:
        """To follow "tried to"."""
        verbs = {"hosts": "reach", "sockets": "connect to", "listen": "listen on", "process": "act on"}
        return f"{verbs.get(self.kind, self.kind)} {self.target}" + (f" ({self.why})" if self.why else "")
