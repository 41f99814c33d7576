"""How one surface differs from another."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal, NamedTuple

from mcplock.core.jsontext import JsonObject
from mcplock.core.parts import PartPin, gained_kinds
from mcplock.core.privilege import ALLOWED_TOOLS, LOOSE_READ_ONLY, Privilege, Widening, widenings
from mcplock.core.surface import FIELDS, Surface, ToolPin

Kind = Literal["tool", "prompt", "instructions", "templates", "skill", "page", "extension"]
# A server may have many of each.
NAMED_KINDS = ("tool", "prompt", "skill", "page", "extension")
How = Literal["added", "removed", "modified"]


class Change(NamedTuple):
    """One tool, prompt, skill, page or extension, or a server's instructions or templates, that is not as it was."""

    kind: Kind
    name: str
    change: How
    fields: tuple[str, ...] = ()
    widenings: tuple[Widening, ...] = ()
    before: Privilege | None = None
    after: Privilege | None = None
    # The kinds of thing that a skill or a page now asks a client to allow more of.
    gains: tuple[str, ...] = ()

    @property
    def widened(self) -> bool:
        return bool(self.widenings)

    @property
    def arrives_unprompted(self) -> bool:
        """An added tool or skill that claims to need no prompt. Renaming is a way round the widening rules."""
        claims = "tool" in self.gains or (self.after is not None and self.after.skips_prompt)
        return self.change == "added" and claims

    def as_json(self) -> JsonObject:
        record: JsonObject = {
            "kind": self.kind,
            "name": self.name,
            "change": self.change,
            "fields": list(self.fields),
            "widened": self.widened,
        }
        if self.widened:
            tiers = {"from": self.before.tier, "to": self.after.tier} if self.before and self.after else {}
            record["widening"] = {"rules": [rule.id for rule in self.widenings], **tiers}
        if self.kind == "page" and self.gains:
            record["gains"] = list(self.gains)
        if self.arrives_unprompted:
            record["claimsNoPrompt"] = True
        return record


def compare(old: Surface, new: Surface, ignore: Collection[str] = ()) -> tuple[Change, ...]:
    return tuple(_changes(old, new, ignore))


def compare_tool(name: str, old: ToolPin | None, new: ToolPin | None, ignore: Collection[str]) -> Change | None:
    """Say how one tool has changed, if it has. A field that widens its privilege counts even if it is ignored."""
    if new is None:
        return Change("tool", name, "removed", before=old.privilege if old else None)
    if old is None:
        return Change("tool", name, "added", after=new.privilege)
    before, after = old.privilege, new.privilege
    same_claims = all(old.fields.get(field) == new.fields.get(field) for field in ("annotations", "_meta"))
    # A stored pin of `ReadOnlyHint` may say that the claim is loose, and not that it is respelled.
    is_same_loose_claim = same_claims and LOOSE_READ_ONLY in before.hints
    pinned = after if is_same_loose_claim and before == after.without_spelling else before
    widened = widenings(pinned, after)
    never_ignored = {rule.field for rule in widened}
    fields = tuple(
        field
        for field in FIELDS
        if field in never_ignored or (field not in ignore and old.fields.get(field) != new.fields.get(field))
    )
    if same_claims and pinned != after and not widened:
        fields = (*fields, "annotations")  # An edited `tier` or `hints` in the lock would disarm the widening rules.
    return Change("tool", name, "modified", fields, widened, before, after) if fields else None


def _changes(old: Surface, new: Surface, ignore: Collection[str]) -> Iterator[Change]:
    for name in sorted({*old.tools, *new.tools}):
        if change := compare_tool(name, old.tools.get(name), new.tools.get(name), ignore):
            yield change
    if "prompts" not in ignore:
        yield from _digest_changes("prompt", old.prompts, new.prompts)
    if "instructions" not in ignore:
        yield from _digest_changes(
            "instructions", {"instructions": old.instructions}, {"instructions": new.instructions}
        )
    if "templates" not in ignore:
        yield from _digest_changes("templates", {"templates": old.templates}, {"templates": new.templates})
    yield from (
        each for each in _part_changes("skill", old.skills, new.skills) if each.widened or "skills" not in ignore
    )
    if "pages" not in ignore:
        yield from _part_changes("page", old.pages, new.pages)
    if "extensions" not in ignore:
        yield from _digest_changes("extension", dict.fromkeys(old.extensions, ""), dict.fromkeys(new.extensions, ""))


def _part_changes(kind: Kind, old: Mapping[str, PartPin], new: Mapping[str, PartPin]) -> Iterator[Change]:
    for uri in sorted({*old, *new}):
        before, after = old.get(uri), new.get(uri)
        if after is None:
            yield Change(kind, uri, "removed")
        elif before is None:
            yield Change(kind, uri, "added", gains=gained_kinds(frozenset(), after.allows))
        elif before != after:
            was, now, gains = before.digests, after.digests, gained_kinds(before.allows, after.allows)
            fields = tuple(field for field in {**now, **was} if was.get(field) != now.get(field))
            yield Change(kind, uri, "modified", fields, (ALLOWED_TOOLS,) if "tool" in gains else (), gains=gains)


def _digest_changes(kind: Kind, old: Mapping[str, str | None], new: Mapping[str, str | None]) -> Iterator[Change]:
    for name in sorted({*old, *new}):
        before, after = old.get(name), new.get(name)
        if before == after:
            continue
        if before is None:
            yield Change(kind, name, "added")
        else:
            yield Change(kind, name, "removed" if after is None else "modified")
