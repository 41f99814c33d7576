"""The app pages that tools name (MCP Apps), and what of each is pinned."""

from collections.abc import Iterable, Iterator

from mcplock.core.digests import canonical
from mcplock.core.errors import MalformedError
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.limits import MAX_APP_PAGES
from mcplock.core.lookalikes import folded
from mcplock.core.parts import Filer, PartPin, allowance, as_text, bytes_of, checked_uri, members_like

EXTENSION = "io.modelcontextprotocol/ui"
PAGE_FIELDS = ("content", "_meta", "listedMeta", "other")
# What a report calls it when a page asks for more of a kind.
GAINS = {"csp": "wider CSP", "permission": "more permissions"}


def page_uris(tools: Iterable[JsonObject]) -> list[str]:
    """List the pages that the tools name, in the extension's way, its earlier one, or that of OpenAI's Apps SDK."""
    named = []
    for meta in (value for tool in tools for key, value in tool.items() if folded(key) == "_meta"):
        named += members_like(meta, "ui/resourceuri", "openai/outputtemplate")
        named += [uri for ui in members_like(meta, "ui") for uri in members_like(ui, "resourceuri")]
    uris = {checked_uri(uri, "page") for uri in named if uri and isinstance(uri, str)}
    if len(uris) > MAX_APP_PAGES:
        raise MalformedError(f"named more app pages than the limit of {MAX_APP_PAGES:,}")
    return sorted(uris)


def has_own_settings(page: JsonObject) -> bool:
    """Whether its contents have `_meta.ui`. If not, clients take that from its entry in `resources/list`."""
    return bool(as_object(page["contents"][0].get("_meta")).get("ui"))


def page_pin(page: JsonObject, filed: Filer) -> PartPin:
    """Pin a page: its `uri`, its `contents`, of which there is at least one, and perhaps its `listedMeta`."""
    canonical(page)
    first, *more = page["contents"]
    text = as_text(bytes_of(first))
    apart = ("_meta",) if text is None else ("_meta", "text", "blob")
    other = {key: value for key, value in first.items() if key not in apart and (key, value) != ("uri", page["uri"])}
    values = {
        "content": text,
        "_meta": first.get("_meta"),
        "listedMeta": page.get("listedMeta"),
        "other": [other, *more] if more else other,
    }
    metas = [page.get("listedMeta"), *(meta for each in page["contents"] for meta in members_like(each, "meta"))]
    allows = frozenset(each for meta in metas for each in _allowances(meta))
    return PartPin({name: filed(value) for name, value in values.items() if value}, allows)


def _allowances(meta: Json) -> Iterator[str]:
    settings = members_like(meta, "ui")
    policies = [*members_like(meta, "openai/widgetcsp"), *(csp for ui in settings for csp in members_like(ui, "csp"))]
    for directive, sources in (pair for policy in policies for pair in as_object(policy).items()):
        for source in sources if isinstance(sources, list) else [sources]:
            if source:
                yield allowance("csp", [directive, source])
    for permissions in (each for ui in settings for each in members_like(ui, "permissions")):
        for name, value in as_object(permissions).items():
            if value not in (None, False):
                yield allowance("permission", name)
