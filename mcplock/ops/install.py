"""Installs every locked release, and starts nothing."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from mcplock.core.errors import SERVER_ID, McplockError
from mcplock.core.verdict import Unmet
from mcplock.ops.locked_servers import LockedServer
from mcplock.releases.installs import Install, installs_folder, prune
from mcplock.releases.planning import outcomes_of
from mcplock.system.threads import Progress


class Installed(NamedTuple):
    server: LockedServer
    # False if it was there already, or failed.
    is_new: bool

    @property
    def is_ready(self) -> bool:
        return self.server.tree is not None and self.server.error is None


def install(servers: Sequence[LockedServer], jobs: int, progress: Progress, *, afresh: bool) -> list[Installed]:
    servers = [_unless_barred(each) for each in servers]
    usable = {each.server: each for each in servers if each.tree}
    looks = outcomes_of({name: (name, partial(_absent, each, afresh=afresh)) for name, each in usable.items()}, jobs)
    work = {
        name: (name, partial(_ensure, absent, afresh=afresh))
        for name, absent in looks.items()
        if isinstance(absent, list) and absent
    }
    outcomes = {**looks, **outcomes_of(work, jobs, progress)}
    prune(installs_folder())
    return [
        Installed(each._replace(error=outcome), False)
        if isinstance(outcome := outcomes.get(each.server), McplockError)
        else Installed(each, outcome is True)
        for each in servers
    ]


def _unless_barred(server: LockedServer) -> LockedServer:
    if isinstance(server.barred, Unmet):
        hint = f"review it with `mcplock diff {SERVER_ID}`, and have a signer pin it"
        return server._replace(tree=None, error=McplockError(f"it {server.barred.message}", hint))
    return server._replace(tree=None, denial=server.barred) if server.barred else server


def _absent(server: LockedServer, *, afresh: bool) -> list[Install]:
    """Launches of one server may use different runtimes."""
    assert server.tree
    installs = {each.home: each for each in (Install(manager, server.tree) for manager in server.managers)}
    return [each for each in installs.values() if each.target() is None or afresh]


def _ensure(installs: Sequence[Install], *, afresh: bool) -> bool:
    made = [each.ensure(afresh=afresh) for each in installs]
    return any(made)
