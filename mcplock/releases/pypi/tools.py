"""Runs uv with the user's registry settings, and finds the Python that the launcher would use."""

import contextlib
import errno
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from mcplock.core.command_line import program_of
from mcplock.core.errors import ServerError, cause_of
from mcplock.core.launch import Target
from mcplock.core.masking import without_login
from mcplock.core.release import ReleaseError
from mcplock.releases import running
from mcplock.releases.git import git_variables
from mcplock.releases.pypi import settings
from mcplock.releases.pypi.failures import CAUSES, Failure
from mcplock.releases.pypi.launch import PythonLaunch, is_on
from mcplock.releases.pypi.layout import on_path, uv_beside
from mcplock.releases.pypi.lock import dotted
from mcplock.system.temporary import temporary

_WHICH_UV = "import os; print(os.environ['UV'])"
_DESCRIBE = (
    "import json, os, sys; "
    "print(json.dumps([os.path.realpath(getattr(sys, '_base_executable', sys.executable)), sys.version_info[:3]]))"
)


class Interpreter(NamedTuple):
    path: str
    version: tuple[int, ...]


class Tools:
    """`known` keeps the answers that are slow to get, for all of a manager's work."""

    def __init__(
        self, launch: PythonLaunch, target: Target, known: dict[str, Any], scratch: Path, root: Path, *, installs: bool
    ) -> None:
        self._known = known
        self.launch, self.target, self.scratch, self.root = launch, target, scratch, root
        self.env = dict(target.env)
        self.of_pipx = self._ask_pipx() if launch.is_pipx else {}
        # What pipx installs with unless the launch says, and what installs for this launch.
        self.usual_backend = self.of_pipx.get("PIPX_RESOLVED_BACKEND", "pip")
        self.backend = (launch.value("--backend") or self.usual_backend) if launch.is_pipx else "uv"
        self.for_resolving = settings.for_resolving(launch, target, self.backend)
        days = self.of_pipx.get("PIPX_COOLDOWN", "").strip().lstrip("0")
        # pipx's default for `--exclude-newer`.
        self.cooldown = f"P{days}D" if days.isdecimal() and not launch.values("--exclude-newer") else None
        if self.cooldown:
            self.for_resolving.env["UV_EXCLUDE_NEWER"] = self.cooldown
        env, self.settings = settings.for_installing(self.for_resolving) if installs else self.for_resolving
        self.may_build = not (
            launch.values("--no-build") or is_on(env.get("UV_NO_BUILD")) or self.settings.get("no-build")
        )
        self._config = self.write("settings.toml", [tomlkit.dumps(self.settings)])
        # `UV_NO_BUILD` would clash with a flag of ours.
        self.env = {name: value for name, value in env.items() if name.upper() != "UV_NO_BUILD"}
        self.of_git = git_variables() if launch.repository else {}
        self.env |= self.of_git
        self.env |= {"UV_NO_WRAP": "1", "GIT_TERMINAL_PROMPT": "0"}
        if cache := launch.value("--cache-dir"):
            self.env["UV_CACHE_DIR"] = cache

    @cached_property
    def uv_path(self) -> str | None:
        """The uv that the launcher starts, or else any."""
        beside = self.of_pipx.get("PIPX_UV_BINARY") or uv_beside(self.target)
        if not beside and program_of(self.target.argv[0]) == "uvx":
            with contextlib.suppress(ReleaseError, Failure):  # It may be a script that starts a uvx elsewhere.
                wish = [f"--python={self.launch.python}"] if self.launch.python else []
                argv = [self.target.argv[0], "--isolated", *wish, "python", "-I", "-S", "-c", _WHICH_UV]
                beside = self.run("uv", argv).strip()
        return beside or on_path("uv", self.env)

    @cached_property
    def uv_version(self) -> tuple[int, ...]:
        """uv's version, or nothing if it does not say."""
        try:
            return Version(self.uv("--version").split()[1]).release
        except (InvalidVersion, IndexError):
            return ()

    def run(self, program: str, argv: Sequence[str], env: dict[str, str] | None = None) -> str:
        """Runs a program in the launch's folder, where a relative path in a setting starts. Raises `Failure`."""
        try:
            finished = running.run(argv, self.target.cwd, self.env if env is None else env)
        except ServerError as error:
            raise ReleaseError(error.message, error.hint) from None
        if finished.status:
            # pip says why it passed over an index only in its log, on stdout.
            said = f"{finished.out}\n{finished.err}" if program == "pip" else finished.err
            raise Failure(program, without_login(said))
        return finished.out

    def uv(self, command: str, *args: str, env: dict[str, str] | None = None) -> str:
        if self.uv_path is None:
            raise ReleaseError("uv is needed to resolve a Python release, and was not found", "install uv")
        # uvx ignores a project's settings, and `--project` has the other commands look in an empty folder instead.
        own = ["--color=never", "--no-progress", f"--project={self.scratch}", f"--config-file={self._config}"]
        general = (word for word in self.launch.words("general") if not word.startswith("--config-file="))
        return self.run("uv", [self.uv_path, *own, *general, *command.split(), *args], env)

    def uv_pip(self, command: str, *args: str, env: dict[str, str] | None = None) -> str:
        # pip knows nothing of a project's `tool.uv.sources`.
        sources = ["--no-sources"] if self.backend == "pip" else []
        return self.uv(f"pip {command}", *self.launch.words("index"), *sources, *args, env=env)

    def write(self, name: str, lines: Iterable[object]) -> str:
        path = self.scratch / name
        path.write_bytes("".join(f"{line}\n" for line in lines).encode())
        return str(path)

    def new_folder(self) -> Path:
        return Path(os.path.realpath(tempfile.mkdtemp(prefix="", dir=self.scratch)))

    def describe(self, metadata: dict[str, Any]) -> bool:
        """Tells uv what a build has said of its package, so that uv needs none. Returns whether that is news."""
        known = self.settings.setdefault("dependency-metadata", [])
        if metadata in known:
            return False
        known.append(metadata)
        self.write("settings.toml", [tomlkit.dumps(self.settings)])
        return True

    def heed(self, requires_python: str) -> None:
        """Turns to a Python that a repository allows, as uvx does if the launch names none. Upper bounds count."""
        if "===" in requires_python:  # Any text may follow that, and uv would run a path.
            return
        with contextlib.suppress(InvalidSpecifier):
            allowed = SpecifierSet(requires_python)
            if self.uv_path and self.launch.python is None and dotted(self.interpreter().version) not in allowed:
                self._usual_interpreter = self._find(str(allowed))

    def interpreter(self, lowest: tuple[int, ...] = (3,)) -> Interpreter:
        """Finds the Python to use. Like uvx, it takes another if the usual one is too old and the launch names none."""
        found = self._usual_interpreter
        if found.version < lowest and self.launch.python is None:
            found = self._find(f">={dotted(lowest)}") if self.uv_path else self._find_without_uv(None, lowest)
        if found.version < lowest:
            raise ReleaseError(
                f"its release needs Python {dotted(lowest)} or later, and the launch selects {dotted(found.version)}",
                CAUSES["old python"][2],
            )
        return found

    def _ask_pipx(self) -> dict[str, str]:
        """Its settings, with those that it works out. Where there is no pipx, a variable may still name the backend."""
        if "pipx" not in self._known:
            try:
                said = self.run("pipx", [self.target.argv[0], "environment"])
            except (ReleaseError, Failure):
                said = f"PIPX_RESOLVED_BACKEND={self.env.get('PIPX_DEFAULT_BACKEND') or 'pip'}"
            self._known["pipx"] = dict(re.findall(r"(?m)^(PIPX_\w+)=(.+?)\r?$", said))
        return dict(self._known["pipx"])

    @cached_property
    def _usual_interpreter(self) -> Interpreter:
        request = self.launch.python or self.of_pipx.get("PIPX_DEFAULT_PYTHON")
        return self._find(request) if self.uv_path else self._find_without_uv(request, (3,))

    def _find(self, request: str | None) -> Interpreter:
        """uvx is asked itself: `uv python find` and `uv venv` also obey a `.python-version`."""
        if (key := f"python {request}") not in self._known:
            wish = [f"--python={request}"] if request else []
            # uv runs the Python in an environment of its cache, and a launch may put that cache in the project.
            wish += ["--no-cache"] if self.launch.values("--cache-dir") or "cache-dir" in self.settings else []
            said = self.uv("tool run", "--isolated", *wish, "python", "-I", "-S", "-c", _DESCRIBE)
            self._known[key] = _described(said)
        return Interpreter(*self._known[key])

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
    launch: PythonLaunch, target: Target, known: dict[str, Any], root: Path, inside: Path | None
) -> Iterator[Tools]:
    """Yields tools with a scratch folder, `inside` an install if there is one. Failures leave as `ReleaseError`."""
    try:
        with temporary(Path(tempfile.mkdtemp(prefix="mcplock-", dir=inside)).absolute()) as scratch:
            (scratch / "uv.toml").touch()
            yield Tools(launch, target, known, scratch, root, installs=inside is not None)
    except Failure as failure:
        raise failure.error from None
    except OSError as fault:
        if fault.errno == errno.ENOSPC:
            raise ReleaseError(*CAUSES["space"][1:]) from None
        raise ReleaseError(f"its files cannot be written: {cause_of(fault)}", "correct that, and try again") from None


def build_flags(built: Iterable[str]) -> list[str]:
    """Returns the flags that build these packages and nothing else, not even what a build needs."""
    return ["--only-binary=:all:", *(f"--no-binary={name}" for name in sorted(built))]


def _described(output: str) -> Interpreter:
    try:
        path, version = json.loads(output.splitlines()[-1])
        return Interpreter(path, tuple(version))
    except (ValueError, IndexError, TypeError):
        raise ReleaseError("its Python does not say which version it is", "name another with `--python`") from None
