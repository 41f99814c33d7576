"""How a command is started on Windows: which file it means, and the line for a batch file. Tested on any system.

cmd.exe reads the line before the script does, and again where the script has `%*`. Quotes, unlike carets, outlast
any number of readings. So an argument is quoted, and a quote inside it is doubled, which never ends the quoting.
"""

import errno
import ntpath
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from mcplock.core.errors import ServerError

BATCH_SUFFIXES = (".bat", ".cmd")
# With this variable set, cmd.exe and Node.js do not look in the working folder for a bare name.
PATH_ONLY = "NODEFAULTCURRENTDIRECTORYINEXEPATH"

_STARTABLE = (".com", ".exe", *BATCH_SUFFIXES)
_LONGEST_LINE = 8191
_PLAIN = re.compile(r"[A-Za-z0-9#$*+\-./:?@\\_]*[A-Za-z0-9#$*+\-./:?@_]")
# Quotes do not stop `%NAME%`. An empty slice of `%cd%` after each `%` leaves no name between two of them.
_PERCENT = "%%cd:~,%"
_HINT = "name the program that the script starts, such as `node`, or pass the value in `env`"
# What a script does, the characters that are then no longer text, and why.
_REREADINGS = (
    (rb"(?im)^(?![ \t@]*(?:rem\b|::)).*\bcall\b.*%(?:\*|~?[1-9])", "%^", "hands its arguments to `call`"),
    (rb"(?i)enabledelayedexpansion", "!", "turns on delayed expansion"),
)


def find(command: str, folder: str, env: Mapping[str, str], exists: Callable[[str], bool] = os.path.isfile) -> str:
    """Find the file that a command starts in the working folder `folder`. The names in `env` are in capitals.

    CreateProcess would use our folder and PATH, and not find `npx.cmd`.
    """
    listed = [suffix for suffix in env.get("PATHEXT", "").lower().split(";") if suffix in _STARTABLE]
    # Windows drops a name's trailing dots and spaces, so `x.cmd.` is a batch file too.
    name = command.rstrip(". ")
    names = [name] if name.lower().endswith(_STARTABLE) else [name + suffix for suffix in listed or _STARTABLE]

    def first(places: Iterable[str]) -> str | None:
        paths = (ntpath.normpath(ntpath.join(folder, place, each)) for place in places for each in names)
        return next(filter(exists, paths), None)

    if ntpath.dirname(command):
        found = first([""])
    else:
        on_path = first(place.strip('"') for place in env.get("PATH", "").split(";") if place)
        beside = None if PATH_ONLY in env else first([""])
        if on_path and beside and ntpath.normcase(on_path) != ntpath.normcase(beside):
            raise ServerError(
                f"was not started: `{ntpath.basename(beside)}` is in its working folder and the same command is on"
                " PATH, and clients differ on which they start",
                "remove that file, or give the command as a path",
            )
        found = on_path or beside
    if found is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    return found


def command_line(shell: str, script: str, source: bytes, arguments: Sequence[str], *, wine: bool = False) -> str:
    """Build the line for a script that holds `source`. Raises `ServerError` for what cmd.exe would alter."""
    if "%" in script:
        raise ServerError("could not start: cmd.exe would expand the `%` in its script's path", "move the script")
    for number, argument in enumerate(arguments, start=1):
        if cause := _obstacle(argument, source, wine):
            raise ServerError(f"could not start: argument {number} {cause}", _HINT)
    words = " ".join([f'"{script}"', *map(_quoted, arguments)])
    line = f'"{shell}" /d /e:on /v:off /s /c "{words}"'
    if len(line.encode("utf-16-le", "surrogatepass")) // 2 > _LONGEST_LINE:
        raise ServerError(f"could not start: its command is over cmd.exe's limit of {_LONGEST_LINE} characters", _HINT)
    return line


def _obstacle(argument: str, source: bytes, wine: bool) -> str | None:
    if re.search(r"[\x00-\x08\x0a-\x1f]", argument):
        return "holds a line break or a control character, which a batch file cannot be given"
    if wine and "%" in argument:
        return "holds `%`, which Wine's cmd.exe expands however it is written"
    for pattern, characters, habit in _REREADINGS:
        found = [each for each in characters if each in argument]
        if found and re.search(pattern, source):
            return f"holds `{found[0]}`, which would not stay text: the batch file {habit}"
    return None


def _quoted(argument: str) -> str:
    if _PLAIN.fullmatch(argument):
        return argument
    # The program at the end halves the backslashes before a quote, the closing one included.
    doubled = re.sub(r'\\+(?="|\Z)', lambda run: run[0] * 2, argument)
    return '"' + doubled.replace('"', '""').replace("%", _PERCENT) + '"'
