"""How a person finds out about a block or a change. No client shows a server's stderr, and each shows other things."""

import json
import math
from collections.abc import Callable

from mcplock.core import protocol
from mcplock.core.jsontext import Json, JsonObject, as_object, encode_exact, parse_exact
from mcplock.core.surface import Surface
from mcplock.core.version import __version__
from mcplock.guard.messages import Message, message_in, message_of
from mcplock.guard.session import ClientTraits, Session

STATUS_TOOL = "mcplock_blocked"
USABLE_AGAIN = "mcplock: the server is usable again. If its tools are missing, start a new conversation."

_TELL = "Tell the user this now, word for word:"
_STAND_IN = "This tool's description is not at hand. A new conversation will have it."
_DIALOG_KEY = "mcplock"
# Claude Code cancels a dialog unseen while it is still starting. One that is cancelled so fast is shown again.
_DIALOG_GAP = 1.0
_TOO_FAST_FOR_A_PERSON = 0.4
_DIALOG_TRIES = 4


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


class Alerts:
    """Which notices are still owed to the person. Each goes out once by each route, however long it holds."""

    def __init__(self, session: Session, nonce: str) -> None:
        self.notice: str | None = None
        # Marks our own dialogs, and their answers.
        self.token = f"mcplock-{nonce}"
        self.blocked = self.owes_result = False
        self._session = session
        self._owes_log = False
        self._dialogs_left = self._dialogs_sent = 0
        self._dialog_at = self._ready_at = math.inf
        self._dialog_is_open = False

    def set(self, notice: str | None, *, blocked: bool) -> bool:
        """Sets the notice that holds now, and returns whether there is something new to say."""
        if notice == self.notice:
            return False
        self.notice, self.blocked, self._owes_log = notice, blocked, notice is not None
        self.owes_result = notice is not None and not blocked
        self._dialogs_left, self._dialog_is_open = _DIALOG_TRIES if notice else 0, False
        return notice is not None

    def note_ready(self, now: float) -> None:
        """The client has finished its handshake."""
        self._ready_at = min(self._ready_at, now)

    @property
    def owes_dialog(self) -> bool:
        return self._dialogs_left > 0 and not self._dialog_is_open and self._session.can_show_dialog

    def note_dialog_shown(self) -> None:
        self._dialogs_left = 0

    def due(self, now: float) -> list[JsonObject]:
        """Messages for the client. The 2026 protocol lets a server send none unasked."""
        traits = self._session.traits
        if self.notice is None or traits is None or self._session.envelope or now < self._ready_at:
            return []
        messages = [log_message(self.notice)] if self._owes_log and traits.shows_logs else []
        self._owes_log = False
        if self.owes_dialog and now - self._ready_at >= _DIALOG_GAP:
            self._dialogs_left -= 1
            self._dialogs_sent += 1
            self._dialog_at, self._dialog_is_open = now, True
            request_id = f"{self.token}-{self._dialogs_sent}"
            messages.append({"jsonrpc": "2.0", "id": request_id, **dialog(self.notice)})
        return messages

    def take_answer(self, reply: Message, now: float) -> bool:
        """Returns whether a reply of the client's is to a dialog of ours."""
        if not str(reply.id).startswith(self.token):
            return False
        cancelled = as_object(reply.body.get("result")).get("action") == "cancel"
        if cancelled and now - self._dialog_at < _TOO_FAST_FOR_A_PERSON:
            self._dialog_is_open, self._ready_at = False, now
        return True

    def added_to(self, reply: Message) -> Message:
        """A call's reply, with the notice if one is owed."""
        if self.notice and self._session.traits and (told := reply_with_notice(reply, self.notice)):
            self.owes_result = False
            return told
        return reply
