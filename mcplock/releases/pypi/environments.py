"""Environments that uv or pip fills, with the user's settings and logins, and in which they can run no build.

Neither can fetch a source distribution without building it. But told not to isolate a build, they start the
environment's own Python in the source's folder. While the environment is empty, no code of a package can run before
its one start-up file, which copies the folder for us and exits.
"""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.metadata import distributions
from pathlib import Path

from mcplock.core.release import ReleaseError
from mcplock.releases.pypi import settings
from mcplock.releases.pypi.failures import Failure
from mcplock.releases.pypi.layout import environment_in, python_in
from mcplock.releases.pypi.tools import Interpreter, Tools

# uv and pip ask the Python about itself too, from the folder that they run in.
_HAND_OVER = """\
try:
    is_build = True
    is_build = not os.path.samefile(".", {cwd!a})
    if is_build:
        import shutil
        copy = os.path.join({sources!a}, os.urandom(6).hex())
        shutil.copytree(".", copy + ".part", symlinks=True)
        os.rename(copy + ".part", copy + ".source")
except BaseException as fault:
    os.write(2, str(fault).encode())
finally:
    if is_build:
        os._exit(1)
"""


class Environment:
    """Made empty in `folder`. Only one `install` may succeed, since what that brings would run in the next."""

    def __init__(self, tools: Tools, python: Interpreter, folder: Path) -> None:
        self._tools = tools
        self.python, top = str(python_in(folder)), environment_in(folder)
        self._sources = tools.new_folder()
        if tools.uv_path:
            tools.uv("venv", "--no-project", f"--python={python.path}", str(top))
        else:
            self._of_pip = settings.pip_environment(tools.launch, tools.target)
            tools.run("venv", [python.path, "-I", "-m", "venv", "--without-pip", str(top)], self._of_pip)
            self._pip = _pip(tools, python, self._of_pip)
        code = _HAND_OVER.format(cwd=os.path.abspath(tools.target.cwd or "."), sources=str(self._sources))
        places = {each.resolve() for pattern in ("lib/*/", "Lib/") for each in top.glob(f"{pattern}site-packages")}
        if len(places) != 1:
            raise ReleaseError("its Python made an environment of an unknown layout", "name another with `--python`")
        self._start_up = places.pop() / "mcplock.pth"
        self._start_up.write_text(f"import os; exec({code!a})\n", "ascii")

    @property
    def uv_flags(self) -> list[str]:
        return [f"--python={self.python}", "--no-build-isolation"]

    def install(self, words: Sequence[str], uv_env: dict[str, str] | None = None) -> None:
        """Raises `Failure`, also when a package must be built. Then `sources` has it, and nothing is installed."""
        if self._tools.uv_path:
            flags = [*self.uv_flags, "--verify-hashes", "--link-mode=copy", "--no-compile-bytecode", "--no-system"]
            self._tools.uv_pip("install", *flags, *words, env=uv_env)
        else:
            flags = ["--no-input", "--no-cache-dir", "--disable-pip-version-check", "--no-compile", "-vv"]
            argv = [*self._pip, "--python", self.python, "install", "--no-build-isolation", *flags, *words]
            self._tools.run("pip", argv, self._of_pip)
        self.release()

    def release(self) -> None:
        """Lets its Python run anywhere."""
        self._start_up.unlink(missing_ok=True)

    def sources(self) -> Iterator[Path]:
        """Yields, once, each source that uv or pip has wanted to build."""
        for source in sorted(self._sources.glob("*.source")):
            yield source.rename(source.with_suffix(""))


def _pip(tools: Tools, python: Interpreter, env: dict[str, str]) -> list[str]:
    """One that can install into another environment, so that ours holds nothing but the tree."""
    own = next(iter(distributions(name="pip")), None)
    # A pip runs on the Python that it installs for, and may have dropped an old one.
    if own and int(own.version.partition(".")[0]) >= 23 and python.version[:2] >= sys.version_info[:2]:
        return [sys.executable, "-I", "-m", "pip"]
    with contextlib.suppress(Failure):
        tools.run("pip", [python.path, "-I", "-m", "pip", "--python", python.path, "--version"], env)
        return [python.path, "-I", "-m", "pip"]
    with contextlib.suppress(Failure):
        if not python_in(tools.scratch).exists():
            tools.run("venv", [python.path, "-I", "-m", "venv", str(environment_in(tools.scratch))], env)
        return [str(python_in(tools.scratch)), "-I", "-m", "pip"]
    raise ReleaseError("neither uv nor pip was found to install it", "install uv")
