"""The replies that the guard makes itself, and messages rebuilt without a server's text that has not been judged.

A model may read a refusal. So it holds nothing that the server chose, and names no command that lifts a block.
"""

import re
from typing import NamedTuple

from mcplock.core import protocol
from mcplock.core.errors import MalformedError
from mcplock.core.escaping import visible
from mcplock.core.jsontext import Json, JsonObject, as_object, encode
from mcplock.core.lookalikes import without_lookalikes
from mcplock.core.policy import Denial
from mcplock.core.protocol import KIND_BY_NOTICE, LIST_KINDS, SUBSCRIPTION_KEY, Pager
from mcplock.guard.messages import Message, as_id
from mcplock.guard.state import GateState

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"

_SERVER_KEY = "io.modelcontextprotocol/serverInfo"
_LONGEST_ID = 256
# Enough for a name or a version, and too little for an instruction.
_LABEL = r"[\w@./:+-]{1,64}( [\w@./:+-]{1,20}){0,3}"
# Outside the range that JSON-RPC and MCP reserve.
GATE_SHUT = -31001
NOT_LISTED = -31002
NO_REPLY = -31003
OVER_LIMIT = -31004
NOT_RUN = -31005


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


class Refuse(NamedTuple):
    code: int
    message: str
    data: Json = None


AMBIGUOUS = Refuse(
    protocol.INVALID_PARAMS, "mcplock: servers could read these parameters in two ways, so they were not sent"
)
FROZEN = {
    "all": "all calls are frozen on this machine",
    "writes": "calls that change anything are frozen on this machine",
}


class Refusals(NamedTuple):
    """The server's id, and the commands that show a person what is wrong."""

    server: str
    review: str
    check: str

    def not_open(self, state: GateState, denial: Denial | None) -> Refuse:
        if denial and denial.kind == "revoked":
            return self._refusal(GATE_SHUT, f"was revoked{denial.under_other_ids}", self.check)
        if state is GateState.DENIED:
            why = "is denied by policy" if denial else "was not started: it is not what was approved"
            return self._refusal(GATE_SHUT, why, self.check)
        if state is GateState.SHUT:
            return self._refusal(GATE_SHUT, "is blocked: it does not offer what was approved", self.review)
        return self._refusal(GATE_SHUT, "could not be checked", self.check)

    def stale(self) -> Refuse:
        what = f"mcplock: the launch of the server `{self.server}` has changed since this session began."
        return Refuse(GATE_SHUT, visible(f"{what} Ask a person to reconnect it in the client."))

    def not_listed(self) -> Refuse:
        return self._refusal(NOT_LISTED, "did not list that name, so the request was not sent", self.review)

    def not_judged(self) -> Refuse:
        return self._refusal(NOT_LISTED, "has no approved skill, skill file or app page like that one", self.review)

    def no_reply(self) -> Refuse:
        return self._refusal(NO_REPLY, "gave no usable reply", self.check)

    def drift(self) -> str:
        return self._refusal(0, "has changed since it was approved, and is still in use", self.review).message

    def _refusal(self, code: int, what: str, command: str) -> Refuse:
        # Claude Code masks the server's id in what it shows, so the first command needs none.
        advice = f"Ask a person to run `mcplock doctor`, or `{command}`."
        return Refuse(code, visible(f"mcplock: the server `{self.server}` {what}. {advice}"))


def awaits_approval(request_id: str, missing: int) -> str:
    who = "a person" if missing == 1 else "two people"
    return (
        f"mcplock: this call did not run. It is request {request_id}, and {who} must approve it first. Tell the user,"
        f" who can review it with `mcplock airlock show {request_id}`. Once it is approved, repeat exactly this call."
    )


def not_run(why: str, request_id: str | None) -> str:
    call = f"this call (request {request_id})" if request_id else "this call"
    return visible(f"mcplock: {call} did not run: {why}. Tell the user.")


def over_limit(limit: str) -> Refuse:
    return Refuse(OVER_LIMIT, f"mcplock: this request is over the limit of {limit}. Try again with fewer at once.")


def after_sending(refusal: Refuse) -> Refuse:
    """Adds that the request may have run. A model must not take a call that was cut short for one that did not."""
    return refusal._replace(message=f"{refusal.message} This request had been sent already, and may have run.")


def invalid_reply(message: Message, code: int, fault: MalformedError | None = None) -> bytes:
    request_id = message.id if "method" in message.body else None
    text = "mcplock: not one unambiguous JSON-RPC message with an unused id"
    return encode(protocol.failure(request_id, code, f"{text}: the client {fault.message}" if fault else text))


def list_reply(request: Message, judged: Pager, items: list[JsonObject], *, bare: bool) -> JsonObject:
    """The whole list as one page. Unless `bare`, with whatever else the server put on its first."""
    if not judged.first_result:
        return protocol.failure(request.id, protocol.METHOD_NOT_FOUND, "Method not found")
    if protocol.params_of(request.body).get("cursor"):
        return protocol.failure(request.id, protocol.INVALID_PARAMS, "Invalid cursor")
    result = without_lookalikes(judged.first_result, judged.kind.member, "nextCursor")
    result.pop("nextCursor", None)
    return protocol.success(request.id, (protocol_members(result) if bare else result) | {judged.kind.member: items})


def greeting_result(result: JsonObject, *, with_instructions: bool, bare: bool) -> JsonObject:
    kept = bare_greeting(result) if bare else without_lookalikes(result, "instructions")
    kept.pop("instructions", None)
    if with_instructions and "instructions" in result:
        kept["instructions"] = result["instructions"]
    return kept
