"""What `trust` and `diff` say of read-only tools that can save to a file."""

from collections.abc import Container, Iterator

from mcplock.airlock.saving import saving_tools
from mcplock.core.result import Result
from mcplock.store.textcache import TextCache


def saving_tools_of(result: Result) -> dict[str, list[str]]:
    """Finds them among the tools that were read, or else among the pinned ones whose schema is at hand."""
    pin, reading, cache = result.expectation.pin, result.reading, TextCache()
    if reading:
        return saving_tools(reading.surface, lambda digest: reading.texts.get(digest) or cache.get(digest))
    variants = pin.variants_for(result.launch_digest) if pin else ()
    return {name: found for each in variants for name, found in saving_tools(each.surface, cache.get).items()}


def saving_notes(result: Result, among: Container[str] | None = None) -> Iterator[str]:
    """Yields one note for each set of parameters, with the tools that have them."""
    tools: dict[str, list[str]] = {}
    for name, parameters in saving_tools_of(result).items():
        if among is None or name in among:
            tools.setdefault(", ".join(f"`{each}`" for each in parameters), []).append(name)
    for shown, names in tools.items():
        yield result.secrets.mask(f"said to be read-only, but can save to a file with {shown}: {', '.join(names)}")
