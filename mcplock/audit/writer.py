"""The one way in which an event becomes a record."""

from collections.abc import Sequence
from pathlib import Path

from mcplock.audit import log
from mcplock.audit.origin import origin_keys
from mcplock.audit.settings import audit_layers
from mcplock.core.errors import StoreError
from mcplock.core.jsontext import JsonObject
from mcplock.core.policy import Settings
from mcplock.store import reserve
from mcplock.system.clock import timestamp


def write(events: Sequence[JsonObject], path: Path | None, project: Path | None = None) -> log.Link:
    """Appends the events to the log at `path` or the default one, forwards them, and returns the chain's new head.

    Raises `StoreError` if the log cannot be written, having forwarded all the same.
    Without events, it finds out whether the log can be written.
    """
    reserve.fill_once()  # Whatever guards or pins a server comes by here, before anyone has to stop it.
    layers, origin = audit_layers(), origin_keys(project)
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
