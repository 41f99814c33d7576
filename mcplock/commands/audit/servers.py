"""Sums records up as which servers run where. A log may have been edited, so nothing about its shape is assumed."""

from collections.abc import Iterable

from mcplock.core.jsontext import JsonObject, as_object

# Those that give a server's state.
_EVENTS = ("mcp_tool_surface", "mcp_inventory")
_IDENTITY = ("host", "user", "project", "server", "package", "serverHost")


def code_of(record: JsonObject) -> dict[str, str | None]:
    """Read what a record's server runs. An older record has a package only in its release."""
    release = as_object(record.get("release"))
    return {
        "package": _text(record.get("package") or release.get("package")),
        "packageVersion": _text(record.get("packageVersion") or release.get("version")),
        "serverHost": _text(record.get("serverHost")),
    }


def servers_in(records: Iterable[JsonObject]) -> list[JsonObject]:
    """List each server of each machine, user and project once: as its last record has it, with all its clients."""
    found: dict[tuple[str, ...], JsonObject] = {}
    for record in records:
        if record.get("event") not in _EVENTS or record.get("server") is None:
            continue
        row: JsonObject = {key: _text(record.get(key)) for key in ("host", "user", "project", "server")}
        row |= code_of(record)
        identity = tuple(row[key] or "" for key in _IDENTITY)
        clients = {*found.get(identity, {}).get("clients", ()), _text(record.get("client"))}
        found[identity] = row | {
            "clients": sorted(filter(None, clients)),
            "state": _text(record.get("state") or record.get("reason")),
            "time": _text(record.get("time")),
        }
    return [found[identity] for identity in sorted(found)]


def _text(value: object) -> str | None:
    return None if value is None else str(value)
