"""The SDK's store of one login, made to keep every token that may still work, so that a logout can revoke it."""

import contextlib
import math
import sqlite3
import time
from pathlib import Path

from mcp.client import oauth

from mcplock.core.errors import ServerError
from mcplock.system.files import is_present

_REPLACED = "replaced"


class KeepingStore(oauth.FileOAuthStore):
    """The SDK overwrites tokens at a refresh and at a new login, although neither ends the earlier ones."""

    def __init__(self, folder: Path, *, only_refreshes: bool) -> None:
        super().__init__(folder, encryption_key=None)
        self._only_refreshes = only_refreshes

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        if key.kind == "tokens" and (kept := _outliving(expected, value, is_refresh=self._only_refreshes)):
            assert kept.tokens
            place = oauth.StoreKey(kind=_REPLACED, id=kept.tokens.access_token)
            await super().compare_and_set(place, await self.get(place), kept.model_dump_json(), _life_of(kept.tokens))
        return await super().compare_and_set(key, expected, value, ttl)


def held_tokens(folder: Path) -> list[oauth.StoredTokens]:
    """All that a login's folder holds, the newest first. The SDK's store cannot list, so its file is read."""
    path = folder / "oauth.sqlite3"
    if not is_present(path):
        return []
    query = "SELECT value FROM entries WHERE (key LIKE ? OR key LIKE ?) AND expires_at > ? ORDER BY rowid DESC"
    try:
        if not path.stat().st_size:  # The SDK was stopped before it had made its table.
            return []
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as store:
            rows = store.execute(query, ("%/tokens/%", f"{_REPLACED}/%", time.time())).fetchall()
        stored = [oauth.StoredTokens.model_validate_json(value) for (value,) in rows]
    except (OSError, sqlite3.Error, ValueError):
        raise ServerError("the stored login cannot be read") from None
    return [each for each in stored if each.tokens]


def _outliving(old_text: str | None, new_text: str | None, *, is_refresh: bool) -> oauth.StoredTokens | None:
    """The part of the old value that may go on working, and that the new one lacks."""
    old, new = _parsed(old_text), _parsed(new_text)
    if old is None or old.tokens is None or (new and new.tokens == old.tokens):
        return None
    tokens = old.tokens
    # A refresh carries the same grant on, and `invalid_grant` has said that the refresh token is dead.
    if is_refresh or (old.failure and old.failure.error_code == "invalid_grant"):
        tokens = tokens.model_copy(update={"refresh_token": None})
    if tokens.expired and not tokens.refresh_token:
        return None
    return oauth.StoredTokens(context=old.context, tokens=tokens)


def _parsed(text: str | None) -> oauth.StoredTokens | None:
    try:
        return oauth.StoredTokens.model_validate_json(text) if text else None
    except ValueError:  # The SDK takes such a value for none, too.
        return None


def _life_of(tokens: oauth.Tokens) -> int | None:
    """In seconds. None if it has no known end."""
    if tokens.refresh_token or tokens.expires_at is None:
        return None
    return math.ceil(tokens.expires_at - time.time())
