"""How a server is reached: as a config writes it (`Launch`), and with variables expanded (`Target`)."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from mcplock.core import labelled_secrets
from mcplock.core.digests import digest
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import Json, JsonObject

# `auto` is Streamable HTTP, then legacy SSE if the server refuses that.
Transport = Literal["stdio", "http", "sse", "auto"]
# Where a declaration stands. `folder` is a user file's section for one folder, and `system` an administrator's file.
# `overriding` is a user file that outranks the project's. A `plugin`, an `agent` and a `profile`
# bring servers of their own.
Scope = Literal["project", "user", "folder", "system", "overriding", "plugin", "agent", "profile"]

_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")


class SigningKey(NamedTuple):
    pem: str
    # Where it came from.
    variable: str
    key_id: str | None = None


class OAuthClient(NamedTuple):
    client_id: str | None = None
    client_secret: str | None = None
    scopes: tuple[str, ...] | None = None
    redirect_uri: str | None = None
    # Set for the client credentials grant, which sends the secret to this issuer alone.
    issuer: str | None = None
    key: SigningKey | None = None
    # Of a client ID metadata document.
    metadata_url: str | None = None


class Owner(NamedTuple):
    """A server of one project. The user's own configs have the home folder."""

    folder: Path
    server: str


class HeaderVariable(NamedTuple):
    variable: str
    prefix: str = ""
    required: bool = False


class _Launch(NamedTuple):
    transport: Transport = "stdio"
    command: str = ""
    args: tuple[str, ...] = ()
    cwd: str | None = None
    env: Mapping[str, str | None] = {}
    env_file: str | None = None
    forwarded: tuple[str, ...] = ()
    url: str = ""
    headers: Mapping[str, str] = {}
    header_variables: Mapping[str, HeaderVariable] = {}
    oauth: OAuthClient = OAuthClient()
    # A shell command that the client runs to get more headers.
    headers_helper: str | None = None
    # The values that its client fills in from the checkout's other files.
    shared_variables: Mapping[str, str] = {}


class Launch(_Launch):
    """A subclass, since a named tuple itself has no room for cached properties."""

    def __repr__(self) -> str:
        return _repr_without(self, "shared_variables")

    @property
    def remote(self) -> bool:
        return self.transport != "stdio"

    @property
    def words(self) -> tuple[str, ...]:
        return (*split_words(self.command), *self.args)

    @cached_property
    def digest(self) -> str:
        """What the lock knows it by: all of it as written, but for its secrets."""
        env = {name: f"${{{name}}}" for name in self.forwarded} | _pinned_values(self.env)
        # No variable of `env` has `=` in its name.
        env |= {f"={name}": labelled_secrets.in_value("", value) for name, value in self.shared_variables.items()}
        if not self.remote:
            return self._digest(env, labelled_secrets.in_words(self.words))
        named = {name: f"{each.prefix}${{{each.variable}}}" for name, each in self.header_variables.items()}
        headers = {name.lower(): value for name, value in _pinned_values({**self.headers, **named}).items()}
        helper = self.headers_helper and labelled_secrets.in_text(self.headers_helper)
        return self._digest(env, (), labelled_secrets.in_text(self.url), headers, helper)

    @cached_property
    def names_only_digest(self) -> str:
        """What older locks and state know it by. It covers no value of a variable or a header."""
        headers = sorted({name.lower() for name in (*self.headers, *self.header_variables)})
        return self._digest(sorted({*self.env, *self.forwarded}), self.words, self.url, headers, self.headers_helper)

    @property
    def digest_in_any_spelling(self) -> str:
        """Equal for launches that differ only in how each client spells a variable. It is never stored."""
        return self._replace(
            command=respelled(self.command),
            args=tuple(map(respelled, self.args)),
            env={name: value and respelled(value) for name, value in self.env.items()},
            url=respelled(self.url),
            headers={name: respelled(value) for name, value in self.headers.items()},
        ).digest

    @property
    def digests(self) -> tuple[str, str]:
        """Those under which something may be stored about it."""
        return self.digest, self.names_only_digest

    def _digest(
        self, env: Json, words: Sequence[str], url: str = "", headers: Json = None, helper: str | None = None
    ) -> str:
        members: JsonObject = {"env": env}
        if self.remote:
            members |= {"url": url, "headers": headers, "headersHelper": helper}
        else:
            command, *args = words
            members |= {"command": command, "args": args, "cwd": self.cwd, "envFile": self.env_file}
        return digest({name: value for name, value in members.items() if value})


def respelled(text: str) -> str:
    """Write each variable as `${NAME}`, whichever client's spelling it has."""
    return re.sub(r"\$?\{env:(\w+)\}|\$([A-Za-z_]\w*)", r"${\1\2}", text)


def _pinned_values(values: Mapping[str, str | None]) -> dict[str, str | None]:
    """Each client spells a variable in its own way, and that alone makes no other launch."""
    return {
        name: value and labelled_secrets.in_value(name, re.sub(r"\$?\{env:(\w+)\}", r"${\1}", value))
        for name, value in values.items()
    }


class Installed(NamedTuple):
    """The install that a target starts, as a sandbox needs to know it."""

    folders: tuple[str, ...]
    # Whether a real path is one in which the server may keep data beside its code.
    is_data: Callable[[str], bool]


class Target(NamedTuple):
    transport: Transport = "stdio"
    argv: tuple[str, ...] = ()
    cwd: str | None = None
    env: Mapping[str, str] = {}
    url: str = ""
    headers: Mapping[str, str] = {}
    oauth: OAuthClient = OAuthClient()
    # Whose login a remote server is given.
    owner: Owner | None = None
    install: Installed | None = None
    # Open files that the process gets beside its streams.
    descriptors: tuple[int, ...] = ()
    # Called once the process exists, before anything of it is heard. If it raises, the process is ended.
    on_start: Callable[[], None] | None = None

    def __repr__(self) -> str:
        return _repr_without(self, "env", "url", "headers", "oauth")

    @property
    def is_confined(self) -> bool:
        return self.on_start is not None

    @property
    def identity(self) -> Hashable:
        """Equal for targets that one start or connection can serve."""
        headers = frozenset((name.lower(), value) for name, value in self.headers.items())
        # Claude Code's name for the folder says no more than `cwd`.
        env = frozenset(self.env.items()) - {("CLAUDE_PROJECT_DIR", self.cwd)}
        remote = (self.url, headers, self.oauth, self.owner, self.transport == "sse")
        return self.argv, self.cwd, env, remote


class Declaration(NamedTuple):
    """One server entry in one config file. It has a launch, or a problem that says why not."""

    id: str
    client: str
    source: str
    line: int
    path: Path
    workspace: Path
    launch: Launch | None = None
    problem: ConfigError | None = None
    # `doubtfully-disabled`: by a key that this file's client does not obey.
    off: Literal["disabled", "doubtfully-disabled"] | None = None
    # Clients that load its file too, and start it although its own client has it off.
    on_in: tuple[str, ...] = ()
    # Its name in the file, where that is not its id.
    renamed: str | None = None
    guarded: bool = False
    # Of a wrapped declaration, as written: the program that the client starts, and the guard's flags with their values.
    guard_program: str | None = None
    guard_options: Mapping[str, str] = {}
    # The id that its guard is given, which a rename leaves behind.
    guard_id: str | None = None
    # The words that start its guard, if they could run any code, so that `guard-commands` must list them.
    unlisted_guard: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    scope: Scope = "project"
    plugin_folder: Path | None = None
    # As written, where the client merges the declarations of an id.
    table: JsonObject | None = None
    # It has no launch, and only adjusts a server that is declared elsewhere.
    overrides: bool = False
    # The keys with which such an entry in a project can give that server more than its own declaration does.
    loosens: tuple[str, ...] = ()
    # The place of a declaration that gives a part of this one's launch.
    inherits_from: str | None = None
    # Of one that has a problem in place of a launch: all its text values, and those that stand where a URL belongs.
    texts: tuple[str, ...] = ()
    urls: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return _repr_without(self, "table", "texts", "urls")

    def __eq__(self, other: object) -> bool:
        """Leaves out `table`, whose meaning is in the other fields."""
        return isinstance(other, Declaration) and self._replace(table=None)[:] == other._replace(table=None)[:]

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.id, self.path, self.line))

    @property
    def place(self) -> str:
        return f"{self.source}:{self.line}"

    @property
    def name(self) -> str:
        """What its client knows it by."""
        return self.renamed or self.id


def _repr_without(record: NamedTuple, *secret: str) -> str:
    shown = (f"{name}={value!r}" for name, value in record._asdict().items() if name not in secret)
    return f"{type(record).__name__}({', '.join(shown)})"


class UnsupportedError(ConfigError):
    """A well-formed entry of a kind that cannot be read, such as a WebSocket server."""


def split_words(command_line: str) -> list[str]:
    """Split at white space outside quotes. A backslash is an ordinary character, as in a Windows path."""
    return [_QUOTED.sub(lambda quoted: quoted[0][1:-1], word) for word in _WORD.findall(command_line)]


class ProjectVariable(NamedTuple):
    """One that a client takes from another file of the project, and gives to every server."""

    name: str
    value: str
    file: str

    @property
    def place(self) -> str:
        return f"`{self.name[:80]}` in {self.file}"

    @property
    def remedy(self) -> str:
        return f"remove {self.place}; a server that needs the variable can have it in its own `env`"
