"""Help pages and option parsing."""

import os
import random
import re
from typing import Literal, get_args, get_origin

import pytest
import typer

from mcplock.cli import quick
from mcplock.cli.app import build_app, run_app
from mcplock.cli.quick import COMMANDS, GROUPS, module_of
from mcplock.commands.options import declared_in
from mcplock.commands.verify import command as verify

PAGES = [
    "",
    *COMMANDS,
    *(f"{group} {name}" for group in GROUPS for name in module_of(group).COMMANDS),
]


@pytest.fixture
def help_of(capsys):
    def page(command):
        assert run_app([*command.split(), "--help"]) == 0
        return re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)  # Typer adds colour on GitHub's runners.

    return page


@pytest.mark.parametrize("command", PAGES)
def test_help_has_an_example_and_no_python_type(help_of, command):
    page = help_of(command)
    assert f"Example: mcplock {command}" in page
    assert not re.findall(r"<\S+>|\b(?:bool|str|int|float|Path|None|Literal)\b|list\[", page)


def test_help_groups_every_command_with_the_main_job_first(help_of):
    _options, *panels = re.split("[╭┌]", help_of(""))[1:]
    groups = [re.findall(r"^│ (\w+)", panel, re.MULTILINE) for panel in panels]
    assert groups[0] == ["init", "verify", "diff", "pin", "trust"]
    assert sorted(name for group in groups for name in group) == sorted(COMMANDS)


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["a", "--strict", "b", "--config", "x", "--config=y", "--timeout=1.5", "--jobs", "2", "--format", "json"],
        ["--skip", "--strict", "--lock", "a", "--lock", "b", "--", "--offline", "--"],
    ],
)
def test_the_quick_parser_agrees_with_typer(monkeypatch, arguments):
    parsed = []
    monkeypatch.setattr(verify, "run", lambda options: parsed.append(options) or 0)
    assert run_app(["verify", *arguments]) == 0
    assert vars(quick.parse(verify.Options, arguments)) == vars(parsed[0])


VALUES = ["a", "", "2", "1.5", "2.", ".", "1_0", "٣", " 2", "1e3", "nan", "-1", "-", "--", "-h", "a=b", "~/*", "\udcff"]


@pytest.mark.parametrize("command", [page for page in PAGES if page and page not in GROUPS])
def test_whatever_the_quick_parser_takes_means_the_same_to_typer(monkeypatch, command):
    name, *rest = path = command.split()
    module, parsed = module_of(name), []
    options = module.COMMANDS[rest[0]][0] if rest else module.Options

    def run(given):
        parsed.append((type(given), {key: (type(value), value) for key, value in vars(given).items()}))
        return 0

    monkeypatch.setitem(module.COMMANDS, rest[0], (options, run)) if rest else monkeypatch.setattr(module, "run", run)
    by_typer = typer.main.get_command(build_app(name))

    def compare(phrases):
        arguments = [*path, *(word for phrase in phrases for word in phrase)]
        if taken := quick.quick_command(arguments):
            taken()
            by_typer.main(arguments, prog_name="mcplock", standalone_mode=False)
            assert parsed.pop() == parsed.pop(), arguments
        return bool(taken)

    def phrase(field, value):
        flag = field.flag
        return [flag] if field.type is bool else [flag, value] if flag else [value]

    def values(field):
        return get_args(field.type) if get_origin(field.type) is Literal else ["2", *VALUES]

    fields = declared_in(options).values()
    required = [phrase(field, "a") for field in fields if field.required]
    assert compare(required)
    assert compare([phrase(field, values(field)[0]) for field in fields])
    assert not any(compare(required[:at] + required[at + 1 :]) for at in range(len(required)))
    assert not compare([*required, ["--help"]])
    phrases = [phrase(field, value) for field in fields for value in values(field)]
    phrases += [["=".join(words)] for words in phrases] + [["--"], ["--unknown"], ["--user=1"]]
    for each in phrases if command == "pin" else ():  # It has an option of every type.
        compare([each])
    chance = random.Random(command)
    for _ in range(30):
        chosen = required + chance.choices(phrases, k=chance.randrange(5))
        compare(chance.sample(chosen, len(chosen)))


def test_an_unreadable_path_is_left_to_typer_except_by_verify_and_guard(monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    taken = [name for name in ("pin", "verify", "guard") if quick.quick_command([name, "a", "--config", __file__])]
    assert taken == ["verify", "guard"]
    assert quick.quick_command(["pin", "--lock", "not there yet"])
