"""Keeps Node.js from finding packages outside an install.

Node.js looks in the `node_modules` of every folder above a file, and then in a few global ones. The fence is the first
of those. For each package further out it has one whose files are all absent, so the search ends as if there were none.
Unlike a loader hook, that holds for `require` and `import` alike, in workers and child processes, and costs no time.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from mcplock.releases.npm.npmrc import node_prefix

STUB = b'{"exports": {".": "./not-locked", "./*": "./not-locked/*"}}\n'
# Debian's Node.js searches these too.
_OF_DEBIAN = ("share/nodejs", "lib/nodejs")


def fence_of(folder: Path) -> Path:
    return folder.parent / "node_modules"


def raise_fence(folder: Path, env: Mapping[str, str]) -> None:
    """Adds a stub for each package outside the install. `env` is the server's. Raises `OSError`."""
    outside = {name for place in _searched(folder, env) for name in _packages_in(place)}
    for name in outside:
        stub = os.path.join(fence_of(folder), name, "package.json")
        if not (os.path.isfile(stub) and os.path.getsize(stub)):
            os.makedirs(os.path.dirname(stub), exist_ok=True)
            Path(stub).write_bytes(STUB)


def gaps_in_fence(folder: Path) -> list[Path]:
    """Whatever is in the fence and is no part of it."""
    found = (Path(top, name) for top, folders, files in os.walk(fence_of(folder)) for name in (*folders, *files))
    return [path for path in found if path.is_symlink() or not (path.is_dir() or _is_stub(path))]


def mend_fence(folder: Path) -> None:
    """Moves the fence's gaps to a folder beside it, where nothing looks."""
    for path in gaps_in_fence(folder):
        os.renames(path, folder.parent / f"{folder.name}.aside" / path.relative_to(fence_of(folder)))


def _is_stub(path: Path) -> bool:
    """An empty one is being written by another start."""
    return path.name == "package.json" and path.is_file() and path.read_bytes() in (STUB, b"")


def _searched(folder: Path, env: Mapping[str, str]) -> Iterator[str]:
    for above in Path(os.path.realpath(folder)).parents[1:]:
        yield os.path.join(above, "node_modules")
    if home := env.get("USERPROFILE" if os.name == "nt" else "HOME"):
        yield from (os.path.join(home, name) for name in (".node_modules", ".node_libraries"))
    if prefix := node_prefix(env):
        yield from (os.path.join(prefix, name) for name in ("lib/node", *_OF_DEBIAN))
        if os.name != "nt" and prefix == "/usr":
            yield from (f"/usr/lib/{name}/nodejs" for name in _names_in("/usr/lib") if "-linux-" in name)


def _packages_in(place: str) -> Iterator[str]:
    """A single file, such as `name.js`, answers to its name with and without the ending."""
    for name in _names_in(place):
        is_scope = name.startswith("@")
        for each in [f"{name}/{inner}" for inner in _names_in(os.path.join(place, name))] if is_scope else [name]:
            yield each
            if each.endswith((".js", ".json", ".node")):
                yield each.rpartition(".")[0]


def _names_in(folder: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if not name.startswith(".")]
    except OSError:
        return []
