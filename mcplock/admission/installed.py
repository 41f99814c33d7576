"""What a command runs from a package that is installed already. The files are looked at, and nothing is started."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from itertools import pairwise

from mcplock.core.launch import Target, split_words
from mcplock.core.launchers import LAUNCHERS, program_name
from mcplock.core.packages import Package

# As pip and uv write the script of an entry point.
_ENTRY_POINT = rb"#!.*\nfrom ([\w.]+) import \w+\r?\n.*\bsys\.exit\("
_LONGEST_SCRIPT = 2048
# After one of these words, flags and variables aside, comes a program. `c` is that of `cmd /c`.
_STARTS_NEXT = r"env|(?:ba|z|da)?sh|c|call|exec|run|node|bun|pnpm|yarn|python[\d.]*|&&|\|\|?|;"
_PROJECT_BINS = ("node_modules/.bin", ".venv/bin", ".venv/Scripts")
_RUNS_MODULE = (
    r"(?<![\w.-])(?i:(?:pythonw?[\d.]*t?|py)(?:\.exe)?)(?: -[XW] ?\S+| -[bBEIOPqsSu]+)* -[bBEIOPqsSu]*m ?([\w.]+)"
)


def program_files(target: Target) -> list[str]:
    """Those that the command starts, itself or through a shell, an interpreter or a project's runner."""
    parts = (split_words(word.replace(";", " ; ")) if " " in word else [word] for word in target.argv)
    words = [word for each in parts for word in each if not re.match(r"-|\w+=", word)]
    names = [word for before, word in pairwise(words) if re.fullmatch(_STARTS_NEXT, program_name(before.lower()))]
    folders = [target.env.get("PATH", os.defpath), *(os.path.join(target.cwd or "", each) for each in _PROJECT_BINS)]
    found = (_file_of(name, target, os.pathsep.join(folders)) for name in (*target.argv[:1], *names))
    return list(dict.fromkeys(filter(None, found)))


def link_targets(programs: Sequence[str]) -> list[str]:
    """A package's command may be a link into its install, whose path names the package."""
    return [os.path.realpath(each) for each in programs if os.path.islink(each)]


def python_packages(target: Target, programs: Sequence[str]) -> list[Package]:
    """pip's installs have no such path. A package is commonly called as its module is."""
    modules = [each for each in re.findall(_RUNS_MODULE, " ".join(target.argv)) if not _is_own(each, target)]
    modules += [module for program in programs for module in _entry_point(program)]
    names = (name for module in modules for name in _with_parents(module))
    return [Package("pypi", name, 0, "path", name) for name in names]


def _file_of(name: str, target: Target, path: str) -> str | None:
    program = program_name(name.lower())
    if program in LAUNCHERS or re.fullmatch(_STARTS_NEXT, program):
        return None
    with contextlib.suppress(OSError, ValueError):
        return shutil.which(os.path.join(target.cwd or "", name) if os.path.dirname(name) else name, path=path)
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
    """`python -m` looks in the working folder first."""
    top = os.path.join(target.cwd or "", module.partition(".")[0])
    return os.path.isfile(f"{top}.py") or os.path.isfile(os.path.join(top, "__init__.py"))


def _with_parents(module: str) -> Iterator[str]:
    """`awslabs.some_server.cli` is in the package `awslabs.some-server`."""
    parts = module.split(".")
    return (".".join(parts[:length]) for length in range(1, len(parts) + 1))
