"""`diff` for people: widenings first, then added tools in full, then the rest, with repetition folded."""

from collections.abc import Iterator, Sequence

from mcplock.commands.release_text import release_lines
from mcplock.core.changes import Change
from mcplock.core.masking import MASK
from mcplock.core.result import Report, Result
from mcplock.report import wording
from mcplock.report.edits import Edit, Item, Missing, Review
from mcplock.report.launch_text import launch_facts
from mcplock.report.prose import Layout, short, whole_lines, word_diff_line
from mcplock.report.terminal import Line, Styled, wrapped
from mcplock.report.text import MARKS, change_lines, finding_lines, labelled, mark, problem_lines, why_lines
from mcplock.report.wording import count

_INDENT = " " * 6
_FOLD_FROM = 3


def diff_lines(
    reviews: Sequence[Review], report: Report, layout: Layout, *, stat: bool, nothing: str
) -> Iterator[Line]:
    """`nothing` is what to say if nothing differs."""
    differing = [review for review in reviews if review.result.verdict.outcome != "pass"]
    differing.sort(key=lambda review: not any(item.change.widened for item in review.items + review.since_first_use))
    for number, review in enumerate(differing):
        yield from [[]] if number else []
        yield from review_lines(review, report, layout, stat=stat)
    yield from problem_lines(report)
    remarks = wording.left_out(report)
    if not differing and not report.problems:
        remarks.insert(0, nothing)
    if remarks:
        yield ["; ".join(remarks)]


def review_lines(review: Review, report: Report, layout: Layout, *, stat: bool = False) -> Iterator[Line]:
    result, changes = review.result, [item.change for item in review.items]
    if result.reading is None:
        yield from finding_lines(result, report)
        yield from release_lines(review.release, layout.width, stat=stat) if review.release else ()
        return
    if not changes and not review.scope and not review.release:
        if result.verdict.outcome != "pass":
            yield from finding_lines(result, report)
            yield from _launch_lines(result, layout)
        return
    yield title(review, report)
    if result.verdict.new_launch:
        yield ["  its launch changed: the command, arguments, URL or variables"]
    yield from _launch_lines(result, layout)
    if review.release:
        yield from release_lines(review.release, layout.width, stat=stat)
    if review.since_first_use:
        counts = wording.change_counts(item.change for item in review.since_first_use)
        yield ["  ", Styled("since its first use here:", "bold"), f" {counts}"]
        yield from _body_lines(Review(result, review.since_first_use), layout, stat=stat)
        yield ["  ", Styled("all that it offers:", "bold")]
    yield from _body_lines(review, layout, stat=stat)


def _launch_lines(result: Result, layout: Layout) -> Iterator[Line]:
    """A signature approves the launch too, and the lock has only its digest."""
    expectation, launch = result.expectation, result.declarations[0].launch if result.declarations else None
    is_unsigned = expectation.is_unsigned or (expectation.needs_signature and result.verdict.new_launch)
    if launch and result.reading and is_unsigned:
        places = ", ".join(each.place for each in result.declarations)
        facts = launch_facts(launch, result.secrets)
        for label, text in (("config", places), *facts):
            yield from wrapped([text], layout.width, ["  ", Styled(f"{label}: ", "bold")])
        if any(MASK in text for _, text in facts):
            yield ["  ", *labelled("note", "yellow", f"{MASK} may hide code as well as a secret; see the config")]


def _body_lines(review: Review, layout: Layout, *, stat: bool) -> Iterator[Line]:
    if stat:
        yield from change_lines([item.change for item in review.items])
        return
    widened = [item for item in review.items if item.change.widened]
    added = [item for item in review.items if item.change.change == "added"]
    rest = [item for item in review.items if not item.change.widened and item.change.change != "added"]
    yield from _widened_lines(widened, layout)
    for change, edits in added:
        yield _item_heading([change], layout)[0]
        for edit in edits:
            yield from whole_lines(edit.path, edit.new, layout, _INDENT, "green")
    yield from _other_lines(rest, layout)
    yield from _mechanical_lines(review.items, layout)
    if review.lacks("new"):
        yield ["  ", *labelled("note", "cyan", "the new text is not at hand; it is known once the server is read")]
    elif review.lacks("old"):
        yield ["  ", *labelled("note", "cyan", "the old text is not at hand, so the new text is shown whole")]


def title(review: Review, report: Report) -> Line:
    changes = [item.change for item in review.items]
    widened = sum(change.widened for change in changes)
    return [
        Styled(wording.subject(review.result, report), "bold"),
        f" ({review.scope})" if review.scope else "",
        f": {wording.change_counts(changes) or 'no change to what it offers'}",
        Styled(f", {widened} widened" if widened else "", "bold red"),
    ]


def _shown(edits: Sequence[Edit], layout: Layout) -> list[Edit]:
    return [edit for edit in edits if layout.everything or not edit.mechanical]


def _widened_lines(items: Sequence[Item], layout: Layout) -> Iterator[Line]:
    alike: dict[object, list[Item]] = {}
    for item in items:
        key = (
            wording.widening_detail(item.change),
            item.change.fields,
            *(edit.signature for edit in _shown(item.edits, layout)),
        )
        alike.setdefault(item.change.name if layout.everything else key, []).append(item)
    for group in alike.values():
        yield from _item_heading([item.change for item in group], layout)
        yield [_INDENT, Styled("widened:", "bold red"), " ", wording.widening_detail(group[0].change)]
        for edit in _shown(group[0].edits, layout):
            yield from _edit_lines(edit, layout)
    yield from why_lines([item.change for item in items])


def _other_lines(items: Sequence[Item], layout: Layout) -> Iterator[Line]:
    """An edit made to several tools is shown once. Edits that the same tools share are shown together."""
    made_to: dict[object, list[Change]] = {}
    for change, edits in items:
        for edit in _shown(edits, layout):
            made_to.setdefault(edit.signature, []).append(change)
    repeated: dict[tuple[Change, ...], dict[object, Edit]] = {}
    for change, edits in items:
        own = []
        for edit in _shown(edits, layout):
            changes = made_to[edit.signature]
            if layout.everything or len(changes) < _FOLD_FROM:
                own.append(edit)
            elif changes[0] is change:
                repeated.setdefault(tuple(changes), {})[edit.signature] = edit
        if own or not edits:
            yield from _item_heading([change], layout)
        for edit in own:
            yield from _edit_lines(edit, layout)
    for group, shared in repeated.items():
        yield from _item_heading(group, layout)
        for edit in shared.values():
            yield from _edit_lines(edit, layout)


def _mechanical_lines(items: Sequence[Item], layout: Layout) -> Iterator[Line]:
    places: dict[str, list[str]] = {}
    for change, edits in () if layout.everything else items:
        for edit in edits:
            if edit.mechanical:
                places.setdefault(edit.mechanical, []).append(wording.change_name(change))
    for label, names in places.items():
        yield [
            "  ",
            MARKS["modified"],
            " ",
            Styled(f"mechanical: {label} in {count(len(names), 'place')} (--all lists them)", "dim"),
        ]
        yield from wrapped([Styled(", ".join(dict.fromkeys(names)), "dim")], layout.width, [_INDENT])


def _item_heading(changes: Sequence[Change], layout: Layout) -> list[Line]:
    first = changes[0]
    if len(changes) == 1:
        detail = Styled(wording.change_detail(first), "yellow" if first.arrives_unprompted else "dim")
        return [["  ", mark(first), " ", Styled(wording.change_name(first), "bold"), "  ", detail]]
    names = Styled(", ".join(map(wording.change_name, changes)), "bold")
    return list(
        wrapped(
            [f"the same edit to {count(len(changes), first.kind)}: ", names], layout.width, ["  ", mark(first), " "]
        )
    )


def _edit_lines(edit: Edit, layout: Layout) -> Iterator[Line]:
    label: list[str | Styled] = [Styled(f"{edit.path}:", "cyan"), " "]
    if edit.mechanical:
        label.append(Styled(f"(mechanical: {edit.mechanical}) ", "dim"))
    if edit.meaning:
        value = edit.old if edit.new is Missing.ABSENT else edit.new
        line = [
            *label,
            Styled(edit.meaning, "bold"),
            "" if edit.path.endswith("required") and isinstance(value, str) else f" {short(value, layout)}",
        ]
    elif edit.runs is not None:
        line = [*label, *word_diff_line(edit.runs, layout)]
    elif edit.old is Missing.UNKNOWN and not isinstance(edit.new, Missing):
        yield from whole_lines(edit.path, edit.new, layout, _INDENT)
        return
    else:
        line = [*label, Styled(short(edit.old, layout), "red"), " -> ", Styled(short(edit.new, layout), "green")]
    yield from wrapped(line, layout.width, [_INDENT], [_INDENT, "  "])
