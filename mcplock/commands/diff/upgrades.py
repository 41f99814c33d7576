"""The screen of an upgrade, and `--code`. What reads code is loaded only when there is some to compare."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mcplock.commands.diff.edits import Review
from mcplock.commands.prose import Layout
from mcplock.commands.release_text import alarm_lines, dependency_lines, release_line, version_move
from mcplock.core.errors import UsageError
from mcplock.core.jsontext import JsonObject
from mcplock.core.result import Report
from mcplock.project import Project
from mcplock.report.terminal import Line, Styled
from mcplock.report.wording import Invocation
from mcplock.survey.options import SurveyOptions

# The lines that the first screen has for tool text and findings, and the tool text that may always stand before them.
_ROOM = 34
_SHORT_TEXT = 10


class CodeView(NamedTuple):
    """How much code one run shows."""

    # `--code`, and the packages that were named with it.
    whole: bool
    packages: Sequence[str]
    # Makes a command that compares the same releases.
    again: Invocation
    # The server under which each pair of releases has been shown so far.
    shown: dict[object, str]


def code_view(project: Project, words: Sequence[str], again: Invocation, *, whole: bool) -> CodeView:
    """With `--code`, take each word that is no server's id for a package."""
    packages = [
        word for word in words if whole and word not in project.configs.ids and word not in (project.lock or ())
    ]
    return CodeView(whole, packages, again, {})


def is_upgrade(review: Review) -> bool:
    return bool(review.release and review.release.old and review.release.new)


def compared(
    project: Project, options: SurveyOptions, report: Report, reviews: list[Review], view: CodeView
) -> list[Review]:
    """Add to each upgrade what is new in its code. Raises if a package that was named is in none of them."""
    if any(review.trees for review in reviews):
        from mcplock.commands.diff.code import with_code

        reviews = with_code(project, options, report, reviews)
    if report.error_code or any(review.code and review.code.why_not for review in reviews):
        return reviews
    for name in view.packages:
        if not any(_moved(review, [name]) for review in reviews):
            hint = "`--code` goes with --upgrade or --base, and alone it lists the packages that changed"
            raise UsageError(f"`{name}` is neither a server nor a package whose code changed", hint)
    return reviews


def _moved(review: Review, names: Sequence[str]) -> set[str]:
    """Pick the packages whose code changed, spelled as the release has them."""
    if not (review.code and review.trees):
        return set()
    return {move.name for move in review.code.comparison.moves} & review.trees[1].release.spelled(names)


def _diffs_of(review: Review, view: CodeView) -> set[str]:
    assert review.code
    return _moved(review, view.packages) if view.packages else {move.name for move in review.code.comparison.moves}


def code_keys(review: Review, view: CodeView) -> JsonObject:
    if review.code is None:
        return {"code": None}
    from mcplock.commands.diff.code_text import code_json

    return {"code": code_json(review.code, _diffs_of(review, view) if view.whole else {review.code.own})}


def upgrade_lines(review: Review, offers: Sequence[Line], layout: Layout, view: CodeView | None) -> Iterator[Line]:
    """Show the release, what it `offers`, what is new in its code, its own diff and its dependencies."""
    change, code, server = review.release, review.code, review.result.server
    assert change
    yield release_line(version_move(change))
    if code is None or view is None:
        yield from offers
        yield from dependency_lines(change, layout.width, in_full=layout.everything or bool(view and view.whole))
        yield from alarm_lines(change)
        return
    if first := view.shown.get((change.old, change.new)):
        yield from offers
        yield ["  ", Styled("code and dependencies:", "bold"), f" as for {first} above"]
        return
    view.shown[change.old, change.new] = server
    from mcplock.commands.diff.code_text import diff_lines, finding_lines, headline, own_lines

    findings, alarms = list(finding_lines(code, layout)), list(alarm_lines(change))
    if len(offers) > _SHORT_TEXT and len(offers) + len(findings) + len(alarms) > _ROOM:
        yield from (*headline(code, layout), *alarms, *offers, *findings)
    else:
        yield from (*offers, *findings, *alarms)
    if not view.whole:
        # A package that has a server's id for its name would be taken for that server.
        yield from own_lines(code, view.again.command("diff", [server], "--code", *[code.own] * (code.own != server)))
    yield from dependency_lines(change, layout.width, in_full=layout.everything or view.whole)
    if view.whole:
        yield from diff_lines(code, _diffs_of(review, view))
