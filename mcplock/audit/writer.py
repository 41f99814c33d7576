"""The one way in which an event becomes a record, and the settings that steer it."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from mcplock.audit import log
from mcplock.audit.origin import origin_keys
from mcplock.audit.warnings import warn_once
from mcplock.config.settings import administrator_files, read_administrator_file, read_settings, user_settings_files
from mcplock.core.errors import McplockError, StoreError
from mcplock.core.jsontext import JsonObject
from mcplock.core.policy import Layer, Settings
from mcplock.store import reserve
from mcplock.system.clock import timestamp
from mcplock.system.files import stamp
from mcplock.system.folders import system_folder

_known: dict[tuple[Path, Layer], tuple[object, Settings | None]] = {}


def write(events: Sequence[JsonObject], path: Path | None, project: Path | None = None) -> log.Link:
    """Appends the events to the log at `path` or the default one, forwards them, and returns the chain's new head.

    Raises `StoreError` if the log cannot be written, having forwarded all the same.
    Without events, it finds out whether the log can be written.
    """
    reserve.fill_once()  # Whatever guards or pins a server comes by here, before anyone has to stop it.
    layers, origin = _layers(), origin_keys(project)
    max_size = next((each.audit_max_size for each in layers if each.audit_max_size), log.DEFAULT_MAX_SIZE)
    try:
        head, records = log.append(path or log.default_log(), events, origin, max_size)
    except StoreError:
        unchained = {"seq": None, "time": timestamp()}
        _forward([{**unchained, **event, **origin, "prev": None, "hash": None} for event in events], layers)
        raise
    _forward(records, layers)
    return head


def _forward(records: Sequence[JsonObject], layers: Sequence[Settings]) -> None:
    if records and (sockets := [each.audit_socket for each in layers if each.audit_forward]):
        from mcplock.audit.forwarding import forward

        forward(records, sockets)


def _layers() -> list[Settings]:
    """Reads each settings file by itself, an administrator's first: a broken one stops no other, and no record."""
    files: list[tuple[Path, Layer]] = [(path, "administrator") for path in administrator_files()]
    with contextlib.suppress(McplockError):  # There is no home folder.
        files += [(path, "user") for path in user_settings_files()]
    return [settings for path, layer in files if (settings := _read(path, layer))]


def _read(path: Path, layer: Layer) -> Settings | None:
    """Reads a file if it has changed. One that has become unreadable counts as last read."""
    now = stamp(path)
    then, settings = _known.get((path, layer), ((), None))
    if now == then:
        return settings
    is_named = layer == "administrator" and path.parent != system_folder()
    try:
        if now is None and is_named:
            raise McplockError("it does not exist")
        settings = read_administrator_file(path) if layer == "administrator" else read_settings(path, str(path), layer)
    except McplockError:
        if settings is None:
            warn_once(path, f"{path} cannot be used, so audit records are not forwarded as it may ask")
    if settings and settings.audit_socket and not settings.audit_forward:
        warn_once(path, f'`audit-socket` in {path} has no effect without `audit-forward = "syslog"` in that file')
    _known[path, layer] = now, settings
    return settings
