"""Runs a package manager as a server is run, so that none of its processes outlives us."""

import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mcplock.connect.stdio.processes import ProcessTree
from mcplock.core.launch import Target
from mcplock.core.release import ReleaseError

_PATIENCE = 1800
_QUOTED_LINES = 10


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def last_words(self) -> list[str]:
        return [line for line in self.err.splitlines() if line.strip()][-_QUOTED_LINES:]


def run(argv: Sequence[str], cwd: str | None, env: Mapping[str, str]) -> Finished:
    """Its input is empty. Raises `ServerError` if it cannot be started."""
    tree = ProcessTree(Target(argv=tuple(argv), cwd=cwd, env=env), share_stderr=False)
    try:
        out, err = tree.process.communicate(timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        raise ReleaseError("its package manager did not finish in half an hour", "check the registry") from None
    finally:
        tree.end()
    return Finished(tree.process.returncode, out.decode(errors="replace"), err.decode(errors="replace"))
