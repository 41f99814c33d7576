"""Tells a launcher, such as npx, from the server that it starts."""

from collections.abc import Iterable
from typing import NamedTuple

from mcplock.core.command_line import program_name
from mcplock.core.launchers import LAUNCHERS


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
