"""Finds files that declare MCP servers, other than the configs that a command reads. Nothing in them is started."""

import fnmatch
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mcplock.config.clients.declarations import read_declarations
from mcplock.config.clients.dialects import DIALECTS, Dialect
from mcplock.config.clients.discovery import ConfigFile
from mcplock.config.clients.server_tables import BARE_NAMES, UNNAMED, declared_ids, may_declare
from mcplock.config.files import read_document
from mcplock.config.syntax.document import parse_document, syntax_of
from mcplock.core.errors import ConfigError
from mcplock.core.launch import UnsupportedError
from mcplock.core.result import UncheckedConfig
from mcplock.system.files import decode_text

_SUFFIXES = (".json", ".jsonc", ".json5", ".toml", ".yaml", ".yml", ".code-workspace")
_LOCK_FILES = ("-lock.json", "-lock.yaml", ".lock.json", "shrinkwrap.json")
# Larger files are data, unless they lie where a client looks.
_MOST_BYTES = 16 * 1024 * 1024
_FRONT_MATTER = re.compile(rb"(?s)(?:\xef\xbb\xbf)?\s*---[^\n]*\n(.*?)\n---")
# A pipe must not make the open wait.
_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)

_PLACES = [(pattern.lower(), dialect) for dialect in DIALECTS for pattern in dialect.project]
# What a path must hold to match any of them, which spares most paths the comparison.
_PLACE_SIGN = re.compile("|".join({re.escape(max(pattern.split("*"), key=len)) for pattern, _ in _PLACES}))


def candidates(names: Iterable[str]) -> list[str]:
    """Markdown is prose, except for the front matter of a file in a hidden folder, such as an agent's."""
    return [
        name
        for name in names
        if ((lower := name.lower()).endswith(_SUFFIXES) and not lower.endswith(_LOCK_FILES))
        or (lower.endswith(".md") and ("/." in lower or lower[0] == "."))
    ]


def unchecked_among(
    root: Path, names: Iterable[str], read: Iterable[Path], covers: Callable[[str, str, set[str]], bool] | None = None
) -> list[UncheckedConfig]:
    """`names` are below `root`. `covers` tells if another lock does, given a file's name, its folder and its ids."""
    paths = set(read)
    linked = {os.path.realpath(path) for path in paths}
    top, found = os.path.join(root, ""), []
    for name in names:
        if place := _place_of(name):
            # A lock inside a client's folder, such as `.cursor`, covers nothing.
            workspace, dialect = place
            file = ConfigFile(root / name, name, root / workspace, dialect)
            config = _beside_declarations(file) if file.path in paths else _of_client(file)
            if config and not (covers and covers(name, workspace, _ids_to_pin(file, config))):
                found.append(config)
        elif (
            (ids := _ids_in(top + name))
            and os.path.realpath(top + name) not in linked
            and not (covers and covers(name, name, set(ids)))
        ):
            found.append(UncheckedConfig(root / name, name, None, ids))
    return sorted(set(found), key=lambda config: config.shown)


def _ids_to_pin(file: ConfigFile, config: UncheckedConfig) -> set[str]:
    """No lock has a pin for a server that was always off, or that mcplock cannot read."""
    try:
        declarations = read_declarations(file) or ()
    except ConfigError:
        return set(config.servers) or {UNNAMED}
    on = (each for each in declarations if each.off != "disabled" or each.loosens or each.on_in)
    live = (each for each in on if not isinstance(each.problem, UnsupportedError))
    return {each.id for each in live} | (set(config.servers) - {each.id for each in declarations})


def _place_of(name: str) -> tuple[str, Dialect] | None:
    """The folder in which a client would load the file, and that client. Case is no matter on macOS and Windows."""
    lower = name.lower()
    if not _PLACE_SIGN.search(lower):
        return None
    parts = lower.split("/")
    for pattern, dialect in _PLACES:
        steps = pattern.split("/")
        for start in range(len(parts)):
            if _matches(parts[start:], steps):
                return "".join(f"{part}/" for part in name.split("/")[:start]), dialect
    return None


def _matches(parts: list[str], steps: list[str]) -> bool:
    if not parts or not steps:
        return parts == steps
    if steps[0] == "**":
        return any(_matches(parts[start:], steps[1:]) for start in range(len(parts)))
    return fnmatch.fnmatchcase(parts[0], steps[0]) and _matches(parts[1:], steps[1:])


def _of_client(file: ConfigFile) -> UncheckedConfig | None:
    assert file.dialect
    if not os.path.isfile(file.path):
        return None
    try:
        ids = tuple(dict.fromkeys(each.id for each in read_declarations(file) or ())) or _ids_in(str(file.path))
    except ConfigError:
        ids = _ids_in(str(file.path))
        # The client may be more lenient than we are.
        if not ids and _is_unreadable(file):
            return UncheckedConfig(file.path, file.shown, file.dialect.key, ())
    return UncheckedConfig(file.path, file.shown, file.dialect.key, ids) if ids else None


def _beside_declarations(file: ConfigFile) -> UncheckedConfig | None:
    """A config that holds other settings too may hold the servers of an extension that we do not know."""
    assert file.dialect
    ids = _ids_in(str(file.path)) if any(map(file.path.match, file.dialect.shared_files)) else ()
    try:
        read = {each.name for each in read_declarations(file) or ()} if ids else set()
    except ConfigError:
        return None
    left = tuple(server for server in ids if server not in read and server != UNNAMED)
    return UncheckedConfig(file.path, file.shown, None, left) if left else None


def _is_unreadable(file: ConfigFile) -> bool:
    try:
        parse_document(read_document(file.path, file.shown).text, syntax_of(file.path), file.shown)
    except ConfigError:
        return True
    return False


def _ids_in(path: str) -> tuple[str, ...]:
    """Of a file that no known client loads from there. One that does not parse declares nothing."""
    try:
        data = b"".join(_content(path))
        if b"\0" in data[:4]:
            data = decode_text(data, path, ConfigError).text.encode()
        if is_markdown := path[-3:].lower() == ".md":
            data = front[1] if (front := _FRONT_MATTER.match(data)) else b""
        name = os.path.basename(path).lower()
        if name not in BARE_NAMES and not may_declare(data):
            return ()
        syntax = "yaml" if is_markdown else syntax_of(Path(path))
        value = parse_document(data.decode("utf-8-sig", "replace"), syntax, path).value
    except (OSError, ConfigError):
        return ()
    return declared_ids(value, name)


def _content(path: str) -> Iterator[bytes]:
    descriptor = os.open(path, _FLAGS)
    try:
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode) and status.st_size <= _MOST_BYTES:
            yield os.read(descriptor, status.st_size)
    finally:
        os.close(descriptor)
