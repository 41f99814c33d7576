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
from mcplock.config.syntax.document import parse_document, read_document, syntax_of
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.launch import UnsupportedError
from mcplock.core.result import UncheckedConfig
from mcplock.system.files import decode_text

_SUFFIXES = (".json", ".jsonc", ".json5", ".toml", ".yaml", ".yml", ".code-workspace")
_LOCK_FILES = ("-lock.json", "-lock.yaml", ".lock.json", "shrinkwrap.json")
# Larger files are data, unless they lie where a client looks.
_MOST_BYTES = 16 * 1024 * 1024
_FRONT_MATTER = re.compile(rb"(?s)(?:\xef\xbb\xbf)?\s*---[^\n]*\n(.*?)\n---")
# A pipe must not make the open wait.
_NO_WAIT = getattr(os, "O_NONBLOCK", 0)

_PLACES = [(pattern.lower(), dialect) for dialect in DIALECTS for pattern in dialect.project]
# What a path must hold to match any of them, which spares most paths the comparison.
_PLACE_SIGN = re.compile("|".join({re.escape(max(pattern.split("*"), key=len)) for pattern, _ in _PLACES}))

_UNNAMED = "(unnamed)"
# Files that may hold servers with no key above them.
_BARE_NAMES = ("mcp.json", "mcp.jsonc", "mcp_config.json", "mcp-config.json")

_KEY = re.compile(
    rb"""mcp[_-]?servers|context_servers|mcp["']?\s*[:.=\]]"""
    rb"""|"servers"\s*:\s*[{/]|\\(?:u00|x|u000000)[4-7]"""
)
_LAUNCH_KEYS = ("command", "cmd", "url", "httpUrl", "http_url", "serverUrl", "uri")
_LAUNCH_OR_ESCAPE = (b"command", b"cmd", b"url", b"uri", b"\\")
_TYPES = ("stdio", "sse", "http", "streamablehttp")
# Below these, a schema or an API description shows what a config looks like.
_DESCRIPTIONS = ("properties", "definitions", "$defs", "example", "examples", "components", "paths", "contributes")
_DEEPEST = 6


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
        return set(config.servers) or {_UNNAMED}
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
        start = len(parts) - len(steps)
        if start >= 0 and all(map(fnmatch.fnmatchcase, parts[start:], steps)):
            return "".join(f"{part}/" for part in name.split("/")[:start]), dialect
    return None


def _of_client(file: ConfigFile) -> UncheckedConfig | None:
    assert file.dialect
    if not os.path.isfile(file.path):
        return None
    try:
        ids = tuple(dict.fromkeys(each.id for each in read_declarations(file) or ())) or _ids_in(str(file.path))
    except ConfigError:
        ids = _ids_in(str(file.path))
        if not ids:
            try:
                parse_document(read_document(file.path, file.shown).text, syntax_of(file.path), file.shown)
            except ConfigError:  # The client may be more lenient than we are.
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
    left = tuple(server for server in ids if server not in read and server != _UNNAMED)
    return UncheckedConfig(file.path, file.shown, None, left) if left else None


def _ids_in(path: str) -> tuple[str, ...]:
    """Of a file that no known client loads from there. One that does not parse declares nothing."""
    try:
        data = _content(path)
        if b"\0" in data[:4]:
            data = decode_text(data, path, ConfigError).text.encode()
        if is_markdown := path[-3:].lower() == ".md":
            data = front[1] if (front := _FRONT_MATTER.match(data)) else b""
        name = os.path.basename(path).lower()
        if name not in _BARE_NAMES and not _may_declare(data):
            return ()
        syntax = "yaml" if is_markdown else syntax_of(Path(path))
        value = parse_document(data.decode("utf-8-sig", "replace"), syntax, path).value
    except (OSError, ConfigError):
        return ()
    return _declared_ids(value, name)


def _content(path: str) -> bytes:
    with open(path, "rb", 0, opener=lambda name, flags: os.open(name, flags | _NO_WAIT)) as file:
        status = os.fstat(file.fileno())
        return file.read(status.st_size) if stat.S_ISREG(status.st_mode) and status.st_size <= _MOST_BYTES else b""


def _may_declare(data: bytes) -> bool:
    """A quick test that spares most files the parser. An escape could spell any key."""
    lower = data.lower()
    if b"extensions:" in lower and (b"cmd:" in lower or b"streamable_http" in lower):
        return True
    return (
        (b"mcp" in lower or b"servers" in lower or b"\\u00" in lower or b"\\x" in lower)
        and any(word in lower for word in _LAUNCH_OR_ESCAPE)
        and _KEY.search(lower) is not None
    )


def _declared_ids(value: Json, file_name: str) -> tuple[str, ...]:
    """Find the servers in a file of no known client, going by its content alone."""
    if "openapi" in as_object(value) or "swagger" in as_object(value) or "asyncapi" in as_object(value):
        value = {key: child for key, child in value.items() if key != "servers"}
    ids = list(_ids_below(value, (), "mcp" in file_name, set()))
    if not ids and file_name in _BARE_NAMES:
        entries = _entries(as_object(value), lists=False)
        ids = [name for name, entry in entries if _has_launch(entry) and _is_mcp("servers", entry, "command" in entry)]
    return tuple(dict.fromkeys(ids))


def _ids_below(value: Json, path: tuple[str, ...], named_for_mcp: bool, seen: set[int]) -> Iterator[str]:
    """`seen` keeps a YAML file of aliases from blowing up."""
    if not isinstance(value, dict) or id(value) in seen or len(path) >= _DEEPEST:
        return
    seen.add(id(value))
    for key, child in value.items():
        if key in _DESCRIPTIONS or not isinstance(child, dict | list):
            continue
        here = (*path, *re.sub("[_-]", "", key.lower()).split("."))
        certain = here[-1] in ("mcpservers", "contextservers") or here[-2:] == ("mcp", "servers")
        if certain or here in (("servers",), ("mcp",), ("extensions",)):
            for name, entry in _entries(child, lists=here != ("servers",)):
                if _has_launch(entry) and (certain or _is_mcp(here[0], entry, named_for_mcp)):
                    yield name
        if not certain:
            yield from _ids_below(child, here, named_for_mcp, seen)


def _entries(table: Json, *, lists: bool) -> list[tuple[str, JsonObject]]:
    """An item of a list is a server with a `name` or, as in Claude Code's agents, a table of servers."""
    if not isinstance(table, list):
        return [(name, as_object(entry)) for name, entry in table.items()]
    found: list[tuple[str, JsonObject]] = []
    for item in map(as_object, table if lists else ()):
        name = item["name"] if isinstance(item.get("name"), str) else _UNNAMED
        found += [(name, item)] if _has_launch(item) else _entries(item, lists=False)
    return found


def _has_launch(entry: JsonObject) -> bool:
    tables = (entry, as_object(entry.get("transport")))
    values = [table.get(key) for table in tables for key in _LAUNCH_KEYS]
    values.append(as_object(entry.get("command")).get("path"))
    return any(value and isinstance(value, str | list) for value in values)


def _is_mcp(key: str, entry: JsonObject, named_for_mcp: bool) -> bool:
    """`servers`, `mcp` and `extensions` are keys of many other programs too."""
    kind = re.sub("[_-]", "", entry["type"].lower()) if isinstance(entry.get("type"), str) else None
    if kind in _TYPES or (key == "mcp" and (kind in ("local", "remote") or "args" in entry)):
        return True
    if key != "servers" or kind == "git":
        return False
    words = [entry.get(name) for name in (*_LAUNCH_KEYS, "args")]
    texts = [text for word in words for text in (word if isinstance(word, list) else [word]) if isinstance(text, str)]
    return named_for_mcp or bool(re.search("(?i)mcp|modelcontextprotocol", " ".join(texts)))
