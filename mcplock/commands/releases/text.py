"""What `outdated` and `install` both say, for people and as JSON."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from mcplock.commands.releases.locked_servers import LockedServer
from mcplock.core.errors import McplockError, ServerError, UsageError
from mcplock.core.escaping import json_text
from mcplock.core.verdict import EXIT_CODES
from mcplock.report.json_report import VERSION
from mcplock.report.terminal import Line, stderr, stdout
from mcplock.report.text import error_lines, hint, labelled, quoted_lines
from mcplock.report.wording import Invocation

# Each server, with the keys that the command adds to its JSON.
Rows = Sequence[tuple[LockedServer, Mapping[str, object]]]


def show_outcome(
    rows: Rows, unlocked: Sequence[str], problems: Sequence[McplockError], lines: Iterable[Line] | None, code: int = 0
) -> int:
    """Shows the faults, and then the `lines`, or JSON if there are none. Returns `code`, unless a fault outranks it."""
    servers = [each for each, _ in rows]
    if any(each.denial for each in servers):
        code = EXIT_CODES["block"]
    elif problems or any(each.error for each in servers):
        code = EXIT_CODES["error"]
    stderr().show(_fault_lines(servers, problems))
    if lines is None:
        stdout().write(_servers_json(rows, unlocked, problems, code))
    elif rows or not problems:
        stdout().show(lines)
    return code


def _fault_lines(servers: Sequence[LockedServer], problems: Sequence[McplockError]) -> Iterator[Line]:
    for each in servers:
        if each.denial:
            yield labelled("blocked", "red", f"{each.server} is denied: {each.denial.message}")
        elif each.error:
            yield labelled("error", "red", f"{each.server}: {each.secrets.mask(each.error.message)}")
            if isinstance(each.error, ServerError):
                yield from quoted_lines(each.error, each.secrets)
            if advice := each.error.hint_for(each.server):
                yield ["  ", *hint(advice)]
    for problem in problems:
        yield from error_lines(problem)


def _servers_json(rows: Rows, unlocked: Sequence[str], problems: Sequence[McplockError], code: int) -> str:
    servers = [
        {
            "server": each.server,
            "package": each.release.package,
            "locked": each.release.version,
            **more,
            "error": each.secrets.mask(each.error.message) if each.error else each.denial and each.denial.message,
            "hint": each.error and each.error.hint_for(each.server),
        }
        for each, more in rows
    ]
    errors = [problem.message for problem in problems]
    document = {"version": VERSION, "exitCode": code, "servers": servers, "noRelease": unlocked, "errors": errors}
    return json_text(document, indent=2) + "\n"


def check_any_locked(ids: Sequence[str], servers: Sequence[LockedServer], invocation: Invocation) -> list[McplockError]:
    """Gives the error for a command that was asked about servers of which none has a release."""
    if servers or not ids:
        return []
    review = invocation.command("diff", ids, "--release")
    return [UsageError(f"no release is locked for {', '.join(ids)}", f"to lock one, review it with `{review}`")]


def left_out(unlocked: Sequence[str]) -> str:
    return f"; no release: {', '.join(unlocked)}" if unlocked else ""


def none_locked(invocation: Invocation) -> Iterator[Line]:
    yield ["No release is locked here"]
    yield hint(f"to lock the code behind each launch, review it with `{invocation.command('diff', (), '--release')}`")
