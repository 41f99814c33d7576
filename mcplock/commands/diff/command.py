"""`diff`: widenings first, then added tools in full, the rest with repetition folded, and an upgrade's code."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from mcplock.commands.airlock.saving import saving_notes
from mcplock.commands.common import ConsentOptions, invocation_of, project_of, show_diagnostics, survey_options
from mcplock.commands.diff.edits import Edit, Item, Missing, Review, Run
from mcplock.commands.diff.reviews import against_lock, of_changes, pin_commands_of_seen, reviews_of
from mcplock.commands.diff.upgrades import CodeView, code_keys, code_view, compared, is_upgrade, upgrade_lines
from mcplock.commands.options import option, switch
from mcplock.commands.pin_hints import pin_command_lines, pin_hint_lines
from mcplock.commands.prose import Layout, revealed, short, whole_lines
from mcplock.commands.release_options import ResolveOptions, release_flags, releases_of
from mcplock.commands.release_text import launch_facts, release_lines
from mcplock.core.changes import Change
from mcplock.core.errors import UsageError
from mcplock.core.jsontext import JsonObject
from mcplock.core.masking import MASK
from mcplock.core.result import Report, Result
from mcplock.project import Project
from mcplock.report import wording
from mcplock.report.json_report import json_report
from mcplock.report.sandbox_text import refusal_lines, sandbox_lines
from mcplock.report.steps import removal_steps, ways_to_read
from mcplock.report.terminal import Line, Styled, plain, stdout, wrapped
from mcplock.report.text import MARKS, change_lines, finding_lines, hint, labelled, mark, problem_lines, why_lines
from mcplock.report.wording import Invocation, count
from mcplock.survey.options import Purpose, SurveyOptions

_MARKDOWN_WIDTH = 100
_INDENT = " " * 6
_FOLD_FROM = 3
_CONTEXT = 48
_DIFF_MARKS = {"[-": "\\x5b-", "-]": "-\\x5d", "{+": "\\x7b+", "+}": "+\\x7d"}


class Options(ResolveOptions, ConsentOptions):
    stat: bool = switch("--stat", "Name what changed, without the text.")
    all: bool = switch("--all", "Fold nothing and cut nothing.")
    code: bool = switch("--code", "Show an upgrade's whole code diffs: of the packages named after it, or of all.")
    exit_code: bool = switch("--exit-code", "Exit 1 if anything changed.")
    base: str | None = option("--base", "Compare this git revision's lock with the working one.", "REF")
    run_base: bool = switch("--run-base", "Get missing old text by starting the servers as the base configured them.")
    offline: bool = switch("--offline", "With --base or --seen: start nothing, and use only stored text.")
    seen: bool = switch("--seen", "Review what a guard last saw.")
    format: Literal["text", "json", "markdown"] = option("--format", "The report's format.", default="text")


def run(options: Options) -> int:
    """Show what changed since the servers were pinned, word by word.

    Example: mcplock diff --base main --run-base
    """
    if options.offline and (options.run_base or not (options.base or options.seen)):
        message = "--offline goes with --base or --seen, and not with --run-base"
        raise UsageError(message, "write `mcplock diff --base REF --offline`")
    if (flags := release_flags(options)) and (options.seen or options.offline):
        raise UsageError(f"{flags[0]} reads the server now", "leave out --seen and --offline")
    project, survey = project_of(options), survey_options(options, Purpose.DIFF)
    survey = survey._replace(offline=options.offline, keep_texts=True, releases=releases_of(options, survey.releases))
    view = code_view(project, survey.ids, _again(project, options), whole=options.code)
    options.ids = [word for word in survey.ids if word not in view.packages]
    survey = survey._replace(ids=options.ids)
    report, reviews = reviews_of(
        project, survey, options.base, options.audit_log, run_base=options.run_base, seen=options.seen
    )
    show_diagnostics(report)
    if not options.stat:
        reviews = compared(project, survey, report, reviews, view)

    differs = any(review.result.verdict.outcome != "pass" for review in reviews)
    code = report.error_code or int(options.exit_code and differs)
    if options.format == "json":
        shown = report._replace(results=tuple(review.result for review in reviews))
        more = [_review_keys(review, stat=options.stat) | code_keys(review, view) for review in reviews]
        stdout().write(json_report(shown, code, more, token=report.token))
    elif options.format == "markdown":
        stdout().write(_markdown(_lines(project, survey, report, reviews, options, view)))
    else:
        stdout().show(_lines(project, survey, report, reviews, options, view))
    return code


def _again(project: Project, options: Options) -> Invocation:
    """Give the flags with which another `diff` compares the same releases."""
    usual = invocation_of(options, project)
    flags = [*release_flags(options), *(["--base", options.base] if options.base else [])]
    switches = {"--offline": options.offline, "--yes": options.yes, "--unconfined": options.unconfined}
    flags += [flag for flag, is_given in switches.items() if is_given]
    return usual._replace(flags=[*usual.flags, *flags])


def _lines(
    project: Project, survey: SurveyOptions, report: Report, reviews: list[Review], options: Options, view: CodeView
) -> list[Line]:
    """Show the reviews that differ, those that widen first, and end with the commands that approve them."""
    layout = Layout(stdout().width if options.format == "text" else _MARKDOWN_WIDTH, options.all)
    nothing = "No changes" if reviews else "No MCP servers are configured here"
    if options.base:
        nothing = f"No changes since {options.base}"
    plain_flags = invocation_of(options, project)
    invocation = plain_flags._replace(flags=[*plain_flags.flags, *release_flags(options)])
    if options.seen:
        commands, more = pin_commands_of_seen(project, survey, report)
        reviews, approve = [*reviews, *more], pin_command_lines(commands, invocation)
    else:
        approve = pin_hint_lines(report, invocation, named=bool(options.ids), with_text=not options.stat)
    differing = [review for review in reviews if _differs(review.result)]
    differing.sort(key=lambda review: not _widens(review))
    lines: list[Line] = []
    for review, *alike in _grouped(differing):
        if lines:
            lines.append([])
        lines += review_lines(review, report, layout, stat=options.stat, view=view, alike=alike)
    lines += problem_lines(report)
    remarks = wording.left_out(report)
    if not differing and not report.problems:
        remarks.insert(0, nothing)
    if remarks:
        lines.append(["; ".join(remarks)])
    if any(review.wanted for review in reviews) and not (options.run_base or options.stat):
        lines.append(hint("`--base REF --run-base` gets the old text by starting the server as REF configured it"))
    again = ["--seen"] if options.seen else []
    lines += map(hint, ways_to_read((review.result for review in reviews), invocation, "diff", *again))
    lines += map(hint, removal_steps(report.results, plain_flags))
    return lines + approve


def _widens(review: Review) -> bool:
    items = (*review.items, *review.since_first_use)
    return review.result.expectation.widens_sandbox or any(item.change.widened for item in items)


def _grouped(reviews: Sequence[Review]) -> list[list[Review]]:
    """Put together the reviews of one upgrade that several configs declare."""
    groups: list[list[Review]] = []
    for review in reviews:
        same = (group for group in groups if is_upgrade(review) and _is_one_review(group[0], review))
        if group := next(same, None):
            group.append(review)
        else:
            groups.append([review])
    return groups


def _is_one_review(one: Review, other: Review) -> bool:
    return one.result.says_the_same_as(other.result) and (one.scope, one.release) == (other.scope, other.release)


def _differs(result: Result) -> bool:
    return result.verdict.outcome != "pass" or result.renamed_from is not None


def lines_of_review(rows: Sequence[Result], width: int) -> Iterator[Line]:
    """Show what pinning these readings would approve, for a command that asks about it."""
    layout = Layout(width, everything=True)
    distinct = [row for at, row in enumerate(rows) if not any(map(row.says_the_same_as, rows[:at]))]
    for review in against_lock([row for row in distinct if _differs(row)]):
        # What was not read cannot be approved yet, so its dependencies can wait.
        is_unread = review.result.reading is None
        yield from review_lines(review, Report(tuple(distinct)), layout, stat=is_unread)
        shown = {review.result.launch_digest}
        for row in filter(review.result.says_the_same_as, rows):
            if row.launch_digest not in shown:
                shown.add(row.launch_digest)
                yield from _launch_lines(row, layout)


def changed_text_lines(result: Result, layout: Layout) -> Iterator[Line]:
    return _body_lines(of_changes(result), layout._replace(everything=False), stat=False)


def _markdown(lines: Iterable[Line]) -> str:
    """Put the lines in a code block, behind a fence longer than any that a server could write in them."""
    body = "".join(plain(line) + "\n" for line in lines)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
    return f"### mcplock diff\n\n{fence}text\n{body}{fence}\n"


def _review_keys(review: Review, *, stat: bool) -> JsonObject:
    def listed(items: Sequence[Item]) -> list[JsonObject]:
        return [
            change.as_json() | ({} if stat else {"edits": [edit.as_json() for edit in edits]})
            for change, edits in items
        ]

    return {
        "changed": listed(review.items),
        "scope": review.scope or None,
        "sinceFirstUse": listed(review.since_first_use),
        "releaseChange": review.release and review.release.as_json(),
    }


def review_lines(
    review: Review,
    report: Report,
    layout: Layout,
    *,
    stat: bool = False,
    view: CodeView | None = None,
    alike: Sequence[Review] = (),
) -> Iterator[Line]:
    """Show one review. `alike` are those of other configs, which say the same."""
    result, release = review.result, review.release
    news = (review.items, review.scope, release, result.renamed_from, result.verdict.grant_changes)
    is_read = result.reading is not None and any(news)
    if alike:
        report = Report((result,))  # So that the title names no one config.
    yield from _opening_lines(review, report) if is_read else finding_lines(result, report)
    if alike:
        places = ", ".join(each.place for one in (review, *alike) for each in one.result.declarations)
        yield from wrapped([places], layout.width, ["  ", Styled("declared in: ", "bold")])
    launches = (list(_launch_lines(each.result, layout)) for each in (review, *alike))
    for lines in {tuple(map(plain, lines)): lines for lines in launches}.values():
        yield from lines
    yield from _start_lines(review, report)
    if is_read:
        yield from sandbox_lines(result)
    offers = list(_offer_lines(review, layout, stat=stat)) if is_read else []
    if is_upgrade(review) and not stat:
        yield from upgrade_lines(review, offers, layout, view)
        return
    if release:
        yield from release_lines(release, layout.width, stat=stat)
    yield from offers


def _opening_lines(review: Review, report: Report) -> Iterator[Line]:
    result = review.result
    yield _title(review, report)
    if result.renamed_from:
        yield [f"  it was renamed from {result.renamed_from}"]
    if result.is_disputed:
        yield [f"  it {wording.DISPUTED}"]
    elif result.verdict.new_launch:
        yield ["  its launch changed: the command, arguments, URL or variables"]


def _start_lines(review: Review, report: Report) -> Iterator[Line]:
    """Say how the new code's start went. A failure has a line of its own already."""
    # A review of two locks has no start of its own.
    started = [review.result] if review.result.declarations else report.by_server().get(review.result.server, [])
    if is_upgrade(review) and any(row.reading for row in started):
        yield ["  ", Styled("start:", "bold"), " it starts and answers"]
    if is_upgrade(review) and not review.result.declarations:
        yield from refusal_lines(list(dict.fromkeys(each for row in started for each in row.refusals)))


def _offer_lines(review: Review, layout: Layout, *, stat: bool) -> Iterator[Line]:
    if review.since_first_use:
        counts = wording.change_counts(item.change for item in review.since_first_use)
        yield ["  ", Styled("since its first use here:", "bold"), f" {counts}"]
        yield from _body_lines(Review(review.result, review.since_first_use), layout, stat=stat)
        yield ["  ", Styled("all that it offers:", "bold")]
    yield from _body_lines(review, layout, stat=stat)
    for note in saving_notes(review.result, {each.name for each, _ in review.items if each.kind == "tool"}):
        yield ["  ", *labelled("note", "yellow", note)]


def _launch_lines(result: Result, layout: Layout) -> Iterator[Line]:
    """Show a launch that is to be approved or signed, of which the lock has only a digest."""
    expectation, launch = result.expectation, wording.launch_of(result)
    is_unsigned = expectation.is_unsigned or (expectation.needs_signature and result.verdict.new_launch)
    if launch and result.is_in_use and (is_unsigned or not result.is_listed):
        places = ", ".join(each.place for each in result.declarations)
        facts = launch_facts(launch, result.secrets)
        for label, text in (("config", places), *facts) if is_unsigned else facts:
            yield from wrapped([text], layout.width, ["  ", Styled(f"{label}: ", "bold")])
        if is_unsigned and any(MASK in text for _, text in facts):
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
    if not layout.everything:
        yield from _mechanical_lines(review.items, layout)
    if review.lacks("new"):
        yield ["  ", *labelled("note", "cyan", "the new text is not at hand; it is known once the server is read")]
    elif review.lacks("old"):
        yield ["  ", *labelled("note", "cyan", "the old text is not at hand, so the new text is shown whole")]


def _title(review: Review, report: Report) -> Line:
    changes = [item.change for item in review.items]
    widened = sum(change.widened for change in changes)
    return [
        Styled(wording.subject(review.result, report), "bold"),
        f" ({review.scope})" if review.scope else "",
        f": {wording.change_counts(changes) or 'no change to what it offers'}",
        Styled(f", {widened} widened" if widened else "", "bold red"),
        Styled(", its sandbox widened" if review.result.expectation.widens_sandbox else "", "bold red"),
    ]


def _shown(edits: Sequence[Edit], layout: Layout) -> list[Edit]:
    return [edit for edit in edits if layout.everything or not edit.mechanical]


def _widened_lines(items: Sequence[Item], layout: Layout) -> Iterator[Line]:
    alike: dict[object, list[Item]] = {}
    for item in items:
        signatures = (edit.signature for edit in _shown(item.edits, layout))
        key = (wording.widening_detail(item.change), item.change.fields, *signatures)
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
    for change, edits in items:
        for edit in edits:
            if edit.mechanical:
                places.setdefault(edit.mechanical, []).append(wording.change_name(change))
    for label, names in places.items():
        what = f"mechanical: {label} in {count(len(names), 'place')} (--all lists them)"
        yield ["  ", MARKS["modified"], " ", Styled(what, "dim")]
        yield from wrapped([Styled(", ".join(dict.fromkeys(names)), "dim")], layout.width, [_INDENT])


def _item_heading(changes: Sequence[Change], layout: Layout) -> list[Line]:
    first = changes[0]
    if len(changes) == 1:
        detail = Styled(wording.change_detail(first), "yellow" if first.arrives_unprompted else "dim")
        return [["  ", mark(first), " ", Styled(wording.change_name(first), "bold"), "  ", detail]]
    names = Styled(", ".join(map(wording.change_name, changes)), "bold")
    line: Line = [f"the same edit to {count(len(changes), first.kind)}: ", names]
    return list(wrapped(line, layout.width, ["  ", mark(first), " "]))


def _edit_lines(edit: Edit, layout: Layout) -> Iterator[Line]:
    label: list[str | Styled] = [Styled(f"{edit.path}:", "cyan"), " "]
    if edit.mechanical:
        label.append(Styled(f"(mechanical: {edit.mechanical}) ", "dim"))
    if edit.meaning:
        value = edit.old if edit.new is Missing.ABSENT else edit.new
        line = [*label, Styled(edit.meaning, "bold")]
        if not (edit.path.endswith("required") and isinstance(value, str)):
            line.append(f" {short(value, layout)}")
    elif edit.runs is not None:
        line = [*label, *_word_diff_line(edit.runs, layout)]
    elif edit.old is Missing.UNKNOWN and not isinstance(edit.new, Missing):
        yield from whole_lines(edit.path, edit.new, layout, _INDENT)
        return
    else:
        line = [*label, Styled(short(edit.old, layout), "red"), " -> ", Styled(short(edit.new, layout), "green")]
    yield from wrapped(line, layout.width, [_INDENT], [_INDENT, "  "])


def _word_diff_line(runs: list[Run], layout: Layout) -> Line:
    """Show a word diff that reads without colour. Marks in a server's text are escaped, so it fakes no deletion."""
    line: list[str | Styled] = []
    for index, (kind, text) in enumerate(runs):
        if kind == "same" and not layout.everything:
            text = _centred(text, before_change=index < len(runs) - 1, after_change=index > 0)
        shown = re.sub(r"\[-|-\]|\{\+|\+\}", lambda found: _DIFF_MARKS[found[0]], revealed(text, layout))
        marked = {"old": Styled(f"[-{shown}-]", "red"), "new": Styled(f"{{+{shown}+}}", "bold green")}
        line.append(marked.get(kind, shown))
    return line


def _centred(text: str, *, before_change: bool, after_change: bool) -> str:
    if len(text) <= _CONTEXT * (before_change + after_change) + 20:
        return text
    start = text[:_CONTEXT].rpartition(" ")[0] + " " if after_change else ""
    end = " " + text[-_CONTEXT:].partition(" ")[2] if before_change else ""
    return f"{start}...{end}"
