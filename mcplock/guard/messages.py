"""Which bytes are a message that every client and server would read the same way."""

from typing import Literal, NamedTuple

from mcplock.core.errors import MalformedError
from mcplock.core.jsontext import Json, JsonObject, encode, encode_exact, parse, parse_exact
from mcplock.core.limits import MAX_BATCH
from mcplock.core.lookalikes import has_lookalike

RequestId = str | int

_ENVELOPE = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})


class Message(NamedTuple):
    kind: Literal["request", "notification", "reply", "invalid"]
    data: bytes
    body: JsonObject

    @property
    def id(self) -> RequestId | None:
        return as_id(self.body.get("id"))


def as_id(value: Json) -> RequestId | None:
    """The value if it is a string or an integer. To Python `1.0` and `True` would both equal `1`."""
    return value if type(value) is int or type(value) is str else None


def unpack(data: bytes) -> tuple[list[Message], bool]:
    """The messages, and whether they came as a batch. Raises `MalformedError`."""
    parsed = parse(data)
    if isinstance(parsed, list):
        if not parsed:
            raise MalformedError("sent an empty batch")
        if len(parsed) > MAX_BATCH:
            raise MalformedError(f"sent a batch over the limit of {MAX_BATCH:,} messages")
        items = zip(parse_exact(data), parsed, strict=True)
        return [_classified(encode_exact(exact), item) for exact, item in items], True
    # In JSON these can only be white space, but to a line reader they would start another message.
    if b"\r" in data or b"\n" in data:
        data = data.strip().replace(b"\r", b" ").replace(b"\n", b" ")
    return [_classified(data, parsed)], False


def _classified(data: bytes, body: Json) -> Message:
    if not isinstance(body, dict):
        return Message("invalid", data, {})
    if body.keys() <= _ENVELOPE or not has_lookalike(body, *_ENVELOPE):
        answers = "result" in body or "error" in body
        if "method" not in body and answers:
            return Message("reply", data, body)
        if isinstance(body.get("method"), str) and not answers:
            if "id" not in body:
                return Message("notification", data, body)
            if as_id(body["id"]) is not None:
                return Message("request", data, body)
    return Message("invalid", data, body)


def message_of(body: JsonObject) -> Message:
    return _classified(encode(body), body)


def with_id(message: Message, request_id: RequestId) -> Message:
    data = encode_exact({**parse_exact(message.data), "id": request_id})
    return _classified(data, {**message.body, "id": request_id})


def message_in(data: bytes) -> Message:
    return unpack(data)[0][0]
