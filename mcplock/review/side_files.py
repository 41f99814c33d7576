"""Tells documentation, tests, type declarations and source maps from code, and which of them code loads after all."""

import re
from collections.abc import Iterable, Iterator

_SIDE = re.compile(
    r"(?:^|/)(?:tests?|__tests__|__mocks__|docs?|examples?|benchmarks?|fixtures|coverage|man|\.github)/"
    r"|\.(?:md|mdx|markdown|rst|adoc|map|pyi|flow|tsbuildinfo|d\.[cm]?ts)$"
    r"|(?:^|/)(?:readme|licen[cs]e|copying|notice|authors|contributors|change(?:s|log)|history|thirdpartynotices)"
    r"(?:[-_][\w-]*)?(?:\.txt)?$|\.license(?:\.txt)?$"
    r"|[.-](?:test|spec)(?:-d)?\.[cm]?[jt]sx?$|(?:^|/)(?:tests?\.[cm]?js|test_\w*\.py|conftest\.py)$"
    r"|\.dist-info/(?!entry_points)",
    re.IGNORECASE,
)
_STRING = re.compile(r"""["'`]([\w@./-]{0,200}?[./][\w@./-]{0,200}+)(?:["'`]|\$?\{)""")
_PATH_PARTS = re.compile(r"""(?:__dirname|__file__)[\w.()]{0,30}+((?:\s?[,/]\s?["'][\w./-]{1,80}+["']){1,8}+)""")
_ENDINGS = ("", ".js", ".cjs", ".mjs", ".json", ".ts", ".py", "/index.js", "/package.json", "/__init__.py")


def is_side(name: str) -> bool:
    return _SIDE.search(name) is not None


def paths_in(text: str) -> set[str]:
    """Finds the strings that may name a file."""
    joined = ("/".join(re.findall(r"[\w.-]+", parts)) for parts in _PATH_PARTS.findall(text))
    return {*_STRING.findall(text), *(f"./{path}" for path in joined)}


def paths_of_module(module: str) -> Iterator[str]:
    """Gives a path for a Python module and each package around it, since importing it runs them all."""
    parts = module.strip(".").split(".")
    return ("./" + "/".join(parts[:length]) for length in range(1, len(parts) + 1))


class SideFiles:
    """The side files of a tree, by each way in which a path can end that leads to one."""

    def __init__(self) -> None:
        self._by_ending: dict[str, list[tuple[int, str]]] = {}

    def add(self, owner: int, package: str, name: str) -> None:
        parts = f"{package}/{name}".split("/")
        for start in range(len(parts)):
            self._by_ending.setdefault("/".join(parts[start:]), []).append((owner, name))
            if start < len(parts) - 1:
                self._by_ending.setdefault("/".join(parts[start:-1]) + "/", []).append((owner, name))

    def named_by(self, paths: Iterable[str], *, from_side: bool) -> Iterator[tuple[int, str, str]]:
        """Gives the owner and name of each file that a path may lead to, with that path.

        From outside, a path must itself look like a side file's, or `./index.js` would lead to `test/index.js`.
        """
        for path in paths:
            tail = re.sub(r"^(?:\.{0,2}/)+", "", path)
            for ending in _ENDINGS:
                if (files := self._by_ending.get(tail + ending)) and (from_side or is_side(tail + ending)):
                    yield from ((owner, name, tail) for owner, name in files)
