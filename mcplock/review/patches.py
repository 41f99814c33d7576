"""Unified diffs of a package's files, at a cost that grows with their size."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from mcplock.review.comparison import Move
from mcplock.review.files import Content, content_of

# `difflib` is given at most so many pairs of lines at a time.
_MOST_PAIRS = 250_000

Opcode = tuple[str, int, int, int, int]


class Patch(NamedTuple):
    file: str
    old: Sequence[str] = ()
    new: Sequence[str] = ()
    # What the file is, if it is not text.
    why_not: str | None = None

    @property
    def size(self) -> tuple[int, int]:
        """Counts the lines that are added and removed, without those that only moved."""
        old, new = Counter(self.old), Counter(self.new)
        return (new - old).total(), (old - new).total()

    def hunks(self, context: int = 3) -> Iterator[str]:
        for group in _Matcher(self.old, self.new).get_grouped_opcodes(context):
            (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
            yield f"@@ -{_range(old_start, old_end)} +{_range(new_start, new_end)} @@"
            for tag, old_from, old_to, new_from, new_to in group:
                yield from ((" " if tag == "equal" else "-") + line for line in self.old[old_from:old_to])
                if tag != "equal":
                    yield from (f"+{line}" for line in self.new[new_from:new_to])


def patch_of(move: Move, name: str) -> Patch:
    old, new = (content_of(side.files[name]) if side and name in side.files else Content("") for side in move)
    if new.why_not and not new.text:
        return Patch(name, why_not=new.why_not)
    if old.why_not and not (old.text or new.text):
        return Patch(name, why_not=old.why_not)
    return Patch(name, _lines(old.text), _lines(new.text))


def unified(move: Move) -> Iterator[str]:
    for name in move.changed:
        old, new = (f"{side.name}@{side.version}/{name}" if side and name in side.files else None for side in move)
        yield from (f"--- {old or '/dev/null'}", f"+++ {new or '/dev/null'}")
        patch = patch_of(move, name)
        yield from [f"\\ not shown: {patch.why_not}"] if patch.why_not else patch.hunks()


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


class _Matcher(SequenceMatcher[str]):
    """Matches the lines that each side has once, and asks `difflib` only about the stretches between them."""

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_opcodes(self) -> list[Opcode]:  # type: ignore[override]
        codes: list[Opcode] = []
        for code in self._codes():
            if codes and code[0] == codes[-1][0] == "equal":
                codes[-1] = ("equal", codes[-1][1], code[2], codes[-1][3], code[4])
            elif code[1] < code[2] or code[3] < code[4]:
                codes.append(code)
        return codes

    def _codes(self) -> Iterator[Opcode]:
        old_at = new_at = 0
        for old_to, new_to in _anchors(self._old, self._new):
            yield from self._between(old_at, old_to, new_at, new_to)
            old_at, new_at = old_to + 1, new_to + 1
            yield "equal", old_to, old_at, new_to, new_at
        yield from self._between(old_at, len(self._old), new_at, len(self._new))

    def _between(self, old_at: int, old_to: int, new_at: int, new_to: int) -> Iterator[Opcode]:
        old, new = self._old[old_at:old_to], self._new[new_at:new_to]
        head = _shared(old, new)
        tail = _shared(old[head:][::-1], new[head:][::-1])
        old, new = old[head : len(old) - tail], new[head : len(new) - tail]
        yield "equal", old_at, (old_at := old_at + head), new_at, (new_at := new_at + head)
        if 0 < len(old) * len(new) <= _MOST_PAIRS:
            for tag, *ends in SequenceMatcher(None, old, new).get_opcodes():
                yield tag, old_at + ends[0], old_at + ends[1], new_at + ends[2], new_at + ends[3]
        else:
            yield "replace", old_at, old_to - tail, new_at, new_to - tail
        yield "equal", old_to - tail, old_to, new_to - tail, new_to


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (mine, theirs) in pairs if mine != theirs), min(len(one), len(other)))


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Finds the longest run, in the same order on both sides, of lines that each side has once."""
    in_old, in_new = Counter(old), Counter(new)
    place = {line: at for at, line in enumerate(new) if in_new[line] == in_old[line] == 1}
    ends: list[int] = []
    earlier: dict[int, tuple[int, int]] = {}
    for old_at, new_at in ((at, place[line]) for at, line in enumerate(old) if line in place):
        length = bisect_left(ends, new_at)
        earlier[new_at] = (old_at, ends[length - 1] if length else -1)
        ends[length : length + 1] = [new_at]
    run, new_at = [], ends[-1] if ends else -1
    while new_at >= 0:
        run.append((earlier[new_at][0], new_at))
        new_at = earlier[new_at][1]
    return run[::-1]
