"""The guard's command line, as `wrap` and `guarded` write it and as a config is read."""

from pathlib import Path

import pytest

from mcplock.cli import quick
from mcplock.commands import guard
from mcplock.commands.options import declared_in
from mcplock.commands.wrap import command as wrap
from mcplock.config.guard_command import OPTIONS, GuardCommand, build, has_credentials, needs_listing, parse


def flags_of(options):
    return {field.flag: field.type is not bool for field in declared_in(options).values() if field.flag}


def test_the_table_holds_the_options_that_the_guard_declares():
    assert flags_of(guard.Options) == OPTIONS


def test_wrap_hands_on_only_options_that_the_guard_has():
    own = {**flags_of(wrap.EditOptions), "--check": False, "--command": True}
    assert flags_of(wrap.Options).items() - own.items() <= OPTIONS.items()


def test_the_guard_and_the_parser_read_what_was_built():
    options = {"--lock": Path("a b"), "--user": False, "--strict": True, "--timeout": 0, "--url": None}
    words = [*build(["mcplock"], "notes", options), "npx", "--observe"]
    assert words == ["mcplock", "guard", "notes", "--lock", "a b", "--strict", "--timeout", "0", "--", *words[-2:]]
    read = quick.parse(guard.Options, words[2:])
    assert (read.lock, read.strict, read.observe, read.command) == (Path("a b"), True, False, words[-2:])
    parsed = parse(words)
    assert parsed == GuardCommand("notes", {"--lock": "a b", "--strict": "", "--timeout": "0"}, words[-2:], 9)
    assert parsed.lacking({**options, "--observe": True, "--timeout": 5}) == ["--timeout", "--observe"]


@pytest.mark.parametrize("flag", sorted(OPTIONS.keys() - {"--url"}))
def test_no_option_is_taken_for_the_server(flag):
    words = build(["/usr/bin/python3", "-m", "mcplock"], "a", {flag: "value", "--url": "https://h.test"})
    assert parse(words)[:3] == ("a", {flag: "value" * OPTIONS[flag], "--url": "https://h.test"}, [])


@pytest.mark.parametrize(
    "line",
    [
        "./mcplock guard a -- x",
        "mcplock verify a -- x",
        "mcplock guard a b -- x",
        "mcplock guard a --",
        "mcplock guard a --url u -- x",
        "python -m other guard a -- x",
        "uvx mcplock guard a -- x",
        "uvx --from mcplock==1 mcplock guard a -- x",
        "uvx --from ./here mcplock guard a -- x",
        "uvx --from git+https://h.test/m other guard a -- x",
        "uvx --from git+https://h.test/m --with other mcplock guard a -- x",
        "uvx --from git+https://h.test/m --python ./other mcplock guard a -- x",
        "uvx --from git+https://h.test/m --from git+https://h.test/n mcplock guard a -- x",
        "uvx --from git+https://${HOST}/m mcplock guard a -- x",
        "./uvx --from git+https://h.test/m mcplock guard a -- x",
        "sh other mcplock guard a -- x",
    ],
)
def test_what_is_not_a_guard(line):
    assert parse(line.split()) is None


@pytest.mark.parametrize(
    "program",
    [
        "uvx --from git+https://h.test/m@v1 mcplock",
        "uv tool run -q --python 3.12 --from=git+ssh://git@h.test/m mcplock",
        "/usr/bin/pipx run --spec https://h.test/m.whl mcplock",
    ],
)
def test_a_launcher_may_start_the_guard(program):
    parsed = parse([*build(program.split(), "a", {}), "x"])
    assert (parsed.program, parsed.server_command) == (tuple(program.split()), ["x"])


@pytest.mark.parametrize(
    ("program", "in_project", "for_user"),
    [
        ("mcplock", False, False),
        ("/tmp/mcplock", True, False),
        ("python -m mcplock", True, False),
        ("pipx run --spec /tmp/x mcplock", True, True),
    ],
)
def test_which_programs_must_be_listed(program, in_project, for_user):
    assert [needs_listing(program.split(), in_project=each) for each in (True, False)] == [in_project, for_user]


@pytest.mark.parametrize(
    ("word", "has"),
    [
        ("git+https://me:secret@h.test/m", True),
        ("--from=git+https://token@h.test/m@v1", True),
        ("git+ssh://me:secret@h.test/m", True),
        ("https://h.test/m.whl?token=abc123", True),
        ("git+ssh://git@h.test:22/m@v1", False),
        ("mcp-tools-lock @ git+https://h.test/m@0be5b98#subdirectory=a", False),
    ],
)
def test_credentials_in_a_source(word, has):
    assert has_credentials(word) == has
