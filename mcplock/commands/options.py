"""Options as plain classes. `app` turns them into Typer's, and `quick` reads the same declarations."""

from pathlib import Path
from typing import Any, Literal, NamedTuple, get_type_hints

from mcplock.core.errors import UsageError
from mcplock.core.limits import MAX_TIMEOUT


class Declared(NamedTuple):
    """How an option is written and explained. `flag` is None for a positional argument."""

    flag: str | None
    help: str
    metavar: str | None
    required: bool
    default: object
    # Its annotation, which `declared_in` adds.
    type: Any = None


def option(flag: str, help: str, metavar: str | None = None, default: object = None, *, required: bool = False) -> Any:
    return Declared(flag, help, metavar, required, default)


def switch(flag: str, help: str) -> Any:
    return option(flag, help, default=False)


def argument(metavar: str, help: str, *, required: bool = False) -> Any:
    return Declared(None, help, metavar, required, None)


def declared_in(options: type) -> dict[str, Declared]:
    """Lists a class's options by name, those that it inherits first."""
    return {name: getattr(options, name)._replace(type=kind) for name, kind in get_type_hints(options).items()}


def filled(options: type, values: dict[str, Any]) -> Any:
    """Makes a command's `Options` of the values that were given, and the defaults of the rest."""
    parsed = options()
    for name, declared in declared_in(options).items():
        setattr(parsed, name, values.get(name, declared.default))
    return parsed


class ProjectOptions:
    config: list[Path] | None = option("--config", "Use this client config instead of those found. Repeatable.", "PATH")
    lock: Path | None = option("--lock", "Use this lock file.", "PATH")
    user: bool = switch("--user", "Work on your user-level client configs, with a lock of their own.")


class AuditedOptions:
    audit_log: Path | None = option(
        "--audit-log", "Use this audit log instead of the one in your state folder.", "PATH"
    )


class FormatOptions:
    format: Literal["text", "json"] = option("--format", "The report's format.", default="text")


class KeyOptions(AuditedOptions):
    key: Path | None = option("--key", "The SSH key of a present signer.", "FILE")


class LoggedOptions(AuditedOptions, ProjectOptions):
    timeout: float | None = option("--timeout", "Time allowed for each server (default 60).", "SECONDS")


class ReadOptions(LoggedOptions):
    ids: list[str] | None = argument("ID", "Only these servers.")
    jobs: int | None = option("--jobs", "How many servers to read at once (default 16).", "N")
    skip: list[str] | None = option("--skip", "Do not start or contact this server. Repeatable.", "ID")
    as_client: str | None = option("--as", "Read with this client's name and capabilities, such as vscode.", "CLIENT")
    protocol: str | None = option("--protocol", "Read with this protocol revision, such as 2026-07-28.", "VERSION")


def timeout_of(options: LoggedOptions) -> float | None:
    if options.timeout is not None and not 0 < options.timeout <= MAX_TIMEOUT:
        raise UsageError("--timeout must be above 0 and at most a day", "give it in seconds, such as --timeout 120")
    return options.timeout
