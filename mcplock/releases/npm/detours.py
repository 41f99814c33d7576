"""Has npm replace the denied versions in a tree that it has resolved.

npm cannot be told to leave a version out, and `overrides` would also reach dependents that ask for another range. But
it believes a lock about what each entry asks for. So it gets the tree back with requests that the denied version does
not meet, and mends that. Then the true requests are put back.
"""

from collections.abc import Callable, Collection, Mapping
from datetime import datetime, timedelta

from mcplock.core.packages import commit_in, order
from mcplock.releases.denied import denial_of, is_wholly_denied, nearest, no_way_round
from mcplock.releases.manager import Resolution
from mcplock.releases.npm import lock_edits
from mcplock.releases.npm.channels import MOST_STAND_INS, in_channel_of
from mcplock.releases.npm.command import NO_VERSION, Npm, NpmError
from mcplock.releases.npm.launch import ANY
from mcplock.releases.npm.lock import Edge, Entries, exact_version, top
from mcplock.releases.npm.lock_edits import NameAndVersion, identity

# Resolves the requests from a seed, with nothing younger than a time.
Resolve = Callable[[Mapping[str, str], Entries, datetime | None], Entries]

# Each costs a run of npm, and a long row of them ends far from what the config meant.
_MOST_DEAD_ENDS = 20
_DOES_NOT_FIT = (*NO_VERSION, "ERESOLVE")


class Detours:
    """`requests` are what the launch admits. With `stays_near`, a tree is being kept rather than renewed."""

    def __init__(
        self, npm: Npm, resolve: Resolve, requests: Mapping[str, str], resolution: Resolution, *, stays_near: bool
    ) -> None:
        self._npm, self._resolve, self._requests, self._stays_near = npm, resolve, requests, stays_near
        self._policy, self._before = resolution.policy, resolution.before
        self._matching: dict[tuple[str, str], list[str]] = {}
        # Not denied themselves, but they cannot be had without something that is.
        self._dead_ends: list[NameAndVersion] = []
        self._passed_over_young = False

    def round_denied(self, entries: Entries) -> Entries:
        """Returns the tree without denied versions, or raises `NoWayRoundError`."""
        while denied := self._denied_in(entries):
            whole = [each for each in denied if is_wholly_denied(self._policy, "npm", each[0])]
            # Those go last, since replacing another may drop them.
            package = min(denied, key=lambda each: each in whole)
            self._dead_ends, self._passed_over_young = [], False
            found = None if package in whole else self._without(package, entries)
            if found is None:
                dependents = lock_edits.dependents_of(package, entries)
                raise no_way_round(self._policy, "npm", *package, dependents, for_age=self._passed_over_young)
            entries = found
        return entries

    def _denied_in(self, entries: Entries) -> list[NameAndVersion]:
        return sorted(each for each in lock_edits.identities(entries) if denial_of(self._policy, "npm", *each))

    def _without(self, package: NameAndVersion, start: Entries) -> Entries | None:
        """Replaces one denied version, and any that this brings in. None if there is no way."""
        for_later = set(self._denied_in(start)) - {package}
        entries, seen = start, [start]
        while len(self._dead_ends) <= _MOST_DEAD_ENDS:
            denied = [each for each in self._denied_in(entries) if each not in for_later]
            unwanted = [*reversed(self._dead_ends), *denied]
            locations = (at for each in unwanted for at in entries if at and identity(at, entries) == each)
            if (location := next(locations, None)) is None:
                return entries
            outcome = self._replacing(location, entries)
            if outcome is None or outcome in seen:
                return None
            if isinstance(outcome, tuple):
                # Starts again, so that nothing stays moved for a version that was given up.
                self._dead_ends.append(outcome)
                entries, seen = start, [start]
            else:
                entries = outcome
                seen.append(entries)
        return None

    def _replacing(self, location: str, entries: Entries) -> Entries | NameAndVersion | None:
        """Returns the tree with another version there, or else a dead end. None if the launch admits no other."""
        if entries[location].get("inBundle"):
            return identity(lock_edits.bundler_of(location, entries), entries)
        (name, version), before = identity(location, entries), self._before
        choices: dict[tuple[str, str], list[str]] = {}
        for dependent, edge in lock_edits.edges_into(location, entries):
            request = _range_of(edge) if dependent else self._requests[edge.name]
            fitting = [each for each in self._versions(name, request) if self._is_wanted(name, each)]
            usable = [each for each in fitting if self._is_old_enough(name, each)]
            if fitting and not usable and before and self._is_exempt(location, entries):
                usable = [nearest("npm", version, fitting)]
                before = max(before, self._npm.listing(name).times[usable[0]] + timedelta(seconds=1))
            if not usable:
                self._passed_over_young |= bool(fitting)
                return identity(dependent, entries) if dependent else None
            choices[dependent, edge.name] = usable
        # Dependents that share a copy go on sharing one if they can, as peers must.
        shared = set.intersection(*map(set, choices.values()))
        choices = {place: self._preferred(version, shared or usable) for place, usable in choices.items()}
        likeliest = next(iter(choices.values()))[-1]
        return self._with_choices(location, entries, choices, before) or (name, likeliest)

    def _with_choices(
        self, location: str, entries: Entries, choices: Mapping[tuple[str, str], list[str]], before: datetime | None
    ) -> Entries | None:
        """Has npm give each dependent one of the versions chosen for it. None if they do not fit into the tree."""
        narrowed = {place: " || ".join(versions) for place, versions in choices.items()}
        requests = {name: narrowed.get(("", name)) or entries[top(name)]["version"] for name in self._requests}
        seed = lock_edits.outdone(lock_edits.asking_for(entries, narrowed), location)
        try:
            found = self._resolve(requests, seed, before)
        except NpmError as error:
            if error.code in _DOES_NOT_FIT:
                return None
            raise
        if any(entry.get("version") == lock_edits.LOWEST_VERSION for entry in found.values()):
            return None  # npm only warns of some conflicts between peers.
        return lock_edits.asking_as_in(entries, found)

    def _versions(self, name: str, request: str) -> list[str]:
        """Lists the versions that a request admits, without leaving the channel that npm would take them from."""
        if exact_version(request):
            return []
        versions, tags, _ = self._npm.listing(name)
        default = tags.get(str(self._npm.settings.get("tag")), "")
        if lock_edits.is_tag(request) or request in ("", ANY):
            return in_channel_of(tags.get(request, default), versions, tags)
        if (name, request) not in self._matching:
            self._matching[name, request] = self._npm.matching(f"{name}@{request}")
        matching = self._matching[name, request]
        if default not in matching:
            return matching
        return [each for each in matching if order("npm", each) <= order("npm", default)]

    def _is_wanted(self, name: str, version: str) -> bool:
        return (name, version) not in self._dead_ends and not denial_of(self._policy, "npm", name, version)

    def _is_old_enough(self, name: str, version: str) -> bool:
        published = self._npm.listing(name).times.get(version)
        cutoffs = filter(None, (self._before, self._npm.own_cutoff))
        return published is None or all(published <= cutoff for cutoff in cutoffs)

    def _is_exempt(self, location: str, entries: Entries) -> bool:
        """Whether it serves a version that the launch names exactly, to which `min-age` does not apply."""
        exact = {name: request for name, request in self._requests.items() if exact_version(request)}
        named = [top(name) for name, request in exact.items() if not commit_in(request)]
        return location in lock_edits.needed_by(named, entries, lambda edge: True)

    def _preferred(self, version: str, usable: Collection[str]) -> list[str]:
        """Lists those among which npm may choose by its own rules, lowest first."""
        earlier = [each for each in usable if order("npm", each) < order("npm", version)]
        if self._stays_near or not earlier:
            return [nearest("npm", version, usable)]
        # npm had a reason to pass over the later ones, such as a deprecation.
        return sorted(earlier, key=lambda each: order("npm", each))[-MOST_STAND_INS:]


def _range_of(edge: Edge) -> str:
    """Returns the edge's request without the name that an alias gives."""
    if edge.request.startswith("npm:"):
        return edge.request.removeprefix("npm:")[1:].partition("@")[2]
    return edge.request
