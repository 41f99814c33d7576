"""The native files of a Python release: what was asked for (`requirements.in`), and what is locked (`.txt`).

They may come from a pull request, and pip and uv obey much that a requirements file can hold. So only the one layout
that is written here is read.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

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
_COMPARISON = (
    r"(?:python_full_version|python_version|implementation_version) (?:[<>]=?|[=!~]=) '[0-9][0-9a-z.*]*'"
    r"|(?:os_name|sys_platform|implementation_name|platform_(?:machine|python_implementation|release|system|version))"
    r" (?:[<>]=?|[=!]=|in|not in) {0}"
    r"|{0} (?:in|not in) (?:os_name|sys_platform|platform_(?:machine|release|system|version))"
).format(r"'(?:[0-9A-Za-z_.,-]| (?!-))*'")
_HASH = "    --hash="

_PYTHON_LINE = "# Lowest Python: "
_BUILT_LINE = "# Built from source: "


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

    def __str__(self) -> str:
        return "".join(f"{line}\n" for line in (*self.requests, *(f"# {option}" for option in self.options)))


class Pin(NamedTuple):
    name: str
    version: str
    marker: str = ""
    hashes: frozenset[str] = frozenset()

    def __str__(self) -> str:
        first = f"{self.name}=={self.version}" + (f" ; {self.marker}" if self.marker else "")
        return " \\\n".join([first, *(_HASH + each for each in sorted(self.hashes))])


class Locked(NamedTuple):
    # On an older Python, the markers may leave out packages that are needed.
    lowest_python: tuple[int, ...]
    built: frozenset[str]
    pins: tuple[Pin, ...]

    def __str__(self) -> str:
        built = [_BUILT_LINE + " ".join(sorted(self.built))] if self.built else []
        return "".join(f"{line}\n" for line in (_PYTHON_LINE + dotted(self.lowest_python), *built, *self.pins))


def locked_packages(release: Release, files: Mapping[str, str]) -> frozenset[LockedPackage]:
    asked, locked = read_asked(files), read_locked(files)
    if asked.requests[0].name != release.name:
        raise TreeError(ASKED, "asks for another package than the lock names")
    if [(pin.version, pin.marker) for pin in locked.pins if pin.name == release.name] != [(release.version, "")]:
        raise TreeError(LOCKED, "does not hold the server's package in the lock's version, for every platform")
    for request in asked.requests:
        if not is_met(request, locked.pins):
            raise TreeError(LOCKED, f"does not hold `{request.name}` as {ASKED} asks for it")
    return frozenset(LockedPackage(pin.name, pin.version, pin.hashes, pin.name in locked.built) for pin in locked.pins)


def with_hashes_of(old: Tree, new: Tree) -> Tree:
    """A file that a version has gained since it was locked would be other bytes under that version."""
    known, locked = {each[:2]: each.hashes for each in old.packages}, read_locked(new.files)
    pins = tuple(pin._replace(hashes=known.get(pin[:2], pin.hashes)) for pin in locked.pins)
    files = {**new.files, LOCKED: str(locked._replace(pins=pins))}
    release = new.release._replace(tree=tree_digest(files))
    return new._replace(release=release, files=files, packages=locked_packages(release, files))


def read_asked(files: Mapping[str, str]) -> Asked:
    requests, options = [], []
    for number, line in enumerate(_lines(files, ASKED), 1):
        if request := request_in(line):
            requests.append(request)
        elif requests and is_option(line[2:]) and line.startswith("# "):
            options.append(line[2:])
        else:
            raise TreeError(ASKED, f"has something other than a package's name and versions in line {number}")
    return Asked(tuple(requests), tuple(options))


def read_locked(files: Mapping[str, str]) -> Locked:
    lines = _lines(files, LOCKED)
    python = re.fullmatch(rf"{_PYTHON_LINE}(3(?:\.[0-9]{{1,3}}){{1,2}})", lines[0])
    if python is None:
        raise TreeError(LOCKED, "does not begin with its lowest Python version")
    built = lines[1].removeprefix(_BUILT_LINE).split(" ") if lines[1:] and lines[1].startswith(_BUILT_LINE) else []
    start = 2 if built else 1
    pins = pins_in(lines[start:], start + 1)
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


def _is_marker(text: str) -> bool:
    """uv writes alternatives of conjunctions, so brackets do not nest."""
    if "\0" in text:
        return False
    conjunction = r"\0(?: and \0)*"
    alternative = rf"(?:{conjunction}|\({conjunction}\))"
    return re.fullmatch(rf"{alternative}(?: or {alternative})*", re.sub(_COMPARISON, "\0", text)) is not None


def _allows(request: Request, version: str) -> bool:
    if not request.versions or request.exact == version:  # Most starts need not load `packaging`.
        return True
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return SpecifierSet(request.versions).contains(version, prereleases=True)
    except InvalidSpecifier:  # uv mends some, such as `>=1.*`, and has then met them.
        return request.exact is None
