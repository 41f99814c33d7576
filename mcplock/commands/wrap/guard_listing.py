"""Adds a command to `guard-commands` in a settings file, and keeps the rest of its text."""

from pathlib import Path

from mcplock.config.files import read_file
from mcplock.config.settings import PYPROJECT_NAME
from mcplock.core.errors import ConfigError, cause_of
from mcplock.system.files import exclusive, is_present, replace_file

_KEY = "guard-commands"


def list_guard_command(path: Path, shown: str, command: str) -> None:
    """Add the command to a settings file, which is made if there is none."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with exclusive(path):
            old = read_file(path, shown) if is_present(path) else None
            text = with_guard_command(old.text if old else "", command, embedded=path.name == PYPROJECT_NAME)
            replace_file(path, old.encoded(text) if old else text.encode())
    except OSError as fault:
        raise ConfigError(f"cannot write {shown}: {cause_of(fault)}", f"add the command to `{_KEY}` there") from None


def with_guard_command(text: str, command: str, *, embedded: bool) -> str:
    """The settings' text with the command added. `embedded` says that they stand under `[tool.mcplock]`."""
    import tomlkit

    document = tomlkit.parse(text.replace("\r\n", "\n"))
    table = document.setdefault("tool", {}).setdefault("mcplock", {}) if embedded else document
    if _KEY in table:
        table[_KEY].append(command)
    else:
        table[_KEY] = [command]
    return tomlkit.dumps(document).replace("\n", "\r\n" if "\r\n" in text else "\n")
