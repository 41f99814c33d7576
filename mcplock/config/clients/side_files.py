"""What the clients' modules share: finding their folders, and reading the files that lie beside a config."""

import os
import sys
from pathlib import Path

from mcplock.config.clients.client import Location
from mcplock.config.syntax.document import parse_document, read_document, syntax_of
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import JsonObject, as_object


def lenient_table(path: Path) -> JsonObject:
    """Read a file's top table. Empty if the file is absent or does not parse, as it then is for its client."""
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


def system_folder(linux: str, macos: str | None, windows: str, windows_variable: str = "ProgramData") -> Path:
    """Where an administrator keeps a client's files. Without a name for macOS, it is as on Linux there."""
    if moved := os.environ.get("MCPLOCK_SYSTEM_CONFIGS"):
        return Path(moved, linux)
    if sys.platform == "win32":
        usual = "C:/Program Files" if windows_variable == "ProgramFiles" else "C:/ProgramData"
        return Path(os.environ.get(windows_variable) or usual, windows)
    if sys.platform == "darwin" and macos:
        return Path("/Library/Application Support", macos)
    return Path("/etc", linux)


def agents_below(top: Path, pattern: str) -> list[Location]:
    """Each folder at any depth, through links too."""
    found, seen, waiting = [], set(), [top]
    while waiting:
        folder = waiting.pop()
        if (real := os.path.realpath(folder)) not in seen:
            seen.add(real)
            found.append(Location(folder, pattern, "agent"))
            waiting += reversed(folders_in(folder))
    return found
