"""What a freeze stops besides tool calls: all that could start work, or let work go on that waits for an answer."""

from mcplock.airlock.rules import Freeze
from mcplock.core import protocol
from mcplock.core.jsontext import Json, as_object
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


def frozen_request(message: Message, freeze: Freeze) -> Refuse | None:
    """Refuses a request that the freeze stops, as it does any of an unknown kind. A tool call is judged by its tool."""
    method = message.body["method"]
    if method == "tools/call" or method in _NEVER_STOPPED:
        return None
    if freeze == "writes" and method in _READS and not brings_an_answer(message):
        return None
    return Refuse(NOT_RUN, not_run(FROZEN[freeze], None))


def brings_an_answer(request: Message) -> bool:
    """Whether a request carries an answer to a server's question that could let work go on."""
    answers = as_object(protocol.params_of(request.body).get("inputResponses"))
    return any(map(_lets_work_go_on, answers.values()))


def unless_frozen(message: Message, freeze: Freeze | None) -> Message | None:
    """Returns what a server may get of a client's notification or answer, if anything."""
    if freeze is None:
        return message
    if "method" in message.body:  # A server may act on a request although it has no id.
        is_notice = str(message.body["method"]).startswith("notifications/")
        return message if is_notice else None
    if _lets_work_go_on(message.body.get("result")):
        return message_of(protocol.failure(message.body.get("id"), NOT_RUN, f"mcplock: {FROZEN[freeze]}"))
    return message


def _lets_work_go_on(answer: Json) -> bool:
    """Whether an answer does more than say no or give roots."""
    result = as_object(answer)
    return not (result.keys() <= {"roots", "_meta"} or result.get("action") in ("decline", "cancel"))
