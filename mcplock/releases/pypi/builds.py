"""Builds a package from source, confined. What the build needs is fetched for it, as wheels, with no code running."""

import json
import os
import shutil
import stat
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion

from mcplock.core.launch import Target
from mcplock.core.limits import MAX_BYTES
from mcplock.core.packages import normalised
from mcplock.core.release import ReleaseError
from mcplock.releases.pypi.environments import Environment
from mcplock.releases.pypi.failures import CAUSES, Failure
from mcplock.releases.pypi.layout import environment_in, python_in, scripts_in, variable
from mcplock.releases.pypi.lock import ARCHIVE_ENDS
from mcplock.releases.pypi.tools import Interpreter, Tools, build_flags
from mcplock.releases.scripts import Script
from mcplock.releases.variables import script_environment

_BACKEND = Path(__file__).with_name("backend.py")
# What PEP 517 and PEP 518 give a source that names none.
_USUAL_BACKEND, _USUAL_NEEDS = "setuptools.build_meta:__legacy__", ["setuptools>=40.8.0"]
# These are about the server's packages, and not about what a build needs.
_OF_THE_TREE = ("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE")
_PLAINLY = sum(getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


class Build:
    """Of the package in `subdirectory` of `source`, which is ours to change. It must be one of the `allowed`."""

    def __init__(
        self, tools: Tools, python: Interpreter, source: Path, allowed: Collection[str], subdirectory: str = ""
    ) -> None:
        self._tools, self._python, self._source, self._allowed = tools, python, source, allowed
        self._cwd = inside(source, subdirectory)
        self._script = Script(f"the build of {' or '.join(sorted(allowed))}", tools.root)
        system = pyproject_in(source, subdirectory).get("build-system", {})
        if not isinstance(system, dict):
            raise self._failure("Its `build-system` is no table.")
        backend, paths = system.get("build-backend", _USUAL_BACKEND), system.get("backend-path", [])
        self._backend = self._texts([backend]) + self._texts(paths)
        needs = self._requirements(system.get("requires", _USUAL_NEEDS))
        self._folder = self._furnished(needs)
        try:
            asked = json.loads(self._answer("requirements"))
        except (ValueError, RecursionError):
            raise self._failure("Its backend did not say what it needs.") from None
        if more := self._requirements(asked) - needs:
            self._folder = self._furnished(needs | more)

    def metadata(self) -> dict[str, Any]:
        """Returns the package's name, version and needs, as uv's `dependency-metadata` takes them."""
        found, _ = parse_email(self._answer("metadata"))
        if normalised(found.get("name", "")) not in self._allowed or "version" not in found:
            raise self._failure("It describes another package.")
        keys = ("name", "version", "requires_dist", "requires_python", "provides_extra")
        return {key.replace("_", "-"): value for key, value in found.items() if key in keys}

    def wheel(self) -> Path:
        """Returns a copy of the wheel, which no process of the build can reach."""
        for made in self._call("wheel").glob("*.whl"):
            try:
                name = parse_wheel_filename(made.name)[0]
            except (InvalidWheelFilename, InvalidVersion):
                continue
            if name in self._allowed:
                with self._opened(made) as file, (copy := self._tools.new_folder() / made.name).open("wb") as kept:
                    shutil.copyfileobj(file, kept)
                return copy
        raise self._failure("It made no wheel of its package.")

    def _furnished(self, needs: Collection[str]) -> Path:
        """Makes an environment with these, and returns its folder. The build can read it, and not change it."""
        tools = self._tools
        environment = Environment(tools, self._python, folder := tools.new_folder())
        shutil.copy(_BACKEND, folder)
        if not needs:
            environment.release()
            return folder
        env = {name: value for name, value in tools.env.items() if name not in _OF_THE_TREE}
        if constraints := env.get("UV_BUILD_CONSTRAINT"):
            env["UV_CONSTRAINT"] = constraints
        try:
            environment.install([*build_flags(()), *sorted(needs)], env | {"UV_RESOLUTION": "highest"})
        except Failure as failure:
            if failure.is_of_packages:
                raise self._failure("What it needs cannot be had as wheels:", *failure.last_words) from None
            raise failure.error from None
        return folder

    def _call(self, question: str) -> Path:
        """Runs a hook, and returns the folder with its answer."""
        out, scripts = self._tools.new_folder(), scripts_in(self._folder)
        env = script_environment(self._tools.target.env, "pypi")
        env["PATH"] = os.pathsep.join([str(scripts), variable(env, "PATH") or os.defpath])
        env["VIRTUAL_ENV"] = str(environment_in(self._folder))
        argv = (
            str(python_in(self._folder)),
            "-B",
            str(self._folder / _BACKEND.name),
            question,
            str(out),
            *self._backend,
        )
        target = Target(argv=argv, cwd=str(inside(self._source, str(self._cwd))), env=env)
        finished = self._script.run(target, [self._source, out], read=[self._folder])
        if finished.status:
            raise self._failure(*finished.last_words)
        return out

    def _answer(self, question: str) -> bytes:
        with self._opened(self._call(question) / "answer") as file:
            return file.read(MAX_BYTES)

    def _opened(self, path: Path) -> IO[bytes]:
        """Opens a file that the build made. Through a link, it could have us read what it cannot."""
        try:
            descriptor = os.open(path, os.O_RDONLY | _PLAINLY)
        except OSError:
            raise self._failure("It left no file with its result.") from None
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise self._failure("It left no file with its result.")
        return open(descriptor, "rb")

    def _requirements(self, given: object) -> set[str]:
        """uv or pip gets these outside the sandbox, so none may be a flag, a path or an address."""
        found = set()
        for text in self._texts(given):
            try:
                needed = Requirement(text)
            except InvalidRequirement:
                raise self._failure(f"It needs `{text}`, which is no requirement.") from None
            if needed.url or any(each.lower().endswith(ARCHIVE_ENDS) for each in (needed.name, str(needed.specifier))):
                raise self._failure(f"It needs `{text}`, which does not come from an index.")
            if "/" in str(needed.specifier) or "\\" in str(needed.specifier):
                raise self._failure(f"It needs `{text}`, which is no requirement.")
            found.add(str(needed))
        return found

    def _texts(self, given: object) -> list[str]:
        if isinstance(given, list) and all(isinstance(each, str) and each.isprintable() for each in given):
            return given
        raise self._failure("Its `build-system`, or what its backend needs, is not made of lines of text.")

    def _failure(self, *said: str) -> ReleaseError:
        return self._script.failure(*CAUSES["build"][1:], said)


def inside(source: Path, name: str) -> Path:
    """Finds a path of a source. A repository may hold a link to anywhere."""
    path = Path(os.path.realpath(source / name))
    if not path.is_relative_to(os.path.realpath(source)):
        raise ReleaseError("its source has a link that leads out of it", "name another version")
    return path


def pyproject_in(source: Path, subdirectory: str) -> dict[str, Any]:
    path = inside(source, os.path.join(subdirectory, "pyproject.toml"))
    try:
        return tomllib.loads(path.read_text("utf-8-sig")) if path.is_file() else {}
    except (ValueError, RecursionError):
        raise ReleaseError(*CAUSES["build"][1:], ["Its pyproject.toml is not valid TOML."]) from None
