"""Takes a server's data along when its client is to start the locked release, or the launcher again."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path

from mcplock.admission.candidate import target_to_inspect
from mcplock.commands.releases.locked_servers import locked_servers
from mcplock.core.errors import McplockError
from mcplock.core.release import NotLockableError, ReleaseError, Tree
from mcplock.project import Project
from mcplock.releases.data.dataset import OWN_PATH, Dataset
from mcplock.releases.data.places import earlier_installs
from mcplock.releases.installs import Install, dataset_of, install_for
from mcplock.releases.managers import manager_for
from mcplock.survey.options import DEFAULT_JOBS
from mcplock.system.folders import installs_folder
from mcplock.system.threads import outcomes_of


def carry_to_releases(project: Project, servers: Collection[str]) -> dict[str, McplockError]:
    """Carries the data into each release that is installed. Returns why not, for each server whose data cannot go."""
    return _for_each(project, servers, _to_release)


def carry_to_launchers(project: Project, servers: Collection[str]) -> dict[str, McplockError]:
    """Carries the data into the launchers' copies. Returns why not, for each server whose data cannot go."""
    return _for_each(project, servers, _to_launcher)


def require_data_at_launchers(project: Project, servers: Collection[str]) -> None:
    """Carries the data back before `pin --no-release` starts the launchers. Raises if a server's cannot go."""
    for server, fault in carry_to_launchers(project, servers).items():
        raise McplockError(f"{server} keeps its release: {fault.message}", fault.hint_for(server))


def saved_data(project: Project, server: str) -> Path | None:
    """Saves the data of a server that leaves the lock, and returns where it is. None if it has none."""
    pin = (project.lock or {}).get(server)
    dataset = pin and pin.release and Dataset.last_used(project.lock_path, server, pin.release.package)
    if not (pin and pin.release and dataset):
        return None
    from mcplock.releases.data.carrying import carry

    try:
        return dataset.store if carry(dataset, pin.release.package, None, {}, None) else None
    except ReleaseError:  # Its installs keep it, and are not pruned until it can be saved.
        return installs_folder()


def _for_each(project: Project, servers: Collection[str], carry: Callable[[Install], None]) -> dict[str, McplockError]:
    def work(server: str, tree: Tree) -> None:
        for install in _installs(project, server, tree):
            carry(install)

    jobs = {server: (server, partial(work, server, tree)) for server, tree in _trees(project, servers).items()}
    return {server: fault for server, fault in outcomes_of(jobs, DEFAULT_JOBS).items() if fault}


def _trees(project: Project, servers: Collection[str]) -> dict[str, Tree]:
    """Also of a server that is denied, or no longer fits its release. Its data is the user's, but no script may run."""
    try:
        lock = project.read_lock() or {}
    except McplockError:  # Taking the guard out is one way to get past a damaged lock. The data stays in the installs.
        return {}
    locked = [server for server in servers if server in lock and lock[server].release and server in project.configs.ids]
    trees = {}
    for each in locked_servers(project, locked)[0] if locked else ():
        if each.release.ecosystem in ("npm", "pypi"):
            barred = Tree(each.release._replace(scripts=frozenset()))
            trees[each.server] = each.tree if each.tree and not each.barred else barred
    return trees


def _installs(project: Project, server: str, tree: Tree) -> Iterator[Install]:
    local = (each for each in project.configs.declarations if each.id == server and each.launch and not each.off)
    targets = (target_to_inspect(each, project.policy).target for each in local)
    for target in {each.identity: each for each in targets}.values():
        with contextlib.suppress(NotLockableError):
            manager = manager_for(target, project.root)
            if manager.package != tree.release.package and not manager.admits(tree):
                continue
            # A server that has never run here may have no runtime here either.
            if dataset_of(manager, project.lock_path, server).folder.is_dir() or earlier_installs().is_dir():
                yield install_for(manager, tree, project.lock_path, server)


def _to_release(install: Install) -> None:
    if install.tree.files and (folder := install.folder()):
        install.carry_data(folder)


def _to_launcher(install: Install) -> None:
    launcher = install.manager.launcher()
    assert launcher
    # First, since a launcher deletes the data in a copy that it brings up to date.
    if not (files := install.carry_data(None, whole=True)):
        return
    first = min(files.values())
    if install.dataset and not install.dataset.has_launchers_copy:
        raise ReleaseError(f"its data in {first} cannot go to its launcher, whose copy is another project's", OWN_PATH)
    try:
        copy = launcher.next_copy(install.tree)
    except ReleaseError as fault:
        raise ReleaseError(f"its data in {first} cannot go to its launcher: {fault.message}", fault.hint) from None
    if copy is None:
        raise ReleaseError(f"its launcher keeps no folder that its data in {first} could go to", OWN_PATH)
    install.carry_data(copy, copy)
