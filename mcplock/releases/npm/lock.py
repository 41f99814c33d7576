"""Reads package.json and package-lock.json. They may come from a pull request, so only what is known passes."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from mcplock.core.errors import MalformedError
from mcplock.core.jsontext import unique_members
from mcplock.core.packages import at_commit
from mcplock.core.release import LockedPackage, Release, TreeError

MANIFEST, LOCK = "package.json", "package-lock.json"
PROJECT = "server"

Entry = dict[str, Any]
# By location, such as `node_modules/a/node_modules/b`. The project's own is "".
Entries = dict[str, Entry]

EDGE_KEYS = ("peerDependencies", "dependencies", "optionalDependencies")
# Not `resolved`, `link` or `hasShrinkwrap`: with those npm fetches what this file has no hash for.
ENTRY_KEYS: Mapping[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("name", "version", "integrity"), str),
    **dict.fromkeys(("optional", "peer", "inBundle", "hasInstallScript"), bool),
    **dict.fromkeys((*EDGE_KEYS, "peerDependenciesMeta", "bin"), dict),
    **dict.fromkeys(("os", "cpu", "libc"), (list, str)),
    "bundleDependencies": list,
    "engines": object,
    "license": object,
}

_NAME = re.compile(r"(?:@[\w~-][\w.~-]*/[\w~-]|(?!node_modules$)\w)[\w.~-]*(?<!\.)", re.ASCII | re.IGNORECASE)
_VERSION = re.compile(r"\d+\.\d+\.\d+(?:[-+][\w.+-]+)?", re.ASCII)
_REQUEST = re.compile(r"(?! *\.)[\w .*^~<>=|+-]*", re.ASCII)
# npm checks only the strongest hash that it hears of, so the registry could outbid a weaker one.
_INTEGRITY = re.compile(r"sha512-[A-Za-z0-9+/]{86}==")
_BIN_NAME = re.compile(r"(?!\.\.?$)[^/\\:\0]+")
# npm takes a name or a version with such an end for a file.
_ARCHIVES = (".tgz", ".tar", ".tar.gz")
_NESTED = "/node_modules/"
_DEEPEST = 64
_COMMIT = r"[0-9a-f]{40}|[0-9a-f]{64}"


class Edge(NamedTuple):
    name: str
    request: str
    optional: bool
    peer: bool
    # The location of the entry that Node would load. None if there is none.
    to: str | None


def locked_packages(release: Release, files: Mapping[str, str]) -> frozenset[LockedPackage]:
    requests = _requests(_object(files, MANIFEST))
    entries = _entries(_object(files, LOCK), requests)
    from_git = {top(name): request for name, request in requests.items() if is_git_request(request)}
    for location in filter(None, entries):
        _check_entry(location, entries, from_git.get(location))
    for name, request in requests.items():
        entry = entries.get(top(name), {})
        if not entry or entry.get("name", name) != name or exact_version(request) not in (None, entry["version"]):
            raise TreeError(LOCK, f"does not hold the `{name}` that {MANIFEST} asks for")
    if release.name not in requests or entries[top(release.name)]["version"] != release.version:
        raise TreeError(LOCK, "holds another package or version than the lock's release")
    bundlers = _bundlers(entries)
    return frozenset(_package(location, entries, bundlers) for location in entries if location)


def first_package(files: Mapping[str, str]) -> tuple[str, str]:
    """Gives the name and version of the first package that unchecked files ask for."""
    requests = _requests(_object(files, MANIFEST))
    name = next(iter(requests), "")
    return name, _entries(_object(files, LOCK), requests).get(top(name), {}).get("version", "")


def entries_in(files: Mapping[str, str]) -> Entries:
    """Reads the entries of files that `locked_packages` has passed."""
    entries: Entries = json.loads(files[LOCK])["packages"]
    return entries


def commit_of(entry: Entry) -> str | None:
    """Returns the entry's commit, or None for a registry's package."""
    return entry["resolved"].rpartition("#")[2] if "resolved" in entry else None


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None and not text.lower().endswith(_ARCHIVES)


def is_request(text: str) -> bool:
    """Whether it is a version, range or tag, and not a path, a URL or a repository."""
    return _REQUEST.fullmatch(text) is not None and not text.rstrip().lower().endswith(_ARCHIVES)


def is_from_registry(request: object) -> bool:
    """Whether it is a request as `is_request` takes them, or an alias of one."""
    if not isinstance(request, str):
        return False
    if not request.startswith("npm:"):
        return is_request(request)
    name, at, after = request[4:].rpartition("@")
    return is_name(name) and is_request(after) if at and name else is_name(request[4:])


def needs_only_registry(entry: Entry) -> bool:
    needs = (pair for key in EDGE_KEYS for pair in entry.get(key, {}).items())
    return all(is_name(name) and is_from_registry(request) for name, request in needs)


def is_strong(integrity: str) -> bool:
    return _INTEGRITY.fullmatch(integrity) is not None


def exact_version(request: str) -> str | None:
    version = request.strip().removeprefix("=").removeprefix("v")
    return version.partition("+")[0] if _VERSION.fullmatch(version) else None


def top(name: str) -> str:
    return f"node_modules/{name}"


def parent_of(location: str) -> str:
    return location.rpartition(_NESTED)[0]


def name_at(location: str, entry: Entry) -> str:
    """The registry's name. The folder's may be an alias."""
    name: str = entry.get("name", f"/{location}".rpartition(_NESTED)[2])
    return name


def edges(location: str, entries: Entries) -> Iterator[Edge]:
    entry = entries[location]
    # As in npm, a later key outranks an earlier one.
    kinds = {name: key for key in EDGE_KEYS for name in entry.get(key, ())}
    for name, key in kinds.items():
        peer = key == "peerDependencies"
        about = entry.get("peerDependenciesMeta", {}).get(name)
        optional = isinstance(about, dict) and bool(about.get("optional")) if peer else key == "optionalDependencies"
        yield Edge(name, entry[key][name], optional, peer, _found(name, location, entries))


def lacking(location: str, entries: Entries) -> list[Edge]:
    """What the entry would have npm fetch, and the lock does not hold. A bundle is whatever its publisher packed."""
    entry = entries[location]
    if entry.get("inBundle"):
        return []
    bundled = entry.get("bundleDependencies", ())
    unmet = (edge for edge in edges(location, entries) if edge.to is None and edge.name not in bundled)
    return [edge for edge in unmet if not (edge.peer and edge.optional)]


def _found(name: str, location: str, entries: Entries) -> str | None:
    while location:
        if (nested := f"{location}{_NESTED}{name}") in entries:
            return nested
        location = parent_of(location)
    return top(name) if top(name) in entries else None


def _object(files: Mapping[str, str], file: str) -> Entry:
    if file not in files:
        raise TreeError(file, "is missing")
    try:
        value = json.loads(files[file], object_pairs_hook=unique_members, parse_constant=int)
    except MalformedError:
        raise TreeError(file, "has a repeated key") from None
    except (ValueError, RecursionError):
        raise TreeError(file, "is not JSON") from None
    if not isinstance(value, dict):
        raise TreeError(file, "is not a JSON object")
    return value


def _requests(manifest: Entry) -> dict[str, str]:
    requests = manifest.get("dependencies")
    if not isinstance(requests, dict) or manifest != {"name": PROJECT, "private": True, "dependencies": requests}:
        raise TreeError(MANIFEST, "must hold `name`, `private` and `dependencies` as mcplock writes them, and no more")
    if not all(
        is_name(name) and isinstance(request, str) and (is_request(request) or is_git_request(request))
        for name, request in requests.items()
    ):
        raise TreeError(MANIFEST, "asks for something that is not a registry's package")
    return requests


def _entries(lock: Entry, requests: Mapping[str, str]) -> Entries:
    entries = lock.get("packages")
    expected = {"name": PROJECT, "lockfileVersion": 3, "requires": True, "packages": entries}
    if not isinstance(entries, dict) or lock != expected:
        raise TreeError(LOCK, "is not a version 3 lock as mcplock writes it")
    if entries.get("") != {"name": PROJECT, "dependencies": requests}:
        raise TreeError(LOCK, f"was not made for this {MANIFEST}")
    for location in filter(None, entries):
        start, *names = f"/{location}".split(_NESTED)
        if start or len(names) > _DEEPEST or not all(map(is_name, names)) or parent_of(location) not in entries:
            raise TreeError(LOCK, "has an entry that is not a package's folder in `node_modules`")
    if len({location.lower() for location in entries}) < len(entries):
        raise TreeError(LOCK, "has two entries that are one folder on macOS and Windows")
    return entries


def _check_entry(location: str, entries: Entries, repository: str | None) -> None:
    """Raises at the entry's first fault. `repository` is the request for it, if that is one for git."""
    entry = entries[location]
    if not isinstance(entry, dict):
        raise _fault(location, "that is not an object")
    if repository:
        if not _is_one_commit(entry, repository):
            raise _fault(location, f"that is not one commit of the repository in {MANIFEST}")
        entry = {key: value for key, value in entry.items() if key != "resolved"}
    _check_keys(location, entry)
    version = entry.get("version", "")
    if not (is_name(name_at(location, entry)) and _VERSION.fullmatch(version) and is_request(version)):
        raise _fault(location, "without a plain name and version")
    needs_hash = "integrity" in entry or not (repository or entry.get("inBundle"))
    if needs_hash and not is_strong(entry.get("integrity", "")):
        raise _fault(location, "without one SHA-512 `integrity`")
    if not needs_only_registry(entry):
        raise _fault(location, "that depends on something outside the registry")
    if not all(_is_own_executable(name, file) for name, file in entry.get("bin", {}).items()):
        raise _fault(location, "with an executable outside its folder")
    if not all(edge.optional or edge.peer for edge in lacking(location, entries)):
        raise _fault(location, "that depends on a package with no entry")


def _check_keys(location: str, entry: Entry) -> None:
    for key, value in entry.items():
        if key not in ENTRY_KEYS:
            shown = f"`{key}`" if is_name(key) else "a key"
            raise _fault(location, f"with {shown}, which mcplock does not accept")
        items = value if isinstance(value, list) and ENTRY_KEYS[key] is not object else ()
        if not isinstance(value, ENTRY_KEYS[key]) or not all(isinstance(item, str) for item in items):
            raise _fault(location, f"whose `{key}` has the wrong type")


def _is_own_executable(name: str, file: object) -> bool:
    if not (_BIN_NAME.fullmatch(name) and isinstance(file, str)):
        return False
    return not (file.startswith(("/", "\\")) or ":" in file or ".." in file.replace("\\", "/").split("/"))


def _bundlers(entries: Entries) -> dict[str, str]:
    """For each entry inside another's archive, that other. npm works this out too, and ignores `inBundle`."""
    bundlers: dict[str, str] = {}
    for location in sorted(entries, key=len):
        if (parent := parent_of(location)) in bundlers:
            bundlers[location] = bundlers[parent]
        elif location not in bundlers and (names := entries[location].get("bundleDependencies")):
            inside = f"{location}{_NESTED}"
            unread = [inside + name for name in names if is_name(name) and inside + name in entries]
            seen = set(unread)
            while unread:
                bundlers[each := unread.pop()] = location
                needed = {edge.to for edge in edges(each, entries) if edge.to and edge.to.startswith(inside)}
                unread += needed - seen
                seen |= needed
    return bundlers


def _package(location: str, entries: Entries, bundlers: Mapping[str, str]) -> LockedPackage:
    entry = entries[location]
    if entry.get("inBundle", False) != (location in bundlers):
        raise _fault(location, "whose `inBundle` disagrees with the entries around it")
    integrity = entries[bundlers.get(location, location)].get("integrity", commit_of(entry))
    if integrity is None:
        raise _fault(location, "without one SHA-512 `integrity`")
    # A bundled folder can call itself anything, so its scripts are never run.
    has_script = entry.get("hasInstallScript", False) and location not in bundlers
    hashes = frozenset(() if location in bundlers else {integrity})
    return LockedPackage(name_at(location, entry), entry["version"], hashes, has_script)


def _fault(location: str, cause: str) -> TreeError:
    return TreeError(LOCK, f"has an entry `{location}` {cause}")


def is_git_request(request: str) -> bool:
    """Whether a native file's request is for a repository. git gets the address from the launch, never from that."""
    return request.startswith("git+")


def is_commit(ref: str) -> bool:
    return re.fullmatch(_COMMIT, ref) is not None


def _is_one_commit(entry: Entry, request: str) -> bool:
    """Whether the entry is a commit of the repository that is asked for, and says so in its version."""
    address, _, commit = str(entry.get("resolved")).partition("#")
    asked, _, ref = request.partition("#")
    if address != asked or not is_commit(commit) or (is_commit(ref) and ref != commit):
        return False
    version = str(entry.get("version"))
    return version == at_commit(version, commit) and not {"integrity", "inBundle"} & entry.keys()
