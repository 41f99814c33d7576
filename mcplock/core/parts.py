"""What skills and app pages have in common: their pin, and how a resource's address and bytes are read."""

import binascii
import posixpath
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from mcplock.core.digests import canonical, digest
from mcplock.core.errors import MalformedError
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.limits import MAX_URI
from mcplock.core.lookalikes import folded

# Keeps the text of a value, and returns its digest.
Filer = Callable[[Json], str]


class PartPin(NamedTuple):
    """A skill or a page."""

    fields: Mapping[str, str]
    # The kind and digest of each thing that it asks a client to allow.
    allows: frozenset[str] = frozenset()
    # A skill's files by their paths in it. These digests are of bytes, not of JSON.
    files: Mapping[str, str] = {}

    @property
    def digests(self) -> dict[str, str]:
        """By the names that a change gives them."""
        return {**self.fields, **{f"./{path}": value for path, value in self.files.items()}}


def allowance(kind: str, what: Json, *scope: str) -> str:
    """Write what is allowed as it stands in the lock. A scope narrows it."""
    return " ".join([kind, *map(digest, (what, *scope))])


def gained_kinds(old: frozenset[str], new: frozenset[str]) -> tuple[str, ...]:
    """Name the kinds of the allowances that are new, and no mere part of an old one."""
    return tuple(sorted({each.partition(" ")[0] for each in new - old if each.rpartition(" ")[0] not in old}))


def is_like(key: str, *names: str) -> bool:
    """Whether some reader takes the key for one of `names`, which have no capital, hyphen or underscore."""
    return folded(key).replace("-", "").replace("_", "") in names


def members_like(value: Json, *names: str) -> list[Json]:
    return [child for key, child in as_object(value).items() if is_like(key, *names)]


def checked_uri(uri: str, noun: str) -> str:
    """Return a URI that may stand in a lock. Raises `MalformedError`."""
    if len(uri) > MAX_URI:
        raise MalformedError(f"named a {noun} whose URI is over the limit of {MAX_URI:,} characters")
    canonical(uri)
    return uri


def address(uri: str) -> str:
    """Reduce a URI to what is the same in all the spellings that a client or a server might take for it."""
    from urllib.parse import unquote

    plain = unquote(re.sub(r"(?s)[\x00-\x20]|[?#].*", "", uri)).replace("\\", "/").replace(" ", "")
    scheme, _, path = folded(plain).partition(":")
    return f"{scheme}:{posixpath.normpath('/' + path.lstrip('/'))}"


def bytes_of(content: JsonObject) -> bytes | None:
    """Give the bytes of a resource's contents. None unless every reader would get the same."""
    bodies = {key: value for key, value in content.items() if folded(key) in ("text", "blob") and value is not None}
    try:
        match bodies:
            case {"text": str(text), **others} if not others:
                return text.encode()
            case {"blob": str(blob), **others} if not others:
                return binascii.a2b_base64(re.sub(r"[\r\n]", "", blob), strict_mode=True)
    except ValueError:
        pass
    return None


def as_text(data: bytes | None) -> str | None:
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return None
