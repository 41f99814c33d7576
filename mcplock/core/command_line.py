"""Reads a command line: what its program is called, and what a shell, `env` or an interpreter starts in turn.

The keys of stored revocations are made from `program_of` and `last_command`, so their answers must not change.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from mcplock.core.launch import split_words

SHELLS = ("sh", "bash", "zsh", "dash")
# Python's switches that load no code. Several may share one dash.
PYTHON_SWITCH = "[bBEIOPqsSu]"

_PYTHON = r"pythonw?[\d.]*t?|py"
_PYTHON_FLAG = rf"-[XW] ?\S+|-{PYTHON_SWITCH}+"
_RUNS_MODULE = rf"(?<![\w.-])(?i:(?:{_PYTHON})(?:\.exe)?)(?: (?:{_PYTHON_FLAG}))* -{PYTHON_SWITCH}*m ?([\w.]+)"
# An interpreter's name, and those of its flags that load no other code. A space parts a flag from its value.
_HARMLESS_FLAGS = {
    r"node(js)?": (
        r"--(no-warnings|no-deprecation|trace-(warnings|deprecation|uncaught)|enable-source-maps"
        r"|use-(system|openssl|bundled)-ca|(no-)?experimental-(strip-types|transform-types|sqlite|fetch|vm-modules))"
        r"|--(max[-_]old[-_]space[-_]size|stack[-_]size)=\d+"
        r"|--(disable-warning|dns-result-order|unhandled-rejections)[= ]\w[\w-]*"
    ),
    # Not `py`, which lets the script's first line choose the program.
    r"pythonw?(\d[\d.]*t?)?": (
        rf"-{PYTHON_SWITCH}+|-X ?(utf8(=[01])?|dev|faulthandler)|-W ?(ignore|default|error|once)"
    ),
}
# After one of these words, flags and variables aside, comes a program. `c` is that of `cmd /c`.
_STARTS_NEXT = r"env|(?:ba|z|da)?sh|c|call|exec|run|node|bun|pnpm|yarn|python[\d.]*|&&|\|\|?|;"
_SHELL_TOKEN = r"""([;&|()<>\n])|(?:"[^"]*"|'[^']*'|\$\([^()]*\)|\$\{\{[^{}]*\}\}|[^\s;&|()<>])+"""
_MOST_WRAPPERS = 16


class Wrapped(NamedTuple):
    """What `cmd /c`, `env` or `sh -c` is given to run."""

    words: Sequence[str]
    # Whether `&&` and `;` among the words part commands.
    is_script: bool
    # Whether the wrapper does no more than set `variables` and start exactly these words.
    is_plain: bool
    variables: Mapping[str, str] = {}


def executable_name(path: str) -> str:
    """Return a program's name without its folder and `.exe`. A script that is called after it keeps its ending."""
    return re.sub(r"(?s)^.*[/\\]|\.exe$", "", path)


def program_name(path: str) -> str:
    """Return a program's name, also from the path of a script that stands for it: `npx.cmd`, `npx-cli.js`."""
    return re.sub(r"(?s)^.*[/\\]|(-cli)?\.(cmd|exe|c?js)$", "", path)


def program_of(word: str) -> str:
    """Say which program a word starts, in one spelling: lower case, and `python` or `node` for all their names."""
    name = program_name(word.lower())
    if re.fullmatch(_PYTHON, name):
        return "python"
    return "node" if name == "nodejs" else name


def unwrap(argv: Sequence[str]) -> Wrapped | None:
    """Take one `cmd /c`, `env A=b` or `sh -c` off a command line. Return None if it begins with none."""
    if len(argv) < 2:
        return None
    program, rest = program_of(argv[0]), list(argv[1:])
    if program == "env" and not rest[0].startswith("-"):
        return _unwrap_env(rest)
    if program == "cmd":
        return _unwrap_cmd(rest)
    if program in SHELLS and len(rest) == 2 and re.fullmatch(r"-[a-z]*c", rest[0]):
        script = re.sub(r";(?=\s)|\n", " ; ", rest[1].strip())
        return Wrapped(split_words(script), is_script=True, is_plain=False)
    return None


def _unwrap_env(args: list[str]) -> Wrapped:
    assignments = [word.split("=", 1) for word in takewhile(_is_assignment, args)]
    words = args[len(assignments) :]
    has_program = bool(words) and not words[0].startswith("-")
    return Wrapped(words, is_script=False, is_plain=has_program, variables=dict(assignments))


def _unwrap_cmd(args: list[str]) -> Wrapped | None:
    switches = [word.lower() for word in args[:4]]
    if "/c" not in switches:
        return None
    given = args[switches.index("/c") + 1 :]
    words = split_words(given[0]) if len(given) == 1 else given
    is_plain = bool(words) and words == args[1:] and not re.search(r'[&|<>^%!"]', "".join(words))
    return Wrapped(words, is_script=True, is_plain=is_plain)


def _is_assignment(word: str) -> bool:
    return re.match(r"[A-Za-z_]\w*=", word) is not None


def last_command(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Take off every wrapper. Return the command that is run last, and the folder of each `cd` before it."""
    words, folders = list(argv), []
    for _ in range(_MOST_WRAPPERS):
        while words and (words[0] in ("exec", "call") or _is_assignment(words[0])):
            del words[0]
        if (wrapped := unwrap(words)) is None:
            break
        words = []
        for word in wrapped.words:
            if wrapped.is_script and word in ("&&", ";"):
                if words[:1] == ["cd"]:
                    folders.append(words[-1])
                words = []
            else:
                words.append(word)
    return words, folders


def script_words(script: str) -> Iterator[str | None]:
    """Split a shell script into words, with None for each operator that ends a command."""
    for token in re.finditer(_SHELL_TOKEN, script.replace("\\\n", "")):
        yield None if token[1] else " ".join(split_words(token[0]))


def programs_in(argv: Sequence[str]) -> list[str]:
    """List the words that may be started as programs: first, or by a shell, an interpreter or a project's runner."""
    parts = (split_words(word.replace(";", " ; ")) if " " in word else [word] for word in argv)
    words = [word for each in parts for word in each if not re.match(r"-|\w+=", word)]
    started = [word for before, word in pairwise(words) if starts_another(program_of(before))]
    last, _ = last_command(argv)
    return [*argv[:1], *started, *last[:1]]


def starts_another(name: str) -> bool:
    return re.fullmatch(_STARTS_NEXT, name) is not None


def python_modules(argv: Sequence[str]) -> list[str]:
    """List the module of each `python -m` in a command line, its scripts included."""
    return re.findall(_RUNS_MODULE, " ".join(argv))


def harmless_flags(interpreter: str) -> str | None:
    """Return a pattern for the flags of Node.js or Python that load no code, or None for another program's name."""
    return next((flags for names, flags in _HARMLESS_FLAGS.items() if re.fullmatch(names, interpreter)), None)
