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
from mcplock.releases.git import Git, branch_ref
from mcplock.releases.pypi.failures import CAUSES
from mcplock.releases.pypi.layout import on_path
from mcplock.releases.pypi.lock import request_in
from mcplock.releases.pypi.repository import Repository
from mcplock.releases.pypi.tools import Tools
from mcplock.releases.variables import script_environment


class Checkout(NamedTuple):
    commit: str
    name: str
    # Each is empty if only a build can tell.
    version: str = ""
    requires_python: str = ""


def checkout(tools: Tools, repository: Repository, as_of: datetime | None = None) -> Checkout:
    """Finds the commit that the launch would get, and reads its package's name without a build."""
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
        (folder := tools.scratch / "repository").mkdir()
        self._git = Git(program, folder, script_environment(tools.target.env, "pypi"), CAUSES["git"][1:])
        self._repository = repository
        flags = ["--quiet", "--bare", "--origin=origin", "--filter=blob:none", "--template="]
        self._git.run("clone", *flags, "--", repository.url, ".git")

    def commit(self, as_of: datetime | None) -> str:
        ref = self._repository.ref
        # uv and pip take a branch before a tag of that name. One that is named like a commit must not stand in for it.
        if not re.fullmatch(r"[0-9a-fA-F]{40}", ref) and (branch := self._git.commit_named(branch_ref(ref))):
            return self._git.commit_as_of(branch, as_of) if as_of else branch
        if commit := self._git.commit_named(ref or "HEAD"):
            return commit
        with contextlib.suppress(ReleaseError):  # Such as that of a pull request, which a clone leaves out.
            self._git.run("fetch", "--quiet", "origin", f"{ref or 'HEAD'}:refs/asked")
        if commit := self._git.commit_named("refs/asked"):
            return commit
        raise ReleaseError("its repository has no such branch, tag or commit", "check the address in the config")

    def text(self, commit: str, name: str) -> str:
        path = posixpath.normpath(posixpath.join(self._repository.subdirectory, name))
        is_there = self._git.run("ls-tree", commit, "--", path)
        return self._git.run("cat-file", "blob", f"{commit}:{path}") if is_there else ""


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
