"""The one family of errors. Each names its cause in our own words and, where there is one, the next step."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from mcplock.core.policy import Denial

# Stands for the server's id in a hint, where the code that raises does not know it.
SERVER_ID = "\0"


class Place(NamedTuple):
    """A line of a file, under the name that a user knows the file by."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class McplockError(Exception):
    """Something could not be checked. Commands exit with status 2."""

    def __init__(self, message: str, hint: str | None = None, *, at: Place | None = None) -> None:
        self.message = f"{at}: {message}" if at else message
        self.place = at
        self._hint = hint
        super().__init__(self.message)

    @property
    def hint(self) -> str | None:
        return self.hint_for("ID")

    def hint_for(self, server: str) -> str | None:
        return self._hint and self._hint.replace(SERVER_ID, shlex.quote(server))


class UsageError(McplockError):
    """The command line asks for something that cannot be done."""


class ConfigError(McplockError):
    """A client config or a settings file cannot be used."""


class LockError(McplockError):
    """The lock is missing, damaged or cannot be written."""


class StoreError(McplockError):
    """The audit log or the user's state cannot be read or written."""


class AirlockError(McplockError):
    """A request, signature, code or receipt is refused, or the airlock's files cannot be used."""


class ServerError(McplockError):
    """A server could not be read. `quoted` is the server's own text: it goes to stderr and nowhere else."""

    def __init__(self, message: str, hint: str | None = None, quoted: Sequence[str] = ()) -> None:
        super().__init__(message, hint)
        self.quoted = tuple(quoted)


class MalformedError(ServerError):
    """Clients would disagree on what the server said, or it is over a limit."""


class NoAnswerError(ServerError):
    """A server's time ran out."""


class EndedError(ServerError):
    """A server's process ended, or closed its output."""


class SandboxError(ServerError):
    """A server was not started, because its sandbox could not be made as declared."""


class NoSandboxError(SandboxError):
    """This machine cannot confine a process."""

    def __init__(self, why: str) -> None:
        hint = "run `mcplock doctor`, which says how to go on"
        super().__init__(f"was not started: there is no sandbox here, since {why}", hint)
        self.why = why


class DeniedError(ServerError):
    """A server sent us on to a host that policy excludes."""

    def __init__(self, denial: Denial) -> None:
        super().__init__(denial.message)
        self.denial = denial


class SessionExpiredError(ServerError):
    """A remote server no longer knows the session. `not_run` are the ids of requests that it cannot have acted on."""

    def __init__(self, message: str, hint: str | None = None, not_run: Sequence[str | int] = ()) -> None:
        super().__init__(message, hint)
        self.not_run = tuple(not_run)


def cause_of(error: OSError) -> str:
    """The operating system's reason, without its error number or path."""
    reason = error.strerror or type(error).__name__
    return reason[:1].lower() + reason[1:]


def toml_fault(fault: Exception, text: str) -> tuple[int, str]:
    """Says where and why TOML did not parse. tomllib keeps both in its message."""
    if isinstance(fault, RecursionError):
        return 1, "nested too deeply"
    cause, _, place = str(fault).partition(" (at ")
    line = re.match(r"line (\d+)", place)
    return int(line[1]) if line else text.rstrip().count("\n") + 1, cause[:1].lower() + cause[1:100]
