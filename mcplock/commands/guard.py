from functools import partial
from typing import Literal

from mcplock.commands.options import LoggedOptions, argument, option, options, switch, timeout_of
from mcplock.core.errors import UsageError
from mcplock.guard import environment, startup
from mcplock.guard.run import Begun, begin, guard
from mcplock.store.lockfile import LOCK_NAME


@options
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
    locate = partial(
        startup.locate,
        options.config or (),
        options.lock,
        options.server,
        options.command or (),
        options.url,
        user=options.user,
        strict=options.strict,
    )
    project = locate()
    variables = environment.separate(project, options.server, remote=bool(options.url))
    # What was found may have depended on the folders.
    project = locate() if variables or options.user else project
    server, needs_lock = options.server, options.lock is not None
    if options.url:
        setup = startup.remote(project, server, options.url, options.transport, needs_lock=needs_lock)
    else:
        setup = startup.local(project, server, options.command or (), options.cwd, needs_lock=needs_lock)
    setup = setup._replace(
        target=environment.for_server(setup.target, variables),
        timeout=timeout_of(options),
        audit_log=options.audit_log,
        airlock=options.airlock,
    )
    return _relay(begin(setup, observe=options.observe))


def _relay(begun: Begun) -> int:
    from mcplock.guard.replies import Refusals
    from mcplock.report.terminal import stderr
    from mcplock.report.text import guard_lines
    from mcplock.report.wording import Invocation

    project, server = begun.setup.project, begun.setup.server
    usual = project.lock_path == project.root / LOCK_NAME
    flags = ["--user"] * project.user + ([] if usual else ["--lock", project.lock_name])
    invocation = Invocation(project.lock_name, flags)
    review = invocation.command("diff", [server], "--seen")
    refusals = Refusals(server, review, invocation.command("verify", [server]))
    return guard(begun, refusals, lambda report: stderr().show(guard_lines(report, review)))
