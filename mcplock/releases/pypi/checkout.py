"""Asks a git repository which commit a launch would get, and what that holds. None of its code runs."""

import ast
import configparser
import contextlib
import posixpath
import re
import tomllib
from datetime import datetime
from typing import NamedTuple

from mcplock.core.packages import normalised
from mcplock.core.release import NotLockableError, ReleaseError
from mcplock.releases.pypi.failures import Failure
from mcplock.releases.pypi.layout import on_path
from mcplock.releases.pypi.lock import request_in
from mcplock.releases.pypi.repository import Repository
from mcplock.releases.pypi.tools import Tools


class Checkout(NamedTuple):
    commit: str
    name: str
    # Each is empty if only a build can tell.
    version: str = ""
    requires_python: str = ""


def checkout(tools: Tools, repository: Repository, as_of: datetime | None = None) -> Checkout:
    clone = _Clone(tools, repository)
    commit = clone.commit(as_of)
    project = _of_pyproject(clone.text(commit, "pyproject.toml"))
    name = tools.launch.asked.requests[0].name or normalised(
        project.get("name")
        or _name_in_setup_cfg(clone.text(commit, "setup.cfg"))
        or _name_in_setup_py(clone.text(commit, "setup.py"))
    )
    request = request_in(name)
    if request is None or request.name != name:
        raise NotLockableError("only a build could tell its package's name, unless the launch has `NAME @ git+URL`")
    return Checkout(commit, name, project.get("version", ""), project.get("requires-python", ""))


class _Clone:
    """Its history, with only those files that are asked for."""

    def __init__(self, tools: Tools, repository: Repository) -> None:
        if (program := on_path("git", tools.env)) is None:
            raise ReleaseError("git is needed to resolve its release, and was not found", "install git")
        self._tools, self._repository, self._program = tools, repository, program
        self._folder = str(tools.scratch / "repository")
        flags = ["--quiet", "--bare", "--origin=origin", "--filter=blob:none", "--template="]
        tools.run("git", [program, "clone", *flags, "--", repository.url, self._folder])

    def commit(self, as_of: datetime | None) -> str:
        ref = self._repository.ref or "HEAD"
        head = ref if ref == "HEAD" else f"refs/heads/{ref.removeprefix('refs/heads/')}"
        # A branch that is named like a commit must not stand in for it.
        if not re.fullmatch(r"[0-9a-fA-F]{40}", ref) and (branch := self._found(head)):
            # uv and pip take a branch before a tag of that name. Only a branch is meant to move.
            if as_of:
                branch = self._git("rev-list", "-1", "--first-parent", f"--min-age={int(as_of.timestamp())}", branch)
            if not branch:
                raise ReleaseError("its repository has no commit as old as that", "give a later date")
            return branch
        if commit := self._found(ref):
            return commit
        with contextlib.suppress(Failure):  # Such as that of a pull request, which a clone leaves out.
            self._git("fetch", "--quiet", "origin", f"{ref}:refs/asked")
        if commit := self._found("refs/asked"):
            return commit
        raise ReleaseError("its repository has no such branch, tag or commit", "check the address in the config")

    def text(self, commit: str, name: str) -> str:
        path = posixpath.normpath(posixpath.join(self._repository.subdirectory, name))
        return self._git("cat-file", "blob", f"{commit}:{path}") if self._git("ls-tree", commit, "--", path) else ""

    def _found(self, ref: str) -> str | None:
        with contextlib.suppress(Failure):
            return self._git("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")
        return None

    def _git(self, *args: str) -> str:
        return self._tools.run("git", [self._program, f"--git-dir={self._folder}", *args]).strip()


def _of_pyproject(text: str) -> dict[str, str]:
    with contextlib.suppress(tomllib.TOMLDecodeError, RecursionError, AttributeError, KeyError, TypeError):
        document = tomllib.loads(text)
        table = document.get("project") or document["tool"]["poetry"]
        return {key: value for key, value in table.items() if isinstance(value, str)}
    return {}


def _name_in_setup_cfg(text: str) -> str:
    with contextlib.suppress(configparser.Error):
        parser = configparser.RawConfigParser()
        parser.read_string(text)
        return parser.get("metadata", "name")
    return ""


def _name_in_setup_py(text: str) -> str:
    with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        for call in ast.walk(ast.parse(text)):
            if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "setup":
                for keyword in call.keywords:
                    if keyword.arg == "name":
                        return str(ast.literal_eval(keyword.value))
    return ""
