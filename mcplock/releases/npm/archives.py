"""Packages' archives: what they tell that a registry's listing leaves out, and how a commit becomes one.

npm is given an archive of the commit and never the repository, since npm 10 runs its `prepare` whatever it is told.
"""

import base64
import contextlib
import hashlib
import json
import tarfile
import zlib
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from mcplock.core.errors import SERVER_ID
from mcplock.core.jsontext import object_in
from mcplock.core.masking import without_login
from mcplock.core.release import NotLockableError, ReleaseError
from mcplock.releases.git import Git, branch_ref
from mcplock.releases.npm.command import Npm, NpmError, manifest_in, own_files, scratch, write
from mcplock.releases.npm.launch import Repository
from mcplock.releases.npm.lock import Entries, Entry, is_commit, is_name, is_request, is_strong, name_at
from mcplock.releases.npm.scripts import run_in_checkout

_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall")
_LARGEST_MANIFEST = 1 << 22
_MOST_MEMBERS = 200_000
# The scripts that make a package of a checkout. Its install scripts run later, as any package's do.
_BUILD_SCRIPTS = ("prepublish", "prepare")
ARCHIVE = "commit.tgz"
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules")
_LEFT_OUT = (".git", "node_modules", ".npmrc")
_FAILURE = "its repository cannot be fetched", "check its address in the config, the network, and your login for git"


def completed(npm: Npm, entries: Entries) -> Entries:
    """Adds strong hashes and install scripts. npm caches the archives, for the install too, and runs nothing."""
    hashed = _fetchable(entries)
    weak = {at for at, entry in hashed.items() if not is_strong(entry["integrity"])}
    # One for a single processor holds what is already built, and there may be dozens of them.
    built = {at for at, entry in hashed.items() if entry.get("optional") and "cpu" in entry}
    unflagged = {at for at, entry in hashed.items() if not entry.get("hasInstallScript")} - built
    absent = (at for at in weak | unflagged if not cached_archive(npm.cache, entries[at]["integrity"]).is_file())
    with contextlib.suppress(NpmError):  # The install says what is wrong, and a script that is not known does not run.
        npm.add_to_cache(sorted({_package(at, entries[at]) for at in absent}))
    found = dict(entries)
    for location in sorted(weak | unflagged):
        entry = entries[location]
        with contextlib.ExitStack() as stack:
            archive = cached_archive(npm.cache, entry["integrity"])
            if location in weak:
                if not archive.is_file():  # It may be cached under another hash.
                    npm.download(_package(location, entry), folder := stack.enter_context(scratch()))
                    archive = next(folder.iterdir(), archive)
                entry = entry | {"integrity": _strong_hash(archive, entry["integrity"])}
            found[location] = _flagged(entry) if location in unflagged and has_install_script(archive) else entry
    return found


def _fetchable(entries: Entries) -> Entries:
    """Leaves out names and versions that could be a flag or a path to npm. They are refused with the lock."""
    named = {at: entry for at, entry in entries.items() if is_name(name_at(at, entry)) and "version" in entry}
    return {at: entry for at, entry in named.items() if "integrity" in entry and is_request(entry["version"])}


def cached_archive(cache: Path, integrity: str) -> Path:
    """Where npm keeps the archive of that hash. Raises `ValueError` if it is no hash."""
    algorithm, _, encoded = integrity.partition(" ")[0].partition("-")
    name = base64.b64decode(encoded).hex()
    return cache / "_cacache/content-v2" / algorithm / name[:2] / name[2:4] / name[4:]


def has_install_script(archive: Path) -> bool:
    """Whether npm would run a script once it has unpacked the archive. False if that cannot be read."""
    manifest, has_gyp = {}, False
    with contextlib.suppress(OSError, EOFError, tarfile.TarError, zlib.error), tarfile.open(archive, "r|*") as members:
        for member in islice(members, _MOST_MEMBERS):
            name = member.name.removeprefix("./").partition("/")[2]
            has_gyp |= name == "binding.gyp"
            if name == "package.json" and member.isfile() and (file := members.extractfile(member)):
                manifest = object_in(file.read(_LARGEST_MANIFEST).decode("utf-8-sig", "replace"))
    scripts = manifest.get("scripts")
    is_named = isinstance(scripts, dict) and any(map(scripts.get, _INSTALL_SCRIPTS))
    return is_named or (has_gyp and manifest.get("gypfile") is not False)


def integrity_of(archive: Path, algorithm: str = "sha512") -> str:
    with own_files(), archive.open("rb") as file:
        return f"{algorithm}-{base64.b64encode(hashlib.file_digest(file, algorithm).digest()).decode()}"


def _package(location: str, entry: Entry) -> str:
    return f"{name_at(location, entry)}@{entry['version']}"


def _strong_hash(archive: Path, weak: str) -> str:
    if not archive.is_file() or integrity_of(archive, weak.partition("-")[0]) != weak:
        raise NpmError("EINTEGRITY", ())
    return integrity_of(archive)


def _flagged(entry: Entry) -> Entry:
    """With the key where npm puts it, so that the file is the same whoever has set it."""
    first = {key: entry[key] for key in ("name", "version", "integrity", "bundleDependencies", "cpu") if key in entry}
    return first | {"hasInstallScript": True} | entry


class Checkout:
    def __init__(self, npm: Npm, repository: Repository, folder: Path) -> None:
        self._npm, self._repository, self._folder = npm, repository, folder
        if (program := npm.which("git")) is None:
            raise ReleaseError("git was not found on its PATH", "install git: its package is in a repository")
        self._git = Git(program, folder, npm.without_logins().env, _FAILURE)
        self.commit = ""

    @property
    def manifest(self) -> dict[str, Any]:
        return manifest_in(self._folder)

    @property
    def builds(self) -> list[str]:
        scripts = self.manifest.get("scripts")
        return [name for name in _BUILD_SCRIPTS if isinstance(scripts, dict) and name in scripts]

    def fetch(self, ref: str, as_of: datetime | None) -> None:
        object_format = ["--object-format=sha256"] if is_commit(ref) and len(ref) > 40 else []
        self._git.run("init", "--quiet", "--template=", *object_format)
        url = self._fetch_from_any(ref)
        if not self.commit or (is_commit(ref) and self.commit != ref):
            raise ReleaseError(
                f"its repository has no `{ref}`",
                f"check the config; if a locked commit is gone, run `mcplock diff {SERVER_ID} --upgrade`",
            )
        if as_of and not is_commit(ref):
            self._go_back(url, branch_ref(ref), as_of)
        self._git.run("checkout", "--quiet", "--detach", self.commit)
        if (self._folder / ".gitmodules").is_file():
            # git writes a submodule's address to a file.
            origin = without_login(url) if url.startswith("http") else url
            update = ("submodule", "update", "--quiet", "--init", "--recursive")
            self._git.run("-c", f"remote.origin.url={origin}", *update)
        if (self._folder / "package.json").is_symlink() or not self.manifest:
            raise NotLockableError("its repository has no package.json")
        # npx does without these, and a lock cannot.
        defaults = {"name": self._repository.likely_name, "version": "0.0.0"}
        if not defaults.keys() <= self.manifest.keys():
            write(self._folder, {"package.json": json.dumps(defaults | self.manifest)})

    def build(self, package: str) -> None:
        """Runs its own scripts, and none of the packages that they need."""
        if not self.builds:
            return
        with own_files():  # The repository has no say in where a token is sent.
            (self._folder / ".npmrc").unlink(missing_ok=True)
        self._npm.run_in(self._folder, "install", "--package-lock-only=false")
        for name in self.builds:
            run_in_checkout(self._npm, self._folder, package, name)

    def pack(self, archive: Path) -> None:
        """Writes the archive of the checkout. Links are left out, as npm leaves them out."""

        def kept(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
            return None if member.issym() or member.name.rpartition("/")[2] in _LEFT_OUT else member

        with own_files(), tarfile.open(archive, "w:gz", compresslevel=1) as packed:
            packed.add(self._folder, "package", filter=kept)

    def _fetch_from_any(self, ref: str) -> str:
        """Tries the repository's addresses in turn, and returns the one that answered."""
        failures = []
        for url in self._repository.urls:
            try:
                self.commit = self._fetched(url, ref) or ""
                return url
            except ReleaseError as error:
                failures.append(error)
        raise failures[0]

    def _fetched(self, url: str, ref: str) -> str | None:
        """Fetches the ref and returns its commit, if there is such a ref."""
        try:
            self._git.run(*_FETCH, "--depth=1", "--", url, ref or "HEAD")
            found = "FETCH_HEAD"
        except ReleaseError:  # No server knows a shortened commit, and some give no single commit or part of a history.
            everything = ("+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*")
            self._git.run(*_FETCH, "--", url, *(everything if ref else ["HEAD"]))
            found = ref or "FETCH_HEAD"
        return self._git.commit_named(found, f"origin/{found}")

    def _go_back(self, url: str, branch: str, time: datetime) -> None:
        """Takes the commit that the branch had at that time. A tag is not meant to move, so it stays."""
        if self._git.run("ls-remote", "--", url, branch):
            is_shallow = self._git.run("rev-parse", "--is-shallow-repository") == "true"
            self._git.run(*_FETCH, *(["--unshallow"] if is_shallow else []), "--", url, branch)
            self.commit = self._git.commit_as_of("FETCH_HEAD", time)


@contextlib.contextmanager
def checked_out(npm: Npm, repository: Repository, ref: str, as_of: datetime | None = None) -> Iterator[Checkout]:
    with scratch() as folder:
        checkout = Checkout(npm, repository, folder)
        checkout.fetch(ref, as_of)
        yield checkout
