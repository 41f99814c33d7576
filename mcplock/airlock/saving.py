"""Finds the parameters with which a tool saves to a file, going by what its input schema says of them.

Servers call such tools read-only, as Playwright's does `browser_snapshot`, although `filename` overwrites any file.
"""

import re
from collections.abc import Callable, Collection, Iterator

from mcplock.core.jsontext import Json, JsonObject, as_object, object_in
from mcplock.core.lookalikes import folded
from mcplock.core.surface import Surface

_LONGEST_TEXT = 2000
_PLACE = r"(?:file ?(?:name|path)?|path|disk|dir|directory|folder)s?"
# Up to so many words, within one sentence.
_FEW, _SOME = r"(?:[^ |]+ ){0,3}?", r"(?:[^ |]+ ){0,8}?"
_SAVE = r"(?:save|write|export|store|dump|download|persist|output|append)"
_SAVED = r"(?:saved|written|exported|stored|dumped|downloaded|persisted)"
_IN_TEXT = "|".join(
    (
        # Save the snapshot to a file. It will be written to this path.
        rf"(?:{_SAVE}s?|saving|writing|(?:be|is|are) {_SAVED}) {_SOME}(?:to|into|as) {_FEW}{_PLACE}",
        rf"(?:saves?|writes?|be {_SAVED}) {_SOME}(?:in|on|at|under) {_FEW}{_PLACE}",
        # File name to save the result to. Directory for saving images.
        rf"(?:{_PLACE}|location|where) {_SOME}(?:to save|to write|for saving|for writing)",
        rf"name (?:for saving|for writing) {_FEW}file",
        rf"{_PLACE} {_FEW}to {_SAVE} {_SOME}(?:to|in|into)(?= \|)",
        rf"(?:where|which) to {_SAVE}",
        # The folder where the report will be stored.
        rf"(?:where|which) {_SOME}(?:be {_SAVED}|(?:is|are|gets?) (?:saved|written))",
        rf"(?:output|destination) {_PLACE}",
        rf"{_PLACE} (?:for|of) (?:the )?output",
    )
)
_IN_NAME = rf"(?:out|output|save|dest|destination|export|download) ?(?:to )?{_PLACE}|(?:save|write) (?:to|as)"


def saving_parameters(schema: Json) -> frozenset[str]:
    """Names the parameters, at any depth, whose name, title or description says that they save to a file."""
    return frozenset(
        name
        for each in _objects_in(schema)
        for name, parameter in as_object(each.get("properties")).items()
        if _name_says_so(name) or any(map(_text_says_so, _texts_about(parameter, schema)))
    )


def sets_any(arguments: Json, names: Collection[str]) -> bool:
    """Whether a call gives one of these a value, at any depth and in any case. `null`, `false` and `""` are none."""
    wanted = set(map(folded, names))
    return bool(wanted) and any(
        folded(name) in wanted and not (value is None or value is False or value == "")
        for each in _objects_in(arguments)
        for name, value in each.items()
    )


def saving_tools(surface: Surface, text_of: Callable[[str], bytes | None]) -> dict[str, list[str]]:
    """Lists the tools that claim to be read-only and can save to a file, each with those parameters."""
    found = {}
    for name, tool in sorted(surface.tools.items()):
        if tool.privilege.tier == "read" and "inputSchema" in tool.fields:
            schema = object_in((text_of(tool.fields["inputSchema"]) or b"").decode(errors="replace"))
            if parameters := saving_parameters(schema):
                found[name] = sorted(parameters)
    return found


def _objects_in(value: Json) -> Iterator[JsonObject]:
    stack = [value]
    while stack:
        match stack.pop():
            case dict() as members:
                yield members
                stack += members.values()
            case list() as items:
                stack += items


def _texts_about(parameter: Json, root: Json) -> Iterator[str]:
    """Yields a parameter's titles and descriptions, with those of its alternatives, items and definitions."""
    stack, followed = [parameter], set[str]()
    while stack:
        schema = as_object(stack.pop())
        yield from (schema[key][:_LONGEST_TEXT] for key in ("title", "description") if isinstance(schema.get(key), str))
        for inner in filter(None, map(schema.get, ("anyOf", "oneOf", "allOf", "items"))):
            stack += inner if isinstance(inner, list) else [inner]
        # A few steps reach any real definition, and a long chain would be walked again for each parameter.
        if isinstance(reference := schema.get("$ref"), str) and reference not in followed and len(followed) < 8:
            followed.add(reference)
            target = root
            for step in reference.split("/")[1:]:
                target = as_object(target).get(step)
            stack.append(target)


def _name_says_so(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower()
    return re.search(rf"\b(?:{_IN_NAME})\b", words) is not None


def _text_says_so(text: str) -> bool:
    sentences = re.split(r"[.;!?](?:\s|$)", text.lower())
    words = "".join(" ".join([*re.findall(r"[\w-]+", each), "| "]) for each in sentences)
    return re.search(rf"(?<![\w-])(?:{_IN_TEXT})(?![\w-])", words) is not None
