"""`grant.json`: one signature that approves every call of a tool for a while, whatever its payload."""

from typing import NamedTuple

from mcplock.airlock.request import CLOCK_SLACK, ID, ApprovalRequest, Subject, read_time, reading_document, written_time
from mcplock.core.digests import DIGEST, digest_bytes
from mcplock.core.durations import as_written
from mcplock.core.errors import AirlockError
from mcplock.core.escaping import json_text

_VERSION = 1


class Grant(NamedTuple):
    # The id, subject and digest of the request that its signer was shown.
    id: str
    subject: Subject
    request: str
    created: int
    expires: int

    @classmethod
    def starting_with(cls, request: ApprovalRequest, created: int, seconds: int) -> "Grant":
        """Raises `AirlockError` if the request allows no such grant."""
        if why := why_no_grant(request.subject, seconds):
            raise AirlockError(
                why, "approve this call alone" + (", or for less time" if request.subject.max_grant else "")
            )
        return cls(request.id, request.subject, digest_bytes(request.encoded()), created, created + seconds)

    def encoded(self) -> bytes:
        times = {"created": written_time(self.created), "expires": written_time(self.expires)}
        document = {"version": _VERSION, "id": self.id, **self.subject.members(), "request": self.request, **times}
        return json_text(document, indent=2).encode() + b"\n"

    @classmethod
    def decoded(cls, data: bytes) -> "Grant":
        """Parses a grant, from only the very bytes that `encoded` gives."""
        with reading_document(data, "grant", _VERSION) as document:
            times = read_time(document["created"]), read_time(document["expires"])
            grant = cls(document["id"], Subject.read(document), document["request"], *times)
            is_allowed = why_no_grant(grant.subject, grant.expires - grant.created) is None
            if (
                not (is_allowed and ID.fullmatch(grant.id) and DIGEST.fullmatch(grant.request))
                or grant.encoded() != data
            ):
                raise ValueError
            return grant

    def is_open(self, now: float) -> bool:
        return self.created <= now < self.expires

    def has_expired(self, now: float) -> bool:
        """Whether its time is over. One from the future counts too, since it would open when nobody expects it."""
        return not self.created - CLOCK_SLACK <= now < self.expires

    def covers(self, subject: Subject, now: float) -> bool:
        """Whether it approves a call now. The client may be another, and the call's own `max-grant` bounds it too."""
        return (
            self.subject.is_same_for_a_grant(subject) and self.is_open(now) and now < self.created + subject.max_grant
        )


def why_no_grant(subject: Subject, seconds: int) -> str | None:
    if subject.needs > 1:
        return "a call under `dual-control` cannot be granted"
    if subject.origin is None:
        return "the guard that holds this call is too old for grants"
    if not subject.max_grant:
        return "`max-grant` allows no grant for this server"
    if not 0 < seconds <= subject.max_grant:
        return f"`max-grant` allows a grant of at most {as_written(subject.max_grant)} for this server"
    return None
