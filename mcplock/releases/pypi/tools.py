"""Runs uv with the user's registry settings, and finds the Python that the launcher would use."""

import contextlib
import errno
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mcplock.core.ecosystems.pypi_failures import CAUSES, Failure
from mcplock.core.ecosystems.pypi_launch import PythonLaunch
from mcplock.core.ecosystems.pypi_lock import dotted
from mcplock.core.errors import ServerError, cause_of
from mcplock.core.launch import Target
from mcplock.core.release import ReleaseError
from mcplock.releases import running
from mcplock.releases.pypi import settings
from mcplock.releases.pypi.layout import on_path, uv_for
from mcplock.releases.variables import script_environment
from mcplock.system.temporary import temporary

# uv hands its variables to a build. Python runs this before any code of the build, which so finds no token.
_BEFORE_A_BUILD = """\
import os
for name in {gone!r}:
    os.environ.pop(name, None)
os.environ.update({changed!r})
"""
_DESCRIBE = (
    "import json, os, sys; "
    "print(json.dumps([os.path.realpath(getattr(sys, '_base_executable', sys.executable)), sys.version_info[:3]]))"
)


class Interpreter(NamedTuple):
    path: str
    version: tuple[int, ...]


# By request. Finding one takes a new environment, so a manager keeps these for all its work.
Found = dict[str | None, Interpreter]


class Tools:
    def __init__(self, launch: PythonLaunch, target: Target, python: str | None, found: Found, scratch: Path) -> None:
        self._found = found
        self.launch, self.target, self.scratch = launch, target, scratch
        # The Python that the launch asks for.
        self.python = python
        self.uv_path = uv_for(target)
        given = settings.uv_environment(launch, target)
        # `UV_NO_BUILD` would clash with a flag of ours.
        self.env = {name: value for name, value in given.items() if name.upper() != "UV_NO_BUILD"}
        self.env |= {"UV_NO_WRAP": "1", **without_tokens_in_builds(self.env, scratch)}
        if cache := launch.value("--cache-dir"):
            self.env["UV_CACHE_DIR"] = cache
        self.settings = settings.uv_settings(launch, target.cwd, self.env)
        self.may_build = not (
            launch.values("--no-build") or settings.is_on(given.get("UV_NO_BUILD")) or self.settings.get("no-build")
        )

    def run(self, program: str, argv: Sequence[str], env: dict[str, str] | None = None) -> str:
        """Raises `Failure`. It runs in the launch's folder, where a relative path in a setting starts."""
        try:
            finished = running.run(argv, self.target.cwd, self.env if env is None else env)
        except ServerError as error:
            raise ReleaseError(error.message, error.hint) from None
        if finished.status:
            # pip says why it passed over an index only in its log, on stdout.
            raise Failure(program, f"{finished.out}\n{finished.err}" if program == "pip" else finished.err)
        return finished.out

    def uv(self, command: str, *args: str) -> str:
        if self.uv_path is None:
            raise ReleaseError("uv is needed to resolve a Python release, and was not found", "install uv")
        # uvx ignores a project's settings. With `--project`, the other commands find our empty file instead.
        general = ["--color=never", "--no-progress", f"--project={self.scratch}", *self.launch.words("general")]
        return self.run("uv", [self.uv_path, *general, *command.split(), *args])

    def uv_pip(self, command: str, *args: str) -> str:
        settings.refuse_obstacles(self.settings)
        return self.uv(f"pip {command}", *self._index_flags, *args)

    def write(self, name: str, lines: Iterable[object]) -> str:
        path = self.scratch / name
        path.write_bytes("".join(f"{line}\n" for line in lines).encode())
        return str(path)

    def interpreter(self, lowest: tuple[int, ...] = (3,)) -> Interpreter:
        """Like uvx, this turns to another Python if the usual one is too old and the launch names none."""
        found = self._usual_interpreter
        if found.version < lowest and self.python is None:
            found = self._find(f">={dotted(lowest)}") if self.uv_path else self._find_without_uv(None, lowest)
        if found.version < lowest:
            raise ReleaseError(
                f"its release needs Python {dotted(lowest)} or later, and the launch selects {dotted(found.version)}",
                CAUSES["old python"][2],
            )
        return found

    @cached_property
    def _index_flags(self) -> list[str]:
        no_index = self.launch.is_pipx and settings.is_on(settings.pip_settings(self.target).get("no-index"))
        return [*self.launch.words("index"), *(["--no-index"] if no_index else [])]

    @cached_property
    def _usual_interpreter(self) -> Interpreter:
        request = self.python
        if request is None and self.launch.is_pipx:
            with contextlib.suppress(ReleaseError, Failure):
                argv = [self.target.argv[0], "environment", "--value", "PIPX_DEFAULT_PYTHON"]
                request = self.run("pipx", argv, dict(self.target.env)).strip() or None
        return self._find(request) if self.uv_path else self._find_without_uv(request, (3,))

    def _find(self, request: str | None) -> Interpreter:
        """uvx is asked itself: `uv python find` and `uv venv` also obey a `.python-version`."""
        if request not in self._found:
            wish = [f"--python={request}"] if request else []
            said = self.uv("tool run", "--isolated", *wish, "python", "-I", "-S", "-c", _DESCRIBE)
            self._found[request] = _described(said)
        return self._found[request]

    def _find_without_uv(self, request: str | None, lowest: tuple[int, ...]) -> Interpreter:
        names = [request, f"python{request}"] if request else ["python3", "python", sys.executable]
        names += [] if request else [f"python3.{minor}" for minor in range(8, 30)]
        for name in names:
            if path := name if os.path.dirname(name) else on_path(name, self.env):
                with contextlib.suppress(ReleaseError, Failure):
                    found = _described(self.run("python", [path, "-I", "-S", "-c", _DESCRIBE]))
                    if found.version >= lowest:
                        return found
        raise ReleaseError(CAUSES["python"][1], "install the Python that it needs, or uv")


@contextlib.contextmanager
def tools_for(
    launch: PythonLaunch, target: Target, python: str | None, found: Found, inside: Path | None
) -> Iterator[Tools]:
    """Whatever fails in the block leaves it as a `ReleaseError`."""
    try:
        with temporary(Path(tempfile.mkdtemp(prefix="mcplock-", dir=inside)).absolute()) as scratch:
            (scratch / "uv.toml").touch()
            yield Tools(launch, target, python, found, scratch)
    except Failure as failure:
        raise failure.error from None
    except OSError as fault:
        if fault.errno == errno.ENOSPC:
            raise ReleaseError(*CAUSES["space"][1:]) from None
        raise ReleaseError(f"its files cannot be written: {cause_of(fault)}", "correct that, and try again") from None


def without_tokens_in_builds(env: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """The variables to add to uv's, so that it has the registry's tokens and the builds that it starts do not."""
    bare = script_environment(env, "pypi")
    if bare == env:
        return {}
    changed = {name: value for name, value in bare.items() if value != env[name]}
    (folder := scratch / "before-a-build").mkdir()
    text = _BEFORE_A_BUILD.format(gone=sorted(env.keys() - bare.keys()), changed=changed)
    (folder / "sitecustomize.py").write_text(text, "utf-8")
    return {"PYTHONPATH": str(folder)}


def build_flags(built: Iterable[str]) -> list[str]:
    """Nothing else is built, not even what a build needs."""
    return ["--only-binary=:all:", *(f"--no-binary={name}" for name in sorted(built))]


def _described(output: str) -> Interpreter:
    try:
        path, version = json.loads(output.splitlines()[-1])
        return Interpreter(path, tuple(version))
    except (ValueError, IndexError, TypeError):
        raise ReleaseError("its Python does not say which version it is", "name another with `--python`") from None
