"""The one family of errors. Each names its cause in our own words and, where there is one, the next step."""

from collections.abc import Sequence


class McplockError(Exception):
    """Something could not be checked. Commands exit with status 2."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class UsageError(McplockError):
    """The command line asks for something that cannot be done."""


class ConfigError(McplockError):
    """A client config or a settings file cannot be used."""


class LockError(McplockError):
    """The lock is missing, damaged or cannot be written."""


class StoreError(McplockError):
    """The audit log or the user's state cannot be read or written."""


class ServerError(McplockError):
    """A server could not be read. `quoted` is the server's own text: it goes to stderr and nowhere else."""

    def __init__(self, message: str, hint: str | None = None, quoted: Sequence[str] = ()) -> None:
        super().__init__(message, hint)
        self.quoted = tuple(quoted)


class MalformedError(ServerError):
    """Clients would disagree on what the server said, or it is over a limit."""


class DeniedError(ServerError):
    """A server sent us on to a host that policy excludes."""


class SessionExpiredError(ServerError):
    """A remote server no longer knows the session."""


def cause_of(error: OSError) -> str:
    """The operating system's reason, without its error number or path."""
    reason = error.strerror or type(error).__name__
    return reason[:1].lower() + reason[1:]
