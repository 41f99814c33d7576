"""Finds or makes an install of a tree to read its code from, and sorts its files by package."""

import contextlib
import csv
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from mcplock.core.errors import McplockError, cause_of
from mcplock.core.packages import normalised
from mcplock.core.release import ReleaseError, Tree
from mcplock.releases.checking import is_sound
from mcplock.releases.installs import Install, homes_of
from mcplock.releases.manager import Manager
from mcplock.releases.manifest import read_manifest
from mcplock.releases.npm.lock import entries_in, name_at
from mcplock.releases.turns import read_ready
from mcplock.review.files import File, Package

UNCLAIMED = "(no package)"

_SITE = re.compile(r"env/(?:lib/[^/]+|Lib)/site-packages/")
# What an installer writes, or what only repeats the names and digests of the other files.
_BOOKKEEPING = re.compile(r"[^/]+\.dist-info/(?:RECORD|INSTALLER|REQUESTED|direct_url\.json|uv_\w+\.json)")


def packages_of(tree: Tree, manager: Manager | None) -> list[Package]:
    """Lists the tree's packages as they were published. Only a `manager` installs, and it runs no script.

    Raises `McplockError`.
    """
    try:
        folder = _folder_of(tree, manager)
        files = {name: File(f"{folder}/{name}", facts[0]) for name, facts in (read_manifest(folder) or {}).items()}
        return _npm_packages(tree, files) if tree.release.ecosystem == "npm" else _python_packages(files)
    except OSError as fault:
        raise ReleaseError(f"its install cannot be read: {cause_of(fault)}", "run `mcplock install`") from None


def _folder_of(tree: Tree, manager: Manager | None) -> Path:
    """Prefers an install in which no script has run, since a script could have covered its tracks."""
    bare = tree.allowing(frozenset())
    if folder := _approved_folder(bare):
        return folder
    fault: McplockError = ReleaseError("it is not installed", "run `mcplock install`")
    if manager:
        try:
            install = Install(manager, bare)
            if not (folder := install.checked_folder()):
                install.ensure(afresh=True)
            return folder or install.installed_folder()
        except McplockError as error:
            fault = error
    if folder := _approved_folder(tree):
        return folder
    if manager and tree != bare and (folder := Install(manager, tree).checked_folder()):
        return folder
    raise fault


def _approved_folder(tree: Tree) -> Path | None:
    for home in homes_of(tree):
        with contextlib.suppress(ReleaseError):
            if (ready := read_ready(home)) and is_sound(home / ready.attempt, ready.seal, tree, is_trial=False):
                return home / ready.attempt
    return None


def _npm_packages(tree: Tree, files: Mapping[str, File]) -> list[Package]:
    """A file belongs to the innermost locked folder around it, which may have an alias for a name."""
    entries = entries_in(tree.files)
    held: dict[str, dict[str, File]] = {}
    for name, file in files.items():
        location = posixpath.dirname(name)
        while location not in entries:
            location = posixpath.dirname(location)
        inner = name[len(location) + 1 :]
        if location and not (inner.startswith("node_modules/.bin/") and file.content.startswith("link ")):
            held.setdefault(location, {})[inner] = file._replace(content=file.content.removesuffix(" x"))
    return [Package(name_at(at, entries[at]), entries[at]["version"], inside) for at, inside in held.items()]


def _python_packages(files: Mapping[str, File]) -> list[Package]:
    """A file belongs to each package whose RECORD lists it. One that none lists is imported all the same."""
    packages, claimed = [], set()
    in_site = {name: name[start.end() :] for name in files if (start := _SITE.match(name))}
    for record, inner in in_site.items():
        if not (found := re.fullmatch(r"([^/]+)-([^/-]+)\.dist-info/RECORD", inner)):
            continue
        site, own = record.removesuffix(inner), {}
        lines = Path(files[record].path).read_text("utf-8", "replace").splitlines()
        for line in filter(None, lines):
            listed = posixpath.normpath(next(csv.reader([line[:4096]]))[0])
            name = posixpath.normpath(site + listed)
            if name in files and not _BOOKKEEPING.fullmatch(listed) and not _is_launcher(name, files[name]):
                # Without the version in the folder's name, its files pair up with the next version's.
                own[listed.replace(f"-{found[2]}.dist-info/", ".dist-info/", 1)] = files[name]
                claimed.add(name)
        packages.append(Package(normalised(found[1]), found[2], own))
    rest = {inner: files[name] for name, inner in in_site.items() if name not in claimed}
    rest = {name: file for name, file in rest.items() if not (_BOOKKEEPING.fullmatch(name) or "__pycache__/" in name)}
    return [*packages, Package(UNCLAIMED, "", rest)]


def _is_launcher(name: str, file: File) -> bool:
    """Whether the installer made it of an entry point. It then holds the install's path, and so always differs."""
    if not name.startswith(("env/bin/", "env/Scripts/")) or file.content.startswith(("link ", "special")):
        return False
    with open(file.path, "rb") as opened:
        text = opened.read(2**20)
    if name.endswith(".exe"):
        return b"__main__.py" in text
    return len(text) < 1000 and re.search(rb"sys\.argv\[0\] = .*\n\s+sys\.exit\([\w.]+\(\)\)\n\Z", text) is not None
