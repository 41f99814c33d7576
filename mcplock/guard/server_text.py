"""Messages rebuilt without the text that a server chose, for when that text has not been judged or has failed."""

import re

from mcplock.core import protocol
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.protocol import KIND_BY_NOTICE, LIST_KINDS, SUBSCRIPTION_KEY
from mcplock.guard.messages import Message, as_id

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"

_SERVER_KEY = "io.modelcontextprotocol/serverInfo"
_LONGEST_ID = 256
# Enough for a name or a version, and too little for an instruction.
_LABEL = r"[\w@./:+-]{1,64}( [\w@./:+-]{1,20}){0,3}"


def has_short_id(message: Message) -> bool:
    return len(str(message.id)) <= _LONGEST_ID


def bare_message(message: Message) -> JsonObject | None:
    """A request or notification that means something without text, or None."""
    method, params = message.body["method"], protocol.params_of(message.body)
    if message.kind == "request":
        needs_no_text = method in ("ping", "roots/list") and has_short_id(message)
        return protocol.request(message.id, method, {}) if needs_no_text else None
    subscription = as_id(protocol.meta_of(message.body).get(SUBSCRIPTION_KEY))
    kept: JsonObject = {} if subscription is None else {"_meta": {SUBSCRIPTION_KEY: subscription}}
    if method == ACKNOWLEDGED:
        granted = as_object(params.get("notifications"))
        kept["notifications"] = {kind.subscription: True for kind in LIST_KINDS if granted.get(kind.subscription)}
    elif method == "notifications/cancelled":
        kept["requestId"] = as_id(params.get("requestId"))
    elif method not in KIND_BY_NOTICE:
        return None
    return protocol.notification(method, kept) if len(str(kept)) < 2 * _LONGEST_ID else None


def bare_reply(reply: Message, method: str) -> JsonObject | None:
    """The reply to a request that only keeps the session going, or None for any other."""
    if method not in ("ping", "subscriptions/listen", *protocol.GREETINGS):
        return None
    if (code := protocol.error_code(reply.body)) is None:
        return protocol.success(reply.id, protocol_members(as_object(reply.body.get("result"))))
    supported = protocol.supported_versions(reply.body)
    return protocol.failure(reply.id, code, "Refused by the server", {"supported": supported} if supported else None)


def protocol_members(result: JsonObject) -> JsonObject:
    """The members that the 2026 protocol requires of a result, each with a value that it allows."""
    allowed = {
        "resultType": result.get("resultType") == "complete",
        "ttlMs": type(result.get("ttlMs")) in (int, float),
        "cacheScope": result.get("cacheScope") in ("public", "private"),
    }
    return {name: result[name] for name, holds in allowed.items() if holds}


def bare_greeting(result: JsonObject) -> JsonObject:
    """The greeting without the server's title, description, icons and instructions, and any unknown member."""
    kept = protocol_members(result) | {"capabilities": as_object(result.get("capabilities"))}
    if "protocolVersion" in result:
        kept["protocolVersion"] = _label(result["protocolVersion"])
    if isinstance(versions := result.get("supportedVersions"), list):
        kept["supportedVersions"] = [version for version in versions[:20] if _label(version) == version]
    if "serverInfo" in result:
        kept["serverInfo"] = _bare_info(result["serverInfo"])
    if _SERVER_KEY in (meta := as_object(result.get("_meta"))):
        kept["_meta"] = {_SERVER_KEY: _bare_info(meta[_SERVER_KEY])}
    return kept


def _bare_info(info: Json) -> JsonObject:
    return {key: _label(as_object(info).get(key)) for key in ("name", "version")}


def _label(value: Json) -> str:
    return value if isinstance(value, str) and re.fullmatch(_LABEL, value, re.A) else "unknown"
