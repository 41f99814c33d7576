"""Which notices are still owed to the person. Each goes out once by each route, however long it holds."""

import math

from mcplock.core.jsontext import JsonObject, as_object
from mcplock.guard import notices
from mcplock.guard.messages import Message
from mcplock.guard.session import Session

# Claude Code cancels a dialog unseen while it is still starting. One that is cancelled so fast is shown again.
_DIALOG_GAP = 1.0
_TOO_FAST_FOR_A_PERSON = 0.4
_DIALOG_TRIES = 4


class Alerts:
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
        messages = [notices.log_message(self.notice)] if self._owes_log and traits.shows_logs else []
        self._owes_log = False
        if self.owes_dialog and now - self._ready_at >= _DIALOG_GAP:
            self._dialogs_left -= 1
            self._dialogs_sent += 1
            self._dialog_at, self._dialog_is_open = now, True
            request_id = f"{self.token}-{self._dialogs_sent}"
            messages.append({"jsonrpc": "2.0", "id": request_id, **notices.dialog(self.notice)})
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
        if self.notice and self._session.traits and (told := notices.reply_with_notice(reply, self.notice)):
            self.owes_result = False
            return told
        return reply
