"""What the commands share: from options to a project and a request, and asking a person."""

import functools
import sys

from mcplock.commands.options import ProjectOptions, ReadOptions, timeout_of
from mcplock.connect.identities import IDENTITIES
from mcplock.connect.reader import ClientOptions
from mcplock.core.errors import UsageError
from mcplock.core.escaping import visible
from mcplock.core.protocol import VERSIONS
from mcplock.core.result import Report
from mcplock.project import Project
from mcplock.releases.options import ReleaseOptions
from mcplock.report.progress import LiveProgress, progress_of
from mcplock.report.terminal import stderr
from mcplock.report.text import diagnostic_lines
from mcplock.report.wording import Invocation
from mcplock.survey.options import DEFAULT_JOBS, SurveyOptions
from mcplock.system import native


def project_of(options: ProjectOptions, *, strict: bool = False) -> Project:
    return Project.find(options.config or (), options.lock, user=options.user, strict=strict)


def survey_options(options: ReadOptions) -> SurveyOptions:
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
    from mcplock.commands.airlock import held

    return held.key_flags()


def show_diagnostics(report: Report) -> None:
    stderr().show(diagnostic_lines(report))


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
