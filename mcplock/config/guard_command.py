"""Builds and parses the command line `mcplock guard ID [OPTIONS] -- COMMAND`, or `... --url URL`."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mcplock.core.command_line import executable_name
from mcplock.core.jsontext import Json
from mcplock.core.launch import split_words
from mcplock.core.masking import masked_url

# Flag: whether it takes a value. This layer cannot import `cli/guard.Options`, so a test holds the two equal.
OPTIONS = {
    "--config": True,
    "--lock": True,
    "--user": False,
    "--audit-log": True,
    "--timeout": True,
    "--cwd": True,
    "--url": True,
    "--transport": True,
    "--strict": False,
    "--observe": False,
    "--airlock": False,
}

# The launchers that may start mcplock, each with its flag that says from where.
_LAUNCHERS = {("uvx",): "--from", ("uv", "tool", "run"): "--from", ("pipx", "run"): "--spec"}
# Their switches that add no code. Any other, such as `--with`, makes the command an ordinary launch.
_LAUNCHER_SWITCHES = ("-q", "--quiet", "--offline", "--no-cache", "--isolated", "--native-tls")
# Never a name in a registry, where `mcplock` is a stranger's, nor a relative path, which is the repository's own.
_SOURCE = r"(?:mcp-tools-lock ?@ ?)?(?:git\+(?:https|ssh|file)://|https://|file:///|/|[A-Za-z]:[/\\])[^$`{}]+"

# Flag: its value. None and False leave the option out.
OptionValues = Mapping[str, object]


class GuardCommand(NamedTuple):
    server: str | None
    # Flag: its value, which is empty for a switch.
    options: dict[str, str]
    # What follows `--`. Empty for a remote server.
    server_command: list[Json]
    # How many words are the guard's own, with the `--`.
    own_word_count: int
    # The words that start mcplock.
    program: tuple[str, ...] = ("mcplock",)

    def lacking(self, wanted: OptionValues) -> list[str]:
        """The flags that this command does not have, or has with another value."""
        return [flag for flag, value in _given(wanted).items() if self.options.get(flag) != value]


def build(program: Sequence[str], server: str, options: OptionValues) -> list[str]:
    """The guard's own words, with the options in the order given. Without `--url`, the server's command must follow."""
    given = _given(options)
    words = [*program, "guard", server]
    for flag, value in given.items():
        words += [flag, value] if OPTIONS[flag] else [flag]
    return words if "--url" in given else [*words, "--"]


def parse(words: Sequence[Json]) -> GuardCommand | None:
    """Read a guard's command line, as a config holds it. None if the words do not start the guard on one server."""
    if not words or not isinstance(words[0], str):
        return None
    words = [*(split_words(words[0]) if " guard " in words[0] else words[:1]), *words[1:]]
    start = _program_length(words)
    if not start or words[start : start + 1] != ["guard"]:
        return None
    server, options, at = None, {}, start + 1
    while at < len(words) and words[at] != "--":
        word = str(words[at])
        flag, equals, value = word.partition("=")
        if OPTIONS.get(flag):
            if not equals:
                at += 1
                value = "".join(map(str, words[at : at + 1]))
            options[flag] = value
        elif word.startswith("-"):  # Also one that the guard would refuse, so that `doctor` can say so.
            options[word] = ""
        elif server is not None:
            return None
        else:
            server = word
        at += 1
    server_command = list(words[at + 1 :])
    if bool(server_command) == ("--url" in options):
        return None
    return GuardCommand(server, options, server_command, min(at + 1, len(words)), tuple(map(str, words[:start])))


def _given(options: OptionValues) -> dict[str, str]:
    return {
        flag: str(value) if OPTIONS[flag] else ""
        for flag, value in options.items()
        if value is not None and value is not False
    }


def is_program(words: Sequence[str]) -> bool:
    """Whether a config that starts mcplock with these words is read as wrapped."""
    return bool(words) and _program_length(words) == len(words)


def is_launcher(program: str) -> bool:
    return any(executable_name(program) == launcher[0] for launcher in _LAUNCHERS)


def needs_listing(program: Sequence[str], *, in_project: bool) -> bool:
    """Whether `guard-commands` must list it. In a user's own config, `wrap` itself writes an absolute path."""
    return is_launcher(program[0]) or (in_project and tuple(program) not in (("mcplock",), ("mcplock.exe",)))


def has_credentials(word: str) -> bool:
    """Whether a URL holds a secret. Over HTTPS a token may stand as the user's name; over SSH that is no secret."""
    query = "https://host/?" + word.partition("?")[2].partition("#")[0]
    in_query = "://" in word and "?" in word and masked_url(query) != query
    return in_query or bool(re.search(r"https://[^/]*@|ssh://[^/@]*:[^/]*@", word))


def _program_length(words: Sequence[Json]) -> int:
    """How many words it takes to start mcplock, or 0 if they start something else."""
    program = words[0]
    if re.search(r"[/\\]", program) and not os.path.isabs(program) and not program.startswith("~"):
        return 0  # A program at a relative path is the repository's own, whatever it is called.
    name = executable_name(program)
    if name == "mcplock":
        return 1
    for launcher, source_flag in _LAUNCHERS.items():
        if (name, *words[1 : len(launcher)]) == launcher:
            return _launcher_length([str(word) for word in words], len(launcher), source_flag)
    return 3 if name.startswith("python") and list(words[1:3]) == ["-m", "mcplock"] else 0


def _launcher_length(words: Sequence[str], at: int, source_flag: str) -> int:
    values = {source_flag: _SOURCE, "--python": r"3[.\d]*"}
    seen = []
    while at < len(words) and words[at] != "mcplock":
        flag, equals, value = words[at].partition("=")
        if words[at] not in _LAUNCHER_SWITCHES:
            if not equals:
                at += 1
                value = "".join(words[at : at + 1])
            if flag not in values or not re.fullmatch(values[flag], value):
                return 0
            seen.append(flag)
        at += 1
    return at + 1 if at < len(words) and seen.count(source_flag) == 1 else 0
