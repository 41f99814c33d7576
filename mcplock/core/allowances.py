"""Two honest differences from a pin: this machine's time zone, and a field that a protocol revision lacks.

Invariant: a text is replaced only by the very text that is pinned, and a tool's privilege is never touched.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from mcplock.core.changes import compare
from mcplock.core.digests import digest, digest_bytes
from mcplock.core.jsontext import parse
from mcplock.core.masking import MaskedText
from mcplock.core.parts import PartPin
from mcplock.core.surface import IDENTITY_MEMBERS, Reading, Surface, ToolPin
from mcplock.core.verdict import Expectation

# The zone under which `pin` and `verify` start a server.
PINNED_ZONE = "UTC"

# A word in the text that was read, and the word that the pinned text may have in its place.
Swap = tuple[str, str]

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"(:)?'
_MOST_CHOICES = 12
_CONTEXT = 6
_SEARCH_BYTES = 64 * 1024 * 1024
_LEAST_COST = 1024


def to_pinned_zone(zones: Sequence[str]) -> list[Swap]:
    return [(zone, PINNED_ZONE) for zone in zones if zone != PINNED_ZONE]


def in_session(reading: Reading, expectation: Expectation, launch_digest: str | None = None) -> Reading:
    """What the guard or the library read, from a server in the user's zone and in the client's revision."""
    approved = [variant.surface for variant in expectation.variants_for(launch_digest)]
    return as_approved(reading, approved, to_pinned_zone(expectation.zones), lacks_execution=True)


def in_survey(reading: Reading, expectation: Expectation, launch_digest: str | None) -> Reading:
    """Allow for what a command read under UTC. Only a baseline, perhaps a guard's, can hold the user's zone."""
    approved = [variant.surface for variant in expectation.variants_for(launch_digest)]
    # A guard's stored reading may have secrets masked, and no digest can be worked out from such text.
    whole = {key for key, text in reading.texts.items() if not isinstance(text, MaskedText)}
    as_it_is = expectation.pin or not whole >= reading.surface.json_digests()
    swaps = [] if as_it_is else [(pinned, own) for own, pinned in to_pinned_zone(expectation.zones)]
    return as_approved(reading, approved, swaps, lacks_execution=reading.lacks_execution)


def as_approved(
    reading: Reading, approved: Sequence[Surface], swaps: Sequence[Swap], *, lacks_execution: bool
) -> Reading:
    """The reading, with the allowed differences from the nearest approved surface taken out."""
    search = _Search(reading.texts, swaps, lacks_execution=lacks_execution)
    candidates = [(search.surface(reading.surface, surface), surface) for surface in approved]
    if all(found == reading.surface for found, _ in candidates):
        return reading

    def distance(pair: tuple[Surface, Surface]) -> tuple[int, int, bool]:
        changes = compare(pair[1], pair[0])
        return sum(change.change != "removed" for change in changes), len(changes), pair[0] != reading.surface

    nearest = min(candidates, key=distance)[0]
    used = nearest.text_digests()
    return reading._replace(surface=nearest, texts={key: text for key, text in search.texts.items() if key in used})


class _Search:
    def __init__(self, texts: Mapping[str, bytes], swaps: Sequence[Swap], *, lacks_execution: bool) -> None:
        self.texts = dict(texts)
        self._swaps = swaps
        self._lacks_execution = lacks_execution
        self._budget = _SEARCH_BYTES

    def surface(self, found: Surface, pinned: Surface) -> Surface:
        return found._replace(
            tools={name: self._tool(name, tool, pinned.tools.get(name)) for name, tool in found.tools.items()},
            prompts={name: self._text(key, pinned.prompts.get(name)) for name, key in found.prompts.items()},
            instructions=found.instructions and self._text(found.instructions, pinned.instructions),
            templates=found.templates and self._text(found.templates, pinned.templates),
            pages={uri: self._page(page, pinned.pages.get(uri, page)) for uri, page in found.pages.items()},
        )

    def _page(self, found: PartPin, pinned: PartPin) -> PartPin:
        fields = {field: self._text(key, pinned.fields.get(field)) for field, key in found.fields.items()}
        return found._replace(fields=fields)

    def _tool(self, name: str, found: ToolPin, pinned: ToolPin | None) -> ToolPin:
        if pinned is None or found.fields == pinned.fields:
            return found
        fields = {field: self._text(key, pinned.fields.get(field)) for field, key in found.fields.items()}
        if self._lacks_execution and "execution" in pinned.fields:
            fields.setdefault("execution", pinned.fields["execution"])
        if all(fields.get(member) == found.fields.get(member) for member in IDENTITY_MEMBERS):
            identity = found.digest
        elif all(fields.get(member) == pinned.fields.get(member) for member in IDENTITY_MEMBERS):
            identity = pinned.digest
        else:
            members = {member: parse(self.texts[fields[member]]) for member in IDENTITY_MEMBERS if member in fields}
            identity = digest({"name": name, **members})
        return found._replace(digest=identity, fields=fields)

    def _text(self, found: str, pinned: str | None) -> str:
        if pinned is None or found == pinned or found not in self.texts:
            return found
        for old, new in self._swaps:
            for text in _swapped(self.texts[found], old.encode(), new.encode()):
                if digest_bytes(text) == pinned:
                    self.texts[pinned] = text
                    return pinned
                self._budget -= max(len(text), _LEAST_COST)
                if self._budget < 0:
                    break
        return found


def _swapped(text: bytes, old: bytes, new: bytes) -> Iterator[bytes]:
    """Canonical JSON with `new` for some of the `old`s in its string values. The others may be examples."""
    if old not in text:
        return
    word = re.compile(re.escape(old))
    values = (string for string in re.finditer(_STRING, text) if not string[1])
    starts = [found.start() for value in values for found in word.finditer(text, *value.span())]
    # Where there are too many to try each by itself, those that follow the same characters go together.
    labels = [start if len(starts) <= _MOST_CHOICES else text[max(start - _CONTEXT, 0) : start] for start in starts]
    choices = list(dict.fromkeys(labels))
    ends = [0, *(start + len(old) for start in starts)]
    between = [text[end:start] for end, start in zip(ends, [*starts, len(text)], strict=True)]
    subsets = (kept for size in range(len(choices)) for kept in itertools.combinations(choices, size))
    for kept in itertools.islice(subsets, 2**_MOST_CHOICES):
        words = (old if label in kept else new for label in labels)
        yield between[0] + b"".join(itertools.chain.from_iterable(zip(words, between[1:], strict=True)))
