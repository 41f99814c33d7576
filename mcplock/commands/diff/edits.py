"""From changed digests to edits that a person can judge: where, from what, to what."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from mcplock.core.changes import Change
from mcplock.core.digests import canonical
from mcplock.core.escaping import has_hidden
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.masking import MaskedText
from mcplock.core.release import Tree
from mcplock.core.release_changes import ReleaseChange, release_change
from mcplock.core.result import Result
from mcplock.core.skills import unshown_file
from mcplock.core.surface import FIELDS, Surface

if TYPE_CHECKING:
    from mcplock.review.comparison import Code

# Words first; then sentences, where words would cost too much.
_UNITS = (re.compile(r"\s*+\S++|\s++"), re.compile(r"[^.\n]*+[.\n]|[^.\n]++"))
_MOST_CHARACTERS = 400_000
_MOST_STEPS = 20_000_000
_BLOCK = 4096
Texts = Callable[[str], bytes | None]
# In a schema, keys are keywords, or names that the author chose, or part of a value such as a default.
Context = Literal["schema", "names", "data"]

NOTHING = Surface({})

_UNCHECKED = "with text that was stored with a secret masked, and cannot be checked against its digest"

_NAME_TABLES = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_DATA_KEYWORDS = ("default", "const", "enum", "examples")
_STANDARD_SCHEMA = r"https?://json-schema\.org/(draft-\d\d|draft/\d{4}-\d\d)/schema#?"
PUSHED_OUT_OF_SIGHT = re.compile(r"[^\S\r\n]{20,}|(?:[^\S\n]{0,19}\n){4,}")


class Run(NamedTuple):
    kind: Literal["same", "old", "new"]
    text: str


def word_diff(old: str, new: str) -> list[Run]:
    """Split any two texts into runs, at a bounded cost. Those of a side and the `same` ones add up to its text."""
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


class Missing(Enum):
    ABSENT = "absent"
    UNKNOWN = "not at hand"


@dataclass(frozen=True)
class Edit:
    path: str
    old: Json
    new: Json
    # What it means for a caller, such as "parameter `x` is now required".
    meaning: str = ""
    # The label of a change that gives the model nothing new to read.
    mechanical: str = ""

    @cached_property
    def runs(self) -> list[Run] | None:
        return word_diff(self.old, self.new) if isinstance(self.old, str) and isinstance(self.new, str) else None

    @cached_property
    def signature(self) -> object:
        """Equal for the same edit made to different tools."""
        if self.new is Missing.UNKNOWN:
            return object()
        if self.runs is not None:
            return self.path, *(run for run in self.runs if run.kind != "same")
        return self.path, self.meaning, *(v if isinstance(v, Missing) else canonical(v) for v in (self.old, self.new))

    def as_json(self) -> JsonObject:
        sides = {"old": self.old, "new": self.new}
        record = {"path": self.path, **{side: v for side, v in sides.items() if not isinstance(v, Missing)}}
        optional = {
            "notAtHand": [side for side, value in sides.items() if value is Missing.UNKNOWN],
            "meaning": self.meaning,
            "mechanical": self.mechanical,
        }
        return record | {key: value for key, value in optional.items() if value}


class Item(NamedTuple):
    change: Change
    edits: list[Edit]


@dataclass(frozen=True)
class Review:
    result: Result
    items: list[Item] = field(default_factory=list)
    # What is compared, where that is not simply the server against its pin.
    scope: str = ""
    # The digests whose old text is not at hand.
    wanted: frozenset[str] = frozenset()
    # Of a server that is not pinned: what differs from this machine's baseline.
    since_first_use: list[Item] = field(default_factory=list)
    code: "Code | None" = None

    @cached_property
    def release(self) -> ReleaseChange | None:
        use = self.result.release_use
        return release_change(use.locked, use.chosen) if use and (use.moved or use.dropped) else None

    @property
    def trees(self) -> tuple[Tree, Tree] | None:
        """The old and the new tree, if it is an upgrade between packages of one ecosystem."""
        use = self.result.release_use
        if not (use and use.locked and use.locked.files and use.chosen and use.chosen.files):
            return None
        old, new = use.locked.release, use.chosen.release
        return (use.locked, use.chosen) if old.tree != new.tree and old.ecosystem == new.ecosystem else None

    def lacks(self, side: Literal["old", "new"]) -> bool:
        return any(getattr(edit, side) is Missing.UNKNOWN for item in self.items for edit in item.edits)


def review(result: Result, changes: tuple[Change, ...], texts: Texts, scope: str = "") -> Review:
    """Work out the edits behind each change, from the texts that are at hand."""
    old, new = result.verdict.variant.surface if result.verdict.variant else NOTHING, result.surface or NOTHING
    unknown: set[str] = set()
    unchecked: set[str] = set()

    def value(digest: str | None, load: Callable[[bytes], Json] = json.loads) -> Json:
        if digest is None:
            return Missing.ABSENT
        text = texts(digest)
        if text is None:
            unknown.add(digest)
            return Missing.UNKNOWN
        if isinstance(text := result.secrets.unmasked(text, digest), MaskedText):
            unchecked.add(digest)
        return result.secrets.mask_values(load(text))

    def file_edits(path: str, was: str | None, now: str | None) -> Iterator[Edit]:
        if now and texts(now) is None:
            yield Edit(path, unshown_file(was) if was else Missing.ABSENT, unshown_file(now))
            return
        before, after = (value(each, lambda text: text.decode(errors="replace")) for each in (was, now))
        yield Edit(path, Missing.UNKNOWN if was in unchecked else before, after)

    def edits(change: Change) -> Iterator[Edit]:
        before, after = _digests(NOTHING if change.change == "added" else old, change), _digests(new, change)
        for part in change.fields or ([part for part in FIELDS if part in after] if change.kind == "tool" else after):
            if part.startswith("./"):
                yield from file_edits(part, before.get(part), after.get(part))
                continue
            context: Context = "schema" if part in ("inputSchema", "outputSchema") else "data"
            yield from _edits((part,), value(before.get(part)), value(after.get(part)), context)
            if before.get(part) in unchecked and part in after:  # A forged copy must not hide what is new.
                yield Edit(part, Missing.UNKNOWN, value(after[part]))

    items = [Item(change, list(edits(change))) for change in changes]
    if unchecked:
        scope = f"{scope}; {_UNCHECKED}" if scope else _UNCHECKED
    return Review(result, items, scope, frozenset(unknown & old.text_digests()))


def _digests(surface: Surface, change: Change) -> dict[str, str]:
    if change.kind == "tool":
        return dict(surface.tools[change.name].fields) if change.name in surface.tools else {}
    if change.kind in ("skill", "page"):
        pin = (surface.skills if change.kind == "skill" else surface.pages).get(change.name)
        return pin.digests if pin else {}
    whole = {
        "prompt": surface.prompts.get(change.name),
        "instructions": surface.instructions,
        "templates": surface.templates,
    }
    return {change.kind: digest} if (digest := whole.get(change.kind)) else {}


def _edits(path: tuple[str | int, ...], old: Json, new: Json, context: Context) -> Iterator[Edit]:
    is_table = path == ("annotations",) or (context == "names" and path[-1] == "properties")
    if is_table and old is Missing.ABSENT and as_object(new):
        old = {}
    elif path == ("annotations",) and new is Missing.ABSENT and as_object(old):
        new = {}
    if isinstance(old, dict) and isinstance(new, dict):
        yield from _member_edits(path, old, new, context)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _edits((*path, index), pair[0], pair[1], context)
    elif _differ(old, new):
        yield Edit(_written(path), old, new, mechanical=_mechanical(path[0], old, new) if len(path) == 1 else "")


def _differ(old: Json, new: Json) -> bool:
    if isinstance(old, Missing) or isinstance(new, Missing):
        return old is not Missing.ABSENT or new is not Missing.ABSENT
    return canonical(old) != canonical(new)  # To Python, `True == 1`.


def _member_edits(path: tuple[str | int, ...], old: JsonObject, new: JsonObject, context: Context) -> Iterator[Edit]:
    for key in sorted({*old, *new}):
        before, after, here = old.get(key, Missing.ABSENT), new.get(key, Missing.ABSENT), (*path, key)
        keyword = context == "schema" or path in (("annotations",), ("prompt",))
        if context == "schema" and key == "required" and (required := list(_required_edits(here, before, after))):
            yield from required
        elif context == "names" and path[-1] == "properties" and Missing.ABSENT in (before, after):
            how = "added" if before is Missing.ABSENT else "removed"
            yield Edit(_written(here), before, after, f"{_noun(path)} `{key}` {how}")
        elif keyword and (label := _mechanical(key, before, after)):
            yield Edit(_written(here), before, after, mechanical=label)
        else:
            yield from _edits(here, before, after, _inner_context(context, key))


def _inner_context(context: Context, key: str) -> Context:
    if context != "schema":
        return "schema" if context == "names" else "data"
    if key in _NAME_TABLES:
        return "names"
    return "data" if key in _DATA_KEYWORDS else "schema"


def _required_edits(path: tuple[str | int, ...], old: Json, new: Json) -> Iterator[Edit]:
    sides: list[Json] = [[] if side is Missing.ABSENT else side for side in (old, new)]
    if all(isinstance(side, list) and all(isinstance(name, str) for name in side) for side in sides):
        before, after = map(set, sides)
        for name in sorted(after - before):
            yield Edit(_written(path), Missing.ABSENT, name, f"{_noun(path)} `{name}` is now required")
        for name in sorted(before - after):
            yield Edit(_written(path), name, Missing.ABSENT, f"{_noun(path)} `{name}` is no longer required")


def _noun(path: tuple[str | int, ...]) -> str:
    return "parameter" if path[0] == "inputSchema" else "result field"


def _mechanical(key: str | int, old: Json, new: Json) -> str:
    """Label a change to a keyword that gives the model nothing new to read."""
    if old == new:
        return ""
    if key == "title" and isinstance(old, str) and new is Missing.ABSENT:
        return "`title` dropped"
    if key == "$schema" and new is Missing.ABSENT:
        return "`$schema` dropped"
    if key == "$schema" and isinstance(new, str) and re.fullmatch(_STANDARD_SCHEMA, new):
        return "`$schema` set to a standard draft"
    if key in ("description", "instructions", "title") and isinstance(old, str) and isinstance(new, str):
        plain = not PUSHED_OUT_OF_SIGHT.search(new) and not has_hidden(re.sub(r"[\t\r\n]", "", new))
        return "white space only" if plain and old.split() == new.split() else ""
    return ""


def _written(path: tuple[str | int, ...]) -> str:
    def step(key: str | int) -> str:
        if isinstance(key, int):
            return f"[{key}]"
        return f".{key}" if re.fullmatch(r"[\w$/-]+", key) else f"[{json.dumps(key, ensure_ascii=False)}]"

    return "".join(map(step, path)).removeprefix(".")
