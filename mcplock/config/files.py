"""Reads a config, or a file that one names. A checkout can put anything at such a path."""

import os
import stat
import sys
from pathlib import Path

from mcplock.core.errors import ConfigError
from mcplock.system.files import TextFile, for_system, read_text

# For what is slow to parse or is read for each server: TOML, YAML, variables, and one declaration.
SMALL_BYTES = 1024 * 1024
SMALL_BYTES_TEXT = "1 MiB"
MAX_SERVERS = 5_000


def read_file(path: Path, shown: str, *, small: bool = False) -> TextFile:
    check_file(path, shown, small=small)
    return read_text(path, shown, ConfigError)


def read_document(path: Path, shown: str) -> TextFile:
    """Read a file that is parsed by the syntax of its name."""
    return read_file(path, shown, small=path.suffix.lower() in (".toml", ".yaml", ".yml", ".md"))


def read_env_file(path: Path, shown: str) -> dict[str, str]:
    """Read a file of variables as Node's `dotenv` does. VS Code's reader agrees with that on ordinary lines."""
    from mcplock.config.syntax.node_dotenv import parse_dotenv

    return parse_dotenv(read_file(path, shown, small=True).text)


def check_file(path: Path, shown: str, *, small: bool) -> None:
    """Refuse a pipe or a device, on which a reader could wait for ever, and a `small` file that is not."""
    try:
        status = os.stat(for_system(str(path)))
    except OSError:
        return  # Whoever opens it says why.
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode) or _is_null_device(status)):
        raise ConfigError(f"{shown} is not a regular file", "put a file in place of the pipe, socket or device")
    if small and status.st_size > SMALL_BYTES:
        raise ConfigError(f"{shown} is over the limit of {SMALL_BYTES_TEXT}", "check that this is the right file")


def _is_null_device(status: os.stat_result) -> bool:
    """Sandboxes hide a file behind it."""
    return sys.platform != "win32" and stat.S_ISCHR(status.st_mode) and status.st_rdev == os.stat(os.devnull).st_rdev
