"""Runs a well-formed `verify` or `guard` without Typer, which takes longer to load than they take to run.

Anything unusual (help, completion, any mistake) is left to Typer, so that its messages are the only ones.
"""

import dataclasses
import functools
import importlib
import typing
from collections.abc import Callable, Sequence
from typing import Any, Literal

_QUICK_COMMANDS = ("verify", "guard")


def quick_command(arguments: Sequence[str]) -> Callable[[], int] | None:
    if not arguments or arguments[0] not in _QUICK_COMMANDS:
        return None
    module = importlib.import_module(f"mcplock.cli.{arguments[0]}")
    try:
        return functools.partial(module.run, parse(module.Options, arguments[1:]))
    except (LookupError, ValueError, StopIteration):
        return None


def parse(options: type, arguments: Sequence[str]) -> Any:
    fields = dataclasses.fields(options)
    by_flag = {field.metadata["cli"].flag: field for field in fields}
    slots = [field for field in fields if field.metadata["cli"].flag is None]
    values: dict[str, Any] = {}

    def store(field: dataclasses.Field[Any], word: str) -> bool:
        """Returns whether the field takes more."""
        kind: Any = field.type
        if typing.get_origin(kind) is Literal:
            values[field.name] = {choice: choice for choice in typing.get_args(kind)}[word]
            return False
        kind = next(iter(typing.get_args(kind)), kind)  # Without its `| None`.
        if typing.get_origin(kind) is list:
            values.setdefault(field.name, []).append(typing.get_args(kind)[0](word))
            return True
        values[field.name] = kind(word)
        return False

    words, only_positionals = iter(arguments), False
    for word in words:
        flag, equals, value = word.partition("=")
        if only_positionals or not word.startswith("-"):
            slots = slots if store(slots[0], word) else slots[1:]
        elif word == "--":
            only_positionals = True
        elif by_flag[flag].type is bool:
            values[by_flag[word].name] = True
        else:
            store(by_flag[flag], value if equals else next(words))
    if any(field.metadata["cli"].required for field in slots):
        raise LookupError
    return options(**values)
