"""What the one reader of command lines takes off, and what it finds."""

import shlex

import pytest

from mcplock.core.command_line import last_command, programs_in, unwrap


@pytest.mark.parametrize(
    ("line", "is_plain"),
    [
        ("cmd /c npx srv", True),
        ("env A=b npx srv", True),
        ("CMD.exe /d /s /C 'npx srv'", False),
        ("cmd /c echo x && npx srv", False),
        ("bash -lc 'A=b exec npx srv'", False),
        ("sh -c 'echo x\nnpx srv'", False),
    ],
)
def test_each_user_of_the_reader_finds_the_same_program(line, is_plain):
    argv = shlex.split(line)
    assert last_command(argv) == (["npx", "srv"], [])
    assert "npx" in programs_in(argv)
    assert unwrap(argv).is_plain == is_plain


def test_the_folders_that_a_script_enters_are_given_in_order():
    assert last_command(["env", "A=b", "sh", "-c", "cd a && cd ../b; ./run"]) == (["./run"], ["a", "../b"])
