"""Deals with what the gate lets pass: forwards it, or answers it from what was judged."""

from collections.abc import Callable

from mcplock.core import protocol
from mcplock.core.jsontext import Json, JsonObject, encode
from mcplock.core.protocol import LIST_KINDS, PROMPTS, TOOLS
from mcplock.guard.actions import Receipt
from mcplock.guard.messages import Message, RequestId, has_lookalike, without_lookalikes
from mcplock.guard.outlet import Outlet, list_reply
from mcplock.guard.refusals import Advice
from mcplock.guard.session import Session
from mcplock.guard.standing import Standing

LISTS = {kind.method: kind for kind in LIST_KINDS}
USES = {"tools/call": TOOLS, "prompts/get": PROMPTS}
GATED = LISTS | USES

# Says which tools the transport can carry in the 2026 era.
Usable = Callable[[JsonObject], bool]


class Desk:
    def __init__(
        self, standing: Standing, session: Session, out: Outlet, advice: Advice, usable: Usable | None
    ) -> None:
        self._standing, self._session, self._out, self._advice, self._usable = standing, session, out, advice, usable

    def forward(self, request_id: RequestId, request: Message, schema: Json = None) -> None:
        if request.body["method"] == "initialize":
            self._out.initializing, self._session.initialized = request_id, False
        self._out.ledger.forwarded[request_id] = request
        self._out.to_server(request, schema)

    def serve(self, request_id: RequestId, request: Message, *, receipts: bool) -> None:
        standing, method, params = self._standing, request.body["method"], protocol.params_of(request.body)
        if method in LISTS:
            kind = LISTS[method]
            items = [item for item in standing.offered(kind) if kind is not TOOLS or self._can_carry(item)]
            self._out.answer(request_id, encode(list_reply(request, standing.lists[kind], items)))
            return
        item = standing.lists[USES[method]].named(params.get("name")) if method in USES else {}
        if item is None or has_lookalike(params, "name") or (method == "tools/call" and not self._can_carry(item)):
            self._out.refuse(request_id, self._advice.not_listed())
            return
        if method == "tools/call" and receipts and standing.reading:
            pin = standing.reading.surface.tools[item["name"]]
            self._out.add(Receipt(item["name"], pin.digest, params.get("arguments", {})))
        self.forward(request_id, request, item.get("inputSchema"))

    def greet(self, request_id: RequestId, reply: Message, *, can_judge: bool) -> None:
        """Pass on the server's greeting, with its instructions only if they may be read."""
        result = without_lookalikes(reply.body["result"], "instructions")
        instructions = result.get("instructions")
        if not (can_judge and (self._standing.approves(instructions) or self._standing.has_accepted(instructions))):
            result.pop("instructions", None)
        self._out.answer(request_id, encode({**reply.body, "result": result}))

    def _can_carry(self, tool: JsonObject) -> bool:
        return self._usable is None or not self._session.envelope or self._usable(tool)
