"""Runs a package's own code before its server starts: an install script, or a build from source.

It may write its own folders and a scratch home, read the system and its tools, and reach public web hosts.
"""

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from mcplock.audit.warnings import warn_once
from mcplock.core.credentials import is_credential
from mcplock.core.errors import ServerError
from mcplock.core.grants import Host, Refusal
from mcplock.core.launch import Installed, Target
from mcplock.core.release import ReleaseError
from mcplock.releases import running
from mcplock.releases.manifest import files_in
from mcplock.sandbox.access import is_within
from mcplock.sandbox.reach import Reach, users_bounds
from mcplock.sandbox.runtime import program_path, system_paths
from mcplock.sandbox.start import Sandbox
from mcplock.sandbox.step import why_none
from mcplock.system import folders

# What builds start. Those outside the system's folders would be out of reach.
_TOOLS = (
    "node",
    "python3",
    "python",
    "git",
    "make",
    "cmake",
    "ninja",
    "pkg-config",
    "cc",
    "c++",
    "gcc",
    "g++",
    "cargo",
)
# Many scripts download a binary.
_PUBLIC_WEB = (Host("*", 443), Host("*", 80))
_MOST_NAMED = 5


class Script:
    """`what` names it in a message, as in "the build of x". `root` is the project's folder."""

    def __init__(self, what: str, root: Path) -> None:
        self.what, self._bounds = what, users_bounds(root)
        self.is_confined = why_none() is None
        self._refused: list[Refusal] = []

    def run(
        self,
        target: Target,
        own: Sequence[Path],
        *,
        read: Sequence[Path] = (),
        variables: Collection[str] = (),
        home: Path | None = None,
        in_home: Sequence[str] = (),
    ) -> running.Finished:
        """Runs a command that may write `own`, and keeps `variables`. It may read `in_home` in the user's."""
        if not self.is_confined:
            warn_once(self.what, f"{self.what} runs with all your rights: there is no sandbox here, since {why_none()}")
            return running.run_target(target)
        in_home = [name for name in (*in_home, ".rustup") if os.path.isdir(folders.home() / name)]
        reach = Reach(
            self._bounds,
            hosts=_PUBLIC_WEB,
            in_home=tuple(in_home),
            variables=frozenset(variables),
            home=str(home) if home else None,
            own=tuple(map(str, own)),
            programs=_TOOLS,
        )
        readable = (*read, *(folders.home() / name for name in in_home))
        target = target._replace(install=Installed(tuple(map(str, filter(os.path.exists, readable))), lambda _: False))
        try:
            with Sandbox(target, reach, self._refused.append) as sandbox:
                finished = running.run_target(sandbox.target)
        except ReleaseError:
            raise
        except ServerError as error:
            raise ReleaseError(f"{self.what} {error.message}", error.hint) from None
        if not finished.status and (sought := list(filter(_is_of_credential, self._refused))):
            warn_once((self.what, *sought), f"{self.what} tried to {_listed(sought)}, which the sandbox refused")
        return finished

    def failure(self, message: str, hint: str, said: Sequence[str]) -> ReleaseError:
        """Words a failure, with what was refused. That is the script's own text, so it is quoted."""
        if not self._refused:
            return ReleaseError(message, hint, said)
        refused = sorted(dict.fromkeys(self._refused), key=_is_of_credential, reverse=True)
        hint += "; it may use only its own folder, the system's files and public hosts"
        return ReleaseError(message, hint, [*said, f"The sandbox refused when it tried to {_listed(refused)}."])

    @contextlib.contextmanager
    def leaving_no_link(self, folder: Path, target: Target) -> Iterator[None]:
        """Removes each new link by which mcplock or the server would reach what the script could not, and raises."""
        before = self._links_out(folder, target)
        try:
            yield
        finally:
            new = sorted(self._links_out(folder, target) - before)
            for name, _ in new:
                (folder / name).unlink()
        if new:
            raise ReleaseError(
                f"{self.what} left a link that leads out of its install",
                "do not allow that script, or take another version",
                [f"{name} leads to {self._bounds.shown(real)}" for name, real in new[:_MOST_NAMED]],
            )

    def _links_out(self, folder: Path, target: Target) -> set[tuple[str, str]]:
        """One to a program that it could start does not count: node-gyp leaves one to its Python."""
        if not self.is_confined:
            return set()
        tools = filter(None, (program_path(name, target) for name in _TOOLS))
        programs, top = [*system_paths(self._bounds), *map(os.path.realpath, tools)], os.path.realpath(folder)

        def is_within_reach(path: str) -> bool:
            is_program = is_within(path, programs) and os.path.isfile(path) and os.access(path, os.X_OK)
            return is_program or is_within(path, [top])

        links = ((name, os.path.realpath(entry)) for name, entry in files_in(folder) if entry.is_symlink())
        return {(name, real) for name, real in links if not is_within_reach(real)}


def _is_of_credential(refusal: Refusal) -> bool:
    return refusal.kind in ("read", "write") and is_credential(f"/{refusal.target}")


def _listed(refusals: Sequence[Refusal]) -> str:
    more = len(refusals) - _MOST_NAMED
    return ", ".join(map(str, refusals[:_MOST_NAMED])) + (f" and {more} more" if more > 0 else "")
