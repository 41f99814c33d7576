"""From what a server lists to the digests that stand for it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from mcplock.core.digests import bare, canonical, digest, digest_bytes, utf16_order
from mcplock.core.errors import MalformedError
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.limits import MAX_ITEMS, MAX_NAME
from mcplock.core.lookalikes import Members, in_any_case
from mcplock.core.pages import page_pin
from mcplock.core.parts import PartPin
from mcplock.core.privilege import Privilege, privilege_of
from mcplock.core.skills import skill_pin, skill_uri

IDENTITY_MEMBERS = ("name", "description", "inputSchema", "annotations")
NAMED_FIELDS = ("description", "inputSchema", "annotations", "title", "outputSchema", "icons", "execution", "_meta")
FIELDS = (*NAMED_FIELDS, "other")
SERVER_PARTS = ("instructions", "prompts", "templates", "skills", "pages", "extensions")
IGNORABLE = frozenset((*FIELDS, *SERVER_PARTS)) - set(IDENTITY_MEMBERS)

_TOOL = Members("name", *NAMED_FIELDS)
_PROMPT = Members("name", "title", "description", "arguments", "icons", "_meta")
_ANNOTATIONS = Members("title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")


class ToolPin(NamedTuple):
    digest: str
    privilege: Privilege
    fields: Mapping[str, str]


class _Surface(NamedTuple):
    tools: Mapping[str, ToolPin]
    prompts: Mapping[str, str] = {}
    instructions: str | None = None
    templates: str | None = None
    # These two are by URI.
    skills: Mapping[str, PartPin] = {}
    pages: Mapping[str, PartPin] = {}
    # The names of those that mcplock does not know.
    extensions: frozenset[str] = frozenset()


class Surface(_Surface):
    """What a server offers. It holds names and digests, never text."""

    @cached_property
    def digest(self) -> str:
        names = sorted(self.tools, key=utf16_order)
        return digest([{"name": name, "toolDigest": bare(self.tools[name].digest)} for name in names])

    @property
    def tiers(self) -> Counter[str]:
        return Counter(tool.privilege.tier for tool in self.tools.values())

    def text_digests(self) -> set[str]:
        return self.json_digests() | {value for skill in self.skills.values() for value in skill.files.values()}

    def json_digests(self) -> set[str]:
        pins: list[ToolPin | PartPin] = [*self.tools.values(), *self.skills.values(), *self.pages.values()]
        fields = {value for pin in pins for value in pin.fields.values()}
        return fields | set(self.prompts.values()) | {part for part in (self.instructions, self.templates) if part}


class Reading(NamedTuple):
    """A surface, with the canonical JSON behind each of its digests, and the text of the skill files that were read."""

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
    tools: Sequence[Json],
    prompts: Sequence[Json] = (),
    templates: Sequence[Json] = (),
    instructions: Json = None,
    *,
    skills: Sequence[JsonObject] = (),
    pages: Sequence[JsonObject] = (),
    extensions: frozenset[str] = frozenset(),
) -> Reading:
    texts: dict[str, bytes] = {}

    def filed(value: Json) -> str:
        text = canonical(value)
        key = digest_bytes(text)
        texts[key] = text
        return key

    def pin(tool: JsonObject) -> ToolPin:
        respelled = _TOOL.respelled(tool)
        identifying = {key for name in IDENTITY_MEMBERS for key in respelled.get(name, (name,))}
        # Hashed first: it enforces the nesting limit, which the walk over `required` relies on.
        identity = digest({key: tool[key] for key in identifying if key in tool})
        canonical({key: value for key, value in tool.items() if key not in identifying})
        _ANNOTATIONS.respelled(as_object(in_any_case(tool, "annotations")))
        fields = {name: filed(_required_sorted(value)) for name, value in _fields_of(tool, respelled).items()}
        return ToolPin(identity, privilege_of(tool), fields)

    surface = Surface(
        tools={name: pin(tool) for name, tool in by_name(tools, "tool").items()},
        prompts={name: filed(prompt) for name, prompt in by_name(prompts, "prompt").items()},
        instructions=None if instructions is None else filed(instructions),
        templates=filed(_templates_sorted(templates)) if templates else None,
        skills={skill_uri(entry): skill_pin(entry, filed) for entry in skills},
        pages={page["uri"]: page_pin(page, filed) for page in pages},
        extensions=extensions,
    )
    return Reading(surface, texts)


def _fields_of(tool: JsonObject, respelled: Mapping[str, list[str]]) -> JsonObject:
    """`Description` is the field `description`, so that ignoring `other` hides only how it is spelled."""
    values = {name: in_any_case(tool, name) for name in NAMED_FIELDS if name in tool or name in respelled}
    other = {key: value for key, value in tool.items() if key != "name" and key not in NAMED_FIELDS}
    other |= {key: f"in place of `{name}`" for name, keys in respelled.items() for key in keys}
    return values | ({"other": other} if other else {})


def name_of(item: JsonObject) -> str:
    """Return the name of a tool or prompt that `add_named` has taken."""
    return str(in_any_case(item, "name"))


def by_name(items: Iterable[Json], noun: str) -> dict[str, JsonObject]:
    named: dict[str, JsonObject] = {}
    for item in items:
        add_named(named, item, noun)
    return named


def add_named(named: dict[str, JsonObject], item: Json, noun: str) -> None:
    """Add an item under its name. An exact repeat is one item; two different items of one name are malformed."""
    name = in_any_case(item, "name") if isinstance(item, dict) else None
    if not isinstance(name, str):
        raise MalformedError(f"listed a {noun} without a string name")
    (_TOOL if noun == "tool" else _PROMPT).respelled(item)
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
