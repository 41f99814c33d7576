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
# How far a clock may be set back, or be behind another machine's.
CLOCK_SLACK = 5 * 60

_VERSION = 2
_TIME = "%Y-%m-%dT%H:%M:%SZ"


class Origin(NamedTuple):
    """Where a call comes from and where it goes, for a person to read. Secrets are masked."""

    # The project's folder, and the name that the client gave itself, if any.
    project: str
    client: str | None
    # The command line or the URL, and the declaration's variables or headers as `NAME=value`.
    runs: str
    variables: tuple[str, ...] = ()

    @classmethod
    def read(cls, members: Json) -> "Origin":
        """Parses one inside `reading_document`."""
        project, client, runs, variables = (members[key] for key in cls._fields)
        texts = [project, "" if client is None else client, runs, *variables]
        if type(variables) is not list or any(type(each) is not str for each in texts):
            raise ValueError
        return cls(project, client, runs, tuple(variables))


class Subject(NamedTuple):
    """What is called, and by which rule. A call joins a request only if all of this is equal."""

    server: str
    # Digests of the lock's path, and of the launch if the guard knows its config.
    project: str
    launch: str | None
    # A keyed digest of what really runs: the command with its folder and variables, or the URL with its headers.
    target: str
    tool: str
    tool_digest: str
    # Of every field of the live definition, and whether that is the pinned one.
    definition: str
    pinned: bool
    needs: int
    # For how many seconds a grant may stand in for an approval. Version 1 has neither of these.
    max_grant: int = 0
    origin: Origin | None = None

    def is_same_for_a_grant(self, other: "Subject") -> bool:
        """Whether the two differ at most in their client and their `max-grant`."""
        mine, theirs = (
            each._replace(max_grant=0, origin=each.origin and each.origin._replace(client=None))
            for each in (self, other)
        )
        return mine == theirs

    def members(self) -> JsonObject:
        """Gives it as it stands in a signed file."""
        members = dict(zip(_SUBJECT_KEYS, self, strict=False))
        return members | {"maxGrant": self.max_grant, "origin": self.origin._asdict()} if self.origin else members

    @classmethod
    def read(cls, document: JsonObject) -> "Subject":
        """Parses one inside `reading_document`."""
        subject = cls(*(document[key] for key in _SUBJECT_KEYS))
        if "origin" in document:
            subject = subject._replace(max_grant=document["maxGrant"], origin=Origin.read(document["origin"]))
        digests = [subject.project, subject.target, subject.tool_digest, subject.definition]
        digests += [] if subject.launch is None else [subject.launch]
        values = subject.server, subject.tool, subject.pinned, subject.needs, subject.max_grant
        if (
            all(map(DIGEST.fullmatch, digests))
            and tuple(map(type, values)) == (str, str, bool, int, int)
            and subject.needs in (1, 2)
            and subject.max_grant >= 0
        ):
            return subject
        raise ValueError


_SUBJECT_KEYS = ("server", "project", "launch", "target", "tool", "toolDigest", "definition", "pinned", "needs")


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
        version, subject = _VERSION if self.subject.origin else 1, self.subject.members()
        digests = {"payload": self.payload, "description": self.description}
        times = {"nonce": self.nonce, "created": written_time(self.created), "expires": written_time(self.expires)}
        document = {"version": version, "id": self.id, **subject, **digests, **times}
        return json_text(document, indent=2).encode() + b"\n"

    @classmethod
    def decoded(cls, data: bytes) -> "ApprovalRequest":
        """Parses a request, from only the very bytes that `encoded` gives, so that no reader takes it for another."""
        with reading_document(data, "request", _VERSION) as document:
            subject = Subject.read(document)
            times = (read_time(document["created"]), read_time(document["expires"]))
            request = cls(
                document["id"], subject, document["payload"], document["description"], document["nonce"], *times
            )
            if not request._is_well_formed() or request.encoded() != data:
                raise ValueError
            return request

    def has_expired(self, now: float) -> bool:
        """Whether its hour is over. One from the future counts as expired, since it would outlive its hour."""
        return not self.created - CLOCK_SLACK <= now < self.expires

    def _is_well_formed(self) -> bool:
        return bool(
            ID.fullmatch(self.id)
            and all(map(DIGEST.fullmatch, (self.payload, self.description)))
            and type(self.nonce) is str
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
