"""The settings of a project, a user and an administrator. An unknown key or a wrong value is an error."""

import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mcplock.config.clients.discovery import shown_path
from mcplock.config.guard_command import is_program
from mcplock.config.syntax.document import parse_document, read_file
from mcplock.config.syntax.spans import KeyPath
from mcplock.core.durations import seconds_in
from mcplock.core.errors import ConfigError, Place
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.launch import split_words
from mcplock.core.limits import MAX_TIMEOUT
from mcplock.core.policy import SETTINGS, Layer, ServerSettings, Settings, is_rule
from mcplock.core.surface import IGNORABLE
from mcplock.system import folders
from mcplock.system.files import is_present

SETTINGS_NAME = "mcplock.toml"
PYPROJECT_NAME = "pyproject.toml"

_OLDEST = 50 * 365 * 86400
_SMALLEST_LOG = 1024
_SHOWN = 100
_RULES = "rules such as `npm:NAME`, `npm:NAME@1.2.3`, `pypi:NAME`, `oci:NAME` or `url:https://HOST/*`"
_HOST_RULE = r"\*|(\*\.)?[\w.-]+|\[?[0-9a-fA-F:.]*:[0-9a-fA-F.]*:[0-9a-fA-F:.]*\]?"


def _deny_rule(text: str) -> object:
    from mcplock.core.deny_rules import deny_rule  # Most settings have no `deny`.

    return deny_rule(text)


def _grants(table: JsonObject) -> object:
    from mcplock.core.grants import Grants  # Nor do most have a sandbox.

    return Grants.of(table)


def _grant_kinds() -> dict[str, "Kind"]:
    from mcplock.core.grants import MOST_GRANTS, Host, is_grantable

    def kind(expected: str, accepts: Callable[[str], object]) -> Kind:
        expected = f"a list of up to {MOST_GRANTS} {expected}"
        return Kind(expected, lambda value: _is_list(value) and len(value) <= MOST_GRANTS and all(map(accepts, value)))

    paths = kind("paths from the project, `~` or `/`, with no `..`, `*`, variable or backslash", is_grantable)
    hosts = kind("hosts such as `api.example.com`, `*.example.net:8443` or `[::1]:80`, with no scheme", Host.parse)
    return {"read": paths, "write": paths, "hosts": hosts, "sockets": paths}


def _is_list(value: Json, pattern: str = ".*") -> bool:
    return isinstance(value, list) and all(isinstance(item, str) and re.fullmatch(pattern, item) for item in value)


def _is_seconds(value: Json, most: float = MAX_TIMEOUT) -> bool:
    return type(value) in (int, float) and 0 <= value <= most


def _age(value: Json) -> float | None:
    seconds = seconds_in(str(value)) if type(value) in (str, int) else None
    return seconds if seconds is None or seconds <= _OLDEST else None


def _size(value: Json) -> int | None:
    parts = re.fullmatch(r"\s*(\d{1,6}) ?([KMG])(?:i?B)?\s*", value, re.A | re.I) if isinstance(value, str) else None
    if parts is None:
        return None
    size = int(parts[1]) * {"K": 2**10, "M": 2**20, "G": 2**30}[parts[2].upper()]
    return size if size >= _SMALLEST_LOG else None


def _entry_shown(entry: Json) -> str:
    if not isinstance(entry, str):
        return "an entry that is not a text in quotes"
    # A URL may hold a login, or a key in its query.
    text = re.sub(r"(?s)\?.*", "?…", re.sub(r"://[^/]*@", "://", entry))
    return f"`{text[:_SHOWN]}…`" if len(text) > _SHOWN else f"`{text}`"


class Kind(NamedTuple):
    """A type of setting: what a value must be, in words and as a test, and how it is kept."""

    expected: str
    accepts: Callable[[Json], bool]
    convert: Callable[[Json], Json] = lambda value: value


def _list_of(expected: str, pattern: str) -> Kind:
    return Kind(f"a list {expected}", lambda value: _is_list(value, pattern), tuple)


def _text(expected: str, pattern: str) -> Kind:
    return Kind(expected, lambda value: _is_list([value], pattern))


KINDS = {
    "switch": Kind("true or false", lambda value: isinstance(value, bool)),
    "seconds": Kind("a number of seconds, from 0 up to a day", _is_seconds),
    "timeout": Kind("a number of seconds above 0, up to a day", lambda value: _is_seconds(value) and value > 0),
    "short wait": Kind("a number of seconds, from 0 up to an hour", lambda value: _is_seconds(value, 3600)),
    "age": Kind('a length of time such as "36h", "7d" or "2w", or "0"', lambda value: _age(value) is not None, _age),
    "size": Kind('a size such as "500KB", "50MB" or "1GB"', lambda value: _size(value) is not None, _size),
    "posture": _text('"warn" or "strict"', "warn|strict"),
    "log target": _text('"syslog"', "syslog"),
    "signers file": _text("the path of an allowed_signers file", "[^\0]+"),
    "socket": _text("the absolute path of a socket, starting with `/`", "/[^\0]+"),
    "ids and rules": Kind(
        f"a list of server ids and of {_RULES}",
        lambda value: _is_list(value) and all(map(_deny_rule, filter(is_rule, value))),
        tuple,
    ),
    "tools": _list_of("of tool names, in which `*` may be used", ".+"),
    "variables": _list_of("of variable names", "[^=\0]+"),
    "paths": _list_of("of paths", "[^\0]+"),
    "path patterns": _list_of(
        "of paths or patterns as in `.gitignore`, with `/` between folders", r"(?!!?\s*$|#)[^\0\\\n]+"
    ),
    "hosts": _list_of("of hosts such as `*.example.com`, with no scheme, port or path", _HOST_RULE),
    "ids": _list_of("of server ids", ".+"),
    "grants": Kind("a table, as in `[servers.ID.sandbox]`", lambda value: isinstance(value, dict), _grants),
    "requirements": _list_of("out of guard, release, sandbox, signature", "guard|release|sandbox|signature"),
    "exemptions": _list_of("out of guard, release, sandbox", "guard|release|sandbox"),
    "surface parts": _list_of(f"out of {', '.join(sorted(IGNORABLE))}", "|".join(IGNORABLE)),
    "guard commands": Kind(
        "a list of commands as `wrap --command` takes them",
        lambda value: _is_list(value) and all(is_program(split_words(each)) for each in value),
        tuple,
    ),
    "deny rules": Kind(
        f"a list of {_RULES}",
        lambda value: _is_list(value) and all(map(_deny_rule, value)),
        lambda value: tuple(map(_deny_rule, value)),
    ),
}
_SERVER_TABLES = Kind(
    "a table for each server",
    lambda value: isinstance(value, dict) and all(isinstance(table, dict) for table in value.values()),
)
_TOP_KINDS = {key: KINDS[row.kind] for key, row in SETTINGS.items() if row.place != "server"}
_TOP_KINDS["servers"] = _SERVER_TABLES
_SERVER_KINDS = {key: KINDS[row.kind] for key, row in SETTINGS.items() if row.place != "top"}
_WHOSE: dict[Layer, tuple[str, str]] = {
    "project": ("a project", "the project's settings"),
    "user": ("each user", "your own settings"),
    "administrator": ("an administrator", "the system's mcplock.toml, or the file that MCPLOCK_POLICY names"),
}


def project_settings(folder: Path, drafted: Callable[[Path], str | None] = lambda path: None) -> Settings | None:
    """Read the settings in a folder, from whichever of the two files holds them. A draft takes a file's place."""
    own, embedded = (
        read_settings(path, path.name) if (text := drafted(path)) is None else parse_settings(text, path.name)
        for path in (folder / SETTINGS_NAME, folder / PYPROJECT_NAME)
    )
    if own and embedded:
        raise ConfigError(f"both {SETTINGS_NAME} and [tool.mcplock] in {PYPROJECT_NAME} hold settings", "keep one")
    return own or embedded


def read_settings(path: Path, shown: str, layer: Layer = "project") -> Settings | None:
    if not is_present(path):
        return None
    return parse_settings(read_file(path, shown).text, shown, layer)


def parse_settings(text: str, shown: str, layer: Layer = "project") -> Settings | None:
    """Check and convert a settings file. None for a `pyproject.toml` that has no settings."""
    embedded = layer == "project" and shown.endswith(PYPROJECT_NAME)
    if embedded and not re.search(r"""(?m)^[\s\["']*(tool["'\s]*\.[\s"']*)?mcplock\b|^\s*tool\s*=.*mcplock""", text):
        return None
    try:
        table: Json = tomllib.loads(text)
    except (ValueError, RecursionError):
        table = parse_document(text, "toml", shown).value  # Raises, with the line.
    prefix = ("tool", "mcplock") if embedded else ()
    if embedded:
        table = as_object(table.get("tool")).get("mcplock")
        if table is None:
            return None

    def fault(path: KeyPath, cause: str, hint: str) -> ConfigError:
        return ConfigError(cause, hint, at=Place(shown, parse_document(text, "toml", shown).line((*prefix, *path))))

    def checked(values: JsonObject, path: KeyPath, kinds: dict[str, Kind]) -> JsonObject:
        for key, value in values.items():
            if key not in kinds:
                raise fault((*path, key), f"unknown key `{key}`", f"the keys here are {', '.join(kinds)}")
            if key in SETTINGS and layer not in SETTINGS[key].layers:
                who, where = _WHOSE[SETTINGS[key].layers[0]]
                raise fault((*path, key), f"`{key}` is for {who} to set", f"move it to {where}")
            if not kinds[key].accepts(value):
                raise fault(*_wrong_value((*path, key), value, kinds[key]))
            if kinds[key] is KINDS["grants"]:
                checked(value, (*path, key), _grant_kinds())
        return {key.replace("-", "_"): kinds[key].convert(value) for key, value in values.items()}

    if not isinstance(table, dict):
        raise fault((), "the settings are not a table", "write them as `key = value` lines under [tool.mcplock]")
    top = checked(table, (), _TOP_KINDS)
    servers = {
        server: ServerSettings(**checked(values, ("servers", server), _SERVER_KINDS))
        for server, values in top.pop("servers", {}).items()
    }
    defaults = ServerSettings(**{field: top.pop(field) for field in ServerSettings._fields if field in top})
    if rules := tuple(filter(is_rule, top.get("allow", ()))):
        top["allow"] = tuple(entry for entry in top["allow"] if not is_rule(entry)) or None
        top["allow_rules"] = tuple(map(_deny_rule, rules))
    return Settings(source=shown, defaults=defaults, servers=servers, layer=layer, **top)


def _wrong_value(path: KeyPath, value: Json, kind: Kind) -> tuple[KeyPath, str, str]:
    """Where the fault is, its cause and a hint. Of a list, the first wrong entry is named."""
    cause = f"`{path[-1]}` must be {kind.expected}"
    entries = value if isinstance(value, list) and kind.accepts([]) else []
    index = next((index for index, entry in enumerate(entries) if not kind.accepts([entry])), None)
    if index is None:
        return path, cause, "correct the value"
    return (*path, index), f"{cause}, and has {_entry_shown(value[index])}", "correct that entry"


def administrator_files() -> list[Path]:
    return list(
        dict.fromkeys([folders.system_folder() / SETTINGS_NAME, *folders.named_policies(), *folders.declared_policy()])
    )


def administrator_settings(declared: Path | None = None) -> tuple[Settings, ...]:
    """Read each administrator's file, the system's first. One that is named or present must be readable."""
    found, (system, *named) = [], administrator_files()
    for path in dict.fromkeys((system, *named, declared or system)):
        if path != system and not is_present(path):
            raise ConfigError(f"{folders.POLICY_VARIABLE} names {path}, which does not exist", "correct that variable")
        if settings := read_administrator_file(path):
            # A project can write a declaration, so a file that only one of those names enrols nobody.
            enrols = path == system or path in folders.named_policies()
            signers = os.path.normpath(path.parent / settings.signers) if settings.signers and enrols else None
            found.append(settings._replace(signers=signers))
    return tuple(found)


def read_administrator_file(path: Path) -> Settings | None:
    """Reads one, if it is there. An empty one is an error, since a download or a crash leaves such a file."""
    if not is_present(path):
        return None
    text = read_file(path, str(path)).text
    if not text.replace("\0", "").replace("\ufeff", "").strip():
        raise ConfigError(
            f"{path} is empty, so your administrator's rules are not known",
            "if it is being written, try again; otherwise have it restored, or given a comment that it has no rules",
        )
    return parse_settings(text, str(path), "administrator")


def user_settings_files() -> list[Path]:
    return [folder / SETTINGS_NAME for folder in folders.settings_folders()]


def user_settings() -> tuple[Settings, tuple[Settings, ...]]:
    """The user's own, and those in other folders that may be this user's."""
    user, *others = (read_settings(path, shown_path(path, folders.home()), "user") for path in user_settings_files())
    return user or Settings(layer="user"), tuple(filter(None, others))
