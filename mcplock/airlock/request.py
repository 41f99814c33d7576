"""`request.json`: what an approver signs. It names a payload by its salted digest, and holds no argument."""

import calendar
import contextlib
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from mcplock.airlock.payload import params_in
from mcplock.core.digests import DIGEST, digest_bytes
from mcplock.core.errors import AirlockError, MalformedError
from mcplock.core.escaping import json_text
from mcplock.core.jsontext import Json, JsonObject, as_object, parse

ID = re.compile(r"[0-9a-f]{12}")
LIFETIME = 3600

_VERSION = 1
_TIME = "%Y-%m-%dT%H:%M:%SZ"


class Subject(NamedTuple):
    """What is called, and by which rule. A call joins a request only if all of this is equal."""

    server: str
    # Digests of the lock's path, and of the launch if the guard knows its config.
    project: str
    launch: str | None
    # A keyed digest of the command or URL that really runs.
    target: str
    tool: str
    tool_digest: str
    # Of every field of the live definition, and whether that is the pinned one.
    definition: str
    pinned: bool
    needs: int


class ApprovalRequest(NamedTuple):
    id: str
    subject: Subject
    # The digests of `payload.json` and of the description that is shown with it.
    payload: str
    description: str
    nonce: str
    created: int
    expires: int

    def encoded(self) -> bytes:
        subject = {"toolDigest" if key == "tool_digest" else key: v for key, v in self.subject._asdict().items()}
        digests = {"payload": self.payload, "description": self.description}
        times = {"nonce": self.nonce, "created": written_time(self.created), "expires": written_time(self.expires)}
        document = {"version": _VERSION, "id": self.id, **subject, **digests, **times}
        return json_text(document, indent=2).encode() + b"\n"

    @classmethod
    def decoded(cls, data: bytes) -> "ApprovalRequest":
        """Parses a request, from only the very bytes that `encoded` gives, so that no reader takes it for another."""
        with reading_document(data, "request", _VERSION) as document:
            subject = Subject(*(document["toolDigest" if key == "tool_digest" else key] for key in Subject._fields))
            times = (read_time(document["created"]), read_time(document["expires"]))
            request = cls(
                document["id"], subject, document["payload"], document["description"], document["nonce"], *times
            )
            if not request._is_well_formed() or request.encoded() != data:
                raise ValueError
            return request

    def has_expired(self, now: float) -> bool:
        """Whether its hour is over. One from the future counts as expired, since it would outlive its hour."""
        return not self.created - LIFETIME / 12 <= now < self.expires

    def _is_well_formed(self) -> bool:
        subject = self.subject
        digests: list[Json] = [subject.project, subject.target, subject.tool_digest, subject.definition]
        digests += [self.payload, self.description, *([] if subject.launch is None else [subject.launch])]
        return bool(
            ID.fullmatch(self.id)
            and all(map(DIGEST.fullmatch, digests))
            and all(type(each) is str for each in (subject.server, subject.tool, self.nonce))
            and (type(subject.needs), type(subject.pinned)) == (int, bool)
            and subject.needs in (1, 2)
            and 0 < self.expires - self.created <= LIFETIME
        )


class HeldCall(NamedTuple):
    """A request with the files that it names. Make one with `checked`, so that what is shown is what is signed."""

    request: ApprovalRequest
    payload: bytes
    # The tool's pinned description; empty if there is none at hand.
    description: str

    @classmethod
    def checked(cls, request: bytes, payload: bytes, description: bytes) -> "HeldCall":
        decoded = ApprovalRequest.decoded(request)
        if digest_bytes(payload) != decoded.payload or params_in(payload)["name"] != decoded.subject.tool:
            raise AirlockError("the payload is not the one that the request names")
        if digest_bytes(description) != decoded.description:
            raise AirlockError("the description is not the one that the request names")
        return cls(decoded, payload, description.decode(errors="replace"))

    @property
    def params(self) -> JsonObject:
        """Parses the payload, with each number as a `Number`: the text that it was written as."""
        return params_in(self.payload)


@contextlib.contextmanager
def reading_document(data: bytes, what: str, newest: int) -> Iterator[JsonObject]:
    """Gives a JSON document of a known version. A missing or wrong value in the block means that it is damaged."""
    try:
        document = as_object(parse(data))
        if document["version"] > newest:
            raise AirlockError(f"the {what} was made by a newer mcplock", "upgrade mcplock")
        yield document
    except (MalformedError, LookupError, TypeError, ValueError, OverflowError):
        raise AirlockError(f"the {what} is damaged") from None


def written_time(seconds: float) -> str:
    return time.strftime(_TIME, time.gmtime(seconds))


def read_time(text: str) -> int:
    """Parses a request's time. The first use of `strptime` would take longer than the rest of an approval."""
    if not re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", text, re.A):
        raise ValueError(text)
    return calendar.timegm(tuple(map(int, re.findall(r"\d+", text))))
