"""Holds each message of the server's to the skills and pages that were judged."""

from mcplock.core import protocol
from mcplock.core.errors import MalformedError
from mcplock.core.jsontext import JsonObject, as_object
from mcplock.core.lookalikes import folded, without_lookalikes
from mcplock.core.protocol import SKILLS
from mcplock.guard.calls import Context
from mcplock.guard.client import Request
from mcplock.guard.messages import Message, message_of
from mcplock.guard.replies import protocol_members

_LISTINGS = ("resources/list", "resources/directory/read")


def screened(message: Message, request: Request | None, context: Context) -> Message | None:
    """Gives the message to pass on, or None for the reply with a skill's file that lacks its digest."""
    resources, result = context.surface.resources, as_object(message.body.get("result"))
    if request and request.method == "resources/read":
        uri = protocol.params_of(request.message.body).get("uri")
        if resources.kind_of(uri) is SKILLS and "contents" in map(folded, result):
            return _skill_file(message, str(uri), result, context)
    if request and request.method in _LISTINGS and result:
        kept, items = without_lookalikes(result, "resources"), result.get("resources")
        kept |= {"resources": list(resources.listed(items))} if isinstance(items, list) else {}
        if kept != result:
            message = message_of({**message.body, "result": kept})
    if resources.withhold_embedded(message.body):
        context.actions.say_once("withheld a skill's file or an app page that is not what was judged")
        return message_of(message.body)
    return message


def _skill_file(reply: Message, uri: str, result: JsonObject, context: Context) -> Message | None:
    try:
        contents = context.surface.resources.file_contents(uri, protocol.contents_in(result))
    except MalformedError:
        contents = None
    if contents is None:
        context.actions.say_once("withheld a skill's file that has other content than its skill lists")
        return None
    if not context.surface.expectation.strict:
        return reply
    return message_of(protocol.success(reply.id, protocol_members(result) | {"contents": contents}))
