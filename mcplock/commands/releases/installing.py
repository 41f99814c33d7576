"""Installs every locked release, and starts nothing."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mcplock.commands.releases.locked_servers import LockedServer
from mcplock.core.errors import SERVER_ID, McplockError
from mcplock.core.verdict import Unmet
from mcplock.releases.installs import Install, install_for
from mcplock.releases.pruning import prune
from mcplock.system.folders import installs_folder
from mcplock.system.threads import Progress, outcomes_of


class Installed(NamedTuple):
    server: LockedServer
    # False if it was there already, or failed.
    is_new: bool

    @property
    def is_ready(self) -> bool:
        return self.server.tree is not None and self.server.error is None


def install(
    lock_path: Path, servers: Sequence[LockedServer], jobs: int, progress: Progress, *, afresh: bool
) -> list[Installed]:
    servers = [_unless_barred(each) for each in servers]
    usable = {each.server: each for each in servers if each.tree}
    looks = outcomes_of(
        {name: (name, partial(_absent, lock_path, each, afresh=afresh)) for name, each in usable.items()}, jobs
    )
    work = {
        name: (name, partial(_ensure, absent)) for name, absent in looks.items() if isinstance(absent, list) and absent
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


def _absent(lock_path: Path, server: LockedServer, *, afresh: bool) -> list[Install]:
    """Those that are there are checked, and get the server's data."""
    absent = []
    for each in installs_of(lock_path, server):
        if not afresh and (folder := each.checked_folder()):
            _make_ready(each, folder)
        else:
            absent.append(each)
    return absent


def _ensure(installs: Sequence[Install]) -> bool:
    made = [each.ensure(afresh=True) for each in installs]
    for each in installs:
        _make_ready(each, each.installed_folder())
    return any(made)


def _make_ready(install: Install, folder: Path) -> None:
    install.carry_data(folder)
    install.target(folder)


def installs_of(lock_path: Path, server: LockedServer) -> list[Install]:
    """Launches of one server may use different runtimes."""
    assert server.tree
    installs = (install_for(manager, server.tree, lock_path, server.server) for manager in server.managers)
    return list({each.home: each for each in installs}.values())
