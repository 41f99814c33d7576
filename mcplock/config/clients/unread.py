"""Warnings about the places from which a client loads servers, and which mcplock does not read."""

from pathlib import Path

from mcplock.config.clients.client import client_of
from mcplock.config.clients.dialects import DIALECTS

OPENCODE_TEXT = "OPENCODE_CONFIG_CONTENT"


def in_project(root: Path | None) -> list[str]:
    return [warning for dialect in DIALECTS if dialect.moved_by for warning in client_of(dialect.key).unread(root)]


def of_user() -> list[str]:
    return in_project(None)
