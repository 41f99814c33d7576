"""Learns from packages' archives what a registry's listing leaves out: a strong hash, and some install scripts."""

import base64
import contextlib
import hashlib
import tarfile
import zlib
from itertools import islice
from pathlib import Path

from mcplock.core.jsontext import object_in
from mcplock.releases.npm.command import Npm, NpmError, own_files, scratch
from mcplock.releases.npm.lock import Entries, Entry, is_name, is_request, is_strong, name_at

_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall")
# Of one command line, which cmd.exe limits to 8,191 characters.
_AT_ONCE = 100
_LARGEST_MANIFEST = 1 << 22
_MOST_MEMBERS = 200_000


def completed(npm: Npm, entries: Entries) -> Entries:
    """Adds the hashes and flags. npm fetches the archives into its cache, for the install too, and runs nothing."""
    # Any other name or version could be a flag or a path to npm, and is refused with the lock.
    hashed = {at: entry for at, entry in entries.items() if "integrity" in entry and _is_plain(at, entry)}
    weak = {at for at, entry in hashed.items() if not is_strong(entry["integrity"])}
    # One for a single processor holds what is already built, and there may be dozens of them.
    built = {at for at, entry in hashed.items() if entry.get("optional") and "cpu" in entry}
    unflagged = {at for at, entry in hashed.items() if not entry.get("hasInstallScript")} - built
    with contextlib.suppress(NpmError):  # The install says what is wrong, and a script that is not known does not run.
        _fetch(npm, {at: entries[at] for at in weak | unflagged})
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


def _fetch(npm: Npm, entries: Entries) -> None:
    absent = (at for at, entry in entries.items() if not cached_archive(npm.cache, entry["integrity"]).is_file())
    packages = iter(sorted({_package(at, entries[at]) for at in absent}))
    while some := list(islice(packages, _AT_ONCE)):
        npm.add_to_cache(some)


def _is_plain(location: str, entry: Entry) -> bool:
    return is_name(name_at(location, entry)) and "version" in entry and is_request(entry["version"])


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
