"""What the commands share: from options to a project and a survey, asking a person, and showing progress."""

import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mcplock.commands.options import LoggedOptions, ProjectOptions, ReadOptions, switch, timeout_of
from mcplock.connect.identities import IDENTITIES
from mcplock.connect.reader import ClientOptions
from mcplock.core.errors import McplockError, UsageError
from mcplock.core.escaping import visible
from mcplock.core.launch import respelled
from mcplock.core.masking import Secrets
from mcplock.core.protocol import VERSIONS
from mcplock.core.result import Report, Result
from mcplock.project import Project
from mcplock.releases.options import ReleaseOptions
from mcplock.report.terminal import Line, Styled, stderr
from mcplock.report.text import diagnostic_lines
from mcplock.report.wording import Invocation
from mcplock.survey.ids import renames
from mcplock.survey.options import DEFAULT_JOBS, Consent, Purpose, SurveyOptions
from mcplock.system import native
from mcplock.system.threads import Progress

if TYPE_CHECKING:
    from rich.status import Status

    from mcplock.admission.unapproved import Question

# What is said before a list of servers that nobody has approved, and what is asked after it.
_WORDING: dict["Question", tuple[str, str]] = {
    "package": ("Nobody has approved this code. It gets placeholders for secrets, but runs with your rights:", "Start"),
    "command": ("You have not started this here before. It runs with your rights:", "Start"),
    "secrets": ("The lock does not list this, and reading it sends secrets of yours:", "Send"),
    "resolve": ("Nobody has approved this, and resolving it would do more than ask a registry:", "Resolve"),
}


class YesOptions:
    yes: bool = switch("--yes", "Read servers that the lock does not list without asking.")


class ConsentOptions(YesOptions):
    unconfined: bool = switch("--unconfined", "Read servers that the lock does not list with your real secrets.")


def project_of(options: ProjectOptions, *, strict: bool = False) -> Project:
    return Project.find(options.config or (), options.lock, user=options.user, strict=strict)


def survey_options(options: ReadOptions, purpose: Purpose) -> SurveyOptions:
    if options.jobs is not None and options.jobs < 1:
        raise UsageError("--jobs must be at least 1", "use --jobs 1 to read one server at a time")
    client = (options.as_client or "mcplock").lower()
    by_name = {known.name.lower(): known for known in reversed(list(IDENTITIES.values()))}
    identity = IDENTITIES.get(client) or by_name.get(client)
    if identity is None:
        raise UsageError(f"--as does not know the client `{client}`", f"the clients are {', '.join(IDENTITIES)}")
    if options.protocol not in (None, *VERSIONS):
        raise UsageError(f"--protocol does not know `{options.protocol}`", f"the revisions are {', '.join(VERSIONS)}")
    yes = isinstance(options, YesOptions) and options.yes
    unconfined = isinstance(options, ConsentOptions) and options.unconfined
    return SurveyOptions(
        purpose,
        ids=options.ids or (),
        skip=options.skip or (),
        client=ClientOptions(identity, options.protocol),
        timeout=timeout_of(options),
        jobs=options.jobs or DEFAULT_JOBS,
        ask=ask_input if at_terminal() else None,
        consent=Consent(unconfined, yes, _ask if at_terminal() else None),
        progress=LiveProgress("Reading") if stderr().interactive else None,
        releases=ReleaseOptions(progress=progress_of),
    )


def invocation_of(options: ProjectOptions, project: Project) -> Invocation:
    """Collect what a suggested command must repeat, and what tells which command finishes the job."""
    invocation = plain_invocation(options, project)
    # `add` reads as mcplock itself, so it cannot finish what was read as another client.
    is_as_other = isinstance(options, ReadOptions) and bool(options.as_client or options.protocol)
    try:
        requires_guard = project.policy.required_by("guard") is not None and not is_as_other
        has_guards = any(each.guard_program for each in project.configs.declarations) and not is_as_other
        return invocation._replace(
            guards=requires_guard or has_guards, requires_guard=requires_guard, renames=renames(project)
        )
    except McplockError:  # The command reports it.
        return invocation


def plain_invocation(options: ProjectOptions, project: Project) -> Invocation:
    """Collect the flags that a suggested command must repeat."""
    places: list[tuple[str, object]] = [("--config", config) for config in options.config or ()]
    places.append(("--lock", options.lock))
    reading: list[tuple[str, object]] = []
    if isinstance(options, ReadOptions):
        reading += [("--as", options.as_client), ("--protocol", options.protocol)]
    if isinstance(options, LoggedOptions):
        reading += [("--timeout", options.timeout and f"{options.timeout:g}"), ("--audit-log", options.audit_log)]
    flags = ["--user"] if options.user else []
    return Invocation(
        project.lock_name, [*flags, *flag_words(places)], key_flags, flag_words(reading), can_ask=at_terminal()
    )


def flag_words(named: Sequence[tuple[str, object]]) -> list[str]:
    """Write out the flags that have a value."""
    return [word for flag, value in named if value for word in (flag, str(value))]


def passkey_at_hand() -> bool:
    """Whether a command may wait for a passkey's signature from the station."""
    from mcplock.signing.enrolled import has_passkey_signer

    return at_terminal() and has_passkey_signer()


def key_flags() -> str:
    from mcplock.commands.airlock import held

    return held.key_flags()


def show_diagnostics(report: Report) -> None:
    stderr().show(diagnostic_lines(report))


def at_terminal() -> bool:
    return sys.stdin is not None and native.is_terminal(sys.stdin) and stderr().interactive


def confirm(question: str) -> bool:
    return answer_to(question, "y/N") in ("y", "yes")


def answer_to(question: str, choices: str) -> str:
    stderr().write(f"{visible(question)} [{choices}] ")
    return sys.stdin.readline().strip().lower()


@functools.cache
def ask_input(name: str) -> str | None:
    import getpass

    try:
        return getpass.getpass(f"Value for ${{input:{visible(name)}}} (hidden): ")
    except EOFError:
        return None


def _ask(question: "Question", rows: Sequence[tuple[Result, str]]) -> bool:
    opening, verb = _WORDING[question]
    listed = _once_each(rows)
    stderr().show([[opening], *(line for result, detail in listed for line in _described(result, detail))])
    return confirm(f"{verb} {'them' if len(listed) > 1 or question == 'secrets' else 'it'}?")


def _once_each(rows: Sequence[tuple[Result, str]]) -> list[tuple[Result, str]]:
    """Join the rows of a server that several clients declare with the same launch."""
    joined: dict[tuple[str, ...], tuple[Result, str]] = {}
    for result, detail in rows:
        launch = result.declarations[0].launch
        assert launch
        key = result.server, launch.digest_in_any_spelling, respelled(detail)
        if key in joined:
            first, detail = joined[key]
            result = first.joined(result)
        joined[key] = result, detail
    return list(joined.values())


def _described(result: Result, detail: str) -> list[Line]:
    from mcplock.commands.release_text import launch_words, shown_launch

    declaration = result.declarations[0]
    assert declaration.launch
    places = ", ".join(each.place for each in result.declarations)
    lines: list[Line] = [["  ", Styled(result.server, "bold"), Styled(f" ({places})", "dim")]]
    if detail:
        return [*lines, [f"    {result.secrets.mask(detail)}"]]
    lines.append([f"    {shown_launch(launch_words(declaration.launch, Secrets()))}"])
    if declaration.launch.env:
        lines.append([f"    with {', '.join(declaration.launch.env)} set"])
    if result.release_use and (tree := result.release_use.chosen) and not tree.release.partial:
        lines.append([f"    as {tree.release.label}"])
    return lines


class LiveProgress:
    """A live line on a terminal. Rich is loaded only if there is something to wait for."""

    def __init__(self, verb: str) -> None:
        self._verb = verb
        self._status: Status | None = None

    def __call__(self, running: Sequence[str], done: int, total: int) -> None:
        if not running:
            if self._status:
                self._status.stop()
                self._status = None
            return
        from rich.console import Console
        from rich.text import Text

        names = visible(", ".join(running))
        text = Text(f"{self._verb} {names} ({done} of {total} done)", no_wrap=True, overflow="ellipsis")
        if self._status is None:
            self._status = Console(stderr=True).status(text, spinner_style="cyan")
            self._status.start()
        self._status.update(text)


def progress_of(verb: str) -> Progress:
    """Show the progress of work that may take minutes. A log gets one line for each server."""
    if stderr().interactive:
        return LiveProgress(verb)
    said: set[str] = set()

    def say(running: Sequence[str], done: int, total: int) -> None:
        stderr().show([f"{verb} {name}"] for name in dict.fromkeys(running) if name not in said)
        said.update(running)

    return say
