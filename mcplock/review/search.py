"""Searches the code of packages: every file but the side files that nothing loads."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mcplock.core.jsontext import JsonObject, object_in
from mcplock.review.abilities import abilities_in, modules_in
from mcplock.review.addresses import Kind, Mark, addresses_in
from mcplock.review.comments import Language
from mcplock.review.files import NATIVE, File, Package, content_of, language_of
from mcplock.review.side_files import SideFiles, is_side, paths_in, paths_of_module
from mcplock.review.source import Source, searchable

_WIDEST_LINE = 200
_AROUND = 45
_SCRIPT_ENDS = (".sh", ".bash", ".bat", ".cmd", ".ps1")
_MODULE = re.compile(r"[\w.]+")
_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall")
# The members of a package.json that only describe it, or are for its developers.
_DESCRIPTIVE = re.compile(
    r"_.*|author|contributors|maintainers|homepage|bugs|repository|funding|description|licen[cs]es?|keywords|readme|"
    r"scripts|devDependencies|publishConfig|packageManager|mcpName|\$schema"
)


class Spot(NamedTuple):
    kind: Kind
    value: str
    # None where it is about the whole file.
    line: int | None
    excerpt: str


class Searched(NamedTuple):
    # False for a file that may be prose, and whose comments are not known.
    is_code: bool
    # The first of each kind and value.
    spots: Sequence[Spot] = ()
    # What may name a file that it loads.
    paths: frozenset[str] = frozenset()
    why_not: str | None = None


class Search:
    """Reads each distinct file once, whichever trees and packages hold it."""

    def __init__(self) -> None:
        self._done: dict[tuple[str, str], Searched] = {}

    def code_of(self, packages: Sequence[Package]) -> list[dict[str, Searched]]:
        """Searches each package, and gives its files by name."""
        side, found = SideFiles(), [dict[str, Searched]() for _ in packages]
        waiting = []
        for owner, package in enumerate(packages):
            for name in package.files:
                if is_side(name):
                    side.add(owner, package.name, name)
                else:
                    waiting.append((owner, name))
        while waiting:
            owner, name = waiting.pop()
            if name in found[owner]:
                continue
            searched = found[owner][name] = self.file(name, packages[owner].files[name])
            for other, loaded, path in side.named_by(searched.paths, from_side=is_side(name)):
                if other == owner or path.startswith(_tops(packages[other], loaded)):
                    waiting.append((other, loaded))
        return found

    def file(self, name: str, file: File) -> Searched:
        key = (name, file.content)
        if key not in self._done:
            self._done[key] = _search(name, file)
        return self._done[key]


def _tops(package: Package, name: str) -> tuple[str, ...]:
    """Gives how another package's path to a file starts: with this package's name, or for Python from the top."""
    return f"{package.name}/".lower(), f"{name.partition('/')[0]}/".lower()


def _search(name: str, file: File) -> Searched:
    text, why_not = content_of(file)
    if why_not == NATIVE:
        return Searched(True, [Spot("native", name.rpartition("/")[2], None, "")], why_not=why_not)
    language = language_of(name, text)
    if language == "python" and "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    is_code = language != "other" or text.startswith("#!") or name.endswith(_SCRIPT_ENDS)
    source = searchable(text, language, name)
    marks, paths = list(addresses_in(source.text, needs_quotes=language != "other")), set[str]()
    if name.rpartition("/")[2] == "package.json":
        marks, paths = _of_manifest(object_in(text), source.text, marks)
    elif name.endswith("entry_points.txt"):
        paths = {path for module in re.findall(r"= *([\w.]+)", text) for path in paths_of_module(module)}
    elif language != "json":
        abilities, paths = _of_program(source.text, language, is_document=is_side(name) and not is_code)
        marks += abilities
    return Searched(is_code, [*_spots(marks, text, source), *_hooks(name, text)], frozenset(paths), why_not)


def _of_program(text: str, language: Language, *, is_document: bool) -> tuple[list[Mark], set[str]]:
    """Finds what it can do, and what may name the files that it loads. A document names many that it does not."""
    # Node.js runs a file of any name that it is told to load.
    as_code: Language = "javascript" if language == "other" else language
    modules = list(modules_in(text, as_code))
    names = {module for _, module in modules}
    paths = names if is_document else paths_in(text)
    if language == "python":
        paths |= {path for module in (*names, *filter(_MODULE.fullmatch, paths)) for path in paths_of_module(module)}
    return list(abilities_in(text, as_code, modules)), paths


def _spots(marks: list[Mark], text: str, source: Source) -> Iterator[Spot]:
    """Gives the first mark of each kind and value its place in the file."""
    first = sorted({mark[1:]: mark for mark in sorted(marks, reverse=True)}.values())
    lines = text.split("\n") if first else []
    for mark, number in zip(first, source.lines_at([mark.offset for mark in first]), strict=True):
        yield Spot(mark.kind, mark.value, number, _excerpt(lines[number - 1], source.text, mark.offset))


def _excerpt(line: str, text: str, offset: int) -> str:
    """Gives the line as it is written, or of a long one the words around the offset."""
    if len(line) <= _WIDEST_LINE:
        return " ".join(line.split())
    before = text[max(offset - _AROUND, 0) : offset].rpartition("\n")[2]
    after = text[offset : offset + _AROUND].partition("\n")[0]
    return f"...{' '.join((before + after).split())}..."


def _of_manifest(manifest: JsonObject, text: str, marks: list[Mark]) -> tuple[list[Mark], set[str]]:
    """Keeps the marks in what a package.json does, and gives the files that it has loaded."""
    active = {key: value for key, value in manifest.items() if not _DESCRIPTIVE.fullmatch(key)}
    scripts = _install_scripts(manifest)
    held = {mark.value for mark in addresses_in(json.dumps([active, scripts]))}
    written = json.dumps([manifest.get(key) for key in ("main", "bin", "exports", "imports")])
    entries = (path for path, is_key in re.findall(r'"([^"]*)"(:?)', written) if not is_key)
    paths = {path for path in entries if not re.search(r"\.d\.[cm]?ts$|/$", path)}
    paths |= {word for command in scripts.values() for word in re.findall(r"[\w./-]+", command)}
    kept = (mark for mark in marks if mark.value in held)
    return [mark for mark in kept if not text.endswith('"homepage": "https://', 0, mark.offset)], paths


def _install_scripts(manifest: JsonObject) -> dict[str, str]:
    scripts = manifest.get("scripts")
    return {key: str(scripts[key]) for key in _INSTALL_SCRIPTS if isinstance(scripts, dict) and key in scripts}


def _hooks(name: str, text: str) -> Iterator[Spot]:
    """Finds what runs although nothing imports it."""
    if name == "package.json":
        for key, command in _install_scripts(object_in(text)).items():
            number = text.count("\n", 0, max(text.find(f'"{key}"'), 0)) + 1
            yield Spot("script", f"{key}: {command}", number, "")
    elif name == "binding.gyp":
        yield Spot("script", "install: node-gyp rebuild", None, "")
    elif re.fullmatch(r"[^/]*\.pth|(?:site|user)customize(?:/__init__)?\.[^/]+", name):
        lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()[:1] not in "#"]
        number, line = next((each for each in lines if each[1].startswith("import")), lines[0] if lines else (1, ""))
        yield Spot("startup", name, number, _excerpt(line, line, 0))
