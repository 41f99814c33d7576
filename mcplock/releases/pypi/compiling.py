"""Runs `uv pip compile` where it may need a build to learn what a package needs. uv never runs that build itself."""

from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from mcplock.core.packages import normalised
from mcplock.core.release import NotLockableError, ReleaseError
from mcplock.releases.pypi.builds import Build, pyproject_in
from mcplock.releases.pypi.environments import Environment
from mcplock.releases.pypi.failures import CAUSES, Failure
from mcplock.releases.pypi.sources import working_tree
from mcplock.releases.pypi.tools import Interpreter, Tools

_BUILDS = "--no-binary="


class Compiler:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._environments: dict[Interpreter, Environment] = {}

    def run(self, python: Interpreter, *words: str, commit: str = "") -> str:
        """Returns uv's output, or raises `Failure`. With `commit`, the one package to build is the repository's."""
        tools = self._tools
        allowed = {word.removeprefix(_BUILDS) for word in words if word.startswith(_BUILDS)}
        if not allowed:
            return tools.uv_pip("compile", *words, f"--python={python.path}")
        if python not in self._environments:
            self._environments[python] = Environment(tools, python, tools.new_folder())
        environment = self._environments[python]
        while True:
            try:
                return tools.uv_pip("compile", *words, *environment.uv_flags)
            except Failure:
                if not (sources := list(environment.sources())):
                    raise
            if commit:
                described = [self._of_commit(python, commit, allowed)]
            else:
                described = [Build(tools, python, source, allowed).metadata() for source in sources]
            if not sum(map(tools.describe, described)):
                raise ReleaseError(*CAUSES["build"][1:], ["It describes another package or version."])

    def _of_commit(self, python: Interpreter, commit: str, allowed: Collection[str]) -> dict[str, Any]:
        tools, repository = self._tools, self._tools.launch.repository
        assert repository
        source = working_tree(tools, repository, commit)
        # uv would take these from where the repository says, but does not for a package that is described to it.
        elsewhere = set(_with_sources(source, repository.subdirectory)) if tools.backend == "uv" else set()
        metadata = Build(tools, python, source, allowed, repository.subdirectory).metadata()
        if named := sorted(elsewhere.intersection(map(_name_in, metadata.get("requires-dist", ())))):
            raise NotLockableError(f"its dependency `{named[0]}` comes from the repository's `tool.uv.sources`")
        return metadata


def _with_sources(source: Path, subdirectory: str) -> Iterator[str]:
    """Names the packages in `tool.uv.sources` of the project, and of a workspace around it."""
    for folder in (PurePosixPath(subdirectory), *PurePosixPath(subdirectory).parents):
        table: object = pyproject_in(source, str(folder))
        for key in ("tool", "uv", "sources"):
            table = table.get(key) if isinstance(table, dict) else None
        yield from map(normalised, table if isinstance(table, dict) else ())


def _name_in(requirement: str) -> str:
    try:
        return normalised(Requirement(requirement).name)
    except InvalidRequirement:
        return ""
