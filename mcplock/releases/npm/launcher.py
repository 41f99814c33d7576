"""The copies that npx, bunx and pnpm make of a server, and what it has written in one."""

import contextlib
import glob
import hashlib
import os
import re
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from mcplock.core.jsontext import object_in
from mcplock.core.release import Tree
from mcplock.releases.data.places import Written, key_of
from mcplock.releases.data.rules import Versions, is_code_name, is_data, package_of
from mcplock.releases.manifest import MANIFEST, Manifest, files_in, is_program, sha256_of
from mcplock.releases.npm.archives import cached_archive
from mcplock.releases.npm.command import Npm, manifest_in
from mcplock.releases.npm.launch import BUN, NPM, PNPM, NpmLaunch, repository_in
from mcplock.releases.npm.lock import Entries, exact_version, name_at, top
from mcplock.releases.npm.npmrc import Npmrc, text_of
from mcplock.releases.npm.scripts import rebuild

_RECORD = "node_modules/.package-lock.json"
# The seconds within which a package's files are unpacked.
_UNPACKING = 2
# One can only mislead a debugger, and there are thousands of them.
_SOURCE_MAP = r"\.([cm]?[jt]sx?|css)\.map$"
# What npm, pnpm, Bun and mcplock put into a copy besides its packages.
_OF_THE_COPY = rf"({re.escape(MANIFEST)}|package(-lock)?\.json|pnpm-[\w-]+\.yaml|bun\.lockb?)$"

_Files = dict[str, os.DirEntry[str]]


class NpmLauncher:
    inside = ""

    def __init__(self, launch: NpmLaunch, env: Mapping[str, str], npmrc: Npmrc, npm: Callable[[], Npm]) -> None:
        self._launch, self._env, self._npmrc, self._npm = launch, env, npmrc, npm
        self._is_npx = launch.program in NPM

    def copies(self) -> list[Path]:
        if self._is_npx:
            return list(filter(self.is_in, self.watched()))
        found = (Path(os.path.realpath(copy)) for folder, pattern in self._caches() for copy in folder.glob(pattern))
        return sorted(set(filter(self._is_for_this_launch, found)), key=os.path.getmtime, reverse=True)

    def watched(self) -> list[Path]:
        if not self._is_npx:
            return [folder for folder, _ in self._caches() if folder.name == "dlx"]
        # As libnpmexec names it. Its collation puts `@` and `_` before letters, and passes over case.
        words = sorted(self._launch.texts, key=lambda text: text.lower().replace("_", "\0").replace("@", "/"))
        return [self._npmrc.cache / "_npx" / hashlib.sha512("\n".join(words).encode()).hexdigest()[:16]]

    def is_in(self, folder: Path) -> bool:
        return os.path.isfile(folder / self._own(folder) / "package.json")

    def written_in(self, folder: Path, manifest: Manifest) -> Written:
        files, own = dict(files_in(folder)), self._own(folder)
        record: Entries = object_in(text_of(folder / _RECORD)).get("packages", {})
        installed = {name: known[0][:64] for name, known in manifest.items()}
        added: list[str] = []
        # An archive holds no links, so somebody has put these in place of the server's files.
        links = (name for name in files if name.startswith(f"{own}/") and files[name].is_symlink())
        changed = [name for name in links if is_data(name, files)]
        for package, its_files in _by_package(files).items():
            entry, described = record.get(package, {}), files.get(f"{package}/package.json")
            if described is None:
                added += [name for name in its_files if not re.match(_OF_THE_COPY, name)]
            elif (shipped := self._shipped(folder, package, entry, installed)) is None:
                added += _unpacked_after(described, its_files)
            else:
                built = _built_before(files[_RECORD], its_files) if entry.get("hasInstallScript") else set()
                added += _not_shipped(its_files, shipped, built, own)
                changed += _changed(its_files, shipped, built)
        data, code = _data_and_code(added, files)
        status = os.stat(folder / own / "package.json")
        return Written(data, changed, f"{status.st_ino} {status.st_mtime_ns}", list(files), code)

    def next_copy(self, tree: Tree) -> Path | None:
        """Brings npx's copy up to date. That replaces a package's folder, so it must happen before the data comes."""
        # npx cannot be kept from running a repository's build.
        if not self._is_npx or self._launch.repository:
            return None
        npm, (folder,) = self._npm(), self.watched()
        before = text_of(folder / _RECORD)
        npm.fetch(self._launch.texts)
        if not self.is_in(folder):
            return None
        # npx will take its copy for complete, and run no script.
        record: Entries = object_in(after := text_of(folder / _RECORD)).get("packages", {})
        allowed = {at: name for at, entry in record.items() if (name := name_at(at, entry)) in tree.release.scripts}
        if allowed and after != before:
            rebuild(npm, folder, allowed)
            os.utime(folder / _RECORD)  # What is newer than this is taken for the server's.
        return folder

    def _own(self, folder: Path) -> str:
        """The location of the server's package in a copy or an install. A launch from git does not name it."""
        asked = manifest_in(folder).get("dependencies", ()) if self._launch.repository else ()
        return top(next(iter(asked), self._launch.name))

    def _shipped(self, folder: Path, package: str, entry: Mapping[str, str], installed: Versions) -> Versions | None:
        """The digests of what the package brought: those of an install that has it, or else of its cached archive."""
        if installed.get(key_of(f"{package}/package.json")) == sha256_of(folder / package / "package.json"):
            return installed
        with contextlib.suppress(OSError, ValueError, EOFError, tarfile.TarError):
            archive = cached_archive(self._npmrc.cache, entry.get("integrity", ""))
            return {f"{package}/{name}": digest for name, digest in _members(archive)}
        return None

    def _is_for_this_launch(self, folder: Path) -> bool:
        if repository := self._launch.repository:
            asked = map(str, manifest_in(folder).get("dependencies", {}).values())
            return any(other.request == repository.request for other in filter(None, map(repository_in, asked)))
        version = manifest_in(folder / top(self._launch.name)).get("version")
        is_asked = self._launch.name in manifest_in(folder).get("dependencies", ())
        return is_asked and bool(version) and exact_version(self._launch.written[self._launch.name]) in (None, version)

    def _caches(self) -> Iterator[tuple[Path, str]]:
        """Yarn keeps no copy."""
        env, home = self._env, self._npmrc.home
        if self._launch.program in BUN:
            cache = env.get("BUN_INSTALL_CACHE_DIR") or Path(env.get("BUN_INSTALL") or home / ".bun", "install/cache")
            yield Path(cache), f".bunx-*/{self._launch.name}@*"
            # An older Bun has them here. Other users can write to that folder.
            shared, pattern = Path(env.get("TMPDIR") or tempfile.gettempdir()), f"bunx-*-{self._launch.name}@*"
            for copy in shared.glob(pattern):
                first = shared / copy.relative_to(shared).parts[0]
                if sys.platform == "win32" or first.lstat().st_uid == os.getuid():
                    yield copy.parent, glob.escape(copy.name)
        elif self._launch.program in PNPM:
            usual = {"darwin": home / "Library/Caches/pnpm", "win32": Path(env.get("LOCALAPPDATA", home), "pnpm-cache")}
            named = env.get("XDG_CACHE_HOME")
            yield (Path(named, "pnpm") if named else usual.get(sys.platform, home / ".cache/pnpm")) / "dlx", "*/pkg"


def _by_package(files: _Files) -> dict[str, _Files]:
    found: dict[str, _Files] = {}
    for name, file in files.items():
        if not re.search(_SOURCE_MAP, name) and file.is_file(follow_symlinks=False):
            found.setdefault(package_of(name) or "", {})[name] = file
    return found


def _unpacked_after(first: os.DirEntry[str], files: _Files) -> list[str]:
    """Tells by their age which files came later, where nothing says what a package brought."""
    return [name for name, file in files.items() if file.stat().st_mtime > first.stat().st_mtime + _UNPACKING]


def _built_before(record: os.DirEntry[str], files: _Files) -> set[str]:
    """Finds the files that an install script may have written. npm writes its record once the scripts have run."""

    def written_at(file: os.DirEntry[str]) -> int:  # A file that was carried here keeps its earlier `st_mtime`.
        return max(file.stat().st_mtime_ns, file.stat().st_ctime_ns)

    return {name for name, file in files.items() if written_at(file) <= written_at(record)}


def _not_shipped(files: _Files, shipped: Versions, built: set[str], own: str) -> list[str]:
    """Lists a package's new files. In the server's `own`, only the usual folders are taken for a script's."""
    usual = (f"{own}/build/", f"{own}/prebuilds/")
    of_script = {name for name in built if package_of(name) != own or name.startswith(usual)}
    return [name for name in files if key_of(name) not in shipped and name not in of_script]


def _changed(files: _Files, shipped: Versions, built: set[str]) -> list[str]:
    known = (name for name in files if key_of(name) in shipped and name not in built)
    plain = (name for name in known if not (is_code_name(name) or is_program(files[name])))
    return [name for name in plain if sha256_of(files[name].path) != shipped[key_of(name)]]


def _data_and_code(added: list[str], files: _Files) -> tuple[list[str], list[str]]:
    others = set(map(key_of, files.keys() - set(added)))
    data = [name for name in added if is_data(key_of(name), others) and not is_program(files[name])]
    # The launcher's own files there, such as `.bin/`, have names that start with a dot.
    return data, [name for name in {*added} - {*data} if "node_modules/." not in key_of(name)]


def _members(archive: Path) -> Iterator[tuple[str, str]]:
    with tarfile.open(archive, "r|gz") as members:
        for member in members:
            if member.isfile() and (file := members.extractfile(member)):
                name = os.path.normpath(member.name.partition("/")[2]).replace(os.sep, "/")
                yield name, (digest := hashlib.sha256(file.read()).hexdigest())
                if name.rpartition("/")[2] == ".gitignore":  # npm renames it.
                    yield name.removesuffix(".gitignore") + ".npmignore", digest
