"""A word diff whose cost is bounded whatever the two texts are."""

import re
from collections import Counter
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

# Words first; then sentences, where words would cost too much.
_UNITS = (re.compile(r"\s*+\S++|\s++"), re.compile(r"[^.\n]*+[.\n]|[^.\n]++"))
_MOST_CHARACTERS = 400_000
_MOST_STEPS = 20_000_000
_BLOCK = 4096


class Run(NamedTuple):
    kind: Literal["same", "old", "new"]
    text: str


def word_diff(old: str, new: str) -> list[Run]:
    """Split two texts into runs. The `same` and `old` ones add up to the old text; `same` and `new` to the new."""
    head = _shared_words(old, new)
    tail = _shared_words(old[head:][::-1], new[head:][::-1])
    middle = _middle(old[head : len(old) - tail], new[head : len(new) - tail])
    runs = [Run("same", old[:head]), *middle, Run("same", old[len(old) - tail :])]
    merged: list[Run] = []
    for run in runs:
        if merged and merged[-1].kind == run.kind:
            merged[-1] = Run(run.kind, merged[-1].text + run.text)
        elif run.text:
            merged.append(run)
    return merged


def _shared_words(one: str, other: str) -> int:
    """The length of the common start, cut back to the edge of a word."""
    length, most = 0, min(len(one), len(other))
    while length + _BLOCK <= most and one[length : length + _BLOCK] == other[length : length + _BLOCK]:
        length += _BLOCK
    while length < most and one[length] == other[length]:
        length += 1
    if one[length : length + 1].strip() or other[length : length + 1].strip():
        floor = max(0, length - 80)
        while length > floor and not one[length - 1].isspace():
            length -= 1
    return length


def _middle(old: str, new: str) -> list[Run]:
    for unit in _UNITS if len(old) + len(new) <= _MOST_CHARACTERS else ():
        before, after = unit.findall(old), unit.findall(new)
        counts = Counter(after)
        if sum(counts[word] for word in before) * min(len(before), len(after)) <= _MOST_STEPS:
            return _aligned(before, after)
    return [Run("old", old), Run("new", new)]


def _aligned(before: list[str], after: list[str]) -> list[Run]:
    runs: list[Run] = []
    old_at = new_at = 0
    blocks = SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks()
    for old_start, new_start, size in blocks:
        same = "".join(before[old_start : old_start + size])
        if 0 < len(same) < 6 and old_start and new_start and old_start + size < len(before):
            continue  # A lone short word between two changes reads better as part of one.
        old, new = "".join(before[old_at:old_start]), "".join(after[new_at:new_start])
        if old[:1] == new[:1] == " ":
            runs.append(Run("same", " "))
            old, new = old[1:], new[1:]
        runs += [Run("old", old), Run("new", new), Run("same", same)]
        old_at, new_at = old_start + size, new_start + size
    return runs
