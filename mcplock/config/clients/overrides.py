"""What an entry without a launch can do to the server of its id that another file declares."""

from collections.abc import Iterable

from mcplock.core.jsontext import Json, JsonObject, as_object

# These give a server nothing. A key that is not known might.
_HARMLESS = (
    *("startup_timeout_sec", "startup_timeout_ms", "tool_timeout_sec", "timeout", "output_token_limit"),
    *("required", "supports_parallel_tool_calls", "name", "enabled_tools", "enabled"),
)
_NARROWING = {"disabled": True, "default_tools_approval_mode": "prompt", "approval_mode": "prompt"}


def loosening_keys(table: JsonObject) -> tuple[str, ...]:
    """Those that can spare the server an approval, or change how it is started or reached."""
    if table.get("enabled") is False:
        return ()
    return tuple(key for key, value in table.items() if not _only_narrows(key, value))


def loosened_against(table: JsonObject, below: Iterable[JsonObject]) -> tuple[str, ...]:
    """Keys that loosen only what the user has narrowed. Codex takes a list of tools in place of the one below it."""
    lower = {key: value for each in below for key, value in each.items()}

    def names(source: JsonObject, key: str) -> set[str]:
        return set(map(str, source[key])) if isinstance(source[key], list) else set()

    switched_on = ("enabled",) if table.get("enabled") is True and lower.get("enabled") is False else ()
    return switched_on + tuple(
        key
        for key, fewer, more in (("enabled_tools", table, lower), ("disabled_tools", lower, table))
        if key in table and key in lower and not names(fewer, key) <= names(more, key)
    )


def _only_narrows(key: str, value: Json) -> bool:
    if key == "tools":
        return all(_only_narrows(*pair) for tool in as_object(value).values() for pair in as_object(tool).items())
    if key == "disabled_tools":  # An empty one is only good for lifting another.
        return bool(value)
    return key in _HARMLESS or (key in _NARROWING and value == _NARROWING[key])
