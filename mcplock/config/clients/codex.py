"""The two entries of a remote server that is wrapped for Codex.

Codex merges the entries of one name in all its files, and loads no config if that puts a `command` beside a `url`. So
the guard's entry gets a name of its own. A stand-in keeps the old name remote and switched off, which also keeps a
teammate's entry of that name from reaching the server past the guard.
"""

from mcplock.config import guard_command
from mcplock.config.clients.dialects import DIALECT_BY_KEY
from mcplock.config.clients.wrapped import command_words
from mcplock.core.jsontext import Json, JsonObject, as_object

_SUFFIX = "-guarded"


def guarded_name(server: str) -> str:
    return server + _SUFFIX


def stand_in(url: str) -> JsonObject:
    return {"url": url, "enabled": False}


def server_of(name: str, table: Json) -> str:
    """The id of the server that the entry of this name declares."""
    server = name.removesuffix(_SUFFIX)
    return server if server != name and _guarded_url(server, table) else name


def is_stand_in(name: str, entries: JsonObject) -> bool:
    """Whether the entry of this name is a remote one that is off, beside its guard's."""
    entry = as_object(entries.get(name))
    is_off = entry.get("enabled") is False and "url" in entry and "command" not in entry
    return is_off and _guarded_url(name, entries.get(guarded_name(name))) is not None


def added_to_stand_in(name: str, entries: JsonObject) -> JsonObject:
    """The keys that a person has put or changed there, meaning them for the server."""
    if not is_stand_in(name, entries):
        return {}
    written = stand_in(_guarded_url(name, entries[guarded_name(name)]) or "")
    return {key: value for key, value in entries[name].items() if written.get(key) != value}


def _guarded_url(server: str, table: Json) -> str | None:
    guard = guard_command.parse(command_words(as_object(table), DIALECT_BY_KEY["codex"]))
    return guard.options.get("--url") if guard and guard.server == server else None
