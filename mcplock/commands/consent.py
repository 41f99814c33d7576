"""The flags and the questions with which a person lets a command read what nobody has approved."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mcplock.commands.common import at_terminal, confirm
from mcplock.commands.options import options, switch
from mcplock.core.masking import Secrets
from mcplock.core.result import Result
from mcplock.report.terminal import Line, Styled, stderr
from mcplock.survey.options import Consent

if TYPE_CHECKING:
    from mcplock.admission.unapproved import Question

# What is said before the list of servers, and what is asked after it.
_WORDING: dict["Question", tuple[str, str]] = {
    "package": ("Nobody has approved this code. It gets placeholders for secrets, but runs with your rights:", "Start"),
    "command": ("You have not started this here before. It runs with your rights:", "Start"),
    "secrets": ("The lock does not list this, and reading it sends secrets of yours:", "Send"),
    "resolve": ("Nobody has approved this, and resolving it would do more than ask a registry:", "Resolve"),
}


@options
class YesOptions:
    yes: bool = switch("--yes", "Read servers that the lock does not list without asking.")


@options
class ConsentOptions(YesOptions):
    unconfined: bool = switch("--unconfined", "Read servers that the lock does not list with your real secrets.")


def consent_of(given: YesOptions) -> Consent:
    unconfined = isinstance(given, ConsentOptions) and given.unconfined
    return Consent(unconfined, given.yes, _ask if at_terminal() else None)


def _ask(question: "Question", rows: Sequence[tuple[Result, str]]) -> bool:
    opening, verb = _WORDING[question]
    stderr().show([[opening], *(line for result, detail in rows for line in _described(result, detail))])
    return confirm(f"{verb} {'them' if len(rows) > 1 or question == 'secrets' else 'it'}?")


def _described(result: Result, detail: str) -> list[Line]:
    from mcplock.report.launch_text import launch_words, shown_launch

    declaration = result.declarations[0]
    assert declaration.launch
    lines: list[Line] = [["  ", Styled(result.server, "bold"), Styled(f" ({declaration.place})", "dim")]]
    if detail:
        return [*lines, [f"    {result.secrets.mask(detail)}"]]
    lines.append([f"    {shown_launch(launch_words(declaration.launch, Secrets()))}"])
    if declaration.launch.env:
        lines.append([f"    with {', '.join(declaration.launch.env)} set"])
    if result.release_use and (tree := result.release_use.chosen) and not tree.release.partial:
        lines.append([f"    as {tree.release.label}"])
    return lines
