"""The forms of an npm lock: the one that is committed, and those that npm is given to resolve from and to install."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from mcplock.core.packages import at_commit
from mcplock.releases.npm import lock
from mcplock.releases.npm.lock import PROJECT, Edge, Entries, Entry, edges, top

NameAndVersion = tuple[str, str]

LOWEST_VERSION = "0.0.0-0"
_MATCHES_NOTHING = f"sha512-{'A' * 86}=="
# All that some registries give. It finds the archive, whose strong hash then takes its place.
_SHA_1 = r"sha1-[A-Za-z0-9+/]{27}="
_TAG = r"(?![^:]*:|v\d|[xX]$|[xX]\.)[A-Za-z_]"


def native_files(requests: Mapping[str, str], entries: Entries, *, optional: bool = False) -> dict[str, str]:
    asked = {"optionalDependencies" if optional else "dependencies": dict(sorted(requests.items()))}
    packages = {**entries, "": {"name": PROJECT, **asked}}
    manifest = {"name": PROJECT, "private": True, **asked}
    locked = {"name": PROJECT, "lockfileVersion": 3, "requires": True, "packages": dict(sorted(packages.items()))}
    return {lock.MANIFEST: json.dumps(manifest, indent=2) + "\n", lock.LOCK: json.dumps(locked, indent=2) + "\n"}


def tidied(entries: Entries) -> Entries:
    """Drops addresses, and what changes while the code does not, such as a notice of deprecation."""
    # npm leaves an entry with no version for an optional package that it did not find.
    return {location: _tidied(entry) for location, entry in entries.items() if "version" in entry or not location}


def _tidied(entry: Entry) -> Entry:
    kept: Entry = {key: value for key, value in entry.items() if isinstance(value, lock.ENTRY_KEYS.get(key, ()))}
    hashes = kept.get("integrity", "").split()
    best = list(filter(lock.is_strong, hashes)) or [each for each in hashes if re.fullmatch(_SHA_1, each)]
    if len(best) == 1 and not kept.get("inBundle"):
        return kept | {"integrity": best[0]}
    return _without(kept, "integrity")


def without(entries: Entries, locations: Collection[str]) -> Entries:
    """Drops these entries, and those that are nested in them."""
    inside = tuple(f"{location}/" for location in locations)
    return {at: entry for at, entry in entries.items() if at not in locations and not at.startswith(inside)}


def unhashed(entries: Entries) -> list[str]:
    return [at for at, entry in entries.items() if at and "integrity" not in entry and not entry.get("inBundle")]


def needed_by(start: Iterable[str], entries: Entries, follow: Callable[[Edge], bool]) -> set[str]:
    found = set(start)
    unread = list(found)
    while unread:
        more = {edge.to for edge in edges(unread.pop(), entries) if edge.to and follow(edge)} - found
        found |= more
        unread += more
    return found


def required_by(location: str, entries: Entries) -> set[str]:
    """The entry, and all that it cannot do without."""
    return needed_by([location], entries, lambda edge: not edge.optional)


def is_whole(location: str, entries: Entries) -> bool:
    return all(edge.optional for each in required_by(location, entries) for edge in lock.lacking(each, entries))


def pruned(entries: Entries) -> Entries:
    """Drops the optional packages that lack something, and what nothing needs."""
    entries = without(entries, [at for at in entries if entries[at].get("optional") and not is_whole(at, entries)])
    needed = needed_by([""], entries, lambda edge: True)
    return without(entries, [at for at in entries if at not in needed and not entries[at].get("inBundle")])


def with_copy(entries: Entries, location: str, source: Entries, origin: str) -> Entries:
    """Gains the source's entry at `origin`, and those that it bundles."""
    bundled = (at for at in source if at.startswith(f"{origin}/") and source[at].get("inBundle"))
    return entries | {location + at.removeprefix(origin): source[at] for at in (origin, *bundled)}


def identity(location: str, entries: Entries) -> NameAndVersion:
    return lock.name_at(location, entries[location]), entries[location]["version"]


def identities(entries: Entries) -> set[NameAndVersion]:
    return {identity(location, entries) for location in entries if location}


def edges_into(location: str, entries: Entries) -> Iterator[tuple[str, Edge]]:
    """Yields each edge that leads to the entry, after the location that it comes from."""
    return ((at, edge) for at in entries for edge in edges(at, entries) if edge.to == location)


def dependents_of(package: NameAndVersion, entries: Entries) -> list[str]:
    """Lists `name version` of each package that needs a copy of this one."""
    copies = [at for at in entries if at and identity(at, entries) == package]
    return [" ".join(identity(at, entries)) for copy in copies for at, _ in edges_into(copy, entries) if at]


def bundler_of(location: str, entries: Entries) -> str:
    """Finds the entry in whose archive a bundled one comes."""
    while entries[location].get("inBundle"):
        location = lock.parent_of(location)
    return location


def asking_for(entries: Entries, ranges: Mapping[tuple[str, str], str]) -> Entries:
    """Gives entries other ranges for their dependencies, by location and dependency. An alias stays one."""
    changed = dict(entries)
    for (location, name), versions in ranges.items():
        (edge,) = (each for each in edges(location, entries) if each.name == name)
        assert edge.to
        real = lock.name_at(edge.to, entries[edge.to])
        request = versions if real == name else f"npm:{real}@{versions}"
        entry = changed[location]
        changed[location] = entry | {
            key: entry[key] | {name: request} for key in lock.EDGE_KEYS if name in entry.get(key, ())
        }
    return changed


def asking_as_in(original: Entries, entries: Entries) -> Entries:
    """Undoes `asking_for` in what npm has made of it, where an entry may have moved to another folder."""
    # A bundled copy may ask for something else than the registry's.
    sources = {(identity(at, original), entry.get("inBundle")): entry for at, entry in original.items() if at}

    def restored(location: str, entry: Entry) -> Entry:
        source = sources.get((identity(location, entries), entry.get("inBundle")), {}) if location else {}
        return entry | {key: source[key] for key in lock.EDGE_KEYS if key in source}

    return {location: restored(location, entry) for location, entry in entries.items()}


def outdone(entries: Entries, location: str) -> Entries:
    """Gives an entry the lowest version of all, so that npm replaces it where it is and keeps what is nested in it.

    npm would put an earlier version beside a later one, in a copy for each dependent.
    """
    bundled = [at for at in entries if entries[at].get("inBundle") and bundler_of(at, entries) == location]
    entry = _without(entries[location], "integrity", "bundleDependencies") | {"version": LOWEST_VERSION}
    return without(entries, bundled) | {location: entry}


def from_registry(entries: Entries, name: str, version: str) -> Entries:
    """Has the project ask for the package that npm took from an archive as if it were that version from a registry."""
    project = {"name": PROJECT, "dependencies": {name: version}}
    return entries | {"": project, top(name): entries[top(name)] | {"version": version}}


def from_commit(entries: Entries, name: str, address: str, commit: str, *, has_script: bool) -> Entries:
    """Gives the package that npm took from an archive of that commit its repository as its source."""
    entry = entries[top(name)]
    source = {"version": at_commit(entry["version"], commit), "resolved": f"{address}#{commit}"}
    script = {"hasInstallScript": True} if has_script else {}
    return entries | {top(name): source | script | _without(entry, "version", "integrity")}


def from_archive(entries: Entries, name: str, file: str, integrity: str) -> Entries:
    """Gives a package from a repository the archive of its commit as its source, for the install."""
    entry = entries[top(name)]
    source = {"version": entry["version"].partition("+")[0], "resolved": f"file:{file}", "integrity": integrity}
    return entries | {"": {"name": PROJECT, "dependencies": {name: f"file:{file}"}}, top(name): entry | source}


def installable_files(entries: Entries) -> dict[str, str]:
    """Files from which `npm ci` resolves nothing.

    It asks the registry again about a tag or an optional package with no entry. If the version is the locked one, it
    then takes the registry's hash for the lock's.
    """
    requests: dict[str, str] = entries[""]["dependencies"]
    servers = {top(name) for name in requests}
    reserved = {name for location in servers for name in entries[location].get("bin", ())}

    def settled(location: str) -> Entry:
        # Should npm fetch what is said to be bundled, it fails.
        entry = _without(entries[location], *lock.EDGE_KEYS, "peerDependenciesMeta", "peer")
        entry.setdefault("integrity", _MATCHES_NOTHING)
        for edge in edges(location, entries):
            if edge.to:
                entry.setdefault("optionalDependencies" if edge.optional else "dependencies", {})[edge.name] = "*"
        if "bin" in entry and not lock.parent_of(location) and location not in servers:
            entry["bin"] = {name: file for name, file in entry["bin"].items() if name not in reserved}
        return entry

    # A range stays, so that npm checks the locked version against it.
    ranges = {name: "*" if is_tag(request) else request for name, request in requests.items()}
    return native_files(ranges, {location: settled(location) for location in entries if location})


def trial_files(locations: Iterable[str], entries: Entries) -> dict[str, str]:
    """Files that require these optional packages, so that `npm ci` says why it cannot install them."""
    kept = ("version", "integrity", "os", "cpu", "libc", "engines")
    trial = {
        f"p{number}": {
            "name": lock.name_at(at, entries[at]),
            **{key: entries[at][key] for key in kept if key in entries[at]},
        }
        for number, at in enumerate(sorted(locations))
        if not entries[at].get("inBundle")
    }
    return native_files(dict.fromkeys(trial, "*"), {top(name): entry for name, entry in trial.items()})


def is_tag(request: str) -> bool:
    return re.match(_TAG, request) is not None


def suits(entry: Entry, system: str, processor: str) -> bool:
    """Whether the entry is for this platform, as npm-install-checks reads `os` and `cpu`."""
    return _is_listed(system, entry.get("os", [])) and _is_listed(processor, entry.get("cpu", []))


def _is_listed(value: str, listed: str | list[str]) -> bool:
    listed = [listed] if isinstance(listed, str) else listed
    if f"!{value}" in listed:
        return False
    return listed == ["any"] or value in listed or all(each.startswith("!") for each in listed)


def _without(entry: Entry, *keys: str) -> Entry:
    return {key: value for key, value in entry.items() if key not in keys}
