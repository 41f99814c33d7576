"""Has npm choose the versions behind a launch. It installs nothing and runs no package's code."""

from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial

from mcplock.core.jsontext import object_in
from mcplock.core.packages import at_commit
from mcplock.core.release import NO_DATES, NotLockableError, Release, ReleaseError, Tree, TreeError, tree_digest
from mcplock.releases.manager import Resolution
from mcplock.releases.npm import lock, lock_edits
from mcplock.releases.npm.archives import ARCHIVE, checked_out, completed, has_install_script
from mcplock.releases.npm.channels import MOST_STAND_INS, stand_ins
from mcplock.releases.npm.command import NO_VERSION, Npm, NpmError, scratch, write
from mcplock.releases.npm.detours import Detours
from mcplock.releases.npm.launch import ANY, NPM, NpmLaunch, Repository
from mcplock.releases.npm.lock import Edge, Entries, commit_of, edges, exact_version, is_name, is_request, top
from mcplock.releases.npm.npmrc import text_of
from mcplock.releases.npm.sources import check_settings, pnpms_cutoff, project_entries, project_requests

_NOT_FROM_REGISTRY = ("EALLOWGIT", "EALLOWREMOTE", "EALLOWFILE", "EALLOWDIRECTORY")
# npm 12 takes the registry's own archive for a URL when it looks into a bundle. Other sources are refused afterwards.
_SOURCES = {"allow_remote": "all", "allow_file": "all"}
_OUTSIDE = "it depends on a path, a URL or a repository, and mcplock locks only what a registry serves"
# The packages of one release are published in no fixed order.
_PUBLISHING = timedelta(hours=1)


def resolve(npm: Npm, launch: NpmLaunch, resolution: Resolution) -> Tree:
    check_settings(npm, launch)
    keep = resolution.keep
    seed = lock.entries_in(keep.files) if keep and keep.release.ecosystem == "npm" else {}
    if cutoff := pnpms_cutoff(npm, launch):
        resolution = resolution._replace(before=min(cutoff, resolution.before or cutoff))
    if launch.repository:
        return _from_git(npm, launch, launch.repository, seed, resolution)
    of_project = project_requests(npm, launch)
    # Fails if the registry cannot be reached, where resolving would use stale answers.
    times = npm.listing(launch.name).times
    # To npx a bare name is a range, which passes over a `latest` that is deprecated or for another Node.js.
    bare = ANY if launch.program in NPM else "latest"
    requests = {name: request or bare for name, request in launch.written.items()}
    admitted = requests | of_project
    if seed:
        requests |= {name: seed[top(name)]["version"] for name in requests if launch.allows(name, seed)}
        # npm keeps a locked version that a range allows. It cannot tell whether a tag does.
        tagged = [top(name) for name, request in requests.items() if lock_edits.is_tag(request)]
        seed = lock_edits.without(_of_registry(seed), tagged)
    elif of_project:
        seed = project_entries(npm, of_project)
    entries = _old_enough(npm, requests | of_project, seed, resolution.before)
    detours = Detours(npm, partial(_resolved, npm), admitted, resolution, stays_near=bool(keep or of_project))
    tree = _tree(launch, completed(npm, detours.round_denied(entries)))
    # npm takes a version without a date for old enough.
    undated = resolution.before is not None and tree.release.version not in times
    if undated and not resolution.takes_undated:
        raise ReleaseError(*NO_DATES)
    return tree._replace(undated=undated)


def _from_git(npm: Npm, launch: NpmLaunch, repository: Repository, seed: Entries, resolution: Resolution) -> Tree:
    """A commit's date is whatever its author says, so `min-age` is asked only of its dependencies."""
    kept = [name for name in seed.get("", {}).get("dependencies", ()) if launch.named(name).allows(name, seed)]
    ref = (kept and commit_of(seed[top(kept[0])])) or repository.ref
    seed = _of_registry(seed)
    with checked_out(npm, repository, ref, resolution.as_of) as checkout, scratch() as folder:
        name = checkout.manifest["name"]
        if not isinstance(name, str) or not is_name(name):
            raise NotLockableError("the package in its repository has no usable name")
        if checkout.manifest.get("bundleDependencies") or checkout.manifest.get("bundledDependencies"):
            raise NotLockableError("the package in its repository bundles dependencies, which only a build can pack")
        checkout.pack(folder / ARCHIVE)
        has_script = bool(checkout.builds) or has_install_script(folder / ARCHIVE)
        requests = {name: f"file:{folder / ARCHIVE}"}
        entries = _old_enough(npm, requests, lock_edits.without(seed, [top(name)]), resolution.before)
    # From here on npm takes the package for a registry's, which it has no reason to look up.
    version = entries[top(name)]["version"]
    as_exact = lock_edits.from_registry(entries, name, at_commit(version, checkout.commit))
    detours = Detours(npm, partial(_resolved, npm), as_exact[""]["dependencies"], resolution, stays_near=bool(seed))
    entries = detours.round_denied(as_exact)
    entries = lock_edits.from_commit(entries, name, repository.address, checkout.commit, has_script=has_script)
    return _tree(launch.named(name), completed(npm, entries))


def _of_registry(entries: Entries) -> Entries:
    """npm must not be told of a repository."""
    return lock_edits.without(entries, [at for at, entry in entries.items() if commit_of(entry)])


def _old_enough(npm: Npm, requests: Mapping[str, str], seed: Entries, before: datetime | None) -> Entries:
    if before is None:
        return _resolved(npm, requests, seed, None)
    exact = {name: request for name, request in requests.items() if exact_version(request)}
    cutoff = min(before, npm.own_cutoff or before)
    narrowed = {name: _in_channel(npm, name, request, seed, cutoff) for name, request in requests.items()}
    if all(narrowed.values()):
        if entries := _attempt(npm, narrowed, seed, before):
            return entries
        if exact and (entries := _attempt(npm, narrowed, _with_exempt(npm, exact, seed, before), before)):
            return entries
    _resolved(npm, requests, seed, None)  # Fails if age is not the cause.
    raise ReleaseError(
        "no version of it, or of a package that it needs, is old enough for `min-age` or --as-of",
        "wait, lower `min-age`, give --as-of a later day, or name an exact version in the config",
    )


def _in_channel(npm: Npm, name: str, request: str, seed: Entries, before: datetime) -> str:
    """The request, or what may stand in if the launcher would take a tag's version that is too young. May be empty."""
    if exact_version(request) or not is_request(request):
        return request
    versions, tags, times = npm.listing(name)
    is_tag = lock_edits.is_tag(request)
    head = tags.get(request if is_tag else str(npm.settings.get("tag")), "")
    if head not in versions or times.get(head, before) <= before:
        return request
    allowed = versions if is_tag or request == ANY else npm.matching(f"{name}@{request}")
    if head not in allowed or seed.get(top(name), {}).get("version") in allowed:
        return request
    usable = {version for version in allowed if times.get(version, before) <= before}
    # Among these npm chooses by its own rules.
    return " || ".join(stand_ins(head, versions, tags, usable)[-MOST_STAND_INS:])


def _attempt(npm: Npm, requests: Mapping[str, str], seed: Entries, before: datetime) -> Entries | None:
    try:
        return _resolved(npm, requests, seed, before)
    except NpmError as error:
        if error.code in NO_VERSION:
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
            exempt = lock_edits.with_copy(exempt, location, young, origins[location])
        needs = [(at, edge) for at in unplaced for edge in _fetched_for(origins[at], young)]
        old = _available(npm, {_package_of(edge) for _, edge in needs}, before)
        for location, edge in needs:
            # Packages that need each other would nest without end.
            around = {origin for at, origin in origins.items() if f"{location}/".startswith(f"{at}/")}
            if not edge.to or edge.to in around or _package_of(edge) in old:
                continue
            if origins.setdefault(top(edge.name), edge.to) != edge.to:
                origins[f"{location}/{top(edge.name)}"] = edge.to
    return lock_edits.without(seed, exempt) | exempt


def _fetched_for(location: str, entries: Entries) -> Iterator[Edge]:
    for edge in edges(location, entries):
        if edge.to and not entries[edge.to].get("inBundle") and not (edge.peer and edge.optional):
            yield edge


def _package_of(edge: Edge) -> str:
    return edge.request.removeprefix("npm:") if edge.request.startswith("npm:") else f"{edge.name}@{edge.request}"


def _available(npm: Npm, packages: Collection[str], before: datetime) -> set[str]:
    """Those that can be had whole as of that time. They are asked for as optional, so that one run tells of all."""
    aliases = {f"p{number}": package for number, package in enumerate(sorted(packages))}
    files = lock_edits.native_files({alias: f"npm:{package}" for alias, package in aliases.items()}, {}, optional=True)
    found = lock_edits.tidied(_run(npm, files, before)) if aliases else {}
    return {
        package for alias, package in aliases.items() if top(alias) in found and lock_edits.is_whole(top(alias), found)
    }


def _as_published(npm: Npm, exact: Mapping[str, str], before: datetime) -> Entries:
    """The tree of those versions as it first could be installed."""
    times = (npm.listing(name).times.get(exact_version(request) or "") for name, request in exact.items())
    published = max([before, *filter(None, times)])
    for time in (published + timedelta(seconds=1), published + _PUBLISHING):
        if entries := _attempt(npm, exact, {}, time):
            return entries
    return _resolved(npm, exact, {}, None)


def _resolved(npm: Npm, requests: Mapping[str, str], seed: Entries, before: datetime | None) -> Entries:
    """npm passes over an optional package for any failure. Only one that the registry lacks may be left out."""
    found = _run(npm, lock_edits.native_files(requests, seed), before)
    if any(entry.get("hasShrinkwrap") for entry in found.values()):
        # A package's own lock may hold its development tools, and entries with no hash. npm replaces those.
        seed = lock_edits.pruned(lock_edits.tidied(found))
        seed = lock_edits.without(seed, lock_edits.unhashed(seed))
        found = _run(npm, lock_edits.native_files(requests, seed), before)
    if not all(top(name) in found for name in requests):
        raise ReleaseError("npm wrote no lock for it", "check npm's settings with `npm config list`")
    entries = lock_edits.tidied(found)
    left_out = {_package_of(edge): edge.name for location in entries for edge in lock.lacking(location, entries)}
    for package, name in sorted(left_out.items()):
        if npm.matching(package):
            if before or npm.own_cutoff:
                raise NpmError(NO_VERSION[0], ())
            raise ReleaseError(f"npm left out `{name}`, which its registry has", "try again")
    return lock_edits.pruned(entries)


def _run(npm: Npm, files: Mapping[str, str], before: datetime | None) -> Entries:
    words, variables = ["install", "--package-lock-only", "--prefer-offline=false", "--prefer-online"], dict(_SOURCES)
    if before:
        cutoff = min(before, npm.own_cutoff or before).astimezone(UTC)
        words.append(f"--before={cutoff:%Y-%m-%dT%H:%M:%SZ}")
        variables["min_release_age_exclude"] = ","  # An empty list.
    with scratch() as folder:
        write(folder, files)
        try:
            npm.run_in(folder, *words, variables=variables)
        except NpmError as error:
            if error.code in _NOT_FROM_REGISTRY:
                raise NotLockableError(_OUTSIDE) from None
            raise
        entries: Entries = object_in(text_of(folder / lock.LOCK)).get("packages", {})
    if not all(lock.needs_only_registry(entry) for location, entry in entries.items() if location):
        raise NotLockableError(_OUTSIDE)
    return entries


def _tree(launch: NpmLaunch, entries: Entries) -> Tree:
    if weak := [at for at in lock_edits.unhashed(entries) if not commit_of(entries[at])]:
        name = lock.name_at(weak[0], entries[weak[0]])
        shown = f"`{name}`" if is_name(name) else "a package"
        raise ReleaseError(f"its registry gives no SHA-512 or SHA-1 hash for {shown}", "use a registry that does")
    files = lock_edits.native_files(launch.requests, entries)
    release = Release(f"npm:{launch.name}", entries[top(launch.name)]["version"], tree_digest(files))
    try:
        packages = lock.locked_packages(release, files)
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
