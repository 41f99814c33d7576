"""The entries of `skills/list` (SEP-2640), and what of each is pinned."""

import re
from collections.abc import Iterator

from mcplock.core.digests import DIGEST, canonical
from mcplock.core.errors import MalformedError
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.limits import MAX_ITEMS, MAX_URI
from mcplock.core.lookalikes import Members
from mcplock.core.parts import Filer, PartPin, allowance, checked_uri, members_like

EXTENSION = "io.modelcontextprotocol/skills"
SKILL_FIELDS = ("frontmatter", "other")
ALLOWED_TOOLS_KEY = "allowedtools"

_ENTRY = Members("uri", "frontmatter", "resources")
# `Read` or `Bash(git add:*)`. Clients part them by commas or spaces.
_TOOL_RULE = r"(?:[^\s,(]++|\([^)]*+\)?)++"


def skill_uri(entry: Json) -> str:
    """Return what a skill is known by. Drafts of the extension had a name and no URI."""
    uri = as_object(entry).get("uri", as_object(entry).get("name"))
    if not isinstance(uri, str):
        raise MalformedError("listed a skill without a string `uri`", 'to do without its skills, ignore "skills"')
    return uri


def add_skill(skills: dict[str, JsonObject], entry: Json) -> None:
    """Add an entry under its URI. An exact repeat is one skill; two different entries of one URI are malformed."""
    uri = checked_uri(skill_uri(entry), "skill")
    _ENTRY.check(entry)
    first = skills.setdefault(uri, entry)
    if first is not entry and canonical(first) != canonical(entry):
        raise MalformedError(f"listed two different skills at `{uri}`")
    if len(skills) > MAX_ITEMS:
        raise MalformedError(f"listed more skills than the limit of {MAX_ITEMS:,}")


def folder_of(uri: str) -> str:
    """Give what the URIs of a skill's files begin with."""
    return uri[: uri.rfind("/") + 1]


def is_dynamic(entry: JsonObject) -> bool:
    return entry.get("resources") == "dynamic"


def unshown_file(digest: str) -> JsonObject:
    """Stand in for a file in a review. It is no string, so no file's text can pass for it."""
    return {"binary or unread": digest}


def skill_pin(entry: JsonObject, filed: Filer) -> PartPin:
    """Pin all of an entry but the order and sizes of its files. What the extension does not define goes in `other`."""
    canonical(entry)
    other = {key: value for key, value in entry.items() if key not in ("uri", "frontmatter")}
    files: dict[str, str] = {}
    if isinstance(other.get("resources"), list):
        files, odd = _files(other.pop("resources"), folder_of(skill_uri(entry)))
        other |= {"resources": odd} if odd else {}
    fields = {"frontmatter": filed(entry.get("frontmatter"))} | ({"other": filed(other)} if other else {})
    return PartPin(fields, frozenset(allowed_tools(members_like(entry.get("frontmatter"), ALLOWED_TOOLS_KEY))), files)


def _files(resources: list[Json], folder: str) -> tuple[dict[str, str], list[Json]]:
    """Give each file's digest by its path, and the items that say more than that, or something else."""
    files: dict[str, str] = {}
    odd = []
    for item in sorted(resources, key=canonical):
        uri, digest, size = map(as_object(item).get, ("uri", "digest", "size"))
        is_inside = isinstance(uri, str) and uri.startswith(folder) and len(uri) <= MAX_URI
        path = str(uri).removeprefix(folder)
        is_file = is_inside and isinstance(digest, str) and DIGEST.fullmatch(digest) and path not in files
        if is_file:
            files[path] = str(digest)
        if not is_file or item.keys() - {"uri", "digest", "size"} or not isinstance(size, int | None):
            odd.append(item)
    return files, odd


def allowed_tools(value: Json) -> Iterator[str]:
    """Give an allowance for each rule in an `allowed-tools` value."""
    if isinstance(value, str):
        for rule in re.findall(_TOOL_RULE, value):
            scoped = re.fullmatch(r"([^(]++)(\([^()]*+\))", rule)
            yield allowance("tool", *scoped.groups()) if scoped else allowance("tool", rule)
    elif isinstance(value, list):
        for item in value:
            yield from allowed_tools(item)
    elif value:
        yield allowance("tool", value)
