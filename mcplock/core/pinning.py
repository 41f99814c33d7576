"""What a lock entry becomes when readings are approved."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from mcplock.core.changes import compare
from mcplock.core.digests import digest
from mcplock.core.entry import Entry, Form
from mcplock.core.jsontext import JsonObject
from mcplock.core.surface import Surface


class Sighting(NamedTuple):
    """A surface, the launches that serve it, and a name for it should it become a variant."""

    surface: Surface
    launches: frozenset[str]
    label: str


def repinned(
    old: Entry | None, sightings: Sequence[Sighting], ignore: Collection[str] = (), *, all_launches: bool = False
) -> Entry:
    """The entry for these sightings. `all_launches` says that no config holds any other launch of this id."""
    groups = _grouped(sightings, ignore)
    if old is None:
        return _named(groups, None)
    confirmed = [_equal_form(old, group, ignore) for group in groups]
    if all(confirmed):
        return _relaunched(old, groups, confirmed, all_launches=all_launches)
    # An unchanged form keeps its bytes, so that a shuffled `required` makes no lock diff.
    groups = [
        group._replace(surface=form.surface) if form else group for group, form in zip(groups, confirmed, strict=True)
    ]
    read = frozenset().union(*(group.launches for group in groups))
    only_variants_read = bool(read) and read <= old.launches - old.main.launches
    return _named(groups, old, main=old.main if only_variants_read and not all_launches else None)


def with_variant(old: Entry, name: str, sightings: Sequence[Sighting], ignore: Collection[str] = ()) -> Entry:
    forms = {form.variant: form for form in old.forms}
    for number, group in enumerate(_grouped(sightings, ignore), start=1):
        variant = name if number == 1 else f"{name}-{number}"
        known = forms.get(variant)
        if known and _same(known.surface, group.surface, ignore):
            forms[variant] = replace(known, launches=known.launches | group.launches)
        else:
            forms[variant] = Form(group.surface, group.launches, variant)
    return Entry.of(*forms.values())


def token(readings: Iterable[tuple[str, str | None, Surface, Collection[str]]]) -> str:
    """The digest of each (id, launch, surface, ignored parts): an approval of exactly those."""
    rows = {digest([server, launch, _compared(surface, ignore)]) for server, launch, surface, ignore in readings}
    return digest(sorted(rows))


def _compared(surface: Surface, ignore: Collection[str]) -> JsonObject:
    tools = {
        name: {
            "fields": {field: value for field, value in tool.fields.items() if field not in ignore},
            "hints": sorted(tool.privilege.hints),
        }
        for name, tool in surface.tools.items()
    }
    parts = {"instructions": surface.instructions, "prompts": dict(surface.prompts), "templates": surface.templates}
    return {"tools": tools, **{part: value for part, value in parts.items() if part not in ignore}}


def _same(one: Surface, other: Surface, ignore: Collection[str]) -> bool:
    return not compare(one, other, ignore) and all(
        tool.privilege == other.tools[name].privilege for name, tool in one.tools.items()
    )


def _grouped(sightings: Sequence[Sighting], ignore: Collection[str]) -> list[Sighting]:
    groups: list[Sighting] = []
    for sighting in sightings:
        for index, group in enumerate(groups):
            if _same(group.surface, sighting.surface, ignore):
                groups[index] = group._replace(launches=group.launches | sighting.launches)
                break
        else:
            groups.append(sighting)
    return groups


def _equal_form(old: Entry, group: Sighting, ignore: Collection[str]) -> Form | None:
    equal = [form for form in old.forms if _same(form.surface, group.surface, ignore)]
    return next((form for form in equal if form.launches & group.launches), equal[0] if equal else None)


def _relaunched(old: Entry, groups: list[Sighting], confirmed: list[Form | None], *, all_launches: bool) -> Entry:
    """No surface changed: only the lists of launches move."""
    present = frozenset().union(*(group.launches for group in groups))
    forms = []
    for form in old.forms:
        launches = form.launches & present if all_launches else form.launches
        for group, equal in zip(groups, confirmed, strict=True):
            if equal is form:
                launches |= group.launches
            elif equal:  # A launch that joins another form has left this one.
                launches -= group.launches - equal.launches
        if launches or not form.launches:
            forms.append(replace(form, launches=launches))
    return Entry.of(replace(forms[0], variant=None), *forms[1:])


def _named(groups: list[Sighting], old: Entry | None, main: Form | None = None) -> Entry:
    """One form a group. Each keeps the place, main or named variant, that its launch had."""
    if main is None:
        first = next((group for group in groups if old and group.launches & old.main.launches), groups[0])
        main = Form(first.surface, first.launches)
        groups = [group for group in groups if group is not first]
    forms: dict[str | None, Form] = {None: main}
    for group in groups:
        earlier = (form.variant for form in (old.forms[1:] if old else ()) if form.launches & group.launches)
        stem = name = next(earlier, None) or group.label
        number = 1
        while name in forms:
            number += 1
            name = f"{stem}-{number}"
        forms[name] = Form(group.surface, group.launches, name)
    return Entry.of(*forms.values())
