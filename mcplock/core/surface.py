"""From what a server lists to the digests that stand for it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from mcplock.core.digests import bare, canonical, digest, digest_bytes, utf16_order
from mcplock.core.errors import MalformedError
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.limits import MAX_ITEMS, MAX_NAME
from mcplock.core.lookalikes import Members
from mcplock.core.privilege import Privilege, privilege_of

IDENTITY_MEMBERS = ("name", "description", "inputSchema", "annotations")
NAMED_FIELDS = ("description", "inputSchema", "annotations", "title", "outputSchema", "icons", "execution", "_meta")
FIELDS = (*NAMED_FIELDS, "other")
SERVER_PARTS = ("instructions", "prompts", "templates")
IGNORABLE = frozenset((*FIELDS, *SERVER_PARTS)) - set(IDENTITY_MEMBERS)

_TOOL = Members("name", *NAMED_FIELDS)
_PROMPT = Members("name")
_HINTS = Members("destructiveHint", "openWorldHint")
_ALL_HINTS = Members("readOnlyHint", "destructiveHint", "openWorldHint")


@dataclass(frozen=True, slots=True)
class ToolPin:
    digest: str
    privilege: Privilege
    fields: Mapping[str, str]


@dataclass(frozen=True)
class Surface:
    """What a server offers. It holds names and digests, never text."""

    tools: Mapping[str, ToolPin]
    prompts: Mapping[str, str] = field(default_factory=dict)
    instructions: str | None = None
    templates: str | None = None

    @cached_property
    def digest(self) -> str:
        names = sorted(self.tools, key=utf16_order)
        return digest([{"name": name, "toolDigest": bare(self.tools[name].digest)} for name in names])

    @property
    def tiers(self) -> Counter[str]:
        return Counter(tool.privilege.tier for tool in self.tools.values())

    def text_digests(self) -> set[str]:
        fields = {value for tool in self.tools.values() for value in tool.fields.values()}
        return fields | set(self.prompts.values()) | {part for part in (self.instructions, self.templates) if part}


class Reading(NamedTuple):
    """A surface, with the canonical JSON behind each of its digests."""

    surface: Surface
    texts: Mapping[str, bytes]
    # What a person should know about how it went.
    notes: tuple[str, ...] = ()
    # Its protocol revision has no `execution` field.
    lacks_execution: bool = False
    # The server has a tool list, and it was still empty after a wait.
    stayed_empty: bool = False
    # Tools that it listed at first, and no longer when it was asked again.
    withdrawn: frozenset[str] = frozenset()


def reading_of(
    tools: Sequence[Json], prompts: Sequence[Json] = (), templates: Sequence[Json] = (), instructions: Json = None
) -> Reading:
    texts: dict[str, bytes] = {}

    def filed(value: Json) -> str:
        text = canonical(value)
        key = digest_bytes(text)
        texts[key] = text
        return key

    def pin(tool: JsonObject) -> ToolPin:
        # Hashed first: it enforces the nesting limit, which the walk over `required` relies on.
        identity = digest({name: tool[name] for name in IDENTITY_MEMBERS if name in tool})
        further = {name: value for name, value in tool.items() if name not in IDENTITY_MEMBERS}
        canonical(further)
        values = {name: tool[name] for name in NAMED_FIELDS if name in tool}
        if other := {name: value for name, value in further.items() if name not in NAMED_FIELDS}:
            values["other"] = other
        fields = {name: filed(_required_sorted(value)) for name, value in values.items()}
        annotations = as_object(tool.get("annotations"))
        # By itself, a misspelt `readOnlyHint` counts as a loose claim. Real servers have that typo.
        (_ALL_HINTS if "readOnlyHint" in annotations else _HINTS).check(annotations)
        return ToolPin(identity, privilege_of(tool), fields)

    surface = Surface(
        tools={name: pin(tool) for name, tool in by_name(tools, "tool").items()},
        prompts={name: filed(prompt) for name, prompt in by_name(prompts, "prompt").items()},
        instructions=None if instructions is None else filed(instructions),
        templates=filed(_templates_sorted(templates)) if templates else None,
    )
    return Reading(surface, texts)


def by_name(items: Iterable[Json], noun: str) -> dict[str, JsonObject]:
    named: dict[str, JsonObject] = {}
    for item in items:
        add_named(named, item, noun)
    return named


def add_named(named: dict[str, JsonObject], item: Json, noun: str) -> None:
    """An exact repeat is one item; two different items of one name are malformed."""
    name = item.get("name") if isinstance(item, dict) else None
    if not isinstance(name, str):
        raise MalformedError(f"listed a {noun} without a string name")
    (_TOOL if noun == "tool" else _PROMPT).check(item)
    if len(name) > MAX_NAME:
        raise MalformedError(f"listed a {noun} whose name is over the limit of {MAX_NAME} characters")
    if not name.isascii():
        canonical(name)
    first = named.setdefault(name, item)
    if first is not item and canonical(first) != canonical(item):
        raise MalformedError(f"listed two different {noun}s named `{name}`")
    if len(named) > MAX_ITEMS:
        raise MalformedError(f"listed more {noun}s than the limit of {MAX_ITEMS:,}")


def _templates_sorted(templates: Sequence[Json]) -> list[Json]:
    def order(template: Json) -> tuple[bytes, bytes]:
        uri = template.get("uriTemplate") if isinstance(template, dict) else None
        return utf16_order(uri if isinstance(uri, str) else ""), canonical(template)

    return sorted(templates, key=order)


def _required_sorted(value: Json) -> Json:
    if isinstance(value, list):
        return [_required_sorted(item) for item in value]
    if not isinstance(value, dict):
        return value
    result = {key: child if isinstance(child, str) else _required_sorted(child) for key, child in value.items()}
    required = result.get("required")
    if isinstance(required, list) and all(isinstance(name, str) for name in required):
        required.sort(key=utf16_order)
    return result
