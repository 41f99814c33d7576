"""Whether a locked release could start here. It runs no program, since a config chooses which `node` or `docker`."""

import os
import shutil
from pathlib import Path

from mcplock.commands.doctor.diagnosis import Readiness
from mcplock.core.errors import ServerError
from mcplock.core.launch import Target
from mcplock.core.release import Tree
from mcplock.releases.failed_starts import FailedStart
from mcplock.releases.installs import finished_in, homes_of, is_under_way
from mcplock.releases.locked import admitting_manager
from mcplock.releases.managers import without_prefix
from mcplock.releases.running import path_folders


def readiness(target: Target, root: Path, tree: Tree, failure: FailedStart | None, server: str) -> Readiness:
    """Look for an install and the programs that it needs. One for any runtime counts: a client may have another."""
    if (manager := admitting_manager(target, root, tree)) is None:  # A variable in the launch has no value here.
        return Readiness(tree, "unknown")
    ecosystem, homes = tree.release.ecosystem, homes_of(tree)
    # Only its engine knows whether an image is still there.
    finished = {
        home.name: folder
        for home in homes
        if (folder := finished_in(home)) and (ecosystem == "oci" or manager.is_usable(tree, folder))
    }
    folder = root if tree.release.partial else next(iter(finished.values()), None)
    found = Readiness(tree, "installed" if folder else "absent")
    if not folder and any(map(is_under_way, homes)):
        found = Readiness(tree, "installing")
    if missing := _missing_program(without_prefix(target), ecosystem, installed=folder is not None):
        return found._replace(missing=missing)
    try:
        if folder:
            manager.locked_target(tree, folder)
    except ServerError as fault:
        return found._replace(fault=(fault.message, fault.hint_for(server)))
    if failure is None or failure.tree != tree.release.tree or failure.install in finished:
        return found
    return found if found.install == "installing" else found._replace(fault=failure[1:3], failed_at=failure.time)


def _missing_program(target: Target, ecosystem: str, *, installed: bool) -> str | None:
    """Name a program that is needed and absent. Python needs no launcher: pip can stand in for uv."""
    folders = [os.path.join(target.cwd or "", folder) for folder in path_folders(target.env)]

    def lacks(program: str, *more: str) -> bool:
        program = os.path.join(target.cwd or "", program) if os.path.dirname(program) else program
        return shutil.which(program, path=os.pathsep.join([*more, *folders])) is None

    launcher = target.argv[0]
    if ecosystem == "npm":
        beside = [os.path.join(target.cwd or "", place)] if (place := os.path.dirname(launcher)) else []
        if lacks("node"):
            return "node"
        return "npm" if not installed and lacks("npm", *beside) else None
    return os.path.basename(launcher) if ecosystem != "pypi" and lacks(launcher) else None
