"""What is new in an upgrade's code, for people and as JSON."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, islice

from mcplock.commands.diff.finding_rows import Row, by_claim_to_room, in_reading_order, rows_of
from mcplock.commands.prose import Layout
from mcplock.core.jsontext import JsonObject
from mcplock.report.terminal import Line, Styled, wrapped
from mcplock.report.text import labelled
from mcplock.report.wording import count
from mcplock.review.abilities import ABILITIES
from mcplock.review.addresses import Kind
from mcplock.review.comparison import Code, Comparison, Move, Unsearched
from mcplock.review.patches import Patch, patch_of, unified

_LABELS: Mapping[Kind, str] = {
    "email": "e-mail address",
    "host": "host",
    "ip": "IP address",
    "credentials": "credential path",
    "programs": "starts programs:",
    "network": "uses the network:",
    "eval": "evaluates code:",
    "native": "native code:",
    "script": "install script",
    "startup": "runs as Python starts:",
    "publisher": "another publisher:",
    "provenance": "provenance is gone:",
}
_PLURALS: Mapping[Kind, str] = {"email": "e-mail addresses", "host": "hosts", "ip": "IP addresses"}
_MOST_ROWS = 20
_MOST_LINES = 22
_FEWEST_EXCERPTS = 3
_LONGEST_NAME = 60
_LONGEST_PATH = 100
_MOST_NAMED = 6
_SHORT_LINES = 30
_SHORT_CHARACTERS = 3000
_INDENT = " " * 6
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def headline(code: Code, layout: Layout) -> Iterator[Line]:
    """Name the findings ahead of tool text so long that it would push them off the screen."""
    if rows := rows_of(code.comparison.findings, folded=True):
        yield ["  ", Styled("new in the code, in short:", "bold"), " more follows below the tools"]
        for row in in_reading_order(_fitting(rows, code, layout), code.own):
            yield from _row_lines(row, layout)


def _fitting(rows: Sequence[Row], code: Code, layout: Layout) -> list[Row]:
    """Pick the rows that the first screen has room for."""
    picked, lines = [], 0
    for row in by_claim_to_room(rows, code.own)[:_MOST_ROWS]:
        if lines < _MOST_LINES:
            picked.append(row)
            lines += len(list(_row_lines(row, layout)))
    return picked


def finding_lines(code: Code, layout: Layout) -> Iterator[Line]:
    if code.why_not:
        yield from _note(f"the code was not compared, since {code.why_not}", layout, "yellow")
        return
    comparison = code.comparison
    rows = rows_of(comparison.findings, folded=not layout.everything)
    searched = count(sum(move.new is not None for move in comparison.moves), "changed package")
    summary = f"{count(len(comparison.findings), 'finding')} in" if rows else "nothing found in"
    yield ["  ", Styled("new in the code:", "bold"), f" {summary} {searched}"]
    picked = rows if layout.everything else _fitting(rows, code, layout)
    shown = [(row, list(_row_lines(row, layout))) for row in in_reading_order(picked, code.own)]
    room = max(_MOST_ROWS - sum(len(lines) for _, lines in shown), _FEWEST_EXCERPTS)
    for row, lines in shown:
        yield from lines
        if (room > 0 or layout.everything) and (excerpt := _excerpt(row, layout)):
            room -= 1
            yield [_INDENT, Styled(f"| {excerpt}", "dim")]
    if rest := [each for row in by_claim_to_room(rows, code.own)[len(picked) :] for each in row]:
        packages = _some(list(dict.fromkeys(each.package for each in rest)), _MOST_NAMED)
        yield from wrapped([f"and {len(rest):,} more in {packages} (--all lists them)"], layout.width, ["    "])
    yield from _unsearched_lines(comparison.unsearched, layout)
    if code.why_no_origins:
        yield from _note(f"publishers were not compared, since {code.why_no_origins}", layout, "cyan")


def _note(text: str, layout: Layout, colour: str) -> Iterator[Line]:
    return wrapped(labelled("note", colour, text), layout.width, ["  "], ["    "])


def _what(row: Row) -> str:
    first = row[0]
    if len(row) > 1 and first.file:
        values = _some([_cut(each.value, _LONGEST_NAME) for each in row], _MOST_NAMED)
        return f"{len(row):,} {_PLURALS[first.kind]}: {values}"
    return f"{_LABELS[first.kind]} {_cut(first.value, 200)}"


def _row_lines(row: Row, layout: Layout) -> Iterator[Line]:
    first = row[0]
    place = _some(list(dict.fromkeys(each.package for each in row)), _MOST_NAMED)
    if first.file:
        is_long = len(first.file) > _LONGEST_PATH and not layout.everything
        place += f" ...{first.file[-_LONGEST_PATH:]}" if is_long else f" {first.file}"
        place += f":{first.line}" if first.line else ""
    if first.repeats:
        place += f" (+{count(first.repeats, 'file')})"
    line: Line = [Styled(_what(row), "bold"), "  ", Styled(place, "cyan")]
    yield from wrapped(line, layout.width, ["    ", Styled("!", "bold yellow"), " "])


def _excerpt(row: Row, layout: Layout) -> str:
    """Give a finding's code, unless that is a plain import and so says nothing more."""
    first = row[0]
    if layout.everything:
        return first.excerpt
    if len(row) > 1 or (first.kind in ABILITIES and re.fullmatch(r"import [\w.]+( as \w+)?( #.*)?", first.excerpt)):
        return ""
    return _around(first.excerpt, first.value, layout.width - len(_INDENT) - 2)


def _around(excerpt: str, value: str, room: int) -> str:
    """Cut an excerpt to the room, keeping the value in it."""
    end = excerpt.lower().find(value.lower()) + len(value) + 10
    return _cut(excerpt if len(excerpt) <= room or end <= room else "..." + excerpt[end - room + 6 :], room)


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else text[: room - 3] + "..."


def _some(names: Sequence[str], most: int, separator: str = ", ") -> str:
    return separator.join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def _unsearched_lines(files: Sequence[Unsearched], layout: Layout) -> Iterator[Line]:
    """Name each package's first file that was not searched, and count its others."""
    groups: dict[object, list[Unsearched]] = {}
    for each in files:
        groups.setdefault(each if layout.everything else (each.package, each.why), []).append(each)
    names = [
        f"{first.package} {first.file if layout.everything else _cut(first.file.rpartition('/')[2], _LONGEST_NAME)} "
        f"({first.why}{f', +{len(others):,} more' if others else ''})"
        for first, *others in groups.values()
    ]
    if names:
        text = _some(names, len(names) if layout.everything else _MOST_NAMED)
        yield from wrapped([Styled(text, "dim")], layout.width, ["    not searched: "], [_INDENT])


def own_lines(code: Code, command: str) -> Iterator[Line]:
    """Show the server's own code as a diff where that is short, or else its size and the command that shows it."""
    move = next((move for move in code.comparison.moves if move.name == code.own and move.new), None)
    if code.why_not or move is None:
        return
    patches = list(_own_patches(code.comparison, move))
    label: Line = ["  ", Styled("its own code:", "bold"), " "]
    if not patches:
        yield [*label, "no change but to its version, documentation, tests or types"]
        return
    added, removed = map(sum, zip(*(patch.size for patch in patches), strict=True))
    size = f"{count(len(patches), 'file')} changed, +{added:,} -{removed:,} lines"
    lines = (
        list(islice(chain.from_iterable(map(_short_diff, patches)), _SHORT_LINES + 1)) if added <= _SHORT_LINES else []
    )
    if lines and len(lines) <= _SHORT_LINES and sum(len(text) for text, _ in lines) <= _SHORT_CHARACTERS:
        yield [*label, size]
        yield from ([Styled(f"    {text}", style)] for text, style in lines)
    else:
        yield [*label, size, "; to read them, run"]
        yield ["    ", command]


def _own_patches(comparison: Comparison, move: Move) -> Iterator[Patch]:
    for name in move.changed:
        if name in comparison.own_code:
            patch = patch_of(move, name)
            if patch.why_not or _but_version(patch, move):
                yield patch


def _but_version(patch: Patch, move: Move) -> bool:
    """Whether it changes more than the version in a manifest, or the name of a `.dist-info` folder."""
    old, new = move
    if old is None or new is None:
        return True
    if patch.file == "package.json":
        return [
            line.replace(f'"{old.version}"', f'"{new.version}"', '"version"' in line) for line in patch.old
        ] != patch.new
    return patch.old != patch.new


def _short_diff(patch: Patch) -> Iterator[Styled]:
    yield Styled(patch.file + (f" ({patch.why_not})" if patch.why_not else ""), "bold")
    yield from map(_diff_line, patch.hunks(context=1))


def _diff_line(line: str) -> Styled:
    """Count a run of spaces that would push the code after it out of sight."""
    text = re.sub(" {80,}", lambda run: f" [{len(run[0]):,} spaces] ", line[1:].removesuffix("\r").expandtabs(4))
    return Styled(line[0] + text, _COLOURS.get(line[0], ""))


def diff_lines(code: Code, packages: Collection[str]) -> Iterator[Line]:
    for move in code.comparison.moves:
        if move.name in packages:
            yield from ([_diff_line(line)] for line in unified(move))


def code_json(code: Code, diffs_of: Collection[str]) -> JsonObject:
    comparison = code.comparison
    return {
        "compared": code.why_not is None,
        "whyNot": code.why_not,
        "whyNoPublishers": code.why_no_origins,
        "findings": [each.as_json() for each in comparison.findings],
        "notSearched": [each._asdict() for each in comparison.unsearched],
        "packages": [
            {
                "name": move.name,
                "old": move.old and move.old.version,
                "new": move.new and move.new.version,
                "files": move.changed,
                "diff": "".join(f"{line}\n" for line in unified(move)) if move.name in diffs_of else None,
            }
            for move in comparison.moves
        ],
    }
