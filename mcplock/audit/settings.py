"""The settings for the audit log, each file read by itself: a broken one stops no other's forwarding, and no record."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from mcplock.audit.warnings import warn_once
from mcplock.config.layers import administrator_files, read_administrator_file, user_settings_files
from mcplock.config.settings import read_settings
from mcplock.core.errors import McplockError
from mcplock.core.policy import Layer, Settings
from mcplock.system.files import stamp
from mcplock.system.folders import system_folder

_known: dict[tuple[Path, Layer], tuple[object, Settings | None]] = {}


def audit_layers() -> list[Settings]:
    """The settings of each file, an administrator's first. One that has become unreadable counts as last read."""
    return [settings for path, layer in _files() if (settings := _read(path, layer))]


def _files() -> Iterator[tuple[Path, Layer]]:
    yield from ((path, "administrator") for path in administrator_files())
    with contextlib.suppress(McplockError):  # There is no home folder.
        yield from ((path, "user") for path in user_settings_files())


def _read(path: Path, layer: Layer) -> Settings | None:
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
