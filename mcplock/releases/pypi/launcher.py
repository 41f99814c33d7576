"""The environments that uvx and pipx make for a server, and what it has written in one."""

import base64
import csv
import os
import posixpath
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from mcplock.core.launch import Target
from mcplock.core.packages import order
from mcplock.core.release import ReleaseError, Tree
from mcplock.releases import running
from mcplock.releases.data.places import Written
from mcplock.releases.data.rules import is_code_name, is_data
from mcplock.releases.git import GIT_LOGINS
from mcplock.releases.manifest import Manifest, files_in, is_program, sha256_of
from mcplock.releases.pypi import settings
from mcplock.releases.pypi.launch import PythonLaunch
from mcplock.releases.pypi.layout import variable
from mcplock.releases.pypi.lock import is_met
from mcplock.releases.pypi.sources import commit_from, distributions_in, is_from_index, pin_of, surplus
from mcplock.releases.pypi.tools import Tools
from mcplock.releases.variables import script_environment

_RECEIPT = "uv-receipt.toml"
# What uv, venv and pipx put into an environment besides its packages.
_OF_THE_ENVIRONMENT = (".gitignore", ".lock", "CACHEDIR.TAG", "pipx_metadata.json", _RECEIPT, "pipx_expired_venv")
_ACTIVATOR = r"(bin|Scripts)/.*(?i:activate)"
_OF_THE_LIBRARY = r"__pycache__/|\.dist-info/|/(_virtualenv\.(py|pth)|pipx_shared\.pth)$"
_OF_THE_LAUNCHER = r"(UV|PIP|PIPX|XDG)_|(HOME|USERPROFILE)$"
# A launcher hands its variables to a build, which is not confined. Python runs this first, and takes the tokens out.
_BEFORE_A_BUILD = """\
import os
for name in {gone!r}:
    os.environ.pop(name, None)
os.environ.update({changed!r})
"""
_WHERE = "import sys; print(sys.executable)"


class PythonLauncher:
    inside = "env/"

    def __init__(
        self, launch: PythonLaunch, target: Target, written: str, tools: Callable[[], AbstractContextManager[Tools]]
    ) -> None:
        """`written` is the server's package as the launch has it."""
        self._launch, self._target, self._written, self._tools = launch, target, written, tools
        self._request = launch.asked.requests[0]

    def copies(self) -> list[Path]:
        found = {Path(os.path.realpath(copy)) for folder in self.watched() for copy in folder.glob("*")}
        own = filter(self._is_for_this_launch, filter(self.is_in, found))
        oldest_first = sorted(own, key=lambda each: os.path.getmtime(each / "pyvenv.cfg"))
        return [each for at, each in enumerate(oldest_first) if not self._went_back(each, oldest_first[:at])][::-1]

    def watched(self) -> list[Path]:
        env = self._target.env
        home = settings.home_of(env)
        local, caches = Path(variable(env, "LOCALAPPDATA") or home), Path(env.get("XDG_CACHE_HOME") or home / ".cache")
        of_pipx = [
            caches / "pipx",
            home / "Library/Caches/pipx",
            local / "pipx/pipx/Cache",
            home / ".local/pipx/.cache",
        ]
        if named := env.get("PIPX_HOME"):
            of_pipx = [Path(named, ".cache")]
        cache, tools = caches / "uv", Path(env.get("XDG_DATA_HOME") or home / ".local/share", "uv/tools")
        if sys.platform == "win32":
            cache, tools = local / "uv/cache", Path(variable(env, "APPDATA") or home, "uv/tools")
        named = self._launch.value("--cache-dir") or env.get("UV_CACHE_DIR")
        if named := named or settings.uv_settings(self._launch, self._target.cwd, env).get("cache-dir"):
            cache = Path(self._target.cwd or "", named).absolute()
        # There is a folder for each interpreter. uvx prefers a tool that is installed.
        versions = list(cache.glob("environments-v*")) or [cache]
        of_uv = [*versions, *cache.glob("environments-v*/*"), Path(env.get("UV_TOOL_DIR") or tools)]
        return [*of_pipx, *of_uv] if self._launch.is_pipx else of_uv  # pipx hands over to uv, if it finds one.

    def is_in(self, folder: Path) -> bool:
        return os.path.isfile(folder / "pyvenv.cfg") and self._server_in(folder) is not None

    def written_in(self, folder: Path, manifest: Manifest) -> Written:
        files, shipped = dict(files_in(folder)), dict(_recorded(folder))
        made = files["pyvenv.cfg"].stat()
        plain = {name: entry for name, entry in files.items() if _may_hold_data(name, entry)}
        unshipped = {name for name in files if name not in shipped and is_data(name, shipped)}
        added = [name for name in plain if name in unshipped and not re.match(_ACTIVATOR, name)]
        touched = (name for name in plain if shipped.get(name) and plain[name].stat().st_mtime > made.st_mtime)
        changed = [name for name in sorted(unshipped) if files[name].is_symlink() and "/site-packages/" in name]
        changed += [name for name in touched if sha256_of(folder / name) != shipped[name]]
        new = (name for name in files.keys() - {*shipped, *added, *changed} if "site-packages/" in name)
        code = [name for name in new if not re.search(_OF_THE_LIBRARY, name)]
        return Written(added, changed, f"{made.st_ino} {made.st_mtime_ns}", list(files), code)

    def next_copy(self, tree: Tree) -> Path | None:
        """Has the launcher make its environment, by asking for the Python there. With `-S`, no package's code runs."""
        if self._launch.repository and not tree.release.scripts:  # No flag keeps pip from building a repository.
            return None
        # pipx names an environment by all of these.
        own = {name: value for name, value in self._target.env.items() if re.match(_OF_THE_LAUNCHER, name.upper())}
        with self._tools() as tools:
            env = {**tools.target.env, **tools.of_git, **own}
            env |= _without_tokens_in_builds(env, tools.scratch)
            done = None
            for argv in self._commands(tree, tools):
                done = running.run([*argv, "python", "-I", "-S", "-c", _WHERE], self._target.cwd, env)
                if not done.status:
                    break
        if done is None:
            return None
        if done.status or not done.out.strip():
            raise ReleaseError("its launcher could not make an environment for it", "see what it said", done.last_words)
        folder = Path(os.path.realpath(Path(done.out.splitlines()[-1]).parents[1]))
        return folder if self.is_in(folder) else None

    def _commands(self, tree: Tree, tools: Tools) -> Iterator[list[str]]:
        """To be tried in turn."""
        launch = self._launch
        words = [f"--with={each}" for each in launch.asked.requests[1:]]
        words += [*launch.words("index"), *launch.words("general")]
        if not launch.is_run_by_uvx(tools.backend):
            cooldowns = [value.strip("PD") for value in launch.values("--exclude-newer")]
            words += [f"--cooldown={days}" for days in cooldowns]
            words += [f"--backend={backend}" for backend in launch.values("--backend")]
            words += [f"--python={launch.python}"] if launch.python else []
            yield [self._target.argv[0], "run", *words, f"--spec={self._written}"]
        elif tools.uv_path:
            python = launch.python or tools.of_pipx.get("PIPX_DEFAULT_PYTHON")
            words += [*launch.words("resolution"), *(f"--cache-dir={each}" for each in launch.values("--cache-dir"))]
            words += [f"--python={python}"] if python else []
            words += [f"--exclude-newer={tools.cooldown}"] if tools.cooldown else []
            words += ["--isolated"] if launch.skips_installed else []
            argv = [tools.uv_path, "tool", "run", *words, f"--from={self._written}"]
            if any((each / _RECEIPT).exists() for each in self.copies()):
                yield [*argv, "--offline"]  # With `--no-build`, uv would pass over an installed tool.
            yield argv if tree.release.scripts else [*argv, "--no-build"]

    def _is_for_this_launch(self, folder: Path) -> bool:
        """Whether it holds what the launch asks for and nothing else. uv keeps no record of who asked."""
        server, distributions = self._server_in(folder), distributions_in(folder)
        assert server
        requests = self._launch.asked.of(pin_of(server).name).requests
        if not all(is_met(each, map(pin_of, distributions)) for each in requests):
            return False
        if (folder / _RECEIPT).exists():  # uvx prefers an installed tool, whatever else that was given.
            return folder.name == requests[0].name and not self._launch.skips_installed
        is_same_source = self._launch.repository is not None or is_from_index(server)
        return is_same_source and surplus(map(str, requests), distributions) == set()

    def _went_back(self, folder: Path, earlier: list[Path]) -> bool:
        """Whether a later release was already there for its Python. Then a launch that named a version made it."""
        server = self._server_in(folder)
        if server is None or self._launch.repository or self._launch.asked.options:
            return False
        others = (each for each in map(self._server_in, earlier) if each)
        versions = (pin_of(each).version for each in others if each.parents[1].name == server.parents[1].name)
        final = (version for version in versions if re.fullmatch(r"[0-9.]+", version))
        is_tool = (folder / _RECEIPT).exists()
        return not is_tool and any(order("pypi", each) > order("pypi", pin_of(server).version) for each in final)

    def _server_in(self, folder: Path) -> Path | None:
        """The `.dist-info` folder of the server's package."""
        repository = self._launch.repository
        for each in distributions_in(folder):
            if commit_from(repository, each) if repository else pin_of(each).name == self._request.name:
                return each
        return None


def _without_tokens_in_builds(env: dict[str, str], scratch: Path) -> dict[str, str]:
    """The variables to add to the launcher's, so that it has the registry's tokens and its builds do not."""
    bare = script_environment(env, "pypi", GIT_LOGINS)
    if bare == env:
        return {}
    changed = {name: value for name, value in bare.items() if value != env[name]}
    folder = Path(tempfile.mkdtemp(prefix="before-a-build-", dir=scratch))
    text = _BEFORE_A_BUILD.format(gone=sorted(env.keys() - bare.keys()), changed=changed)
    (folder / "sitecustomize.py").write_text(text, "utf-8")
    return {"PYTHONPATH": str(folder)}


def _may_hold_data(name: str, entry: os.DirEntry[str]) -> bool:
    return not is_code_name(name) and name not in _OF_THE_ENVIRONMENT and entry.is_file() and not is_program(entry)


def _recorded(folder: Path) -> Iterator[tuple[str, str]]:
    """Each file that a package brought, with its digest if the package gives one."""
    for record in filter(Path.is_file, (each / "RECORD" for each in distributions_in(folder))):
        library = record.parents[1].relative_to(folder).as_posix()
        rows = csv.reader(record.read_text("utf-8", "replace").splitlines())
        for name, hashed, *_ in (row for row in rows if row[1:]):
            algorithm, _, encoded = hashed.partition("=")
            is_known = algorithm == "sha256" and len(encoded) == 43
            digest = base64.urlsafe_b64decode(f"{encoded}=").hex() if is_known else ""
            yield posixpath.normpath(f"{library}/{name}".replace("\\", "/")), digest
