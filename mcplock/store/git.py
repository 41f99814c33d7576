"""Files as an earlier git revision had them. The working tree and its index are never touched."""

import contextlib
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from mcplock.core.errors import UsageError
from mcplock.core.limits import MAX_BYTES, MAX_BYTES_TEXT
from mcplock.system import native


class Revision(NamedTuple):
    name: str
    commit: str
    top: Path

    @classmethod
    def find(cls, name: str, folder: Path) -> "Revision":
        top = _git(folder, "rev-parse", "--show-toplevel")
        if top is None:
            raise UsageError(f"{folder} is not in a git repository", "leave out --base and --run-base")
        # A fresh clone of one branch knows the others only as the remote's.
        for candidate in (name, f"origin/{name}"):
            commit = _git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{candidate}^{{commit}}")
            if commit:
                return cls(name, commit.decode().strip(), Path(os.fsdecode(top.rstrip(b"\r\n"))))
        raise UsageError(f"git knows no revision `{name}`", "in a shallow clone, fetch it first")

    def relative(self, path: Path) -> Path:
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.top):
            raise UsageError(f"{path} is outside the git repository", "leave out --base and --run-base")
        return real.relative_to(self.top)

    def read(self, path: Path) -> bytes | None:
        """Read a file as the revision has it, or None if it has no such file."""
        name = self.relative(path).as_posix()
        listed = _git(self.top, "--literal-pathspecs", "ls-tree", "--long", self.commit, "--", name)
        if listed == b"":
            return None
        if listed and (size := listed.split()[3]).isdigit() and int(size) > MAX_BYTES:
            raise UsageError(f"{name} at `{self.name}` is over the limit of {MAX_BYTES_TEXT}", "name another revision")
        content = _git(self.top, "cat-file", "blob", f"{self.commit}:{name}")
        if content is None:
            raise UsageError(f"git cannot read {name} at `{self.name}`", "fetch that revision in full")
        return content

    def export(self, scratch: Path) -> Path:
        """Write the revision's files into a folder below `scratch`."""
        tree = scratch / self.top.name
        environment = {**os.environ, "GIT_INDEX_FILE": str(scratch / ".index")}
        for command in (("read-tree", self.commit), ("checkout-index", "--all", f"--prefix={tree}/")):
            if _git(self.top, *command, environment=environment) is None:
                raise UsageError(f"git cannot check out `{self.name}`", "check the free space in the temporary folder")
        return tree


def stored_as(path: Path, source: str) -> bytes | None:
    """Read a file from a revision, or from a side of a merge (`:1` to `:3`). None if git cannot give it."""
    folder = next(parent for parent in path.parents if parent.is_dir())
    with contextlib.suppress(UsageError):
        return _git(folder, "cat-file", "blob", f"{source}:./{path.relative_to(folder).as_posix()}")
    return None


def _git(folder: Path, *arguments: str, environment: Mapping[str, str] | None = None) -> bytes | None:
    try:
        command = [native.own_program("git"), *arguments]
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except OSError:
        raise UsageError("git could not be run", "install git, or leave out --base and --run-base") from None
    return done.stdout if done.returncode == 0 else None
