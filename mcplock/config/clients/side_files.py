"""Reads the files beside a config that only point to other files, or set variables."""

import os
from pathlib import Path

from mcplock.config.files import read_document
from mcplock.config.syntax.document import parse_document, syntax_of
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import JsonObject, as_object


def lenient_table(path: Path) -> JsonObject:
    """Empty if the file is absent or does not parse, as it then is for its client."""
    try:
        text = read_document(path, path.name).text if os.path.isfile(path) else ""
        return as_object(parse_document(text, syntax_of(path), path.name).value) if text else {}
    except ConfigError:
        return {}


def folders_in(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if os.path.isdir(folder / name)]
    except OSError:
        return []
