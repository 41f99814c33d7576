"""What a response says about the request that it came for."""

from typing import NamedTuple

from mcplock.core import protocol
from mcplock.core.jsontext import Json, JsonObject, as_object, batch_leniently, encode

REFUSALS = (400, 404, 405)
SESSION_REFUSALS = (400, 404)
# What the Python and TypeScript SDKs, and their examples, answer for a session that they do not know.
_SESSION_CODES = (protocol.INVALID_REQUEST, -32000, -32001)


class Answer(NamedTuple):
    """What is kept of a message once it has been looked at, since the whole may be large."""

    is_reply: bool = False
    is_other_reply: bool = False
    version: Json = None
    # An error that names no request.
    unaddressed: JsonObject | None = None


def answer_in(data: bytes, request_id: Json) -> Answer:
    answer = Answer()
    for message in batch_leniently(data):
        if "method" in message or not message.keys() & {"id", "error", "result"}:
            continue
        if answers(message, request_id):
            return Answer(is_reply=True, version=as_object(message.get("result")).get("protocolVersion"))
        unaddressed = message.get("id") is None and protocol.error_code(message) is not None
        answer = Answer(is_other_reply=True, unaddressed=message if unaddressed else None)
    return answer


def answers(reply: JsonObject, request_id: Json) -> bool:
    """Whether the reply has exactly that id: `true` and `1.0` do not answer 1."""
    return type(reply.get("id")) is type(request_id) and reply.get("id") == request_id


def addressed(reply: JsonObject, request_id: Json) -> bytes:
    """The error, under the request's id. One that is refused before its id is read comes with a null id."""
    return encode({"jsonrpc": "2.0", "id": request_id, "error": reply["error"]})


def session_is_gone(status: int, reply: JsonObject, request_id: Json) -> bool | None:
    """Whether a refusal means that the session has ended. None when it could also be about this one request."""
    code = protocol.error_code(reply)
    if status not in SESSION_REFUSALS or code == protocol.METHOD_NOT_FOUND:
        return False
    is_its_own = request_id is not None and answers(reply, request_id)
    if status == 404 and (code is None or (code in _SESSION_CODES and not is_its_own)):
        return True
    return None
