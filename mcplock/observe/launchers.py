"""Tells a launcher, such as npx, from the server that it starts."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_ON_NODE = frozenset({"npx", "npm", "pnpm", "pnpx", "yarn", "corepack"})
_CONTAINER_CLIENTS = frozenset({"docker", "podman", "nerdctl", "kubectl", "finch", "ssh", "wsl"})
_FAMILIES = (_ON_NODE, {"uvx", "uv"}, {"pipx"}, {"bunx"}, {"dnx"}, _CONTAINER_CLIENTS - {"ssh"})


class Launchers(NamedTuple):
    """Only those that the config's command line names. One that the server starts by itself is the server."""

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


def program_name(path: str) -> str:
    return re.sub(r"(?s)^.*[/\\]|(-cli)?\.(cmd|exe|c?js)$", "", path)


def container_client(programs: Iterable[str]) -> str | None:
    """A program that has its work done out of our sight."""
    return min(_CONTAINER_CLIENTS.intersection(map(program_name, programs)), default=None)
