"""Makes an environment that holds exactly the locked packages, each checked against its hashes."""

import contextlib
import json
import os
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from mcplock.core.release import WITHDRAWN, ReleaseError, Tree
from mcplock.releases.manifest import sha256_of
from mcplock.releases.pypi.builds import Build
from mcplock.releases.pypi.environments import Environment
from mcplock.releases.pypi.failures import CAUSES, Failure, build_needed
from mcplock.releases.pypi.layout import RECORD, environment_in, scripts_in
from mcplock.releases.pypi.lock import LOCKED, Locked, Pin, read_locked
from mcplock.releases.pypi.sources import checkout, distributions_in, note_origin, pin_of, working_tree
from mcplock.releases.pypi.tools import Interpreter, Tools, build_flags


def install(tools: Tools, tree: Tree, folder: Path) -> None:
    locked = read_locked(tree.files)
    # Hashes are checked as files are fetched. What the user's cache holds is unpacked, and may have been edited since.
    tools.env["UV_CACHE_DIR"] = str(tools.scratch / "cache")
    allowed = tree.release.scripts if tools.may_build else frozenset()
    repository, commit = tools.launch.repository, locked.pins[0].commit
    if repository and commit:
        if tree.release.name not in allowed:
            raise build_needed([tree.release.name])
        tools.heed(checkout(tools, repository._replace(ref=commit)).requires_python)
    python = tools.interpreter(locked.lowest_python)
    wheels = {}
    if repository and commit:  # A commit stands for its own content, and has no other hash.
        source = working_tree(tools, repository, commit)
        wheels[locked.pins[0]] = Build(tools, python, source, [tree.release.name], repository.subdirectory).wheel()
    _fill(tools, python, folder, locked, allowed, wheels)
    _record(tools, tree, python, folder)
    _compile(tools, python, folder)


def _fill(
    tools: Tools, python: Interpreter, folder: Path, locked: Locked, allowed: frozenset[str], wheels: dict[Pin, Path]
) -> None:
    """Installs all at once, with `wheels` in place of their pins. An allowed package without a wheel is built."""
    environment = Environment(tools, python, folder)
    to_build: frozenset[str] = frozenset()
    while True:
        lines = (_line_of(pin, wheels[pin]) if pin in wheels else pin for pin in locked.pins)
        waiting = to_build - {pin.name for pin in wheels}
        flags = ["--require-hashes", "--no-deps", *build_flags(waiting)]
        try:
            return environment.install([*flags, "--requirement", tools.write(LOCKED, lines)])
        except Failure as failure:
            if made := [Build(tools, python, source, waiting).wheel() for source in environment.sources()]:
                wheels |= {_pin_for(wheel, locked): wheel for wheel in made}
                continue
            # A version that was locked without a wheel may have got one since, which has no hash here.
            late = locked.built if failure.cause == "hash" else frozenset()
            more = ((failure.without_wheel | failure.without_file | late) & allowed) - to_build
            if needed := (failure.without_file & locked.built) - allowed:
                raise build_needed(needed) from None
            if failure.cause == "missing" and not more:
                raise ReleaseError(*WITHDRAWN, failure.error.quoted) from None
            if not more:
                raise
            to_build |= more


def _line_of(pin: Pin, wheel: Path) -> str:
    marker = f" ; {pin.marker}" if pin.marker else ""
    return f"{pin.name} @ {wheel.as_uri()}{marker} --hash=sha256:{sha256_of(wheel)}"


def _pin_for(wheel: Path, locked: Locked) -> Pin:
    name, version, *_ = parse_wheel_filename(wheel.name)
    for pin in locked.pins:
        if pin.name == name and Version(pin.version) in (version, Version(version.public)):
            return pin
    raise ReleaseError(*CAUSES["build"][1:], [f"It made {wheel.name}, which is not the locked version."])


def _compile(tools: Tools, python: Interpreter, folder: Path) -> None:
    """Puts all bytecode into the manifest, in the form that Python never writes again. So any other is foreign."""
    flags = ["-qq", "-f", "-j0", "--invalidation-mode=unchecked-hash"]
    # A package may hold files that are not Python 3. With `-S`, none of its code runs.
    with contextlib.suppress(Failure):
        tools.run("python", [python.path, "-I", "-S", "-m", "compileall", *flags, str(environment_in(folder))])


def _record(tools: Tools, tree: Tree, python: Interpreter, folder: Path) -> None:
    installed = {pin_of(place).name: place for place in distributions_in(environment_in(folder))}
    repository = tools.launch.repository
    for pin in (pin for pin in read_locked(tree.files).pins if not pin.marker):
        if pin.name not in installed:
            raise ReleaseError("what was installed is not its locked tree", "check the settings of uv or pip")
        if repository and pin.commit:
            note_origin(installed[pin.name], repository, pin.commit)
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
