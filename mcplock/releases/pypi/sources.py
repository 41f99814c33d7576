"""What a launch would get from elsewhere than its index: an installed environment, or a commit. No code of it runs."""

import ast
import configparser
import contextlib
import json
import os
import posixpath
import re
import tomllib
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement

from mcplock.core.errors import SERVER_ID
from mcplock.core.masking import without_login
from mcplock.core.packages import normalised
from mcplock.core.release import NotLockableError, ReleaseError
from mcplock.releases.git import Git, branch_ref
from mcplock.releases.manifest import files_in
from mcplock.releases.pypi import settings
from mcplock.releases.pypi.failures import CAUSES
from mcplock.releases.pypi.launch import Repository
from mcplock.releases.pypi.layout import on_path
from mcplock.releases.pypi.lock import Pin, is_met, request_in
from mcplock.releases.pypi.tools import Tools
from mcplock.releases.variables import script_environment

# venv may add these.
_SEEDS = {"pip", "setuptools", "wheel"}
_ORIGIN = "direct_url.json"
_EXTRA = r'extra == "([^"]+)"'


def distributions_in(environment: Path) -> list[Path]:
    """Lists the environment's `.dist-info` folders."""
    return [*environment.glob("lib/*/site-packages/*.dist-info"), *environment.glob("Lib/site-packages/*.dist-info")]


def pin_of(distribution: Path) -> Pin:
    name, _, version = distribution.stem.rpartition("-")
    return Pin(normalised(name), version)


def is_from_index(distribution: Path) -> bool:
    return not (distribution / _ORIGIN).exists()


def commit_from(repository: Repository, distribution: Path) -> str | None:
    """Returns the commit that a package was installed from. None if it came from anywhere else."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        origin = json.loads((distribution / _ORIGIN).read_bytes())
        is_same = unquote(Repository(origin["url"]).path) == unquote(repository.path)
        if is_same and origin.get("subdirectory", "").strip("/") == repository.subdirectory:
            return str(origin["vcs_info"]["commit_id"])
    return None


def surplus(requests: Iterable[str], distributions: Iterable[Path]) -> set[str] | None:
    """The packages beyond the requests and their dependencies. None if one of those is missing.

    A dependency for some platforms or Pythons may be there or not, since the interpreter is not asked.
    """
    folders = {pin_of(each).name: each for each in distributions}
    waiting = list(_parsed(requests))
    reached: set[tuple[str, str]] = set()
    while waiting:
        needed = waiting.pop()
        name = normalised(needed.name)
        if name not in folders:
            if needed.marker is None or re.fullmatch(_EXTRA, str(needed.marker)):
                return None
            continue
        for extra in ("", *map(normalised, needed.extras)):
            if (name, extra) not in reached:
                reached.add((name, extra))
                waiting += [each for each in _dependencies(folders[name]) if extra in _extras_of(each)]
    return folders.keys() - {name for name, _ in reached} - _SEEDS


def _dependencies(distribution: Path) -> Iterator[Requirement]:
    with contextlib.suppress(FileNotFoundError):
        headers = (distribution / "METADATA").read_text("utf-8", "replace").partition("\n\n")[0]
        yield from _parsed(re.findall(r"(?im)^Requires-Dist:(.*)$", headers))


def _parsed(texts: Iterable[str]) -> Iterator[Requirement]:
    for text in texts:
        # uv takes versions such as `>=1.*`, which `packaging` refuses. They do not matter here.
        wanted, _, marker = text.partition(";")
        plain = re.split(r"[(<>=!~@]", wanted)[0].strip()
        with contextlib.suppress(InvalidRequirement):
            yield Requirement(f"{plain}; {marker}" if marker.strip() else plain)


def installed_pins(tools: Tools) -> tuple[Pin, ...]:
    """Lists the packages of the tool that the launcher would start. Raises if the index's may be a stranger's."""
    launch = tools.launch
    if launch.repository:
        return ()
    if not launch.is_run_by_uvx(tools.backend):
        if any(Path(tools.target.cwd or "").glob(f"__pypackages__/*/lib/bin/{launch.executable}")):
            raise NotLockableError("pipx takes it from the project's `__pypackages__`, not from a registry")
        return ()
    if launch.skips_installed:
        return ()
    requests = launch.asked.requests
    name = requests[0].name
    folder = Path(tools.target.cwd or "", launch.tool_folder or tools.uv("tool dir").strip(), name)
    distributions = distributions_in(folder)
    pins = tuple(map(pin_of, distributions))
    if not all(is_met(request, pins) for request in requests):
        return ()
    theirs = _indexes_of_tool(folder, tools)
    own = _spelled(settings.uv_indexes(launch, tools.settings, tools.env), tools)
    escape = f"write `{name}@latest` in the config"
    if theirs - own:
        # uv passes over such a tool without a word.
        raise ReleaseError(
            f"`{name}` is installed as a uv tool with an index that this launch does not use, "
            "so the launch may get a stranger's package of that name",
            f"give the launch that index, or {escape} if you mean the other; then run `mcplock pin {SERVER_ID}`",
        )
    if not all(map(is_from_index, distributions)):
        raise NotLockableError(f"uv starts the installed tool `{name}`, which came from a path, a URL or git")
    more = surplus(map(str, requests), distributions)
    if own != theirs or launch.asked.options or more is None:
        return ()
    if more:
        raise NotLockableError(f"uv starts the installed tool `{name}`, with packages that the launch does not name")
    return pins


def _indexes_of_tool(folder: Path, tools: Tools) -> set[str]:
    try:
        options = tomllib.loads((folder / "uv-receipt.toml").read_text("utf-8"))["tool"].get("options", {})
    except (OSError, ValueError, KeyError, AttributeError):
        return set()
    return _spelled(settings.uv_indexes(tools.launch._replace(flags={}), options, {}), tools)


def _spelled(groups: list[list[str]], tools: Tools) -> set[str]:
    """One spelling for each index or folder."""
    found = set()
    for place in chain(*groups):
        if path := settings.local_path(place, tools.target.cwd):
            found.add(os.path.realpath(path))
        else:
            found.add(without_login(place).rstrip("/").lower())
    return found


class Checkout(NamedTuple):
    commit: str
    name: str
    # Each is empty if only a build can tell.
    version: str = ""
    requires_python: str = ""


def checkout(tools: Tools, repository: Repository, as_of: datetime | None = None) -> Checkout:
    """Finds the commit that the launch would get, and reads its package's name without a build."""
    git, _ = _clone(tools, repository)
    commit = _commit(git, repository.ref, as_of)

    def text(name: str) -> str:
        path = posixpath.normpath(posixpath.join(repository.subdirectory, name))
        return git.run("cat-file", "blob", f"{commit}:{path}") if git.run("ls-tree", commit, "--", path) else ""

    project = _of_pyproject(text("pyproject.toml"))
    name = tools.launch.asked.requests[0].name or normalised(
        project.get("name") or _name_in_setup_cfg(text("setup.cfg")) or _name_in_setup_py(text("setup.py"))
    )
    request = request_in(name)
    if request is None or request.name != name:
        raise NotLockableError("only a build could tell its package's name, unless the launch has `NAME @ git+URL`")
    return Checkout(commit, name, project.get("version", ""), project.get("requires-python", ""))


def working_tree(tools: Tools, repository: Repository, commit: str) -> Path:
    """Checks a commit out for a build, which may ask git for its version, and must find no login there."""
    git, folder = _clone(tools, repository)
    git.run("config", "core.bare", "false")
    git.run("checkout", "--quiet", "--force", "--detach", _commit(git, commit, None))
    if (folder / ".gitmodules").is_file():
        git.run("submodule", "update", "--quiet", "--init", "--recursive")
    for name, entry in files_in(folder / ".git"):
        if entry.name in ("config", "FETCH_HEAD") or "logs" in name.split("/")[:-1]:
            path = Path(entry.path)
            path.write_bytes(without_login(path.read_bytes().decode("latin-1")).encode("latin-1"))
    return folder


def note_origin(distribution: Path, repository: Repository, commit: str) -> None:
    """Records the commit that a wheel was built from, as uv and pip do when they build it."""
    origin = {"url": without_login(repository.url), "vcs_info": {"vcs": "git", "commit_id": commit}}
    place = {"subdirectory": repository.subdirectory} if repository.subdirectory else {}
    (distribution / _ORIGIN).write_text(json.dumps(origin | place), "utf-8")


def _clone(tools: Tools, repository: Repository) -> tuple[Git, Path]:
    if (program := on_path("git", tools.env)) is None:
        raise ReleaseError("git is needed to resolve its release, and was not found", "install git")
    folder = tools.new_folder()
    git = Git(program, folder, script_environment(tools.target.env, "pypi"), CAUSES["git"][1:])
    # Its history, with only those files that are asked for.
    flags = ["--quiet", "--bare", "--origin=origin", "--filter=blob:none", "--template="]
    git.run("clone", *flags, "--", repository.url, ".git")
    return git, folder


def _commit(git: Git, ref: str, as_of: datetime | None) -> str:
    # uv and pip take a branch before a tag of that name. One that is named like a commit must not stand in for it.
    if not re.fullmatch(r"[0-9a-fA-F]{40}", ref) and (branch := git.commit_named(branch_ref(ref))):
        return git.commit_as_of(branch, as_of) if as_of else branch
    if commit := git.commit_named(ref or "HEAD"):
        return commit
    with contextlib.suppress(ReleaseError):  # Such as that of a pull request, which a clone leaves out.
        git.run("fetch", "--quiet", "origin", f"{ref or 'HEAD'}:refs/asked")
    if commit := git.commit_named("refs/asked"):
        return commit
    raise ReleaseError("its repository has no such branch, tag or commit", "check the address in the config")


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


def _extras_of(requirement: Requirement) -> list[str]:
    """Those that bring it. The empty one stands for the package itself."""
    return [*map(normalised, re.findall(_EXTRA, str(requirement.marker)))] or [""]
