"""The native files of a Python release: what was asked for (`requirements.in`), and what is locked (`.txt`).

They may come from a pull request, and pip and uv obey much that a requirements file can hold. So only the one layout
that is written here is read.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from mcplock.core.packages import at_commit
from mcplock.core.release import NATIVE_FILES, LockedPackage, Release, Tree, TreeError, tree_digest, with_lf

ASKED, LOCKED = NATIVE_FILES["pypi"]

_NAME = r"[a-z0-9]+(?:-[a-z0-9]+)*"
_VERSION = r"(?:[0-9]+!)?[0-9]+(?:\.[0-9]+)*(?:(?:a|b|rc)[0-9]+)?(?:\.post[0-9]+)?(?:\.dev[0-9]+)?(?:\+[a-z0-9.]+)?"
# pip and uv take a word with such an end for a file.
ARCHIVE_ENDS = (".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".tbz", ".xz", ".txz", ".lz", ".tlz", ".lzma", ".zst")
_CLAUSE = r"(?:===?|[<>]=?|[~!]=)[0-9a-z][0-9a-z.*+!_-]*"
_REQUEST = rf"({_NAME})(?:\[({_NAME}(?:,{_NAME})*)\])?({_CLAUSE}(?:,{_CLAUSE})*)?"
_OPTION = r"# (--[a-z-]+ [0-9A-Za-z][0-9A-Za-z :.+=-]*)"
# A value has no word that starts with a dash, which pip would take for an option.
_COMPARISON = r"{0} {1} '[0-9][0-9a-z.*, ]*'|'[0-9][0-9a-z.*]*' {1} {0}|{2} {1} {3}|{3} {1} {2}".format(
    r"(?:python_full_version|python_version|implementation_version)",
    r"(?:[<>]=?|[=!~]=|===|in|not in)",
    r"(?:os_name|sys_platform|implementation_name|platform_(?:machine|python_implementation|release|system|version))",
    r"'(?:[0-9A-Za-z_.,+*/:-]| (?!-))*'",
)
# `packaging` reads a marker by recursion.
_DEEPEST_MARKER = 32
_HASH = "    --hash="

_PYTHON_LINE = "# Lowest Python: "
_BUILT_LINE = "# Built from source: "
# Only a comment, since a requirement would need the repository's address.
_GIT_LINE = "# From git: "
_GIT = "git:"


class Request(NamedTuple):
    name: str
    extras: frozenset[str] = frozenset()
    # Such as `>=1,<2`.
    versions: str = ""

    def __str__(self) -> str:
        return self.name + (f"[{','.join(sorted(self.extras))}]" if self.extras else "") + self.versions

    @property
    def exact(self) -> str | None:
        found = re.fullmatch(r"===?([^,*=]+)", self.versions)
        return found[1] if found else None


class Asked(NamedTuple):
    # The server's package is the first.
    requests: tuple[Request, ...]
    # The flags that change the resolution, each with its value.
    options: tuple[str, ...] = ()
    # The identity of the repository that the server's package is taken from, if any.
    repository: str = ""

    def __str__(self) -> str:
        git = [_GIT_LINE + self.repository] if self.repository else []
        return "".join(f"{line}\n" for line in (*self.requests, *(f"# {option}" for option in self.options), *git))

    def of(self, name: str) -> "Asked":
        """Fills in the name of the server's package, which a launch from a repository need not give."""
        server, *others = self.requests
        return self._replace(requests=(server._replace(name=server.name or name), *others))


class Pin(NamedTuple):
    name: str
    version: str
    marker: str = ""
    hashes: frozenset[str] = frozenset()

    @classmethod
    def from_git(cls, name: str, version: str, commit: str) -> "Pin":
        return cls(name, at_commit(version, commit), hashes=frozenset({_GIT + commit}))

    @property
    def commit(self) -> str | None:
        return next((each.removeprefix(_GIT) for each in self.hashes if each.startswith(_GIT)), None)

    def __str__(self) -> str:
        if commit := self.commit:
            return f"{_GIT_LINE}{self.name}=={self.version} {commit}"
        first = f"{self.name}=={self.version}" + (f" ; {self.marker}" if self.marker else "")
        return " \\\n".join([first, *(_HASH + each for each in sorted(self.hashes))])


class Locked(NamedTuple):
    # On an older Python, the markers may leave out packages that are needed.
    lowest_python: tuple[int, ...]
    built: frozenset[str]
    # In the file, one from git is the first.
    pins: tuple[Pin, ...]

    def __str__(self) -> str:
        built = [_BUILT_LINE + " ".join(sorted(self.built))] if self.built else []
        pins = sorted(self.pins, key=lambda pin: pin.commit is None)
        return "".join(f"{line}\n" for line in (_PYTHON_LINE + dotted(self.lowest_python), *built, *pins))


def locked_packages(release: Release, files: Mapping[str, str]) -> frozenset[LockedPackage]:
    asked, locked = read_asked(files), read_locked(files)
    if asked.requests[0].name != release.name:
        raise TreeError(ASKED, "asks for another package than the lock names")
    if [(pin.version, pin.marker) for pin in locked.pins if pin.name == release.name] != [(release.version, "")]:
        raise TreeError(LOCKED, "does not hold the server's package in the lock's version, for every platform")
    from_git = {pin.name for pin in locked.pins if pin.commit}
    if from_git != ({release.name} if asked.repository else set()) or not from_git <= locked.built:
        raise TreeError(LOCKED, f"does not take the server's package from where {ASKED} asks for it")
    for request in asked.requests:
        if not is_met(request, locked.pins):
            raise TreeError(LOCKED, f"does not hold `{request.name}` as {ASKED} asks for it")
    return frozenset(LockedPackage(pin.name, pin.version, pin.hashes, pin.name in locked.built) for pin in locked.pins)


def first_package(files: Mapping[str, str]) -> tuple[str, str]:
    """Gives the name and version of the first package that unchecked files ask for."""
    name = read_asked(files).requests[0].name
    return name, next((pin.version for pin in read_locked(files).pins if pin.name == name), "")


def with_hashes_of(old: Tree, new: Tree) -> Tree:
    """Gives each version that stays its old hashes. A file that it has gained since would be other bytes."""
    known, locked = {each[:2]: each.hashes for each in old.packages}, read_locked(new.files)
    pins = tuple(pin._replace(hashes=known.get(pin[:2], pin.hashes)) for pin in locked.pins)
    files = {**new.files, LOCKED: str(locked._replace(pins=pins))}
    release = new.release._replace(tree=tree_digest(files))
    return new._replace(release=release, files=files, packages=locked_packages(release, files))


def read_asked(files: Mapping[str, str]) -> Asked:
    requests, options, repository = [], [], ""
    for number, line in enumerate(_lines(files, ASKED), 1):
        if request := request_in(line):
            requests.append(request)
        elif requests and is_option(line[2:]) and line.startswith("# "):
            options.append(line[2:])
        elif requests and not repository and re.fullmatch(rf"{_GIT_LINE}sha256:[0-9a-f]{{64}}", line):
            repository = line.removeprefix(_GIT_LINE)
        else:
            raise TreeError(ASKED, f"has something other than a package's name and versions in line {number}")
    return Asked(tuple(requests), tuple(options), repository)


def read_locked(files: Mapping[str, str]) -> Locked:
    lines = _lines(files, LOCKED)
    python = re.fullmatch(rf"{_PYTHON_LINE}(3(?:\.[0-9]{{1,3}}){{1,2}})", lines[0])
    if python is None:
        raise TreeError(LOCKED, "does not begin with its lowest Python version")
    built = lines[1].removeprefix(_BUILT_LINE).split(" ") if lines[1:] and lines[1].startswith(_BUILT_LINE) else []
    start = 2 if built else 1
    from_git = _git_pins(lines[start : start + 1])
    start += len(from_git)
    pins = (*from_git, *pins_in(lines[start:], start + 1))
    seen: dict[str, list[Pin]] = {}
    for pin in pins:
        if not pin.hashes:
            raise TreeError(LOCKED, f"has no hash for `{pin.name}`")
        others = seen.setdefault(pin.name, [])
        if any(not (pin.marker and other.marker) or pin.version == other.version for other in others):
            raise TreeError(LOCKED, f"holds `{pin.name}` twice")
        others.append(pin)
    if not seen.keys() >= set(built):
        raise TreeError(LOCKED, "names a package to build that it does not hold")
    return Locked(numbers(python[1]), frozenset(built), pins)


def pins_in(lines: Iterable[str], first_number: int = 1) -> tuple[Pin, ...]:
    entries: list[tuple[str, str, str, set[str]]] = []
    is_continued = False
    is_hash, is_pin = re.compile(rf"{_HASH}sha256:[0-9a-f]{{64}}"), re.compile(rf"({_NAME})==({_VERSION})(?: ; (.+))?")
    for number, line in enumerate(lines, first_number):
        text = line.removesuffix(" \\")
        if is_continued and is_hash.fullmatch(text):
            entries[-1][3].add(text[len(_HASH) :])
        elif (
            not is_continued
            and (pin := is_pin.fullmatch(text))
            and not pin[2].endswith(ARCHIVE_ENDS)
            and (pin[3] is None or _is_marker(pin[3]))
        ):
            entries.append((pin[1], pin[2], pin[3] or "", set()))
        else:
            raise TreeError(LOCKED, f"has something other than an exact version or its hash in line {number}")
        is_continued = text != line
    if is_continued:
        raise TreeError(LOCKED, "ends in the middle of an entry")
    return tuple(Pin(name, version, marker, frozenset(hashes)) for name, version, marker, hashes in entries)


def request_in(text: str) -> Request | None:
    found = re.fullmatch(_REQUEST, text)
    if found is None or text.endswith(ARCHIVE_ENDS):
        return None
    return Request(found[1], frozenset(found[2].split(",") if found[2] else ()), found[3] or "")


def is_option(text: str) -> bool:
    return re.fullmatch(_OPTION, f"# {text}") is not None


def is_met(request: Request, pins: Iterable[Pin | LockedPackage]) -> bool:
    versions = [pin.version for pin in pins if pin.name == request.name]
    return bool(versions) and all(_allows(request, version) for version in versions)


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def dotted(version: Iterable[int]) -> str:
    return ".".join(map(str, version))


def _lines(files: Mapping[str, str], name: str) -> list[str]:
    text = with_lf(files.get(name, ""))
    if not text.endswith("\n"):
        raise TreeError(name, "is empty or cut short")
    return text[:-1].split("\n")


def _git_pins(lines: Iterable[str]) -> list[Pin]:
    pattern = rf"{_GIT_LINE}({_NAME})==({_VERSION}) ([0-9a-f]{{40}})"
    found = (re.fullmatch(pattern, line) for line in lines if line.startswith(_GIT_LINE))
    return [Pin.from_git(*each.groups()) for each in found if each and each[2] == at_commit(each[2], each[3])]


def _is_marker(text: str) -> bool:
    """Whether it is comparisons, joined and bracketed in any way. Every start asks, so `packaging` is not loaded."""
    shape = re.sub(_COMPARISON, "\0", text)
    joined = r"\0(?: (?:and|or) \0)*"
    for _ in range(_DEEPEST_MARKER):
        if "(" in shape:
            shape = re.sub(rf"\({joined}\)", "\0", shape)
    return "\0" not in text and re.fullmatch(joined, shape) is not None


def _allows(request: Request, version: str) -> bool:
    if not request.versions or request.exact == version:  # Most starts need not load `packaging`.
        return True
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return SpecifierSet(request.versions).contains(version, prereleases=True)
    except InvalidSpecifier:  # uv mends some, such as `>=1.*`, and has then met them.
        return request.exact is None
