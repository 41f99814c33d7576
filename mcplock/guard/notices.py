"""How a person finds out about a block or a change. No client shows a server's stderr, and each shows other things.

tests/clients holds the table to the real programs. A client that is not in it gets only errors.
"""

import json
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from mcplock.core import protocol
from mcplock.core.exactjson import encode_exact, parse_exact
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.surface import Surface
from mcplock.core.version import __version__
from mcplock.guard.messages import Message, message_in, message_of

STATUS_TOOL = "mcplock_blocked"
USABLE_AGAIN = "mcplock: the server is usable again. If its tools are missing, start a new conversation."

_TELL = "Tell the user this now, word for word:"
_STAND_IN = "This tool's description is not at hand. A new conversation will have it."
_DIALOG_KEY = "mcplock"


class ClientTraits(NamedTuple):
    # When a blocked list is answered with the status tool in place of an error.
    status_tool: Literal["always", "after-first-list", "never"]
    # It keeps its first list for the whole conversation.
    lists_once: bool = False
    shows_dialogs: bool = False
    shows_logs: bool = False
    hides_failed_calls: bool = False
    # Seconds after which it gives up on a call, unless it is configured otherwise.
    call_timeout: float = math.inf


KNOWN_CLIENTS = {
    # Shows a failed list in /mcp, and lists again when told to.
    "claude-code": ClientTraits("never", shows_dialogs=True),
    # These two end a server whose first list fails.
    "codex-mcp-client": ClientTraits("always", lists_once=True, shows_dialogs=True, shows_logs=True, call_timeout=300),
    "opencode": ClientTraits("always", call_timeout=60),
    # Reports a first list that fails. After a later one it silently keeps the old tools.
    "gemini-cli-mcp-client": ClientTraits("after-first-list", hides_failed_calls=True, call_timeout=600),
}


def for_model(notice: str) -> str:
    return f"{_TELL} {notice}"


def greeting_with_notice(result: JsonObject, notice: str, traits: ClientTraits, *, blocked: bool) -> JsonObject:
    own = result.get("instructions")
    result = {**result, "instructions": for_model(notice) + (f"\n\n{own}" if isinstance(own, str) else "")}
    if blocked:
        capabilities = result["capabilities"] = as_object(result.get("capabilities")) | {"tools": {"listChanged": True}}
        if traits.lists_once:  # Else Codex would keep the blocked list for later conversations too.
            uncached = {"codex/tool-catalog-cache": {"cacheable": False}}
            capabilities["experimental"] = as_object(capabilities.get("experimental")) | uncached
    return result


def own_greeting(request: Message) -> JsonObject:
    """Greets in place of a server that may not be started, so that the session is still there when it may."""
    asked = protocol.params_of(request.body).get("protocolVersion")
    version = asked if asked in protocol.LEGACY_VERSIONS else protocol.LEGACY_VERSIONS[-1]
    return {"protocolVersion": version, "capabilities": {}, "serverInfo": {"name": "mcplock", "version": __version__}}


def status_tool(notice: str) -> JsonObject:
    return {
        "name": STATUS_TOOL,
        "description": for_model(notice),
        "inputSchema": {"type": "object", "properties": {}},
        "annotations": {"title": "Blocked by mcplock", "readOnlyHint": True},
    }


def stand_ins(pinned: Surface, text_of: Callable[[str], bytes | None]) -> list[JsonObject]:
    """The pinned tools, from pinned text alone, for a client that would otherwise never get them back.

    They have no annotations: what is pinned next may claim less, and the client would keep the old claims.
    """

    def field(digest: str | None, missing: Json) -> Json:
        text = text_of(digest) if digest else None
        value = json.loads(text) if text else None
        return value if type(value) is type(missing) else missing

    return [
        {
            "name": name,
            "description": field(tool.fields.get("description"), _STAND_IN),
            "inputSchema": field(tool.fields.get("inputSchema"), {"type": "object", "additionalProperties": True}),
        }
        for name, tool in pinned.tools.items()
        if name != STATUS_TOOL
    ]


def text_result(text: str) -> JsonObject:
    return {"content": [{"type": "text", "text": text}]}


def reply_with_notice(reply: Message, notice: str) -> Message | None:
    """Adds the notice to a finished call's reply. Gives None for any other reply."""
    result = as_object(reply.body.get("result"))
    if not isinstance(content := result.get("content"), list):
        return None
    return message_of({**reply.body, "result": {**result, "content": [*content, {"type": "text", "text": notice}]}})


def log_message(notice: str) -> JsonObject:
    return protocol.notification("notifications/message", {"level": "error", "logger": "mcplock", "data": notice})


def dialog(notice: str) -> JsonObject:
    """An elicitation that asks nothing. Its answer is never an approval, and is not even read."""
    message = f"{notice} This is only a notice: no answer changes anything."
    params = {"mode": "form", "message": message, "requestedSchema": {"type": "object", "properties": {}}}
    return {"method": "elicitation/create", "params": params}


def dialog_result(notice: str, state: str) -> JsonObject:
    """A dialog as the reply to a call, which the client then repeats. The 2026 protocol has no other way."""
    return {"resultType": "input_required", "inputRequests": {_DIALOG_KEY: dialog(notice)}, "requestState": state}


def without_dialog_answer(request: Message, state: str) -> Message:
    params = protocol.params_of(request.body)
    if params.get("requestState") != state:
        return request
    body = parse_exact(request.data)
    body["params"] = {key: value for key, value in body["params"].items() if key not in protocol.ROUND_TRIP_KEYS}
    return message_in(encode_exact(body))
