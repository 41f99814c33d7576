"""What a command runs from a package that is installed already. The files are looked at, and nothing is started."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator

from mcplock.core.launch import Target
from mcplock.core.launchers import LAUNCHERS, program_name
from mcplock.core.packages import Package

# As pip and uv write the script of an entry point.
_ENTRY_POINT = rb"#!.*\nfrom ([\w.]+) import \w+\r?\n.*\bsys\.exit\("
_LONGEST_SCRIPT = 2048
_MODULE_ENDS = (".py", "/__init__.py", "/__main__.py")
_RUNS_MODULE = (
    r"(?<![\w.-])(?i:(?:pythonw?[\d.]*t?|py)(?:\.exe)?)(?: -[XW] ?\S+| -[bBEIOPqsSu]+)* -[bBEIOPqsSu]*m ?([\w.]+)"
)


def linked_program(target: Target) -> list[str]:
    """A package's command may be a link into its install, whose path names the package."""
    program = _program_file(target)
    return [os.path.realpath(program)] if program and os.path.islink(program) else []


def python_packages(target: Target) -> list[Package]:
    """pip's installs have no such path. A package is commonly called as its module is."""
    modules = re.findall(_RUNS_MODULE, " ".join(target.argv))
    if program := _program_file(target):
        modules += _entry_point(program)
    names = (name for module in modules if not _is_own(module, target) for name in _with_parents(module))
    return [Package("pypi", name, 0, "path", name) for name in names]


def _program_file(target: Target) -> str | None:
    if not target.argv or program_name(target.argv[0].lower()) in LAUNCHERS:
        return None
    command = os.path.join(target.cwd or "", target.argv[0]) if os.path.dirname(target.argv[0]) else target.argv[0]
    with contextlib.suppress(OSError, ValueError):
        return shutil.which(command, path=target.env.get("PATH"))
    return None


def _entry_point(program: str) -> list[str]:
    """Its module, if the program is one. On Windows that is a binary file, so its name must do."""
    if re.search(r"(?i)[/\\]Scripts[/\\](?!pythonw?\.exe$)[^/\\]+\.exe$", program):
        return [program_name(program.lower()).replace("-", "_")]
    with contextlib.suppress(OSError), open(program, "rb") as file:
        if len(head := file.read(_LONGEST_SCRIPT)) < _LONGEST_SCRIPT and (found := re.match(_ENTRY_POINT, head, re.S)):
            return [found[1].decode()]
    return []


def _is_own(module: str, target: Target) -> bool:
    """Python's, or in the server's folder."""
    top = module.partition(".")[0]
    paths = (os.path.join(target.cwd or "", below, top + end) for below in ("", "src") for end in _MODULE_ENDS)
    return top in sys.stdlib_module_names or any(map(os.path.isfile, paths))


def _with_parents(module: str) -> Iterator[str]:
    """`awslabs.some_server.cli` is in the package `awslabs.some-server`."""
    parts = module.split(".")
    return (".".join(parts[:length]) for length in range(1, len(parts) + 1))
