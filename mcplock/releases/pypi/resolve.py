"""Resolves twice: for this machine, as the launcher would, and from that result for every platform."""

import contextlib
import tomllib
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from mcplock.core.packages import at_commit, normalised
from mcplock.core.release import BuildNeededError, NotLockableError, Release, ReleaseError, Tree, TreeError, tree_digest
from mcplock.releases.denied import NoWayRoundError, denial_of, is_wholly_denied, nearest, no_way_round
from mcplock.releases.manager import Resolution
from mcplock.releases.pypi import lock, settings
from mcplock.releases.pypi.compiling import Compiler
from mcplock.releases.pypi.detours import constraints, dependents_in, named_by_rules
from mcplock.releases.pypi.failures import Failure, build_needed
from mcplock.releases.pypi.lock import LOCKED, Locked, Pin, Request, dotted
from mcplock.releases.pypi.sources import checkout, installed_pins
from mcplock.releases.pypi.tools import Tools, build_flags

# The oldest that is known to build nothing under `--no-deps`, and to exempt a package from `--exclude-newer`.
_OLDEST_UV = (0, 10)
# From this one on, a failure says which packages `--exclude-newer` has kept out.
_NAMES_THE_YOUNG = (0, 11, 7)
_OLDEST_PYTHON = (3, 8)
# The packages of one project are uploaded one after another.
_UPLOADS_TAKE = timedelta(hours=1)
_ANNOTATED = ("--no-header", "--annotation-style=split")
_CONSTRAINTS = "denied.txt"
_PYLOCK = ("--format=pylock.toml", "--universal", "--no-deps")


def resolve(tools: Tools, resolution: Resolution) -> Tree:
    if tools.uv_version < _OLDEST_UV:
        raise ReleaseError(f"uv {dotted(_OLDEST_UV)} or later is needed to resolve a Python release", "upgrade uv")
    settings.refuse_obstacles(tools.for_resolving, tools.target, tools.backend)
    try:
        resolver, locked = _round_denied(tools, resolution)
        name = resolver.name
        files = {lock.ASKED: str(tools.launch.asked.of(name)), LOCKED: str(locked)}
        release = Release(f"pypi:{name}", _version_of(name, locked.pins), tree_digest(files))
        return Tree(release, files, lock.locked_packages(release, files), bool(resolver.undated))
    except BuildNeededError as error:
        if tools.may_build:
            raise
        raise ReleaseError(error.message, "uv's `no-build` forbids that; remove it, or name another version") from None
    except TreeError as error:
        raise ReleaseError(
            f"what uv resolved cannot be locked: it {error.cause}",
            "every package must come from an index, with a SHA-256 hash",
        ) from None


def _round_denied(tools: Tools, resolution: Resolution) -> tuple["_Resolver", Locked]:
    """Resolves without the denied versions, or raises `NoWayRoundError`."""
    met: set[str] = set()
    while True:
        resolver = _Resolver(tools, resolution, met)
        try:
            locked = resolver.locked()
        except Failure as failure:
            if failure.without_wheel:
                raise resolver.lacking_wheels(failure.without_wheel) from None
            if failure.is_of_packages and resolver.constraints:
                _blame_deny(_Resolver(tools, resolution, met), failure)
            raise
        denied = resolver.denied_among(locked.pins)
        if not denied:
            return resolver, locked
        if met >= {pin.name for pin in denied}:
            raise resolver.block(denied[0], locked.pins)
        met |= {pin.name for pin in denied}


def _blame_deny(resolver: "_Resolver", failure: Failure) -> None:
    """Raises `NoWayRoundError` if what failed can be resolved with a denied version."""
    constrained = resolver.lift_constraints()
    try:
        pins = resolver.locked().pins
    except BuildNeededError:
        return
    except Failure as unconstrained:
        if unbuilt := sorted(filter(failure.mentions, unconstrained.without_wheel & constrained)):
            raise no_way_round(resolver.policy, "pypi", unbuilt[0], None, ()) from None
        return
    if denied := resolver.denied_among(pins):
        culprit = next((pin for pin in denied if failure.mentions(pin.name)), denied[0])
        raise resolver.block(culprit, pins, for_age=culprit.name in failure.too_young) from None


def newest_version(tools: Tools, resolution: Resolution) -> str:
    if repository := tools.launch.repository:
        commit, _, version, _ = checkout(tools, repository, resolution.as_of)
        locked = resolution.keep.release.version if resolution.keep else "0"
        with contextlib.suppress(InvalidVersion):
            if at_commit(locked, commit) != locked:
                return at_commit(str(Version(version)), commit)
        return at_commit(locked, commit)
    try:
        resolver = _Resolver(tools, resolution)
        try:
            return resolver.newest_version()
        except Failure as failure:
            if failure.is_of_packages and resolver.name in resolver.lift_constraints():
                version = resolver.newest_version()
                if denial_of(resolution.policy, "pypi", resolver.name, version):
                    raise no_way_round(resolution.policy, "pypi", resolver.name, version, ()) from None
            raise
    except TreeError:
        raise ReleaseError("uv did not say which version is the newest", "check the index settings of uv") from None


def published(tools: Tools, name: str, version: str) -> datetime | None:
    """The first upload of that version, even if it needs a newer Python than this one."""
    source = tools.write("published.in", [f"{name}=={version}"])
    flags = [*_PYLOCK, f"--exclude-newer-package={name}=false", f"--python={tools.interpreter().path}"]
    try:
        text = tools.uv_pip("compile", source, *flags)
    except Failure as failure:
        if failure.cause == "missing":
            return None
        if failure.python_needed is None:
            raise
        text = tools.uv_pip("compile", source, *flags, f"--python-version={dotted(failure.python_needed)}")
    return min(filter(None, map(_first_upload, _packages_in(text))), default=None)


def pins_from_uv(text: str, from_git: Pin | None = None) -> tuple[Pin, ...]:
    """Reads the requirements that uv has written. `from_git` stands for the one package that has an address."""
    pins = []
    for line in filter(str.strip, text.replace("\r\n", "\n").replace("\\\n", "").split("\n")):
        if line.lstrip().startswith("#"):
            continue
        written, *hashes = (part.strip() for part in line.split(" --hash="))
        try:
            requirement = Requirement(written)
            name = normalised(requirement.name)
            if from_git and name == from_git.name:
                pins.append(from_git)
                continue
            if requirement.url:
                raise NotLockableError(f"its dependency `{name}` comes from a path, a URL or git, not from a registry")
            (specifier,) = requirement.specifier
            version = str(Version(specifier.version))
        except ValueError:
            raise TreeError(LOCKED, "has something other than an exact version") from None
        marker = str(requirement.marker or "").replace('"', "'")
        pins.append(Pin(name, version, marker, frozenset(each for each in hashes if each.startswith("sha256:"))))
    return tuple(pins)


def _packages_in(pylock: str) -> list[dict[str, Any]]:
    try:
        return list(tomllib.loads(pylock).get("packages", ()))
    except tomllib.TOMLDecodeError:
        return []


def _first_upload(package: dict[str, Any]) -> datetime | None:
    times = (file.get("upload-time") for file in _files_of(package))
    return min((time for time in times if isinstance(time, datetime)), default=None)


def _files_of(package: dict[str, Any]) -> list[dict[str, Any]]:
    return [*package.get("wheels", ()), package.get("sdist", {})]


class _Resolver:
    def __init__(self, tools: Tools, resolution: Resolution, met: Iterable[str] = ()) -> None:
        """`met` names packages that an earlier attempt took in a denied version."""
        self._tools, self.policy = tools, resolution.policy
        self._compiler = Compiler(tools)
        installed = installed_pins(tools)
        self._allowed = frozenset(map(normalised, resolution.scripts)) if tools.may_build else frozenset()
        self._allowed -= {name for name in self._allowed if is_wholly_denied(self.policy, "pypi", name)}
        self._foreseen = self._allowed & set(map(normalised, resolution.foreseen))
        keep = resolution.keep if resolution.keep and resolution.keep.release.ecosystem == "pypi" else None
        kept = installed if resolution.as_launched else ()
        if keep:
            kept = lock.read_locked(keep.files).pins
        self._kept = tuple(pin for pin in kept if not pin.commit)
        self.name, self._commit = tools.launch.asked.requests[0].name, ""
        if repository := tools.launch.repository:
            if keep and lock.read_asked(keep.files).repository == repository.identity:
                repository = repository._replace(ref=kept[0].commit or repository.ref)
            self._commit, self.name, version, pythons = checkout(tools, repository, resolution.as_of)
            self._refuse_denied_commit(version)
            tools.heed(pythons)
        self._python = tools.interpreter()
        self._requests = tools.launch.asked.of(self.name).requests
        self._from_git: Pin | None = None
        # An allowed package is built only once it is seen to need that.
        self.built = set(self._allowed & keep.with_scripts if keep else ())
        self._own_cutoff = self._users_cutoff()
        is_ours = resolution.before and not (self._own_cutoff and self._own_cutoff <= resolution.before)
        self._cutoff = resolution.before if is_ours else None
        self._exact = [request for request in self._requests if request.exact]
        # A package: the later cutoff that it has, or None for none.
        self._exempt: dict[str, datetime | None] = {request.name: None for request in self._exact}
        # These are exempt for as long as they do not move.
        self._staying = {pin.name for pin in self._kept}
        self._takes_undated = resolution.takes_undated
        self.undated: set[str] = set()
        # Whatever may be built is among these from the start, so that no denied version is.
        known = {*named_by_rules(self.policy), *met, *self._allowed, *self._staying, self.name}
        self.constraints = constraints(self.policy, known - {self.name} if self._commit else known)
        self._dependents: dict[str, set[str]] = {}

    def denied_among(self, pins: Iterable[Pin]) -> list[Pin]:
        return [pin for pin in pins if denial_of(self.policy, "pypi", pin.name, pin.version)]

    def block(self, denied: Pin, pins: Iterable[Pin], *, for_age: bool = False) -> NoWayRoundError:
        needing = (f"{pin.name} {pin.version}" for pin in pins if pin.name in self._dependents.get(denied.name, ()))
        return no_way_round(self.policy, "pypi", denied.name, denied.version, needing, for_age=for_age)

    def lacking_wheels(self, packages: frozenset[str]) -> ReleaseError:
        """Words the error for packages that must be built, unless one of them may not be had at all."""
        if denied := sorted(name for name in packages if is_wholly_denied(self.policy, "pypi", name)):
            return no_way_round(self.policy, "pypi", denied[0], None, ())
        # Nothing is recorded yet, so the next command must allow them all.
        return build_needed(packages | self.built)

    def lift_constraints(self) -> frozenset[str]:
        """Lets uv take denied versions, but build none. Returns the packages that this is about."""
        names, self.constraints = frozenset(self.constraints), {}
        self._allowed -= names
        self.built -= names
        return names

    def _refuse_denied_commit(self, version: str) -> None:
        """Raises before a denied commit is built. A repository may not say its version until then."""
        if is_wholly_denied(self.policy, "pypi", self.name):
            raise no_way_round(self.policy, "pypi", self.name, None, ())
        if version and denial_of(self.policy, "pypi", self.name, at_commit(version, self._commit)):
            raise no_way_round(self.policy, "pypi", self.name, at_commit(version, self._commit), ())

    def _keep_neighbours(self) -> None:
        """Has uv prefer the nearest version in place of each denied one that is kept. It would take the newest."""
        denied = [pin for pin in self.denied_among(self._kept) if pin.name in self.constraints]
        self._staying -= {pin.name for pin in denied}
        self._kept = tuple(pin for pin in self._kept if pin not in denied)
        for pin in denied:
            if others := self._neighbours(pin):
                self._kept += (Pin(pin.name, nearest("pypi", pin.version, others), pin.marker),)

    def _neighbours(self, pin: Pin) -> list[str]:
        """Finds the next later and the last earlier version that may be taken. Nothing is built for that."""
        version = Version(pin.version)
        found: list[Pin] = []
        for bound, strategy in ((">=", "lowest"), ("<=", "highest")):
            request = Request(pin.name, versions=f"{bound}{version.public}")
            try:
                found += self._compile([request], (), "--no-deps", f"--resolution={strategy}")
            except Failure as failure:
                if not failure.is_of_packages:
                    raise
        return [each.version for each in found if version.is_prerelease or not Version(each.version).is_prerelease]

    def newest_version(self) -> str:
        """Without dependencies uv needs no metadata, so it sees source distributions and builds none."""
        server = self._requests[0]
        return _version_of(server.name, self._compile([server], self._kept, "--no-deps"))

    def locked(self) -> Locked:
        if self._commit:
            if self.name not in self._allowed:
                raise build_needed([self.name])
            self.built.add(self.name)
        self._keep_neighbours()
        here = self._for_this_machine()
        kept = {pin[:2]: pin.hashes for pin in self._kept}
        moved = {pin.name for pin in here if pin[:2] not in kept}
        seed = [*(pin for pin in here if pin.name in moved), *(pin for pin in self._kept if pin.name not in moved)]
        same = [] if self._commit else [Request(self.name, versions=f"=={_version_of(self.name, here)}")]
        lowest, pins = self._for_all([*self._requests, *same], [pin for pin in seed if not pin.commit])
        unsure = (pin for pin in pins if len(pin.hashes) == 1 and not (pin.commit or kept.get(pin[:2])))
        more = self._all_hashes(list(unsure), lowest)
        pins = tuple(pin._replace(hashes=kept.get(pin[:2]) or pin.hashes.union(more.get(pin[:2], ()))) for pin in pins)
        return Locked(lowest, frozenset({pin.name for pin in pins} & (self.built | self._foreseen)), pins)

    def _all_hashes(self, pins: Sequence[Pin], lowest: tuple[int, ...]) -> dict[tuple[str, ...], set[str]]:
        """Where an index gives no hashes, uv hashes one file of a version for requirements, and all for a pylock."""
        if not pins:
            return {}
        source = self._tools.write("hashes.in", (pin._replace(hashes=frozenset()) for pin in pins))
        flags = [*self._age_flags(), f"--python={self._python.path}", f"--python-version={dotted(lowest)}"]
        packages = _packages_in(self._tools.uv_pip("compile", source, *_PYLOCK, *flags))
        if any(not wheel.get("hashes") for package in packages for wheel in package.get("wheels", [])[1:]):
            raise ReleaseError("its registry gives no hashes, and this uv does not hash every wheel", "upgrade uv")
        return {
            (package["name"], package.get("version", "")): {
                f"sha256:{digest}" for file in _files_of(package) if (digest := file.get("hashes", {}).get("sha256"))
            }
            for package in packages
        }

    def _for_this_machine(self) -> tuple[Pin, ...]:
        try:
            return self._newest_server()
        except Failure as failure:
            needed = failure.python_needed
            if self._tools.launch.python or needed is None or needed <= self._python.version or failure.without_wheel:
                raise
        self._python = self._tools.interpreter(needed)
        return self._for_this_machine()

    def _newest_server(self) -> tuple[Pin, ...]:
        """Left to itself, uv would go back to any release that needs no build, however old."""
        server = self._requests[0]
        if self._commit:
            self._from_git = self._git_pin()
        if server.exact or self._commit:
            return self._solve(self._requests, self._kept)
        newest = self.newest_version()
        if pins := self._with_server(f"=={newest}"):
            return pins
        # That release cannot be had at all, so the launcher would go back too.
        pins = self._solve(self._requests, self._kept)
        # A local version, such as `1+cpu`, cannot be a bound.
        lower, upper = (version.partition("+")[0] for version in (_version_of(server.name, pins), newest))
        return self._with_server(f">{lower},<{upper}") or pins

    def _git_pin(self) -> Pin:
        """Only a pylock has the version of a package with an address. Only a build may tell it."""
        source = self._tools.write("git.in", [self._line(self._requests[0])])
        flags = ["--format=pylock.toml", "--no-deps", *build_flags([self.name])]
        for package in _packages_in(self._compiler.run(self._python, source, *flags, commit=self._commit)):
            if package.get("vcs", {}).get("commit-id") == self._commit and "version" in package:
                return Pin.from_git(self.name, package["version"], self._commit)
        raise TreeError(LOCKED, "does not hold the commit that was asked for")

    def _line(self, request: Request) -> str:
        repository = self._tools.launch.repository
        if repository and request == self._requests[0]:
            return f"{request} @ {repository.at(self._commit)}"
        return str(request)

    def _with_server(self, versions: str) -> tuple[Pin, ...] | None:
        """None if no such release can be had, even by building."""
        try:
            return self._solve([*self._requests, Request(self._requests[0].name, versions=versions)], self._kept)
        except Failure as failure:
            if failure.without_wheel or not failure.is_of_packages:
                raise
            return None

    def _for_all(self, requests: Sequence[Request], seed: Sequence[Pin]) -> tuple[tuple[int, ...], tuple[Pin, ...]]:
        """From the oldest Python on which this release of the server can be had."""
        lowest: tuple[int, ...] = min(_OLDEST_PYTHON, self._python.version)
        while True:
            flags = ("--universal", "--generate-hashes", f"--python-version={dotted(lowest)}")
            is_last = (*lowest, 0)[:3] >= self._python.version
            try:
                # An older Python is no reason to build a package, or to take a young one.
                return lowest, self._solve(requests, seed, *flags, may_give_way=lowest[:2] == self._python.version[:2])
            except Failure as failure:
                if is_last and failure.cause == "missing":
                    cause = "its registry lacks a package that it needs on another platform, and a lock serves them all"
                    raise ReleaseError(cause, "have that package added to the registry", failure.error.quoted) from None
                if is_last or not failure.is_of_packages:
                    raise
                needed = failure.python_needed
                following = needed if needed and needed > (*lowest, 0)[:3] else (lowest[0], lowest[1] + 1)
                following = min(following, self._python.version)
                lowest = following[:2] if following[2:] == (0,) else following

    def _solve(
        self, requests: Sequence[Request], seed: Sequence[Pin], *flags: str, may_give_way: bool = True
    ) -> tuple[Pin, ...]:
        while True:
            try:
                return self._compile(requests, seed, "--deps", *flags, *build_flags(self.built))
            except Failure as failure:
                if not may_give_way or not (self._build(failure) or self._exempt_for_exact(failure, flags)):
                    raise

    def _build(self, failure: Failure) -> bool:
        more = (failure.without_wheel & self._allowed) - self.built
        self.built |= more
        return bool(more)

    def _exempt_for_exact(self, failure: Failure, flags: Sequence[str]) -> bool:
        """Exempts what the exactly named packages cannot do without. Returns whether there was any such thing."""
        if not (self._cutoff and self._exact and failure.too_young):
            return False
        before = dict(self._exempt)
        times = [published(self._tools, request.name, request.exact or "") for request in self._exact]
        latest = max((time + _UPLOADS_TAKE for time in times if time), default=None)
        near = latest if latest and latest > self._cutoff else None
        while refusal := self._refusal_of_exact(flags):
            if self._build(refusal):
                continue
            young = [name for name in refusal.too_young if self._exempt.get(name, self._cutoff) is not None]
            if not young:
                raise refusal
            # First as young as the named release, and only then of any age.
            self._exempt |= {name: None if name in self._exempt else near for name in young}
        for name in sorted(self._exempt.keys() - before.keys()):
            limit = self._exempt.pop(name)
            if self._refusal_of_exact(flags):
                self._exempt[name] = limit
        return self._exempt != before

    def _refusal_of_exact(self, flags: Sequence[str]) -> Failure | None:
        try:
            self._compile(self._exact, self._kept, "--deps", *flags, *build_flags(self.built))
        except Failure as failure:
            return failure
        return None

    def _compile(self, requests: Iterable[Request], seed: Sequence[Pin], *flags: str) -> tuple[Pin, ...]:
        self._tools.write(_CONSTRAINTS, (name + clauses for name, clauses in self.constraints.items()))
        # As a flag, it would replace the user's own `UV_CONSTRAINT`.
        constrained = [f"-c {_CONSTRAINTS}"] if self.constraints else []
        source = self._tools.write("asked.in", [*map(self._line, requests), *constrained])
        options = self._tools.launch.words("resolution")
        if any(flag.startswith("--resolution=") for flag in flags):
            options = [word for word in options if not word.startswith("--resolution=")]
        if self._cutoff:
            options = [word for word in options if not word.startswith("--exclude-newer=")]
        while True:
            output = self._tools.write("resolved.txt", seed)
            words = [*options, *self._age_flags(), *flags, f"--output-file={output}"]
            try:
                self._compiler.run(self._python, source, *_ANNOTATED, *words)
            except Failure as failure:
                if young := self._kept_out_by_age(failure, source, flags):
                    failure.blame_age(young)
                if not self._takes_undated or failure.undated <= self.undated:
                    raise
                self.undated |= failure.undated
                continue
            text = Path(output).read_text("utf-8", "replace")
            pins, self._dependents = pins_from_uv(text, self._from_git), dependents_in(text)
            kept = {pin[:2] for pin in self._kept}
            moved = {pin.name for pin in pins if pin[:2] not in kept} & self._staying
            if not (moved and self._cutoff):
                return pins
            self._staying -= moved

    def _kept_out_by_age(self, failure: Failure, source: str, flags: Sequence[str]) -> set[str]:
        """Where uv is too old to say, it resolves once more without our cutoff. No young package is built for that."""
        is_unexplained = failure.cause in ("missing", "conflict") and not failure.without_wheel
        if not (self._cutoff and is_unexplained) or self._tools.uv_version >= _NAMES_THE_YOUNG:
            return set()
        own = [word for word in flags if not word.startswith(("--no-binary", "--only-binary"))]
        own += [] if "--no-deps" in flags else build_flags([self.name] if self._commit else [])
        options = [*self._tools.launch.words("resolution"), "--format=pylock.toml"]
        try:
            packages = _packages_in(self._compiler.run(self._python, source, *options, *own))
        except Failure:
            return set()
        uploads = {package["name"]: _first_upload(package) for package in packages if "vcs" not in package}
        return {name for name, time in uploads.items() if time is None or time > self._cutoff} - self.undated

    def _age_flags(self) -> list[str]:
        if self._cutoff is None:
            return []
        limits: dict[str, datetime | None] = {**self._exempt, **dict.fromkeys(self._staying | self.undated)}
        flags = [f"--exclude-newer={_stamp(self._cutoff)}"]
        for name, limit in sorted(limits.items()):
            # The user's own limit has no exceptions.
            limit = min(filter(None, (limit, self._own_cutoff)), default=None)
            flags.append(f"--exclude-newer-package={name}={_stamp(limit) if limit else 'false'}")
        return flags

    def _users_cutoff(self) -> datetime | None:
        """Our flag replaces the user's, so the earlier of the two has to be worked out here."""
        tools = self._tools
        value = tools.launch.value("--exclude-newer") or tools.env.get("UV_EXCLUDE_NEWER")
        value = value or tools.settings.get("exclude-newer")
        return settings.cutoff(str(value), datetime.now(UTC)) if value and value != "false" else None


def _version_of(name: str, pins: Iterable[Pin]) -> str:
    version = next((pin.version for pin in pins if pin.name == name), None)
    if version is None:
        raise TreeError(LOCKED, "does not hold the server's package")
    return version


def _stamp(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
