"""Follows the tasks that approved calls have started, so that a receipt says how the work ended. No I/O."""

from collections import OrderedDict
from typing import Literal

from mcplock.core import protocol
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.guard.actions import Actions, EndHold
from mcplock.guard.client import Request
from mcplock.guard.messages import Message

_MOST_FOLLOWED = 100
# Of the 2025 protocol, and of the extension that replaced its tasks.
_NOTICES = ("notifications/tasks/status", "notifications/tasks")


def outcome_of(reply: JsonObject) -> Literal["ok", "error"]:
    return "error" if "error" in reply or as_object(reply.get("result")).get("isError") is True else "ok"


def task_in(result: JsonObject) -> JsonObject | None:
    """Finds the task that a server gave in place of a call's result."""
    task = result if result.get("resultType") == "task" else as_object(result.get("task"))
    return task if isinstance(task.get("taskId"), str) else None


class Tasks:
    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        # By the task's id: how its hold ends if no more is heard.
        self.followed: OrderedDict[str, EndHold] = OrderedDict()

    def follow(self, number: int, task: JsonObject, reply: Message) -> None:
        if earlier := self.followed.pop(task["taskId"], None):
            self._actions.add(earlier)
        self.followed[task["taskId"]] = EndHold(number, "unknown")
        if len(self.followed) > _MOST_FOLLOWED:
            self._actions.add(self.followed.popitem(last=False)[1])
        self._note_status(task, reply)

    def note(self, message: Message, request: Request | None) -> None:
        """Takes what a server's message says of a task. `request` is the one that it answers."""
        result = as_object(message.body.get("result"))
        if request is None:
            if message.body.get("method") in _NOTICES:
                self._note_status(protocol.params_of(message.body), message)
        elif request.method in ("tasks/get", "tasks/cancel"):
            self._note_status(result, message)
        elif request.method == "tasks/list" and isinstance(result.get("tasks"), list):
            for task in result["tasks"]:
                self._note_status(as_object(task), message)
        # That code says that the server no longer knows the task, and not how it ended.
        elif request.method == "tasks/result" and protocol.error_code(message.body) != protocol.INVALID_PARAMS:
            self._end(protocol.params_of(request.message.body).get("taskId"), outcome_of(message.body), message)

    def _note_status(self, task: JsonObject, message: Message) -> None:
        if task.get("status") in ("failed", "cancelled"):
            self._end(task.get("taskId"), "error", message)
        elif task.get("status") == "completed":
            self._end(task.get("taskId"), outcome_of(task), message, may_change="result" not in task)

    def _end(
        self, task_id: Json, outcome: Literal["ok", "error"], message: Message, *, may_change: bool = False
    ) -> None:
        if isinstance(task_id, str) and (known := self.followed.get(task_id)):
            self._actions.add(EndHold(known.number, outcome, message.data, may_change))
            if may_change:
                self.followed[task_id] = EndHold(known.number, outcome)
            else:
                del self.followed[task_id]
