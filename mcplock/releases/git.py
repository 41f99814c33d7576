"""Runs git for a release from a repository, with the user's own login and none of their hooks."""

import contextlib
import os
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from mcplock.core.masking import without_login
from mcplock.core.release import ReleaseError
from mcplock.releases import running

# How git reaches a repository. Some name programs, so they are taken from the user's own environment alone.
GIT_LOGINS = (
    "SSH_AUTH_SOCK", "GIT_SSH", "GIT_SSH_COMMAND", "GIT_ASKPASS", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "GH_TOKEN", "GITHUB_TOKEN",
)  # fmt: skip


def git_variables() -> dict[str, str]:
    """Returns the variables that git gets besides a package manager's. Nobody is there to answer a prompt."""
    names = (*GIT_LOGINS, "DBUS_SESSION_BUS_ADDRESS")  # A credential helper may ask the desktop's keyring.
    return {name: os.environ[name] for name in names if name in os.environ} | {"GIT_TERMINAL_PROMPT": "0"}


def branch_ref(ref: str) -> str:
    """Returns the full name that `ref` has if it is a branch. An empty one is the default branch."""
    return "HEAD" if ref in ("", "HEAD") else f"refs/heads/{ref.removeprefix('refs/heads/')}"


class Git:
    """Works in a folder of ours. `env` holds no registry's token, and `failure` is a message and a hint."""

    def __init__(self, program: str, folder: Path, env: Mapping[str, str], failure: tuple[str, str]) -> None:
        # The same files on every machine. A relative `core.hooksPath` of the user's would lead into the repository.
        fixed = ("core.autocrlf=false", "core.eol=lf", "core.longpaths=true", f"core.hooksPath={folder}/.git/no")
        self._command = [program, *(word for each in fixed for word in ("-c", each))]
        self._folder, self._env, self._failure = folder, {**env, **git_variables()}, failure

    def run(self, *words: str) -> str:
        finished = running.run([*self._command, *words], str(self._folder), self._env)
        if finished.status != 0:
            raise ReleaseError(*self._failure, [without_login(line) for line in finished.last_words])
        return finished.out.strip()

    def commit_named(self, *names: str) -> str | None:
        """Returns the commit of the first of these names that has one."""
        for name in names:
            with contextlib.suppress(ReleaseError):
                return self.run("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
        return None

    def commit_as_of(self, branch: str, time: datetime) -> str:
        if commit := self.run("rev-list", "-1", "--first-parent", f"--min-age={int(time.timestamp())}", branch):
            return commit
        raise ReleaseError("its repository has no commit as old as that", "give a later date")
