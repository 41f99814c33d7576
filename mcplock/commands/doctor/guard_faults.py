"""What on this machine would keep a guard, or the server behind it, from starting. Nothing is started to find out."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from mcplock.admission.targets import target_to_inspect
from mcplock.config import guard_command
from mcplock.config.clients.discovery import named_file
from mcplock.config.clients.variables import REFERENCE
from mcplock.config.resolve import guard_path
from mcplock.core.errors import McplockError
from mcplock.core.launch import Declaration
from mcplock.core.limits import MAX_TIMEOUT
from mcplock.project import Project, read_configs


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
    folder = next(each for each in file.parents if os.path.lexists(each))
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
