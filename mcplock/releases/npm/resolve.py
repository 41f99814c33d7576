"""Has npm choose the versions behind a launch. It installs nothing and runs no package's code."""

from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime, timedelta

from mcplock.core.ecosystems import npm_edits as edits
from mcplock.core.ecosystems.npm_launch import ANY, NpmLaunch
from mcplock.core.ecosystems.npm_lock import (
    EDGE_KEYS,
    LOCK,
    Edge,
    Entries,
    edges,
    entries_in,
    exact_version,
    is_from_registry,
    is_name,
    lacking,
    locked_packages,
    name_at,
    top,
)
from mcplock.core.jsontext import object_in
from mcplock.core.release import NO_DATES, NotLockableError, Release, ReleaseError, Tree, TreeError, tree_digest
from mcplock.releases.manager import Resolution
from mcplock.releases.npm.command import Npm, NpmError, scratch, text_of, write
from mcplock.releases.npm.sources import check_source

_NO_VERSION = ("ETARGET", "ENOVERSIONS")
_NOT_FROM_REGISTRY = ("EALLOWGIT", "EALLOWREMOTE", "EALLOWFILE", "EALLOWDIRECTORY")
_OUTSIDE = "it depends on a path, a URL or a repository, and mcplock locks only what a registry serves"
# The packages of one release are published in no fixed order.
_PUBLISHING = timedelta(hours=1)


def resolve(npm: Npm, launch: NpmLaunch, resolution: Resolution) -> Tree:
    check_source(npm, launch)
    times = npm.times(launch.name)  # Fails if the registry cannot be reached, where resolving would use stale answers.
    requests = {name: request or ANY for name, request in launch.written.items()}
    seed: Entries = {}
    if resolution.keep and resolution.keep.release.ecosystem == "npm":
        seed = entries_in(resolution.keep.files)
        kept = {name: seed[top(name)]["version"] for name in requests if launch.allows(name, seed)}
        requests |= kept
        # npm keeps a locked version that a range allows. It cannot tell whether a tag does.
        seed = edits.without(seed, [top(name) for name, request in requests.items() if edits.is_tag(request)])
    tree = _tree(launch, _old_enough(npm, requests, seed, resolution.before))
    # npm takes a version without a date for old enough.
    undated = resolution.before is not None and tree.release.version not in times
    if undated and not resolution.takes_undated:
        raise ReleaseError(*NO_DATES)
    return tree._replace(undated=undated)


def _old_enough(npm: Npm, requests: Mapping[str, str], seed: Entries, before: datetime | None) -> Entries:
    if before is None:
        return _resolved(npm, requests, seed, None)
    if entries := _attempt(npm, requests, seed, before):
        return entries
    exact = {name: request for name, request in requests.items() if exact_version(request)}
    if exact and (entries := _attempt(npm, requests, _with_exempt(npm, exact, seed, before), before)):
        return entries
    _resolved(npm, requests, seed, None)  # Fails if age is not the cause.
    raise ReleaseError(
        "no version of it, or of a package that it needs, is old enough for `min-age` or --as-of",
        "wait, lower `min-age`, give --as-of a later day, or name an exact version in the config",
    )


def _attempt(npm: Npm, requests: Mapping[str, str], seed: Entries, before: datetime) -> Entries | None:
    try:
        return _resolved(npm, requests, seed, before)
    except NpmError as error:
        if error.code in _NO_VERSION:
            return None
        raise


def _with_exempt(npm: Npm, exact: Mapping[str, str], seed: Entries, before: datetime) -> Entries:
    """The seed gains the exactly named versions, and each package under them of which nothing old enough will do."""
    young = _as_published(npm, exact, before)
    # Location in the seed: location in `young`.
    origins = {top(name): top(name) for name in exact}
    exempt: Entries = {}
    while unplaced := [at for at in origins if at not in exempt]:
        for location in unplaced:
            exempt = edits.with_copy(exempt, location, young, origins[location])
        needs = [(at, edge) for at in unplaced for edge in _fetched_for(origins[at], young)]
        old = _available(npm, {_package_of(edge) for _, edge in needs}, before)
        for location, edge in needs:
            # Packages that need each other would nest without end.
            around = {origin for at, origin in origins.items() if f"{location}/".startswith(f"{at}/")}
            if not edge.to or edge.to in around or _package_of(edge) in old:
                continue
            if origins.setdefault(top(edge.name), edge.to) != edge.to:
                origins[f"{location}/{top(edge.name)}"] = edge.to
    return edits.without(seed, exempt) | exempt


def _fetched_for(location: str, entries: Entries) -> Iterator[Edge]:
    for edge in edges(location, entries):
        if edge.to and not entries[edge.to].get("inBundle") and not (edge.peer and edge.optional):
            yield edge


def _package_of(edge: Edge) -> str:
    return edge.request.removeprefix("npm:") if edge.request.startswith("npm:") else f"{edge.name}@{edge.request}"


def _available(npm: Npm, packages: Collection[str], before: datetime) -> set[str]:
    """Those that can be had whole as of that time. They are asked for as optional, so that one run tells of all."""
    aliases = {f"p{number}": package for number, package in enumerate(sorted(packages))}
    files = edits.native_files({alias: f"npm:{package}" for alias, package in aliases.items()}, {}, optional=True)
    found = edits.tidied(_run_once(npm, files, before)) if aliases else {}
    return {package for alias, package in aliases.items() if top(alias) in found and edits.is_whole(top(alias), found)}


def _as_published(npm: Npm, exact: Mapping[str, str], before: datetime) -> Entries:
    """The tree of those versions as it first could be installed."""
    times = (npm.times(name).get(exact_version(request) or "") for name, request in exact.items())
    published = max([before, *filter(None, times)])
    for time in (published + timedelta(seconds=1), published + _PUBLISHING):
        if entries := _attempt(npm, exact, {}, time):
            return entries
    return _resolved(npm, exact, {}, None)


def _resolved(npm: Npm, requests: Mapping[str, str], seed: Entries, before: datetime | None) -> Entries:
    """npm passes over an optional package for any failure. Only one that the registry lacks may be left out."""
    entries = _run(npm, requests, seed, before)
    left_out = {_package_of(edge): edge.name for location in entries for edge in lacking(location, entries)}
    for package, name in sorted(left_out.items()):
        if npm.has(package):
            if before or npm.own_cutoff:
                raise NpmError(_NO_VERSION[0], ())
            raise ReleaseError(f"npm left out `{name}`, which its registry has", "try again")
    return edits.pruned(entries)


def _run(npm: Npm, requests: Mapping[str, str], seed: Entries, before: datetime | None) -> Entries:
    found = _run_once(npm, edits.native_files(requests, seed), before)
    if any(entry.get("hasShrinkwrap") for entry in found.values()):
        # A package's own lock may hold its development tools, and entries with no hash. npm replaces those.
        entries = edits.pruned(edits.tidied(found))
        found = _run_once(npm, edits.native_files(requests, edits.without(entries, edits.unhashed(entries))), before)
    if not all(top(name) in found for name in requests):
        raise ReleaseError("npm wrote no lock for it", "check npm's settings with `npm config list`")
    return edits.tidied(found)


def _run_once(npm: Npm, files: Mapping[str, str], before: datetime | None) -> Entries:
    words, variables = ["install", "--package-lock-only", "--prefer-offline=false", "--prefer-online"], {}
    if before:
        cutoff = min(before, npm.own_cutoff or before).astimezone(UTC)
        words.append(f"--before={cutoff:%Y-%m-%dT%H:%M:%SZ}")
        variables["min_release_age_exclude"] = ","  # An empty list.
    with scratch() as folder:
        write(folder, files)
        try:
            npm.run_in(folder, *words, **variables)
        except NpmError as error:
            if error.code in _NOT_FROM_REGISTRY:
                raise NotLockableError(_OUTSIDE) from None
            raise
        entries: Entries = object_in(text_of(folder / LOCK)).get("packages", {})
    for entry in entries.values():
        for name, request in (pair for key in EDGE_KEYS for pair in entry.get(key, {}).items()):
            if not (is_name(name) and is_from_registry(request)):
                raise NotLockableError(_OUTSIDE)
    return entries


def _tree(launch: NpmLaunch, entries: Entries) -> Tree:
    if weak := edits.unhashed(entries):
        name = name_at(weak[0], entries[weak[0]])
        raise ReleaseError(
            f"its registry gives no SHA-512 hash for {f'`{name}`' if is_name(name) else 'a package'}",
            "use a registry that does",
        )
    files = edits.native_files(launch.requests, entries)
    release = Release(f"npm:{launch.name}", entries[top(launch.name)]["version"], tree_digest(files))
    try:
        packages = locked_packages(release, files)
    except TreeError as error:
        raise ReleaseError(f"the {error.file} that npm wrote {error.cause}", "try another version") from None
    if launch.executable_in(entries) is None:
        raise ReleaseError(
            "its package has no executable, or several and none with its own name",
            "name one in the config, as in `npx --package PACKAGE EXECUTABLE`",
        )
    if not launch.runs_from(entries):
        raise NotLockableError("it runs a program that none of its packages brings")
    return Tree(release, files, packages)
