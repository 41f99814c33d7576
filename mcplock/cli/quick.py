"""Finds a command, and reads its well-formed command line without Typer, which is slower to load than most commands.

Anything unusual (help, completion, any mistake) is left to Typer, so that its messages are the only ones.
"""

import functools
import importlib
import os
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType, UnionType
from typing import Any, Literal

from mcplock.commands.options import declared_in, filled

# Every command, under its heading in `mcplock --help`.
PANELS = {
    "Pin and check": ("init", "verify", "diff", "pin", "trust"),
    "Change the servers": ("add", "remove"),
    "Lock and confine the code": ("outdated", "install", "sandbox"),
    "Guard live sessions": ("wrap", "unwrap", "guard", "revoke", "doctor"),
    "Approve calls": ("station", "airlock", "signers", "receipts", "freeze"),
    "Sign in to remote servers": ("login", "logout"),
    "Look closer": ("observe", "demo", "audit"),
}
# A group's module has a table, `COMMANDS`. Any other command's has one `Options` and one `run`.
GROUPS = ("airlock", "signers", "receipts", "audit")
COMMANDS = tuple(name for names in PANELS.values() for name in names)
# Where a command is not in `NAME/command.py`.
_MODULES = {
    "demo": "demo",
    "guard": "guard",
    "unwrap": "wrap.unwrap",
    "logout": "login.logout",
    **{name: f"everyday.{name}" for name in ("init", "add", "remove")},
    **{name: f"releases.{name}" for name in ("outdated", "install")},
    **{name: f"airlock.{name}" for name in ("station", "signers", "receipts", "freeze")},
}
# Typer refuses a path that exists and cannot be read. These two decide for themselves what such a file means.
_TAKE_ANY_PATH = ("verify", "guard")


def module_of(command: str) -> ModuleType:
    """Loads the module that declares and runs a command."""
    return importlib.import_module(f"mcplock.commands.{_MODULES.get(command, f'{command}.command')}")


def quick_command(arguments: Sequence[str]) -> Callable[[], int] | None:
    """The command, ready to run, or None if the command line is for Typer."""
    if not arguments or arguments[0] not in COMMANDS:
        return None
    name, *words = arguments
    module = module_of(name)
    try:
        options, run = module.COMMANDS[words.pop(0)] if name in GROUPS else (module.Options, module.run)
        parsed = parse(options, words)
    except (LookupError, ValueError, StopIteration):
        return None
    return functools.partial(run, parsed) if name in _TAKE_ANY_PATH or _can_read_paths(parsed) else None


def parse(options: type, arguments: Sequence[str]) -> Any:
    """Fills in a command's `Options`. Raises `LookupError`, `ValueError` or `StopIteration` at anything unusual."""
    declared = declared_in(options)
    by_flag = {each.flag: name for name, each in declared.items()}
    slots = [name for name, each in declared.items() if each.flag is None]
    values: dict[str, Any] = {}
    words, only_positionals = iter(arguments), False
    for word in words:
        flag, equals, value = word.partition("=")
        if only_positionals or not word.startswith("-"):
            _store(values, slots[0], declared[slots[0]].type, word)
            if not isinstance(values[slots[0]], list):
                del slots[0]
        elif word == "--":
            only_positionals = True
        elif declared[by_flag[flag]].type is bool:
            values[by_flag[word]] = True
        else:
            _store(values, by_flag[flag], declared[by_flag[flag]].type, value if equals else next(words))
    if any(each.required and name not in values for name, each in declared.items()):
        raise LookupError
    return filled(options, values)


def _store(values: dict[str, Any], name: str, kind: Any, word: str) -> None:
    if typing.get_origin(kind) is Literal:
        values[name] = {choice: choice for choice in typing.get_args(kind)}[word]
        return
    if isinstance(kind, UnionType):
        kind = typing.get_args(kind)[0]  # Without its `| None`.
    if typing.get_origin(kind) is list:
        values.setdefault(name, []).append(typing.get_args(kind)[0](word))
    elif kind in (int, float) and word.strip("0123456789."):
        raise ValueError  # Python and Typer differ on what else is a number.
    else:
        values[name] = kind(word)


def _can_read_paths(parsed: object) -> bool:
    values = (item for value in vars(parsed).values() for item in (value if isinstance(value, list) else [value]))
    return all(os.access(path, os.R_OK) for path in values if isinstance(path, Path) and os.path.exists(path))
