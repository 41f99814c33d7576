"""Reads the app pages that tools name, as if they were one more list."""

from collections.abc import Sequence

from mcplock.core.jsontext import JsonObject, as_object
from mcplock.core.pages import has_own_settings
from mcplock.core.protocol import PAGES, Pager, check_listing_size, check_reply, contents_in

# A server may list resources without end. The guard passes on no `_meta` of a page that is listed later.
_MOST_LISTING_PAGES = 10


class PageReader(Pager):
    """Its items are the pages that were served, as `page_pin` takes them. One that is refused is left out."""

    def __init__(self, uris: Sequence[str]) -> None:
        super().__init__(PAGES, {})
        self.uris = uris
        self._unread = list(reversed(uris))
        self._unlisted: set[str] = set()
        self._ask_for_next()

    def add(self, reply: JsonObject, size: int) -> bool:
        self.size += size
        check_listing_size(self.size)
        check_reply(reply)
        result = as_object(reply.get("result"))
        if self.method != PAGES.method:
            return self._add_listing(result)
        if contents := contents_in(result):
            uri = self.params["uri"]
            self._items[uri] = page = {"uri": uri, "contents": contents}
            if not has_own_settings(page):
                self._unlisted.add(uri)
        return self._ask_for_next()

    def _ask_for_next(self) -> bool:
        if self._unread:
            self.params = {"uri": self._unread.pop()}
            return True
        self.method, self.params = "resources/list", {}
        return bool(self._unlisted)

    def _add_listing(self, result: JsonObject) -> bool:
        listed, cursor = result.get("resources"), result.get("nextCursor")
        for item in map(as_object, listed if isinstance(listed, list) else ()):
            if isinstance(uri := item.get("uri"), str) and uri in self._unlisted:
                self._unlisted.remove(uri)
                self._items[uri]["listedMeta"] = item.get("_meta")
        self._pages += 1
        self.params = {"cursor": cursor}
        return bool(self._unlisted and cursor and isinstance(cursor, str)) and self._pages < _MOST_LISTING_PAGES
