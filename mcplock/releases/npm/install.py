"""Installs a locked tree with `npm ci`, which can exit with 0 and have installed less. So the result is checked."""

import os
import posixpath
import re
from collections.abc import Collection
from pathlib import Path

from mcplock.core.errors import SERVER_ID
from mcplock.core.jsontext import object_in
from mcplock.core.release import WITHDRAWN, ReleaseError, Tree
from mcplock.releases.npm import lock_edits
from mcplock.releases.npm.archives import ARCHIVE, checked_out, integrity_of
from mcplock.releases.npm.command import Npm, NpmError, manifest_in, scratch, write
from mcplock.releases.npm.launch import Repository
from mcplock.releases.npm.lock import Entries, commit_of, edges, entries_in, name_at, top
from mcplock.releases.npm.npmrc import text_of
from mcplock.releases.npm.scripts import rebuild

# A file that cannot be unpacked is only a warning, with tar's code and then the system's.
_UNPACK_FAILED = r"(?m)^\S+ (?:warn|WARN) tar TAR_ENTRY_ERROR (\w+)"
_NOT_FOR_HERE = ("EBADPLATFORM", "EBADENGINE")


def install(npm: Npm, tree: Tree, folder: Path, repository: Repository | None) -> None:
    folder, entries = Path(os.path.realpath(folder)), entries_in(tree.files)
    if repository:
        name = tree.release.name
        with checked_out(npm, repository, commit_of(entries[top(name)]) or "") as checkout:
            if name in tree.release.scripts:
                checkout.build(name)
            checkout.pack(folder / ARCHIVE)
        entries = lock_edits.from_archive(entries, name, ARCHIVE, integrity_of(folder / ARCHIVE))
    write(folder, lock_edits.installable_files(entries))
    try:
        _clean_install(npm, folder)
    except NpmError as error:
        raise ReleaseError(*WITHDRAWN, error.quoted) if error.code in ("E404", "ETARGET") else error from None
    (folder / ARCHIVE).unlink(missing_ok=True)
    present = _checked(entries, folder)
    _check_left_out(npm, entries, present, folder)
    _check_executables(entries, folder)
    allowed = {at: name for at in present if (name := name_at(at, entries[at])) in tree.release.scripts}
    if allowed:
        rebuild(npm, folder, allowed)


def _clean_install(npm: Npm, folder: Path, *flags: str) -> None:
    # Age was judged when the tree was locked, and the install is for this machine.
    unset = [f"--{name}=null" for name in ("os", "cpu", "libc") if npm.settings.get(name)]
    finished = npm.run_in(
        folder, "ci", "--package-lock-only=false", *unset, *npm.any_age, *flags, variables={"allow_file": "all"}
    )
    if failed := re.search(_UNPACK_FAILED, finished.err):
        raise NpmError(failed[1], finished.last_words)


def _checked(entries: Entries, folder: Path) -> list[str]:
    """The locations that npm fetched. By its own record, each had the locked hash."""
    record: Entries = object_in(text_of(folder / "node_modules/.package-lock.json")).get("packages", {})
    # An archive with a bundle may hold more folders than anything needs.
    bundles = tuple(f"{at}/" for at, entry in entries.items() if "bundleDependencies" in entry)
    packed = {at for at in record if at.startswith(bundles) and "integrity" not in entries.get(at, ())}
    fetched = [at for at, entry in record.items() if at and at not in packed and not entry.get("inBundle")]
    for location in fetched:
        locked = entries.get(location, {}).get("integrity")
        if locked is None or locked not in record[location].get("integrity", "").split():
            raise NpmError("EINTEGRITY", ())
    return sorted(at for at in fetched if os.path.isfile(folder / at / "package.json"))


def _check_left_out(npm: Npm, entries: Entries, present: Collection[str], folder: Path) -> None:
    """npm skips an optional package for any failure. Only one for another platform or Node.js may be absent."""
    bundled = {at for at in entries if entries[at].get("inBundle") and os.path.isdir(folder / at)}
    there = {"", *present, *bundled}
    absent = {edge.to: edge for at in sorted(there) for edge in edges(at, entries) if edge.to and edge.to not in there}
    required = {edge.to for at in there for edge in edges(at, entries) if not edge.optional}
    if not absent:
        return
    system, _, processor = npm.node("process.platform + ' ' + process.arch").partition(" ")
    for location in absent:
        if location not in required:
            needed = lock_edits.required_by(location, entries) - there
            if not all(lock_edits.suits(entries[at], system, processor) for at in needed):
                continue
            if _is_not_for_here(npm, needed, entries, folder):
                continue
        raise ReleaseError(
            f"npm left out `{name_at(location, entries[location])}`, which is locked",
            f"check the network and the disk, then run `mcplock install {SERVER_ID}`",
        )


def _check_executables(entries: Entries, folder: Path) -> None:
    """npm links what the lock says, and no hash covers that."""
    for name in entries[""]["dependencies"]:
        own = manifest_in(folder / top(name)).get("bin")
        if own and not _files_of(entries[top(name)].get("bin", {})) <= _files_of(own):
            hint = f"find out who changed its native files, or lock it afresh with `mcplock diff {SERVER_ID} --upgrade`"
            raise ReleaseError(f"its locked files name another executable than `{name}` itself does", hint)


def _files_of(bins: object) -> set[str]:
    files = bins.values() if isinstance(bins, dict) else bins if isinstance(bins, list) else [bins]
    return {posixpath.normpath(f"/{file}".replace("\\", "/")).lstrip("/") for file in files}


def _is_not_for_here(npm: Npm, locations: Collection[str], entries: Entries, folder: Path) -> bool:
    """Raises npm's reason, if it has another."""
    with scratch(folder) as trial:
        write(trial, lock_edits.trial_files(locations, entries))
        try:
            _clean_install(npm, trial, "--engine-strict=true")
        except NpmError as error:
            if error.code in _NOT_FOR_HERE:
                return True
            raise
    return False
