"""Runs a well-formed command line without Typer, which takes longer to load than most commands take to run.

Anything unusual (help, completion, any mistake) is left to Typer, so that its messages are the only ones.
"""

import dataclasses
import functools
import os
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from mcplock.cli.table import COMMANDS, GROUPS, module_of

# Typer refuses a path that exists and cannot be read. These two decide for themselves what such a file means.
_TAKE_ANY_PATH = ("verify", "guard")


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
    fields = dataclasses.fields(options)
    by_flag = {field.metadata["cli"].flag: field for field in fields}
    slots = [field for field in fields if field.metadata["cli"].flag is None]
    values: dict[str, Any] = {}
    words, only_positionals = iter(arguments), False
    for word in words:
        flag, equals, value = word.partition("=")
        if only_positionals or not word.startswith("-"):
            _store(values, slots[0], word)
            if not isinstance(values[slots[0].name], list):
                del slots[0]
        elif word == "--":
            only_positionals = True
        elif by_flag[flag].type is bool:
            values[by_flag[word].name] = True
        else:
            _store(values, by_flag[flag], value if equals else next(words))
    if any(field.metadata["cli"].required and field.name not in values for field in fields):
        raise LookupError
    return options(**values)


def _store(values: dict[str, Any], field: Any, word: str) -> None:
    kind = field.type
    if typing.get_origin(kind) is Literal:
        values[field.name] = {choice: choice for choice in typing.get_args(kind)}[word]
        return
    kind = next(iter(typing.get_args(kind)), kind)  # Without its `| None`.
    if typing.get_origin(kind) is list:
        values.setdefault(field.name, []).append(typing.get_args(kind)[0](word))
    elif kind in (int, float) and word.strip("0123456789."):
        raise ValueError  # Python and Typer differ on what else is a number.
    else:
        values[field.name] = kind(word)


def _can_read_paths(parsed: object) -> bool:
    values = (item for value in vars(parsed).values() for item in (value if isinstance(value, list) else [value]))
    return all(os.access(path, os.R_OK) for path in values if isinstance(path, Path) and os.path.exists(path))
