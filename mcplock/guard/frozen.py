"""What a freeze stops besides tool calls: all that could start work, or let work go on that waits for an answer."""

from mcplock.airlock.rules import Freeze
from mcplock.core import protocol
from mcplock.core.jsontext import as_object
from mcplock.guard.messages import Message, message_of
from mcplock.guard.replies import FROZEN, NOT_RUN, Refuse, not_run

# These keep the session going, or look at and end what runs already.
_NEVER_STOPPED = frozenset(
    {
        *protocol.GREETINGS,
        *(kind.method for kind in protocol.LISTED_KINDS),
        *("ping", "logging/setLevel", "subscriptions/listen"),
        *("resources/list", "resources/subscribe", "resources/unsubscribe"),
        *("tasks/get", "tasks/list", "tasks/result", "tasks/cancel"),
    }
)
_READS = frozenset({"resources/read", "resources/directory/read", "prompts/get", "skills/get", "completion/complete"})


def frozen_request(method: str, freeze: Freeze) -> Refuse | None:
    """Refuses a request that the freeze stops, as it does any of an unknown kind. A tool call is judged by its tool."""
    if method == "tools/call" or method in _NEVER_STOPPED or (freeze == "writes" and method in _READS):
        return None
    return Refuse(NOT_RUN, not_run(FROZEN[freeze], None))


def frozen_answer(message: Message, freeze: Freeze) -> Message:
    """Puts an error in place of the client's answer to a server's question, unless it says no or only gives roots."""
    result = as_object(message.body.get("result"))
    if result.keys() <= {"roots", "_meta"} or result.get("action") in ("decline", "cancel"):
        return message
    return message_of(protocol.failure(message.body.get("id"), NOT_RUN, f"mcplock: {FROZEN[freeze]}"))
