"""Locks the one file of `node FILE` or `python FILE` by its digest. What the file imports is not locked."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from mcplock.core.command_line import PYTHON_SWITCH, executable_name, harmless_flags
from mcplock.core.digests import PREFIX
from mcplock.core.errors import SERVER_ID, cause_of
from mcplock.core.launch import Target
from mcplock.core.release import NotLockableError, ReleaseError, Tree, single_tree
from mcplock.releases.manager import Manager, Resolution
from mcplock.system.files import for_system
from mcplock.system.folders import repository_top


class FileManager(Manager):
    def __init__(self, target: Target, root: Path) -> None:
        written = script_of(target.argv)
        self._target = target
        self._path = for_system(os.path.join(target.cwd or "", written))
        if _in_repository(self._path, root):
            raise NotLockableError("its file is inside the repository")
        self.package = self.request = "file:" + re.split(r"[/\\]", written)[-1]

    def admits(self, tree: Tree) -> bool:
        """Whether the file has the locked name. Other bytes are a new release, which only an upgrade takes."""
        return tree.release.package == self.package

    def resolve(self, resolution: Resolution) -> Tree:
        if resolution.keep and self.admits(resolution.keep):
            return resolution.keep
        if os.path.isdir(self._path):
            raise NotLockableError("it starts a folder, not a file")
        hexadecimal = self._sha256()
        return single_tree(self.package, hexadecimal[:12], PREFIX + hexadecimal)

    def runtime(self, tree: Tree) -> str:
        return "file"

    def install(self, tree: Tree, folder: Path) -> None:
        """The file stays where it is, beside what it imports."""

    def is_usable(self, tree: Tree, folder: Path) -> bool:
        return True

    def locked_target(self, tree: Tree, folder: Path) -> Target:
        if PREFIX + self._sha256() != tree.release.tree:
            raise ReleaseError(
                "its file is not the one that was locked", f"review it with `mcplock diff --upgrade {SERVER_ID}`"
            )
        return self._target

    def _sha256(self) -> str:
        hint = "give the file's whole name in the config, and check that it can be read"
        if not os.path.isfile(self._path):  # Opening a pipe would wait for ever.
            raise ReleaseError("the file that it starts was not found", hint)
        try:
            with open(self._path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise ReleaseError(f"the file that it starts cannot be read: {cause_of(error)}", hint) from None


def script_of(argv: Sequence[str]) -> str:
    """The file that an interpreter is given, as written. Raises `NotLockableError` for any other command."""
    program, *words = argv
    name = executable_name(program.lower())
    harmless = harmless_flags(name)
    if harmless is None:
        raise NotLockableError("its command is no package launcher, container engine, node or python")
    while words and words[0].startswith("-") and words[0] != "-":
        flag = words.pop(0)
        if flag == "--":
            break
        if re.fullmatch(harmless, flag):
            continue
        if not (words and re.fullmatch(harmless, f"{flag} {words.pop(0)}")):
            bare = re.match(rf"--[\w-]*|-{PYTHON_SWITCH}*\w?", flag)
            raise NotLockableError(f"with `{bare and bare[0]}`, {name} may run other code than one file")
    if not words or words[0] in ("", "-") or "\0" in words[0]:
        raise NotLockableError(f"it gives {name} no file")
    return words[0]


def _in_repository(path: str, root: Path) -> bool:
    """Links are followed, since git records a link and not what it leads to."""
    top = repository_top(Path(os.path.realpath(for_system(str(root)))))
    return top is not None and "\0" not in path and Path(os.path.realpath(path)).is_relative_to(top)
