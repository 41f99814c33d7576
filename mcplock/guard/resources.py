"""Keeps a skill's file or an app page from the client unless it is what was judged, by whatever message it comes.

A URI is compared by its `address`, since a client or a server may take another spelling for the same resource.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mcplock.core.digests import digest_bytes
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.lookalikes import folded, has_lookalike
from mcplock.core.parts import PartPin, address, bytes_of, is_like, members_like
from mcplock.core.protocol import PAGES, SKILLS, ListKind
from mcplock.core.skill_text import allows_more
from mcplock.core.skills import folder_of, is_dynamic, skill_uri
from mcplock.core.surface import Surface
from mcplock.core.verdict import Expectation

_WITHHELD = {
    "uri": "mcplock://withheld",
    "mimeType": "text/plain",
    "text": "mcplock: a skill's file or an app page is left out here, since it is not what was approved.",
}
_PAGE_TYPE = r"(?i)mcp-app|skybridge"
_MEDIA_TYPE = r"[\w.+-]{1,40}/[\w.+-]{1,80}(; ?charset=[\w-]{1,20})?"


class Served(NamedTuple):
    """What the last reading found."""

    skills: Sequence[JsonObject] = ()
    skill_pins: Mapping[str, PartPin] = {}
    # Whether it has a list of skills. If not, a `skill:` URI is an ordinary resource.
    lists_skills: bool = False
    page_uris: Sequence[str] = ()
    pages: Sequence[JsonObject] = ()


class JudgedResources:
    def __init__(
        self, served: Served, approved: Surface, expectation: Expectation, withheld_skills: frozenset[str]
    ) -> None:
        """What is `approved` and no longer listed still counts: pinned text may point the model to it."""
        self._strict = expectation.strict
        checks_skills, checks_pages = (kind.part not in expectation.ignore for kind in (SKILLS, PAGES))
        # Under `strict`, these are for what a pin covers, and for nothing else.
        self._closed_to_pages = self._strict and checks_pages
        self._closed_to_skills = self._strict and checks_skills and served.lists_skills
        self._pages = {page["uri"]: page for page in served.pages}
        page_uris = [*(approved.pages if self._strict else ()), *served.page_uris]
        self._page_at = {address(uri): uri for uri in page_uris if checks_pages}
        self._digests: dict[str, set[str]] = {}
        self._frontmatter: dict[str, JsonObject] = {}
        self._skill_at: dict[str, PartPin] = {}
        # Each skill's folder: whether a file without a digest may come from it.
        self._skill_folders: dict[str, bool] = {}
        entries = {skill_uri(entry): entry for entry in served.skills}
        for uri, pin in {**approved.skills, **served.skill_pins}.items() if checks_skills else ():
            self._add_skill(uri, entries.get(uri, {}), pin, is_offered=uri not in withheld_skills)
        self._folders_of_files = {folder for file in self._digests for folder in _with_folders(file)}
        self.checks_any = bool(self._closed_to_pages or self._closed_to_skills or self._page_at or self._skill_folders)

    def _add_skill(self, uri: str, entry: JsonObject, pin: PartPin, *, is_offered: bool) -> None:
        folder = address(folder_of(uri) if uri.endswith("/SKILL.md") else uri)
        is_open = is_offered and is_dynamic(entry) and not self._strict
        self._skill_folders[folder] = self._skill_folders.get(folder, True) and is_open
        if is_offered:
            self._skill_at[address(uri)] = pin
            self._frontmatter[address(uri)] = as_object(entry.get("frontmatter"))
            for path, digest in pin.files.items():
                self._digests.setdefault(address(folder_of(uri) + path), set()).add(digest)

    def kind_of(self, uri: Json) -> ListKind | None:
        """Say which list has the last word on a resource, if any has."""
        if not (self.checks_any and isinstance(uri, str)):
            return None
        place = address(uri)
        if place in self._page_at or (self._closed_to_pages and place.startswith("ui:")):
            return PAGES
        if place in self._digests:
            return SKILLS
        nearest = next((folder for folder in _with_folders(place) if folder in self._skill_folders), None)
        if nearest is not None:
            return None if self._skill_folders[nearest] else SKILLS
        return SKILLS if self._closed_to_skills and place.startswith("skill:") else None

    def page(self, uri: str) -> JsonObject | None:
        return self._pages.get(uri) or self._pages.get(self._page_at.get(address(uri)))

    def has_file(self, uri: str) -> bool:
        return address(uri) in self._digests

    def file_contents(self, uri: str, contents: Sequence[JsonObject]) -> list[JsonObject] | None:
        """Give the contents of a skill's file to pass on, or None unless all have its digest, whatever their URIs."""
        if not all(self._is_file(uri, content) for content in contents):
            return None
        return [self._bare(content, uri, "text", "blob") if self._strict else content for content in contents]

    def _is_file(self, uri: str, content: JsonObject) -> bool:
        data = bytes_of(content)
        has_digest = data is not None and digest_bytes(data) in self._digests.get(address(uri), ())
        return has_digest and not self._allows_more(uri, content)

    def _allows_more(self, uri: str, content: JsonObject) -> bool:
        """Whether it is a SKILL.md that may allow more tools than its entry."""
        if (pin := self._skill_at.get(address(uri))) is None:
            return False
        data = bytes_of(content)
        return data is None or allows_more(data, pin)

    def _bare(self, item: JsonObject, uri: str, *kept: str) -> JsonObject:
        is_typed = isinstance(media := item.get("mimeType"), str) and re.fullmatch(_MEDIA_TYPE, media, re.A)
        return {"uri": uri} | {key: item[key] for key in (*kept, *(["mimeType"] if is_typed else [])) if key in item}

    def withhold_embedded(self, body: JsonObject) -> bool:
        """Put a notice in place of each skill file and page in a message that was not judged. Say if there was one."""
        found = False
        members = as_object(body.get("result") or body.get("params"))
        # No client takes a resource from a tool's own data.
        pending = [child for key, child in members.items() if key != "structuredContent"]
        while pending:
            value = pending.pop()
            if isinstance(value, list):
                pending += value
            elif isinstance(value, dict):
                if self._is_unjudged(value):
                    value.clear()
                    value |= _WITHHELD
                    found = True
                else:
                    pending += value.values()
        return found

    def _is_unjudged(self, value: JsonObject) -> bool:
        has_uri = "uri" in value or has_lookalike(value, "uri")
        if not has_uri or {"text", "blob"}.isdisjoint(map(folded, value)):
            return False
        uris = [uri for uri in members_like(value, "uri") if isinstance(uri, str)]
        kinds = [(uri, kind) for uri in uris if (kind := self.kind_of(uri))]
        if kinds:
            return not all(
                self._is_page(uri, value) if kind is PAGES else self._is_file(uri, value) for uri, kind in kinds
            )
        is_page = any(re.search(_PAGE_TYPE, str(each)) for each in members_like(value, "mimetype"))
        return (is_page and self._closed_to_pages) or any(self._allows_more(uri, value) for uri in uris)

    def _is_page(self, uri: str, content: JsonObject) -> bool:
        """Whether it says nothing that the judged page does not."""
        page = self.page(uri)
        return page is not None and any(content.items() <= each.items() for each in page["contents"])

    def listed(self, items: Sequence[Json]) -> Iterator[Json]:
        """Give a listing's resources, without the skill files and the settings of pages that were not judged."""
        for item in items:
            uris = [uri for uri in members_like(item, "uri") if self.kind_of(uri)]
            if not uris:
                yield item
            elif uris == members_like(item, "uri") == [item.get("uri")]:
                as_judged = self._listed_page if self.kind_of(uris[0]) is PAGES else self._listed_file
                yield from filter(None, [as_judged(item, uris[0])])

    def _listed_page(self, item: JsonObject, uri: str) -> JsonObject | None:
        if (page := self.page(uri)) is None:
            return None
        kept = {key: value for key, value in item.items() if not is_like(key, "meta")}
        meta = page.get("listedMeta") or page["contents"][0].get("_meta")
        return kept | {"_meta": meta} if meta and len(kept) < len(item) else kept

    def _listed_file(self, item: JsonObject, uri: str) -> JsonObject | None:
        place = address(uri)
        if place not in self._folders_of_files:
            return None
        frontmatter = self._frontmatter.get(place, {})
        judged = {key: frontmatter[key] for key in ("name", "description") if isinstance(frontmatter.get(key), str)}
        if self._strict:
            return self._bare(item, uri) | {"name": uri.rpartition("/")[2]} | judged
        return {key: value for key, value in item.items() if folded(key) not in judged} | judged


def _with_folders(place: str) -> Iterator[str]:
    """Give an address, then those of the folders above it. Only so many, since a URI may be megabytes of slashes."""
    yield place
    steps = place.split("/", 64)
    for length in range(len(steps) - 1, 1, -1):
        yield "/".join(steps[:length])
