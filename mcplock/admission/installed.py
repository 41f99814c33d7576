"""What a command runs from a package that is installed already. The files are looked at, and nothing is started."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence

from mcplock.core.command_line import program_name, programs_in, python_modules, starts_another
from mcplock.core.launch import Target
from mcplock.core.launchers import LAUNCHERS
from mcplock.core.packages import Package

# As pip and uv write the script of an entry point.
_ENTRY_POINT = rb"#!.*\nfrom ([\w.]+) import \w+\r?\n.*\bsys\.exit\("
_LONGEST_SCRIPT = 2048
_PROJECT_BINS = ("node_modules/.bin", ".venv/bin", ".venv/Scripts")


def program_files(target: Target) -> list[str]:
    """Find the files that the command starts, itself or through a shell, an interpreter or a project's runner."""
    folders = [target.env.get("PATH", os.defpath), *(os.path.join(target.cwd or "", each) for each in _PROJECT_BINS)]
    found = (_file_of(name, target, os.pathsep.join(folders)) for name in dict.fromkeys(programs_in(target.argv)))
    return list(dict.fromkeys(file for file in found if file))


def link_targets(programs: Sequence[str]) -> list[str]:
    """Follow the programs that are links. One may lead into an install, whose path names its package."""
    return [os.path.realpath(each) for each in programs if os.path.islink(each)]


def python_packages(target: Target, programs: Sequence[str]) -> list[Package]:
    """Guess the packages from the modules that are run, since the path of pip's install names none."""
    modules = [each for each in python_modules(target.argv) if not _is_own(each, target)]
    modules += [module for program in programs for module in _entry_point(program)]
    names = (name for module in modules for name in _with_parents(module))
    return [Package("pypi", name, 0, "path", name) for name in names]


def _file_of(name: str, target: Target, path: str) -> str | None:
    program = program_name(name.lower())
    if program in LAUNCHERS or starts_another(program):
        return None
    with contextlib.suppress(OSError, ValueError):
        return shutil.which(os.path.join(target.cwd or "", name) if os.path.dirname(name) else name, path=path)
    return None


def _entry_point(program: str) -> list[str]:
    """Return its module, if the program is an entry point. On Windows that is a binary file, so its name must do."""
    if re.search(r"(?i)[/\\]Scripts[/\\](?!pythonw?\.exe$)[^/\\]+\.exe$", program):
        return [program_name(program.lower()).replace("-", "_")]
    with contextlib.suppress(OSError), open(program, "rb") as file:
        if len(head := file.read(_LONGEST_SCRIPT)) < _LONGEST_SCRIPT and (found := re.match(_ENTRY_POINT, head, re.S)):
            return [found[1].decode()]
    return []


def _is_own(module: str, target: Target) -> bool:
    """`python -m` looks in the working folder first."""
    top = os.path.join(target.cwd or "", module.partition(".")[0])
    return os.path.isfile(f"{top}.py") or os.path.isfile(os.path.join(top, "__init__.py"))


def _with_parents(module: str) -> Iterator[str]:
    """`awslabs.some_server.cli` is in the package `awslabs.some-server`."""
    parts = module.split(".")
    return (".".join(parts[:length]) for length in range(1, len(parts) + 1))
