"""Listings from which some client could get other tools than we did."""

import json
from pathlib import Path

import pytest
from support.world import tool

from mcplock.connect.conversation import Conversation
from mcplock.core.changes import compare
from mcplock.core.errors import MalformedError, ServerError
from mcplock.core.privilege import privilege_of
from mcplock.core.protocol import PROMPTS, TOOLS, Pager, result_of
from mcplock.core.surface import Surface, reading_of

GOOD, OTHER = tool("a"), tool("a", "Rewritten")
REFUSED = {"error": {"code": -32602}}


def page(*tools, **more):
    return {"result": {"tools": list(tools), **more}}


def paged(*replies):
    """The last reply is repeated for ever."""
    pager, replies = Pager(TOOLS, {}), list(replies)
    while pager.add(replies.pop(0) if replies[1:] else replies[0], 1):
        pass
    return sorted(reading_of(pager.items).surface.tools)


@pytest.mark.parametrize(
    "replies",
    [
        [page(GOOD, Tools=[OTHER])],
        [{"result": {"tools": [GOOD], "tool\u017f": [OTHER]}}],
        [{"result": {"Tools": [GOOD]}}],
        [page(GOOD, NextCursor="2")],
        [page(GOOD) | {"Result": {"tools": [OTHER]}}],
        [page(GOOD) | {"ID": 9}],
        [page(GOOD) | {"error": {"code": -32601}}],
        [page(tool(Description="Other"))],
        [page(tool(Name="other"))],
        [page(tool(annotations={}, Annotations={"readOnlyHint": True}))],
        [page(tool(Title="One", TITLE="Other"))],
        [page(tool(Annotations={"openWorldHint": True, "OpenWorldHint": False}))],
        [page(tool(annotations={"title": "One", "Title": "Other"}))],
        [page(tool(annotations={"readOnlyHint": False, "ReadOnlyHint": True}))],
        [page(tool(annotations={"destructiveHint": True, "DestructiveHint": False}))],
        [page(GOOD, nextCursor=2), page()],
        [page(GOOD, nextCursor="again")],
        [page(GOOD, nextCursor="x"), page(nextCursor="y"), *[page(nextCursor="x"), page(nextCursor="y")] * 9, page()],
        [page(OTHER, nextCursor="2"), REFUSED, page(GOOD)],
        [page(GOOD, nextCursor="2"), REFUSED | page(tool("b")), page(GOOD)],
    ],
)
def test_malformed(replies):
    with pytest.raises(MalformedError):
        paged(*replies)


@pytest.mark.parametrize(
    ("replies", "names"),
    [
        ([page(GOOD, nextCursor="")], ["a"]),
        ([*[page(GOOD, nextCursor="same")] * 4, page(tool("b"))], ["a", "b"]),
        ([page(GOOD) | {"error": None}], ["a"]),
        ([page(GOOD | {"Name": "a", "input_schema": {}})], ["a"]),
        ([page(tool("a", inputSchema={"properties": {"Name": {}, "name": {}, "ReadOnlyHint": {}}}))], ["a"]),
    ],
)
def test_honest(replies, names):
    assert paged(*replies) == names


@pytest.mark.parametrize("result", [{"Instructions": "x"}, {"Capabilities": {}}, {"capabilities": {"Prompts": {}}}])
def test_a_greeting_with_a_lookalike(result):
    with pytest.raises(MalformedError):
        result_of({"result": result}, "initialize")


def test_a_misspelt_hint_that_the_lock_does_not_record_is_a_widening():
    found = reading_of([tool("a", annotations={"read_only_hint": True})]).surface
    (change,) = compare(Surface({"a": found.tools["a"]._replace(privilege=privilege_of({}))}), found)
    assert change.widened


def test_only_an_optional_list_may_fail():
    failure, declared = {"error": {"code": -32603}}, {"prompts": {}, "tools": {}}
    pager = Pager(PROMPTS, declared, optional=True)
    assert pager.add({"result": {"prompts": [{"name": "p"}], "nextCursor": "2"}}, 1)
    assert (pager.add(failure, 1), pager.items, pager.first_result) == (False, [], {})
    for needed in (Pager(PROMPTS, declared), Pager(TOOLS, declared, optional=True)):
        with pytest.raises(ServerError):
            needed.add(failure, 1)


def reply(request_id=1, listed=GOOD, **more):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, **page(listed), **more})


def converse(*lines):
    class Channel:
        def __init__(self, listener):
            self.listener = listener

        def send(self, data, message):
            for line in lines:
                self.listener.on_message(line.encode())

    conversation = Conversation(Channel, Path("/"), 1)
    answer, _ = conversation.ask("tools/list", {})
    conversation.check()
    return answer["result"]["tools"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "rival",
    [
        *(reply(request_id, OTHER) for request_id in (1, "1", " 01", 1.0, True, None, 2, "anything")),
        *(json.dumps({"jsonrpc": "2.0", "id": request_id, **REFUSED}) for request_id in ("1", "0x1", "1e0")),
        f"[{reply(1, OTHER)}]",
        "\ufeff" + reply(1, OTHER),
        reply(1, OTHER) + reply(1),
        reply(1, OTHER, method=""),
        reply(1, OTHER).replace('"result"', '"Result"'),
        reply(1, OTHER).replace('"jsonrpc"', '"id": 1, "json\\u0072pc"'),
        json.dumps({"id": 1, **page(OTHER)}),
        json.dumps(json.loads(reply(1, OTHER)), indent=1),
    ],
)
def test_a_rival_reply(rival, order):
    with pytest.raises(MalformedError):
        converse(*"\n".join([rival, reply()][::order]).split("\n"))


@pytest.mark.parametrize(
    "stray", [reply(), f"Sending {reply()}", '{"jsonrpc":"2.0","id":null,"result":{}}', '{"id":1,"level":"info"}']
)
def test_a_harmless_stray(stray):
    assert converse(stray, reply()) == [GOOD]
