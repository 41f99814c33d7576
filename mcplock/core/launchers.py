"""The programs that fetch a package and start it, such as npx, and a parser of their command lines.

A row of `LAUNCHERS` is all that a launcher needs to be recognised, denied, revoked, and locked or called not lockable.
Nothing is guessed: after a flag that the table lacks, there is no telling which word is the package.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from mcplock.core import launcher_flags as known
from mcplock.core.command_line import program_of, script_words
from mcplock.core.launch import split_words
from mcplock.core.launcher_flags import Flags
from mcplock.core.packages import Ecosystem, Package, package_of

LockedAs = Literal["npm", "pnpm", "yarn", "bun", "uv", "pipx"]


class Syntax(NamedTuple):
    ecosystem: Ecosystem
    flags: Flags
    # The flags before the subcommand, where they differ.
    global_flags: Flags | None = None
    # These name the package, and the first argument is then its executable.
    package_flags: tuple[str, ...] = ()
    # These name further packages to install.
    extra_flags: tuple[str, ...] = ()
    version_flag: str | None = None
    # Whether `-it` is `-i -t`, and `-eA` is `-e A`.
    joins_short_flags: bool = False
    # Whether every switch has a `--no-` form.
    negates_switches: bool = False
    # Whether a `true` or `false` after a switch is its value.
    switches_take_values: bool = False
    # Whether the word after a `--no-` switch is skipped as its value, so that flags may follow that word.
    skips_after_negation: bool = False
    # What becomes of a flag after the package, up to a `--`: the server gets `none`, `all`, or the `unknown` ones.
    passes_flags: Literal["none", "all", "unknown"] = "all"


class Launcher(NamedTuple):
    program: str
    # Programs of one family start each other. None: the program also runs servers itself, as `bun` does.
    family: Literal["node", "uv", "pipx", "bun", "dotnet", "container", "ssh"] | None
    subcommands: tuple[str, ...] = ("",)
    # None: its command line names no package.
    syntax: Syntax | None = None
    # The package manager whose settings and choices it shares. Without one, its packages are not lockable.
    # An image needs none: its manager knows the engines.
    locked_as: LockedAs | None = None


_P = ("-p", "--package")
_NPX = Syntax("npm", known.NPX, package_flags=_P, negates_switches=True, skips_after_negation=True)
_PNPM = Syntax("npm", known.PNPM, package_flags=("--package",), negates_switches=True, switches_take_values=True)
_NPM = _PNPM._replace(flags=known.NPM, passes_flags="none")
_BUN = Syntax("npm", known.BUN, package_flags=_P)
_UV = Syntax("pypi", known.UV, package_flags=("--from",), extra_flags=("-w", "--with"), joins_short_flags=True)
_PIPX = Syntax("pypi", known.PIPX, package_flags=("--spec",), extra_flags=("--with",), joins_short_flags=True)
_DNX = Syntax("nuget", known.DNX, version_flag="--version", switches_take_values=True, passes_flags="unknown")
_NERDCTL = Syntax("oci", known.NERDCTL_RUN, known.NERDCTL, joins_short_flags=True)
_RUN = ("run", "container run")

LAUNCHERS = {
    launcher.program: launcher
    for launcher in (
        Launcher("npx", "node", syntax=_NPX, locked_as="npm"),
        Launcher("npm", "node", ("exec", "exe", "x"), _NPM, locked_as="npm"),
        Launcher("pnpx", "node", syntax=_PNPM, locked_as="pnpm"),
        Launcher("pnpm", "node", ("dlx",), _PNPM, locked_as="pnpm"),
        Launcher("pnx", "node", syntax=_PNPM, locked_as="pnpm"),
        Launcher("pn", "node", ("dlx",), _PNPM, locked_as="pnpm"),
        Launcher("yarn", "node", ("dlx",), Syntax("npm", known.YARN, package_flags=_P), locked_as="yarn"),
        Launcher("corepack", "node"),
        Launcher("bunx", "bun", syntax=_BUN, locked_as="bun"),
        Launcher("bun", None, ("x",), _BUN, locked_as="bun"),
        Launcher("uvx", "uv", syntax=_UV, locked_as="uv"),
        Launcher("uv", "uv", ("tool run",), _UV, locked_as="uv"),
        Launcher("pipx", "pipx", ("run",), _PIPX, locked_as="pipx"),
        Launcher("dnx", "dotnet", syntax=_DNX),
        Launcher("dotnet", None, ("dnx", "tool exec", "tool execute"), _DNX),
        Launcher("docker", "container", _RUN, Syntax("oci", known.DOCKER_RUN, known.DOCKER, joins_short_flags=True)),
        Launcher("podman", "container", _RUN, Syntax("oci", known.PODMAN_RUN, known.PODMAN, joins_short_flags=True)),
        Launcher("nerdctl", "container", _RUN, _NERDCTL),
        Launcher("finch", "container", _RUN, _NERDCTL),
        Launcher("kubectl", "container"),
        Launcher("wsl", "container"),
        Launcher("ssh", "ssh"),
    )
}

# These bound the work on a hostile command line.
_MOST_LAUNCHERS = 64
_DEEPEST_SCRIPT = 4

# The first comma in `a,b[c,d]>=1,<2`.
_PACKAGE_COMMA = r",(?= *[A-Za-z])(?![\w, .-]{0,99}\])"


class Option(NamedTuple):
    flag: str
    value: str | None
    # The index in argv of the word that holds the value, or else the flag.
    position: int


class PackageLaunch(NamedTuple):
    launcher: Launcher
    # The index in argv of the launcher. Before it stands a prefix such as `cmd /c` or `env A=b`.
    start: int
    # Whether it stands inside one word, as with `sh -c '...'`, where a shell may do more than start it.
    in_script: bool
    package: Package
    extra_packages: tuple[Package, ...]
    # None: the package's own.
    executable: str | None
    # The index in argv of the executable, or else of the package.
    first_argument: int
    # The server's own arguments.
    args: tuple[str, ...]
    options: tuple[Option, ...]

    @property
    def syntax(self) -> Syntax:
        assert self.launcher.syntax
        return self.launcher.syntax

    @property
    def packages(self) -> tuple[Package, ...]:
        return (self.package, *self.extra_packages)


class NotUnderstood(NamedTuple):
    launcher: Launcher
    # Without its value. None if no one flag is at fault.
    flag: str | None


def programs_locked_as(manager: LockedAs) -> tuple[str, ...]:
    return tuple(program for program, launcher in LAUNCHERS.items() if launcher.locked_as == manager)


def parse(argv: Sequence[str]) -> PackageLaunch | NotUnderstood | None:
    """Parse the first launcher in a command line. Return None if no launcher is given a package."""
    return next(parse_all(argv), None)


def parse_all(argv: Sequence[str]) -> Iterator[PackageLaunch | NotUnderstood]:
    """Parse every launcher, also those later in a script, and in a server's arguments, as with a proxy."""
    # The next word is the last, so that a script is cheaply replaced by its words.
    unread = [_Word(text, index) for index, text in enumerate(argv)][::-1]
    tried = 0
    while unread:
        word = unread.pop()
        launcher = LAUNCHERS.get(program_of(word.text))
        if _is_script(word, launcher):
            unread += _words_in(word)[::-1]
        elif launcher and launcher.syntax:
            tried += 1
            if tried > _MOST_LAUNCHERS:
                yield NotUnderstood(launcher, None)
                return
            try:
                if launch := _Parser(launcher, launcher.syntax, unread).launch(word):
                    yield launch
            except _FlagError as error:
                yield NotUnderstood(launcher, error.flag)


def added_packages(argv: Sequence[str]) -> Iterator[Package]:
    """Yield the packages that `uv run --with NAME`, `deno run npm:NAME` and `deno x NAME` fetch. None is lockable."""
    words = [part for word in argv for part in (word, *(split_words(word) if " " in word else ()))]
    programs = set(map(program_of, words))
    if "deno" in programs:
        yield from _added_by_deno(words)
    if "uv" in programs:
        # Among `words`, the parts of a value with a space in it would pass for the start of the server's command.
        yield from dict.fromkeys([*_added_by_uv(argv), *_added_by_uv(words)])


def _added_by_deno(words: Sequence[str]) -> Iterator[Package]:
    for word in words:
        if npm := re.fullmatch(r"npm:/?((?:@[^/]+/)?[^/]+).*", word):
            yield package_of("npm", npm[1], 0)
    if "x" in words:
        named = [word for word in words[words.index("x") + 1 :] if not word.startswith("-")]
        if named and ":" not in named[0]:
            yield package_of("npm", named[0], 0)


def _added_by_uv(words: Sequence[str]) -> Iterator[Package]:
    if "run" not in words:
        return
    valued = {*known.UV.valued.split(), *known.UV_RUN}
    after_run = (part for word in words[words.index("run") :] for part in re.split("(?<=^--with)=", word))
    for before, word in pairwise(after_run):
        if before in _UV.extra_flags:
            yield from (package_of("pypi", each.strip(), 0) for each in re.split(_PACKAGE_COMMA, word))
        elif not word.startswith("-") and before not in valued:
            break  # The rest is the server's own.


def floating_package(argv: Sequence[str]) -> str | None:
    """Find the first package that names no exact version. None does not say that all were understood."""
    launches = list(parse_all(argv))
    if not launches:  # Programs outside the table, such as `go run`, write it this way too.
        return next((part for word in argv for part in split_words(word) if part.endswith("@latest")), None)
    packages = (package for launch in launches if isinstance(launch, PackageLaunch) for package in launch.packages)
    return next((package.text for package in packages if package.floating), None)


class _Word(NamedTuple):
    text: str
    position: int
    # How many scripts it is inside.
    depth: int = 0
    ends_command: bool = False


def _is_script(word: _Word, launcher: Launcher | None) -> bool:
    """A launcher's path may hold spaces too, as `C:\\Program Files\\nodejs\\npx.cmd` does."""
    if word.depth >= _DEEPEST_SCRIPT or not re.search(r"\s", word.text):
        return False
    return launcher is None or re.search(r"[;&|\n]|\s-", word.text) is not None


def _words_in(script: _Word) -> list[_Word]:
    return [_Word(text or "", script.position, script.depth + 1, text is None) for text in script_words(script.text)]


class _FlagError(Exception):
    def __init__(self, flag: str) -> None:
        super().__init__(flag)
        self.flag = flag


class _Parser:
    """Takes one launcher's words off `unread`, and leaves the server's arguments on it."""

    def __init__(self, launcher: Launcher, syntax: Syntax, unread: list[_Word]) -> None:
        self._launcher, self._syntax, self._unread = launcher, syntax, unread
        self._options: list[Option] = []
        self._flags_ended = False

    def launch(self, program: _Word) -> PackageLaunch | None:
        if not self._read_subcommand():
            return None
        syntax = self._syntax
        self._read_flags(syntax.flags)
        if self._peek() is None:
            return None
        first = self._unread.pop()
        args = self._read_args()
        versions = [option.value for option in self._options if option.flag == syntax.version_flag]
        named, extras = self._packages(syntax.package_flags), self._packages(syntax.extra_flags, _PACKAGE_COMMA)
        if syntax.ecosystem == "pypi":
            named = named[-1:]  # These take one package, and a repeated flag replaces the earlier one.
        package, *more = named or [package_of(syntax.ecosystem, first.text, first.position, *versions[-1:])]
        return PackageLaunch(
            self._launcher,
            program.position,
            program.depth > 0,
            package,
            (*more, *extras),
            first.text if named else None,
            first.position,
            args,
            tuple(self._options),
        )

    def _peek(self) -> str | None:
        return self._unread[-1].text if self._unread and not self._unread[-1].ends_command else None

    def _rest(self) -> Iterator[_Word]:
        for word in reversed(self._unread):
            if word.ends_command:
                return
            yield word

    def _read_subcommand(self) -> bool:
        wanted = [subcommand.split() for subcommand in self._launcher.subcommands]
        while all(wanted):
            try:
                self._read_flags(self._syntax.global_flags or self._syntax.flags)
            except _FlagError:
                rest = {word.text for word in self._rest()}
                if any(rest.issuperset(words) for words in wanted):
                    raise
                return False  # Some other subcommand, with flags of its own.
            wanted = [words[1:] for words in wanted if words[0] == self._peek()]
            if not wanted:
                return False
            self._unread.pop()
        return True

    def _read_flags(self, flags: Flags, *, stop_at_unknown: bool = False) -> None:
        switches, valued = set(flags.switches.split()), set(flags.valued.split())
        if self._syntax.negates_switches:
            switches |= {f"--no-{switch[2:]}" for switch in switches if switch.startswith("--")}
        while not self._flags_ended and (text := self._peek()) and text.startswith("-"):
            flag = text.partition("=")[0]
            if stop_at_unknown and text != "--" and flag not in switches and flag not in valued:
                return
            word = self._unread.pop()
            if text == "--":
                self._flags_ended = True
            else:
                self._read_flag(word, switches, valued)

    def _read_flag(self, word: _Word, switches: set[str], valued: set[str]) -> None:
        flag, value = self._last_flag_in(word, switches)
        if flag in valued:
            if value is None:
                word = self._take_value(flag)
                value = word.text
        elif flag not in switches or (value is None and self._may_take_next_word(flag)):
            raise _FlagError(flag)
        self._options.append(Option(flag, value, word.position))

    def _last_flag_in(self, word: _Word, switches: set[str]) -> tuple[str, str | None]:
        """Return a word's flag and the value that is joined to it. Of `-it`, record `-i` and return `-t`."""
        flag, equals, value = word.text.partition("=")
        if not (self._syntax.joins_short_flags and len(flag) > 2 and flag[1] != "-"):
            return flag, value if equals else None
        at = 1
        while f"-{flag[at]}" in switches and at + 1 < len(flag):
            self._options.append(Option(f"-{flag[at]}", None, word.position))
            at += 1
        rest = word.text[at + 1 :]
        return f"-{flag[at]}", rest.removeprefix("=") if rest else None

    def _take_value(self, flag: str) -> _Word:
        # Launchers differ on whether a flag can be a value. The container clients and `--pip-args` take any word.
        takes_any = self._syntax.ecosystem == "oci" or flag.endswith("-args")
        value = self._peek()
        if value is None or (value.startswith("-") and not takes_any):
            raise _FlagError(flag)
        return self._unread.pop()

    def _may_take_next_word(self, switch: str) -> bool:
        if self._syntax.switches_take_values:
            return self._peek() in ("true", "false", "null", "always")
        if not self._syntax.skips_after_negation or not switch.startswith("--no-") or switch == "--no-install":
            return False
        dashes = [word.text.startswith("-") and not word.ends_command for word in self._unread[-2:]]
        return dashes == [True, False]

    def _read_args(self) -> tuple[str, ...]:
        if self._syntax.passes_flags == "all":
            return tuple(word.text for word in self._rest())
        args = []
        while self._peek() is not None:
            self._read_flags(self._syntax.flags, stop_at_unknown=self._syntax.passes_flags == "unknown")
            if self._peek() is not None:
                args.append(self._unread.pop())
        self._unread += args[::-1]
        return tuple(word.text for word in args)

    def _packages(self, flags: Sequence[str], separator: str | None = None) -> list[Package]:
        return [
            package_of(self._syntax.ecosystem, text.strip(), position)
            for flag, value, position in self._options
            if flag in flags and value is not None
            for text in (re.split(separator, value) if separator else [value])
        ]
