"""Tells from the packages in an environment where they came from, and whether it was made for certain requests."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement

from mcplock.core.packages import normalised
from mcplock.releases.pypi.lock import Pin
from mcplock.releases.pypi.repository import Repository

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


def pins_of(distributions: Iterable[Path]) -> tuple[Pin, ...]:
    return tuple(map(pin_of, distributions))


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


def _extras_of(requirement: Requirement) -> list[str]:
    """Those that bring it. The empty one stands for the package itself."""
    return [*map(normalised, re.findall(_EXTRA, str(requirement.marker)))] or [""]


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
