"""`mcplock.toml`, or `[tool.mcplock]` in `pyproject.toml`. An unknown key or a wrong value is an error."""

import re
import tomllib
from collections.abc import Callable, Collection
from pathlib import Path

from mcplock.config.files import read_file
from mcplock.config.guard_command import is_program
from mcplock.config.syntax.document import parse_document
from mcplock.config.syntax.spans import KeyPath
from mcplock.core.deny_rules import deny_rule
from mcplock.core.durations import seconds_in
from mcplock.core.errors import ConfigError, Place
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.launch import split_words
from mcplock.core.limits import MAX_TIMEOUT
from mcplock.core.policy import Layer, ServerSettings, Settings
from mcplock.core.surface import IGNORABLE
from mcplock.system.files import is_present

SETTINGS_NAME = "mcplock.toml"
PYPROJECT_NAME = "pyproject.toml"

_TOOL_LISTS = ("airlock-always", "airlock-exempt", "dual-control")
_OLDEST = 50 * 365 * 86400
_SMALLEST_LOG = 1024
_SHOWN = 100
_HOST_RULE = r"\*|(\*\.)?[\w.-]+|\[?[0-9a-fA-F:.]*:[0-9a-fA-F.]*:[0-9a-fA-F:.]*\]?"


def _is_list(value: Json, pattern: str = ".*") -> bool:
    return isinstance(value, list) and all(isinstance(item, str) and re.fullmatch(pattern, item) for item in value)


def _is_seconds(value: Json) -> bool:
    return type(value) in (int, float) and 0 <= value <= MAX_TIMEOUT


def _age(value: Json) -> float | None:
    seconds = seconds_in(str(value)) if type(value) in (str, int) else None
    return seconds if seconds is None or seconds <= _OLDEST else None


def _size(value: Json) -> int | None:
    parts = re.fullmatch(r"\s*(\d{1,6}) ?([KMG])(?:i?B)?\s*", value, re.A | re.I) if isinstance(value, str) else None
    size = int(parts[1]) << 10 * ("KMG".index(parts[2].upper()) + 1) if parts else 0
    return size if size >= _SMALLEST_LOG else None


def _entry_shown(entry: Json) -> str:
    if not isinstance(entry, str):
        return "an entry that is not a text in quotes"
    # A URL may hold a login, or a key in its query.
    text = re.sub(r"(?s)\?.*", "?…", re.sub(r"://[^/]*@", "://", entry))
    return f"`{text[:_SHOWN]}{'…' * (len(text) > _SHOWN)}`"


def _as_held(key: str, value: Json) -> Json:
    if key == "audit-max-size":
        return _size(value)
    if key == "deny":
        return tuple(map(deny_rule, value))
    return _age(value) if key == "min-age" else tuple(value) if isinstance(value, list) else value


# Key: what it must be, and the test.
_RULES: dict[str, tuple[str, Callable[[Json], bool]]] = {
    "posture": ('"warn" or "strict"', lambda value: value in ("warn", "strict")),
    "timeout": ("a number of seconds above 0, up to a day", lambda value: _is_seconds(value) and value > 0),
    "recheck": ("a number of seconds, from 0 up to a day", _is_seconds),
    "settle": ("a number of seconds, from 0 up to a day", _is_seconds),
    "receipts": ("true or false", lambda value: isinstance(value, bool)),
    "notify": ("true or false", lambda value: isinstance(value, bool)),
    "airlock": ("true or false", lambda value: isinstance(value, bool)),
    "hold": ("a number of seconds, from 0 up to an hour", lambda value: _is_seconds(value) and value <= 3600),
    **dict.fromkeys(_TOOL_LISTS, ("a list of tool names, in which `*` may be used", lambda v: _is_list(v, ".+"))),
    "release": ("true or false", lambda value: isinstance(value, bool)),
    "min-age": ('a length of time such as "36h", "7d" or "2w", or "0"', lambda value: _age(value) is not None),
    "dynamic": ("true or false", lambda value: isinstance(value, bool)),
    "configs": ("a list of paths", lambda value: _is_list(value, "[^\0]+")),
    "exclude": (
        "a list of paths or patterns as in `.gitignore`, with `/` between folders",
        lambda value: _is_list(value, r"(?!!?\s*$|#)[^\0\\\n]+"),
    ),
    "guard-commands": (
        "a list of commands as `wrap --command` takes them",
        lambda value: _is_list(value) and all(is_program(split_words(each)) for each in value),
    ),
    "allow": ("a list of server ids", _is_list),
    "egress": (
        "a list of hosts such as `*.example.com`, with no scheme, port or path",
        lambda v: _is_list(v, _HOST_RULE),
    ),
    "deny": (
        "a list of rules such as `npm:NAME`, `npm:NAME@1.2.3`, `pypi:NAME`, `oci:NAME` or `url:https://HOST/*`",
        lambda value: _is_list(value) and all(map(deny_rule, value)),
    ),
    "require": ("a list out of guard, release, signature", lambda value: _is_list(value, "guard|release|signature")),
    "signers": ("the path of an allowed_signers file", lambda value: _is_list([value], "[^\0]+")),
    "audit-forward": ('"syslog"', lambda value: value == "syslog"),
    "audit-socket": ("the absolute path of a socket, starting with `/`", lambda value: _is_list([value], "/[^\0]+")),
    "audit-max-size": ('a size such as "500KB", "50MB" or "1GB"', lambda value: _size(value) is not None),
    "pass-env": ("a list of variable names", lambda value: _is_list(value, "[^=\0]+")),
    "ignore": (f"a list out of {', '.join(sorted(IGNORABLE))}", lambda value: _is_list(value, "|".join(IGNORABLE))),
    "servers": (
        "a table for each server",
        lambda v: isinstance(v, dict) and all(isinstance(t, dict) for t in v.values()),
    ),
}
_ANYWHERE = ("posture", "timeout", "recheck", "settle", "receipts", "airlock", "hold", "release", "min-age")
_AUDIT_KEYS = ("audit-forward", "audit-socket", "audit-max-size")
_TOP_KEYS = (
    *_ANYWHERE,
    "configs",
    "exclude",
    "guard-commands",
    "allow",
    "egress",
    "deny",
    "require",
    "signers",
    *_AUDIT_KEYS,
    "notify",
    "servers",
)
_SERVER_KEYS = (*_ANYWHERE, "dynamic", "pass-env", "ignore", *_TOOL_LISTS)
# The keys that not every layer may set. An administrator's `exclude` and `ignore` say what a project's may hold.
_LAYERS: dict[str, tuple[Layer, ...]] = {
    "configs": ("project",),
    **dict.fromkeys(("exclude", "ignore"), ("project", "administrator")),
    **dict.fromkeys(("timeout", "pass-env"), ("project", "user")),
    "notify": ("user",),
    **dict.fromkeys(_AUDIT_KEYS, ("user", "administrator")),
    "signers": ("administrator",),
}
_WHOSE: dict[Layer, tuple[str, str]] = {
    "project": ("a project", "the project's settings"),
    "user": ("each user", "your own settings"),
    "administrator": ("an administrator", "the system's mcplock.toml, or the file that MCPLOCK_POLICY names"),
}


def project_settings(folder: Path) -> Settings | None:
    own = read_settings(folder / SETTINGS_NAME, SETTINGS_NAME)
    embedded = read_settings(folder / PYPROJECT_NAME, PYPROJECT_NAME)
    if own and embedded:
        raise ConfigError(f"both {SETTINGS_NAME} and [tool.mcplock] in {PYPROJECT_NAME} hold settings", "keep one")
    return own or embedded


def read_settings(path: Path, shown: str, layer: Layer = "project") -> Settings | None:
    if not is_present(path):
        return None
    return parse_settings(read_file(path, shown).text, shown, layer)


def parse_settings(text: str, shown: str, layer: Layer = "project") -> Settings | None:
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

    def checked(values: Json, path: tuple[str, ...], keys: Collection[str]) -> JsonObject:
        if not isinstance(values, dict):
            raise fault(path, "the settings are not a table", "write them as `key = value` lines under [tool.mcplock]")
        for key, value in values.items():
            if key not in keys:
                raise fault((*path, key), f"unknown key `{key}`", f"the keys here are {', '.join(keys)}")
            if layer not in _LAYERS.get(key, (layer,)):
                who, where = _WHOSE[_LAYERS[key][0]]
                raise fault((*path, key), f"`{key}` is for {who} to set", f"move it to {where}")
            what, holds = _RULES[key]
            if holds(value):
                continue
            if isinstance(value, list) and holds([]):
                place = next(place for place, entry in enumerate(value) if not holds([entry]))
                cause = f"`{key}` must be {what}, and has {_entry_shown(value[place])}"
                raise fault((*path, key, place), cause, "correct that entry")
            raise fault((*path, key), f"`{key}` must be {what}", "correct the value")
        return {key.replace("-", "_"): _as_held(key, value) for key, value in values.items()}

    top = checked(table, (), _TOP_KEYS)
    servers = {
        server: ServerSettings(**checked(values, ("servers", server), _SERVER_KEYS))
        for server, values in top.get("servers", {}).items()
    }
    defaults = ServerSettings(**{key: top[key] for key in ServerSettings._fields if key in top})
    own = {key: value for key, value in top.items() if key in Settings._fields}
    return Settings(**own)._replace(source=shown, defaults=defaults, servers=servers, layer=layer)
