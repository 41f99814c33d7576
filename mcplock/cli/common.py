"""What the commands share: from options to a project and a request, and asking a person."""

import functools
import sys
from collections.abc import Sequence

from mcplock.cli.options import ProjectOptions, ReadOptions, timeout_of
from mcplock.connect.identities import IDENTITIES
from mcplock.connect.reader import ClientOptions
from mcplock.core.approvals import Approval
from mcplock.core.errors import UsageError
from mcplock.core.escaping import visible
from mcplock.core.pinning import variant_to_pin
from mcplock.core.protocol import VERSIONS
from mcplock.core.result import Report, Result
from mcplock.project import Project
from mcplock.releases.options import ReleaseOptions
from mcplock.report.progress import LiveProgress, progress_of
from mcplock.report.terminal import Line, stderr
from mcplock.report.text import diagnostic_lines, hint
from mcplock.report.wording import SIGN_FLAGS, Invocation
from mcplock.survey.options import DEFAULT_JOBS, SurveyOptions
from mcplock.system import native


def project_of(options: ProjectOptions, *, strict: bool = False) -> Project:
    return Project.find(options.config or (), options.lock, user=options.user, strict=strict)


def request_of(options: ReadOptions) -> SurveyOptions:
    if options.jobs is not None and options.jobs < 1:
        raise UsageError("--jobs must be at least 1", "use --jobs 1 to read one server at a time")
    client = (options.as_client or "mcplock").lower()
    identity = IDENTITIES.get(client) or next(
        (known for known in IDENTITIES.values() if known.name.lower() == client), None
    )
    if identity is None:
        raise UsageError(f"--as does not know the client `{client}`", f"the clients are {', '.join(IDENTITIES)}")
    if options.protocol not in (None, *VERSIONS):
        raise UsageError(f"--protocol does not know `{options.protocol}`", f"the revisions are {', '.join(VERSIONS)}")
    return SurveyOptions(
        ids=options.ids or (),
        skip=options.skip or (),
        client=ClientOptions(identity, options.protocol),
        timeout=timeout_of(options),
        jobs=options.jobs or DEFAULT_JOBS,
        ask=ask_input if at_terminal() else None,
        progress=LiveProgress("Reading") if stderr().interactive else None,
        releases=ReleaseOptions(progress=progress_of),
    )


def invocation_of(options: ProjectOptions, project: Project) -> Invocation:
    valued = [("--config", config) for config in options.config or ()] + [("--lock", options.lock)]
    named: list[tuple[str, object]] = [*valued]
    if isinstance(options, ReadOptions):
        named += [("--as", options.as_client), ("--protocol", options.protocol)]
    flags = [str(word) for pair in named if pair[1] for word in pair]
    return Invocation(project.lock_name, ["--user", *flags] if options.user else flags, key_flags)


def key_flags() -> str:
    from mcplock.ops import held

    return held.key_flags()


def show_diagnostics(report: Report) -> None:
    stderr().show(diagnostic_lines(report))


def pin_hint_lines(report: Report, invocation: Invocation, *, named: bool) -> list[Line]:
    """The command that pins what was shown and nothing else. None if there is nothing to approve."""
    readable = report.fully_read()
    nothing_to_pin = ("matched", "unenforced", "unlisted-guard", "unwrapped")
    if all(row.verdict.reason in nothing_to_pin and _is_as_pinned(row) for rows in readable.values() for row in rows):
        return []
    partial = named or any(row.declarations and not (row.reading or row.set_aside) for row in report.results)
    variant = variant_to_pin(report) if len(readable) == 1 else None
    widens = any(row.verdict.reason == "widened" for rows in readable.values() for row in rows)
    return approval_lines([Approval(report, False, variant, widens)], invocation, named=partial or bool(variant))


def _is_as_pinned(result: Result) -> bool:
    """A reason about a requirement stands in place of those about the pin."""
    verdict, use = result.verdict, result.release_use
    return verdict.pin_state == "matched" and not (verdict.new_launch or (use and use.moved))


def approval_lines(approvals: Sequence[Approval], invocation: Invocation, *, named: bool = True) -> list[Line]:
    lines: list[Line] = [hint("to approve exactly this, run")] if approvals else []
    for report, seen, variant, widens in approvals:
        flags = [
            *(["--seen"] if seen else []),
            *(["--variant", variant] if variant else []),
            *(["--allow-widening"] if widens else []),
            *(SIGN_FLAGS if any(row.expectation.needs_signature for row in report.results) else ()),
        ]
        ids = list(report.fully_read()) if named else []
        lines.append(["  ", invocation.command("pin", ids, *flags, "--expect", report.token)])
    return lines


def at_terminal() -> bool:
    return sys.stdin is not None and native.is_terminal(sys.stdin) and stderr().interactive


def confirm(question: str) -> bool:
    stderr().write(f"{visible(question)} [y/N] ")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@functools.cache
def ask_input(name: str) -> str | None:
    import getpass

    try:
        return getpass.getpass(f"Value for ${{input:{visible(name)}}} (hidden): ")
    except EOFError:
        return None
