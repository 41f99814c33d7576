"""Tells documentation, tests, type declarations and source maps from code, and which of them code loads after all."""

import posixpath
import re
from collections.abc import Iterable, Iterator

_FOLDERS = r"tests?|__tests__|__mocks__|docs?|examples?|benchmarks?|fixtures|coverage|man|\.github"
_NOTES = r"readme|licen[cs]e|copying|notice|authors|contributors|change(?:s|log)|history|thirdpartynotices"
_SIDE_START = re.compile(
    rf"/(?:(?:{_FOLDERS})/|(?:{_NOTES})(?:[-_][\w-]*)?(?:\.txt)?$|(?:tests?\.[cm]?js|test_\w*\.py|conftest\.py)$)"
)
_SIDE_END = re.compile(
    r"[.-](?:test|spec)(?:-d)?\.[cm]?[jt]sx?$|\.dist-info/(?!entry_points)"
    r"|\.(?:md|mdx|markdown|rst|adoc|map|pyi|h|flow|tsbuildinfo|d\.[cm]?ts|license(?:\.txt)?)$"
)
# A string with a dot or a slash in its first word, up to its end or its first placeholder.
_STRING = re.compile(r"""["'`]([\w@-]{0,200}+[./][^"'`\n{?]{0,400}+)""")
# A bare name counts in a line that puts a path together.
_PATH_PART = re.compile(rf"""["'`]({_FOLDERS}|{_NOTES}|README|LICENSE)["'`]""")
_PATH_CALL = re.compile(r"(?:join|resolve|__dirname|__file__|Path|files)\b.*\Z|/ ?\Z")
# Of the folders in a path that names one.
_DEEPEST = 12
_ENDINGS = ("", ".js", ".cjs", ".mjs", ".json", ".ts", ".py", "/index.js", "/package.json", "/__init__.py")


def is_side(name: str) -> bool:
    name = name.lower()
    return bool(_SIDE_END.search(name) or _SIDE_START.search(f"/{name}"))


def paths_in(text: str) -> set[str]:
    """Finds the strings that may name a file or a folder."""
    names = _PATH_PART.finditer(text)
    parts = (name[1] for name in names if _PATH_CALL.search(text, max(name.start() - 200, 0), name.start()))
    return {*(path.removesuffix("$") for path in _STRING.findall(text)), *(f"./{part}" for part in parts)}


def paths_of_module(module: str) -> Iterator[str]:
    """Gives a path for a Python module and each package around it, since importing it runs them all."""
    parts = module.strip(".").split(".")
    return ("./" + "/".join(parts[:length]) for length in range(1, len(parts) + 1))


class SideFiles:
    """The side files of a tree, by each way in which a path can end that leads to one. Case does not count."""

    def __init__(self) -> None:
        self._by_ending: dict[str, list[tuple[int, str]]] = {}
        self._endings_of: dict[str, list[str]] = {}

    def add(self, owner: int, package: str, name: str) -> None:
        parts = f"{package}/{name}".lower().split("/")
        for start in range(len(parts)):
            self._by_ending.setdefault("/".join(parts[start:]), []).append((owner, name))
            for end in range(start + 1, min(len(parts), start + _DEEPEST)):
                self._by_ending.setdefault("/".join(parts[start:end]) + "/", []).append((owner, name))

    def named_by(self, paths: Iterable[str], *, from_side: bool) -> Iterator[tuple[int, str, str]]:
        """Gives the owner and name of each file that a path may lead to, with that path.

        From outside, a path must itself look like a side file's, or `./index.js` would lead to `test/index.js`. So
        must a folder's from anywhere, or `../dist` would lead to all its source maps.
        """
        for path in paths:
            if path not in self._endings_of:
                self._endings_of[path] = [each for each in _endings(path) if each in self._by_ending]
            for ending in self._endings_of[path]:
                if is_side(ending) or (from_side and not ending.endswith("/")):
                    yield from ((owner, name, ending) for owner, name in self._by_ending[ending])


def _endings(path: str) -> list[str]:
    """Lists how the name of what a path leads to can end. One that ends in a slash is a folder's."""
    is_relative = path.startswith(".")
    if is_relative:  # Other patterns are mostly a linter's settings.
        path = path.partition("*")[0]
    tail = re.sub(r"^(?:\.{0,2}/)+", "", posixpath.normpath(path.lower()))
    if path.endswith("/"):
        return [f"{tail}/"]
    return [tail + ending for ending in _ENDINGS] + [f"{tail}/"] * is_relative
