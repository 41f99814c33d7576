"""Makes an environment that holds exactly the locked packages, each checked against its hashes."""

import contextlib
import json
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import PathDistribution, distributions
from pathlib import Path

from mcplock.core.release import WITHDRAWN, ReleaseError, Tree
from mcplock.releases.git import GIT_LOGINS
from mcplock.releases.pypi import settings
from mcplock.releases.pypi.failures import Failure, build_needed
from mcplock.releases.pypi.layout import RECORD, environment_in, on_path, python_in, scripts_in
from mcplock.releases.pypi.lock import LOCKED, read_locked
from mcplock.releases.pypi.sources import checkout, commit_from, distributions_in, pin_of
from mcplock.releases.pypi.tools import Interpreter, Tools, build_flags
from mcplock.releases.variables import script_environment


def install(tools: Tools, tree: Tree, folder: Path) -> None:
    locked = read_locked(tree.files)
    # Hashes are checked as files are fetched. What the user's cache holds is unpacked, and may have been edited since.
    tools.env["UV_CACHE_DIR"] = str(tools.scratch / "cache")
    allowed = tree.release.scripts if tools.may_build else frozenset()
    address = None
    if (repository := tools.launch.repository) and (commit := locked.pins[0].commit):
        if tree.release.name not in allowed:
            raise build_needed([tree.release.name])
        tools.heed(checkout(tools, repository._replace(ref=commit)).requires_python)
        address = repository.at(commit)
    python = tools.interpreter(locked.lowest_python)
    from_index = [pin for pin in locked.pins if not pin.commit]
    requirements = tools.write(LOCKED, from_index)
    attempt = (_with_uv if tools.uv_path else _with_pip)(tools, python, folder)
    # An allowed package is built only where it has no wheel.
    built: frozenset[str] = frozenset()
    while from_index:
        try:
            attempt(["--require-hashes", "--no-deps", *build_flags(built), "--requirement", requirements])
            break
        except Failure as failure:
            # A version that was locked without a wheel may have got one since, which has no hash here.
            late = locked.built if failure.cause == "hash" else frozenset()
            more = ((failure.without_wheel | failure.without_file | late) & allowed) - built
            if needed := (failure.without_file & locked.built) - allowed:
                raise build_needed(needed) from None
            if failure.cause == "missing" and not more:
                raise ReleaseError(*WITHDRAWN, failure.error.quoted) from None
            if not more:
                raise
            built |= more
    if address:  # A commit stands for its own content, and has no other hash.
        # uv builds only what it knows by name, and an old pip refuses a name before `git+file:`.
        line = f"{tree.release.name} @ {address}" if tools.uv_path else address
        attempt(["--no-deps", *build_flags([tree.release.name]), "--requirement", tools.write("git.txt", [line])])
    _record(tools, tree, python, folder)
    _compile(tools, python, folder)


def _compile(tools: Tools, python: Interpreter, folder: Path) -> None:
    """Puts all bytecode into the manifest, in the form that Python never writes again. So any other is foreign."""
    flags = ["-qq", "-f", "-j0", "--invalidation-mode=unchecked-hash"]
    # A package may hold files that are not Python 3. With `-S`, none of its code runs.
    with contextlib.suppress(Failure):
        tools.run("python", [python.path, "-I", "-S", "-m", "compileall", *flags, str(environment_in(folder))])


def _with_uv(tools: Tools, python: Interpreter, folder: Path) -> Callable[[Sequence[str]], object]:
    tools.uv("venv", "--no-project", f"--python={python.path}", str(environment_in(folder)))
    flags = [f"--python={python_in(folder)}", "--verify-hashes", "--link-mode=copy", "--no-compile-bytecode"]
    return lambda words: tools.uv_pip("install", *flags, "--no-system", *words)


def _with_pip(tools: Tools, python: Interpreter, folder: Path) -> Callable[[Sequence[str]], object]:
    env = settings.pip_environment(tools.launch, tools.target) | tools.of_git
    tools.run("venv", [python.path, "-I", "-m", "venv", "--without-pip", str(environment_in(folder))], env)
    flags = ["--no-input", "--no-cache-dir", "--disable-pip-version-check", "--no-compile", "-vv"]
    pip = [*_pip(tools, python, env), "--python", str(python_in(folder)), "install", *flags]

    def attempt(words: Sequence[str]) -> None:
        builds = any(word.startswith("--no-binary") for word in words)
        tools.run("pip", [*pip, *words], _with_tokens_in_files(tools, env) if builds else env)

    return attempt


def _with_tokens_in_files(tools: Tools, env: dict[str, str]) -> dict[str, str]:
    """Moves the logins out of pip's variables, which a build gets. The private scratch folder goes with the install."""
    bare = script_environment(env, "pypi")
    if moved := [name for name in bare if name.startswith("PIP_") and bare[name] != env[name]]:
        lines = [f"{name[4:].lower().replace('_', '-')} = {env[name]}" for name in moved]
        bare = {name: value for name, value in bare.items() if name not in moved}
        bare["PIP_CONFIG_FILE"] = tools.write("pip.conf", ["[install]", *lines])
    of_git = [name for name in GIT_LOGINS if name in env]
    if of_git and os.name != "nt" and (git := on_path("git", env)):  # On Windows, pip starts no script as git.
        exports = [f"export {name}={shlex.quote(env[name])}" for name in of_git]
        os.chmod(tools.write("git", ["#!/bin/sh", *exports, f'exec {shlex.quote(git)} "$@"']), 0o700)
        bare = {name: value for name, value in bare.items() if name not in of_git}
        bare["PATH"] = os.pathsep.join([str(tools.scratch), env.get("PATH") or os.defpath])
    return bare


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
        tools.run("venv", [python.path, "-I", "-m", "venv", str(environment_in(tools.scratch))], env)
        return [str(python_in(tools.scratch)), "-I", "-m", "pip"]
    raise ReleaseError("neither uv nor pip was found to install it", "install uv")


def _record(tools: Tools, tree: Tree, python: Interpreter, folder: Path) -> None:
    installed = {pin_of(place).name: place for place in distributions_in(environment_in(folder))}
    repository = tools.launch.repository
    for pin in (pin for pin in read_locked(tree.files).pins if not pin.marker):
        place = installed.get(pin.name)
        if place is None or (pin.commit and pin.commit != (repository and commit_from(repository, place))):
            raise ReleaseError("what was installed is not its locked tree", "check the settings of uv or pip")
    place = installed[tree.release.name]
    server = PathDistribution(place)
    paths = [Path(os.path.normpath(place.parent / file)) for file in server.files or ()]
    record = {
        "python": python.path,
        "pipx backend": tools.usual_backend,
        "metadata": str(place.relative_to(folder)),
        "executables": sorted(path.name for path in paths if path.parent == scripts_in(folder)),
        "pipx.run": {each.name: each.value for each in server.entry_points.select(group="pipx.run")},
    }
    (folder / RECORD).write_text(json.dumps(record), "utf-8")
