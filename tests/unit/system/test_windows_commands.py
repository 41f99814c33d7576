"""Which file a command means on Windows, and the line that cmd.exe gets for a batch file."""

import pytest

from mcplock.core.errors import ServerError
from mcplock.system import windows_commands

SHIM = b'@node "%~dp0\\cli.js" %*\r\n'
FILES = {r"C:\node\npx", r"C:\node\npx.cmd", r"C:\a b\uvx.exe", r"C:\work\run.bat", r"C:\work\uvx.cmd"}
ENV = {"PATH": r'C:\node;;"C:\a b"', "PATHEXT": ".EXE;.JS;.BAT;.CMD"}


@pytest.mark.parametrize(
    ("argument", "written"),
    [
        ("@scope/name@1.0", "@scope/name@1.0"),
        ("", '""'),
        ("a&b|c", '"a&b|c"'),
        ("a\\", r'"a\\"'),
        (r"a\"b", r'"a\\""b"'),
        ("%OS%", '"%%cd:~,%OS%%cd:~,%"'),
    ],
)
def test_quoting(argument, written):
    line = windows_commands.command_line("cmd.exe", r"C:\a b\x.cmd", SHIM, [argument])
    assert line == rf'"cmd.exe" /d /e:on /v:off /s /c ""C:\a b\x.cmd" {written}"'


@pytest.mark.parametrize(
    ("script", "source", "argument", "cause"),
    [
        *(("x.cmd", SHIM, f"a{control}b", "line break") for control in "\n\r\0\x1a"),
        ("x.cmd", SHIM, "a" * 8191, "limit"),
        ("%OS%.cmd", SHIM, "a", "path"),
        ("x.cmd", b"@echo off\r\nCALL other %*", "a^b", "`call`"),
        ("x.cmd", b"call other %1", "5%", "`call`"),
        ("x.cmd", b"setlocal EnableDelayedExpansion\r\n" + SHIM, "a!", "delayed"),
    ],
    ids=range(9),
)
def test_what_cannot_stay_text_is_refused(script, source, argument, cause):
    with pytest.raises(ServerError, match=cause):
        windows_commands.command_line("cmd.exe", script, source, [argument])


@pytest.mark.parametrize(
    ("command", "more", "found"),
    [
        ("npx", {}, r"C:\node\npx.cmd"),
        ("npx.cmd. ", {}, r"C:\node\npx.cmd"),
        ("run", {}, r"C:\work\run.bat"),
        ("./uvx", {}, r"C:\work\uvx.cmd"),
        ("../node/npx", {}, r"C:\node\npx.cmd"),
        ("uvx", {windows_commands.PATH_ONLY: "1"}, r"C:\a b\uvx.exe"),
    ],
)
def test_finding_a_program(command, more, found):
    assert windows_commands.find(command, r"C:\work", ENV | more, FILES.__contains__) == found


@pytest.mark.parametrize(("command", "error"), [("uvx", ServerError), ("./npx", FileNotFoundError)])
def test_a_command_with_two_meanings_or_none(command, error):
    with pytest.raises(error):
        windows_commands.find(command, r"C:\work", ENV, FILES.__contains__)
