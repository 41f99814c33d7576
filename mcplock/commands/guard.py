"""`mcplock guard`. All that this module imports is loaded before the server can start."""

from functools import partial
from typing import Literal

from mcplock.audit import origin
from mcplock.commands.options import LoggedOptions, argument, option, switch, timeout_of
from mcplock.core.errors import UsageError
from mcplock.guard import startup
from mcplock.guard.terms import Terms
from mcplock.guard.upstream import Upstream


class Options(LoggedOptions):
    server: str = argument("ID", "The server's id in the lock.", required=True)
    command: list[str] | None = argument("-- COMMAND", "The command that starts a local server.")
    cwd: str | None = option("--cwd", "Start a local server in this folder.", "PATH")
    url: str | None = option("--url", "A remote server's URL. Its headers and login come from the config.", "URL")
    transport: Literal["auto", "http", "sse"] = option("--transport", "The remote transport.", default="auto")
    strict: bool = switch("--strict", "Shut the gate on any change, and check before every call.")
    airlock: bool = switch("--airlock", "Hold each call that may change something until a person approves it.")
    observe: bool = switch("--observe", "Record what a local server touches, for `observe --seen`.")


def run(options: Options) -> int:
    """Stand between a client and a server, and enforce the lock on every list and call.

    Example: mcplock guard memory -- npx -y @modelcontextprotocol/server-memory@2026.7.4
    """
    if bool(options.command) == bool(options.url):
        raise UsageError(
            "guard needs either a command or --url",
            "write `mcplock guard ID -- COMMAND` or `mcplock guard ID --url URL`",
        )
    setup = _setup_for(options)
    if setup.audit_log:
        from mcplock.audit import writer

        writer.write([], setup.audit_log, setup.project.folder)  # Fail before the server starts, if it is unwritable.
    guard = origin.enter_guard(setup.project.folder)
    terms = Terms(setup)
    guard.code_keys = terms.code_keys
    is_barred = terms.settings.expectation.bars_start(setup.launch_digest)
    started = None if is_barred or options.url or options.observe else Upstream(setup.target, terms)
    from mcplock.guard.relay import run_session  # The rest of the guard is loaded while the server boots.

    return run_session(setup, terms, started, observe=options.observe)


def _setup_for(options: Options) -> startup.GuardSetup:
    server, command, url, configs = options.server, options.command or (), options.url, options.config or ()
    locate = partial(
        startup.locate, configs, options.lock, server, command, url, user=options.user, strict=options.strict
    )
    project = locate()
    variables = startup.separate_variables(project, server, remote=bool(url))
    if variables or options.user:  # What was found may have depended on the folders.
        project = locate()
    if url:
        setup = startup.remote(project, server, url, options.transport)
    else:
        setup = startup.local(project, server, command, options.cwd)
    return setup._replace(
        target=startup.with_variables(setup.target, variables),
        needs_lock=options.lock is not None,
        timeout=timeout_of(options),
        audit_log=options.audit_log,
        airlock=options.airlock,
    )
