"""What on this machine would keep a guard, or the server behind it, from starting.

No program is run to find out, since a config chooses which `node` or `docker` that would be.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from mcplock.admission.candidate import target_to_inspect
from mcplock.audit.log import default_log
from mcplock.commands.doctor.diagnosis import Readiness
from mcplock.config import guard_command
from mcplock.config.clients.discovery import named_file
from mcplock.config.clients.variables import REFERENCE
from mcplock.config.resolve import guard_path
from mcplock.core.errors import McplockError, ServerError, StoreError, cause_of
from mcplock.core.launch import Declaration, Target
from mcplock.core.limits import MAX_TIMEOUT
from mcplock.core.release import Tree
from mcplock.project import Project, read_configs
from mcplock.releases.failed_starts import FailedStart
from mcplock.releases.installs import finished_in, homes_of, is_under_way
from mcplock.releases.locked import admitting_manager
from mcplock.releases.managers import without_prefix
from mcplock.releases.running import path_folders
from mcplock.system.files import is_present
from mcplock.system.folders import revocations_file, state_folder

# More than any file system keeps in an inode, so that it needs a block.
_PROBE = bytes(4096)


def start_faults(declaration: Declaration, project: Project, *, has_release: bool) -> list[McplockError]:
    """List the faults, each to follow "cannot start: ". What a release needs is for `readiness` to say."""
    faults = [*_of_options(declaration), *_of_files(declaration)]
    with contextlib.suppress(McplockError):  # Only its client may be able to expand the launch.
        faults += _of_command(declaration, project, has_release=has_release)
    return faults


def _of_options(declaration: Declaration) -> Iterator[McplockError]:
    options = declaration.guard_options
    if unknown := [flag for flag in options if flag not in guard_command.OPTIONS]:
        yield McplockError(f"its guard has no option `{unknown[0].partition('=')[0][:40]}`", "remove it")
    try:
        has_timeout = 0 < float(options.get("--timeout", 1)) <= MAX_TIMEOUT
    except ValueError:
        has_timeout = False
    if not has_timeout:
        yield McplockError("its guard's `--timeout` is not a number of seconds", "correct it")
    if options.get("--transport", "auto") not in ("auto", "http", "sse"):
        yield McplockError("its guard's `--transport` is not auto, http or sse", "correct it")


def _of_files(declaration: Declaration) -> Iterator[McplockError]:
    def given(flag: str) -> Path | None:
        path = guard_path(declaration, flag, os.environ)
        return None if path is None or REFERENCE.search(str(path)) else path

    config, log = given("--config"), given("--audit-log")
    if config and os.path.realpath(config) != os.path.realpath(declaration.path):
        others = read_configs([named_file(config, declaration.workspace)]).declarations
        if not any(each.id == declaration.id and each.launch for each in others):
            yield McplockError("its guard's `--config` is no file that declares it", "unwrap it, and wrap it again")
    if log and not _is_writable(log):
        yield McplockError(f"its guard cannot write to {log}", "make it writable, or change `--audit-log`")


def _is_writable(file: Path) -> bool:
    if os.path.lexists(file):
        return not os.path.isdir(file) and os.access(file, os.W_OK)
    folder = _nearest_present(file.parent)
    return os.path.isdir(folder) and os.access(folder, os.W_OK)


def _of_command(declaration: Declaration, project: Project, *, has_release: bool) -> Iterator[McplockError]:
    target = target_to_inspect(declaration, project.policy).target
    if not target.argv or not target.cwd or REFERENCE.search(f"{target.argv[0]} {target.cwd}"):
        return
    program = target.argv[0]
    if not os.path.isdir(target.cwd):
        yield McplockError("its working folder does not exist", "correct its `cwd`")
    elif not has_release:
        path = os.pathsep.join([target.env.get("PATH", os.defpath), *([target.cwd] if os.name == "nt" else [])])
        if shutil.which(os.path.join(target.cwd, program) if os.path.dirname(program) else program, path=path) is None:
            yield McplockError(f"`{os.path.basename(program)}` was not found", "install it, or correct the command")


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


def state_fault() -> McplockError | None:
    """Says why a guard could not write its state or its log now, as on a full disk. It leaves nothing behind."""
    try:
        folders, log = dict.fromkeys((state_folder(), revocations_file().parent)), default_log()
    except McplockError as fault:
        return fault
    for path in (*folders, log):
        try:
            if path in folders:
                _write_in(_nearest_present(path))
            elif is_present(log):
                os.close(os.open(log, os.O_WRONLY | os.O_APPEND))
        except OSError as fault:
            hint = "free some space there, or make it writable"
            return StoreError(f"a guard cannot write to {path}: {cause_of(fault)}", hint)
    return None


def _nearest_present(folder: Path) -> Path:
    """A guard would create the folders below it."""
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each)), folder)


def _write_in(folder: Path) -> None:
    # Not `tempfile`, which on Windows keeps trying other names where it may not write.
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    path = folder / f".probe-{os.urandom(6).hex()}.tmp"
    descriptor = os.open(path, flags, 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(_PROBE)
    finally:
        path.unlink()
