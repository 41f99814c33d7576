"""Reads the files of a server's skills, so that a person can review them, and holds them to their digests."""

import time
from collections.abc import Callable

from mcplock.core import protocol
from mcplock.core.digests import digest_bytes
from mcplock.core.errors import MalformedError
from mcplock.core.jsontext import JsonObject, as_object
from mcplock.core.limits import MAX_SKILL_BYTES, MAX_SKILL_FILES
from mcplock.core.parts import as_text, bytes_of
from mcplock.core.skill_text import allows_more
from mcplock.core.skills import folder_of
from mcplock.core.surface import Reading

_HINT = 'to do without checking its skills, add "skills" to its `ignore` setting'


def with_skill_files(reading: Reading, read: Callable[[str], tuple[JsonObject, int]], seconds: float) -> Reading:
    """Add the files' texts, each SKILL.md first, for as long as the limits allow. The surface does not depend on it."""
    files = [
        (folder_of(uri) + path, digest)
        for uri, skill in reading.surface.skills.items()
        for path, digest in skill.files.items()
    ]
    files = sorted(set(files), key=lambda file: (file[0] not in reading.surface.skills, file))
    texts, unread, size, deadline = dict(reading.texts), len(files), 0, time.monotonic() + seconds
    for uri, digest in files[:MAX_SKILL_FILES]:
        if size > MAX_SKILL_BYTES or time.monotonic() > deadline:
            break
        reply, reply_size = read(uri)
        size += reply_size
        protocol.check_reply(reply)
        served = [bytes_of(content) for content in protocol.contents_in(as_object(reply.get("result")))]
        unread -= bool(served)
        for data in served:
            if data is None or digest_bytes(data) != digest:
                raise MalformedError(f"served `{uri}` with other content than its skill lists", f"try again; {_HINT}")
            if uri in reading.surface.skills and allows_more(data, reading.surface.skills[uri]):
                raise MalformedError(f"served `{uri}` with `allowed-tools` that its skill does not list", _HINT)
            if as_text(data) is not None:
                texts[digest] = data
    note = f"did not read {unread:,} of its {len(files):,} skill files; the guard holds them to their digests"
    return reading._replace(texts=texts, notes=(*reading.notes, note) if unread else reading.notes)
