"""Decisions about the files that a server writes beside its code: which are data, and which version of one holds."""

import re
from collections.abc import Container, Mapping
from typing import NamedTuple

# A file's name within an install: the digest of its content.
Versions = Mapping[str, str]

_CODE_ENDINGS = (
    *(".js", ".cjs", ".mjs", ".jsx", ".ts", ".cts", ".mts", ".tsx", ".node", ".wasm"),
    *(".py", ".pyc", ".pyo", ".pyw", ".pyd", ".pth", "._pth", ".egg", ".egg-link"),
    *(".so", ".dylib", ".dll", ".exe", ".bat", ".cmd", ".ps1", ".vbs", ".sh"),
)
_CODE_NAMES = ("package.json", "package-lock.json", ".package-lock.json", ".npmrc", "pyvenv.cfg")
_METADATA = r"\.(dist|egg)-info/|\.so\.[\d.]+$"
# Outside every package, a file under `node_modules` could be what an optional `require` finds. These are never run.
_BESIDE_PACKAGES = r"node_modules/(?!\.)(?!.*node_modules/).*\.(jsonl?|db|sqlite3?|txt|md|csv|ya?ml|log|pid)(-\w+)?"
# What tells of a running process, and means nothing once that has ended.
_OF_A_PROCESS = r"(\.(pid|lock|lck|port)|-shm|(^|/)(pid|lock|lockfile))$"
_PACKAGE = r"(?:.*/)?node_modules/(?:@[^/]+/)?[^/]+(?=/)"


def is_code_name(name: str) -> bool:
    """Whether a runtime could load a file of that name as code, or be led to code by it."""
    name = name.lower()
    if name.endswith(_CODE_ENDINGS) or name.rpartition("/")[2] in _CODE_NAMES:
        return True
    return "node_modules/.bin/" in name or re.search(_METADATA, name) is not None


def is_data(name: str, shipped: Container[str]) -> bool:
    """Whether a file that an install did not bring is no code there. `shipped` has the files that it did bring."""
    if is_code_name(name):
        return False
    # `require("./a")` takes the file `a`, whatever it holds, before `a.js` and `a/index.js`.
    if any(f"{name}{ending}" in shipped for ending in (".js", ".json", ".node", "/index.js", "/package.json")):
        return False
    if "node_modules/" not in name.lower():
        return True
    package = package_of(name)
    if package and (f"{package}/package.json" in shipped or package.endswith("node_modules/.cache")):
        return "node_modules/" not in name[len(package) :].lower()
    # `require("a")` takes `a.json` before the package `a`, and `a/index.json` where there is no such package.
    stands_in = name.lower().endswith("/index.json") or f"{name.removesuffix('.json')}/package.json" in shipped
    return not stands_in and re.fullmatch(_BESIDE_PACKAGES, name) is not None


def package_of(name: str) -> str | None:
    """The folder of the innermost npm package that holds the file."""
    found = re.match(_PACKAGE, name)
    return found[0] if found else None


class Side(NamedTuple):
    """The data in one folder."""

    # When it was last compared with the others.
    before: Versions
    now: Versions
    # Only readings have started the server there. They call no tool, so what it wrote is nobody's work.
    is_scratch: bool = False


class Merge(NamedTuple):
    agreed: Versions
    # A file: the sides whose versions of it each have something that the others lack.
    conflicts: Mapping[str, list[str]]


def merged(agreed: Versions, sides: Mapping[str, Side]) -> Merge:
    """Applies what each side has written and deleted to the versions that were last agreed."""
    used = {name: side for name, side in sides.items() if not side.is_scratch}
    merge = _merged(agreed, used)
    if merge.conflicts or merge.agreed != agreed:
        return merge
    # All of a scratch side or nothing, since its files may only make sense together.
    changed = (name for name, side in sides.items() if side.is_scratch and side.before == agreed != side.now)
    return Merge(sides[first].now, {}) if (first := next(changed, None)) else merge


def _merged(agreed: Versions, sides: Mapping[str, Side]) -> Merge:
    result, conflicts = {}, {}
    for file in sorted({*agreed, *(file for side in sides.values() for file in side.now)}):
        old = agreed.get(file)
        written = {
            name: side.now[file]
            for name, side in sides.items()
            if side.now.get(file) not in (None, side.before.get(file), old)
        }
        is_deleted = any(file not in side.now and side.before.get(file) == old for side in sides.values())
        standing = None if is_deleted else old
        if standing and any(sides[name].before.get(file) != old for name in written):
            # It was written without knowledge of the agreed version, which is therefore a rival.
            written |= {name: standing for name, side in sides.items() if side.now.get(file) == standing}
        rivals = {version: name for name, version in reversed(written.items())}
        if len(rivals) > 1 and not is_disposable(file):
            conflicts[file] = sorted(rivals.values())
        if version := next(iter(written.values()), standing):
            result[file] = version
    return Merge(result, conflicts)


def is_disposable(file: str) -> bool:
    """Whether any start may write the file anew, so that no version of it is somebody's work."""
    # Every start may add to a log, and no server reads it back. LevelDB's `000003.log` is no such file.
    is_log = file.endswith(".log") and not file.rpartition("/")[2].removesuffix(".log").isdigit()
    return is_log or re.search(_OF_A_PROCESS, file.lower()) is not None
