"""Runs a package manager as a server is run, so that none of its processes outlives us."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import IO, NamedTuple

from mcplock.connect.stdio.pipes import chunks
from mcplock.connect.stdio.processes import ProcessTree, spared, spawn
from mcplock.core.launch import Target
from mcplock.core.limits import MAX_BYTES
from mcplock.core.release import ReleaseError
from mcplock.system import native
from mcplock.system.threads import start_thread

_PATIENCE = 1800
_QUESTION_PATIENCE = 30
_QUOTED_LINES = 10


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def last_words(self) -> list[str]:
        return [line for line in self.err.splitlines() if line.strip()][-_QUOTED_LINES:]


def path_folders(env: Mapping[str, str]) -> list[str]:
    path = next((value for name, value in env.items() if name.upper() == "PATH"), os.defpath)
    return [folder for folder in path.split(os.pathsep) if folder]


def run(argv: Sequence[str], cwd: str | None, env: Mapping[str, str]) -> Finished:
    """Runs a program to its end, with empty input. Raises `ServerError` if it cannot be started."""
    return run_target(Target(argv=tuple(argv), cwd=cwd, env=env))


def run_target(target: Target) -> Finished:
    tree = ProcessTree(target, share_stderr=False)
    process = tree.process
    assert process.stdin and process.stdout and process.stderr
    try:
        process.stdin.close()
        out, err = bytearray(), bytearray()
        readers = [start_thread(partial(_keep_end, *pair)) for pair in ((process.stdout, out), (process.stderr, err))]
        if not tree.exited.wait(_PATIENCE):
            raise ReleaseError("its package manager did not finish in half an hour", "check the registry")
    finally:
        tree.end()
    for reader in readers:
        reader.join(_QUESTION_PATIENCE)  # A daemon that a script started may hold the pipe.
    return Finished(process.returncode, out.decode(errors="replace"), err.decode(errors="replace"))


def _keep_end(stream: IO[bytes], kept: bytearray) -> None:
    """Keeps the last `MAX_BYTES` that the stream gives, since an install script may print without end."""
    with stream:
        for chunk in chunks(stream.fileno()):
            kept += chunk
            del kept[:-MAX_BYTES]


def ask(argv: Sequence[str], target: Target) -> str:
    """The output of a quick program in the target's folder and environment, or "" if it fails.

    Unlike `run`, this adopts no orphans, so a guard's installer can still leave it. Raises `ServerError` as that does.
    """
    with spared(partial(spawn, target._replace(argv=tuple(argv)), subprocess.DEVNULL)) as process, process:
        try:
            out, _ = process.communicate(timeout=_QUESTION_PATIENCE)
        except subprocess.TimeoutExpired:
            return ""
        finally:
            if process.returncode is None or sys.platform == "win32":
                native.stop_tree(process.pid, (), force=True)
    return "" if process.returncode else out.decode(errors="replace")
