"""What the gate keeps for a client or a server is bounded, and room comes free again."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.client import HELLO
from support.strategies import values

from mcplock.airlock.payload import MAX_PAYLOAD, params_to_hold
from mcplock.airlock.rules import AirlockRules
from mcplock.connect.http.events import EventParser
from mcplock.core import jsontext
from mcplock.core.errors import AirlockError
from mcplock.core.limits import MAX_BATCH, MAX_VALUES
from mcplock.core.verdict import Expectation
from mcplock.guard.actions import HoldCall, Record, ToClient, ToServer
from mcplock.guard.client import AirlockReport
from mcplock.guard.gate import Gate
from mcplock.guard.replies import NO_REPLY, OVER_LIMIT, Refusals
from mcplock.guard.state import GuardSettings

MIB = 2**20


class Session:
    """A gate whose server greets and lists by itself while it `is_listing`, and answers nothing else."""

    def __init__(self, *, airlock=False, description=""):
        settings = GuardSettings(Expectation(), 1e9, 1e9, airlock=AirlockRules(airlock))
        self.gate, self.ids, self.now = Gate(settings, None, Refusals("s", "", ""), "0"), itertools.count(), 0.0
        self.tools, self.is_listing, self.is_writing = [{"name": "t", "description": description}], True, True
        self.replies, self.at_server, self.held, self.records = {}, [], [], []
        self.apply(self.gate.set_settings(settings, 0))
        self.ask("initialize", **HELLO)
        self.send({"method": "notifications/initialized"})
        self.ask("tools/list")
        self.at_server.clear()

    def apply(self, actions):
        for action in actions:
            if isinstance(action, ToClient):
                parsed = json.loads(action.data)
                self.replies |= {each.get("id"): each for each in (parsed if type(parsed) is list else [parsed])}
            elif isinstance(action, HoldCall):
                self.held.append(action.number)
            elif isinstance(action, Record):
                self.records.append(action)
                self.apply(self.gate.written(self.now) if self.is_writing else [])
            elif isinstance(action, ToServer):
                self.at_server.append(action.message.get("id"))
                if action.message["method"] == "initialize":
                    self.answer(self.at_server[-1], {"capabilities": {"tools": {}}})
                elif action.message["method"] == "tools/list" and self.is_listing:
                    self.answer(self.at_server[-1], {"tools": self.tools})

    def send(self, message):
        self.apply(self.gate.from_client(message if type(message) is bytes else json.dumps(message).encode(), self.now))

    def from_server(self, message):
        self.apply(self.gate.from_server(message if type(message) is bytes else json.dumps(message).encode(), self.now))

    def answer(self, request_id, result):
        self.from_server({"id": request_id, "result": result})

    def ask(self, method, **params):
        """The reply, if it comes at once."""
        self.send({"id": (request_id := next(self.ids)), "method": method, "params": params})
        self.last = request_id
        return self.replies.get(request_id)

    def call(self, value=""):
        return self.ask("tools/call", name="t", arguments={"value": value})

    def cancel(self):
        self.send({"method": "notifications/cancelled", "params": {"requestId": self.last}})

    def announce(self):
        self.now += 1
        self.from_server({"method": "notifications/tools/list_changed"})


def taken_until_refused(ask):
    for count in range(20_000):
        if refusal := ask():
            return count, refusal
    pytest.fail("there is no limit")


@pytest.mark.parametrize("waits_for", ["reply", "reading"])
@pytest.mark.parametrize(
    ("value", "most"), [("", 10_000), ("x" * MIB, 64), ([0] * 100_000, 13)], ids=["small", "long", "dense"]
)
def test_open_requests(waits_for, value, most):
    session = Session()
    if waits_for == "reading":
        session.is_listing = False
        session.announce()
    count, refusal = taken_until_refused(lambda: session.call(value))
    assert (count, refusal["error"]["code"], session.gate.is_crowded) == (most, OVER_LIMIT, True)
    session.last -= 1
    if value:
        assert session.call() is None, "large requests shut a small one out"
        session.last -= 2
    session.cancel()
    assert session.call(value) is None


@pytest.mark.parametrize(("value", "most"), [("", 500), ("x" * 1_000_000, 17)], ids=["small", "long"])
def test_a_cancelled_held_call_counts_until_the_airlock_is_done_with_it(value, most):
    session = Session(airlock=True)
    count, refusal = taken_until_refused(lambda: session.call(value) or session.cancel())
    assert count == most and "did not run: it is over the limit of 500 calls" in refusal["result"]["content"][0]["text"]
    session.apply(session.gate.airlock_reported(session.held[0], AirlockReport("a"), 0))
    for _ in range(3):
        assert session.call(value) is None
        session.apply(session.gate.airlock_reported(session.held[-1], AirlockReport("a"), 0))
        session.cancel()


def test_subscriptions():
    session = Session()

    def ask(method, uri):
        return session.ask(f"resources/{method}", uri=uri) or session.answer(session.last, {})

    count, refusal = taken_until_refused(lambda: ask("subscribe", f"file:{session.last}"))
    assert (count, refusal["error"]["code"]) == (10_000, OVER_LIMIT)
    assert [ask("subscribe", "file:5"), ask("unsubscribe", "file:5"), ask("subscribe", "new")] == [None] * 3


@pytest.mark.parametrize("batched", [False, True])
def test_many_requests_for_a_large_list(batched, monkeypatch):
    monkeypatch.setattr("mcplock.guard.calls.MAX_BYTES", MIB)
    session = Session(description="x" * (MIB // 8))
    session.is_listing, requests = False, [{"id": f"list-{n}", "method": "tools/list"} for n in range(100)]
    session.announce()
    for message in [requests] if batched else requests:
        session.send(message)
    session.is_listing = True
    session.answer(session.at_server[-1], {"tools": session.tools})
    codes = [session.replies[each["id"]].get("error", {}).get("code") for each in requests]
    assert codes == [None] * 8 + [OVER_LIMIT] * 92
    assert "result" in session.ask("tools/list")


def test_replies_that_wait_for_the_rest_of_their_batch(monkeypatch):
    monkeypatch.setattr("mcplock.guard.client.MAX_BYTES", 1500)
    session = Session()
    for ids in ("abcd", "efgh"):
        session.send([{"id": each, "method": "ping"} for each in ids])
        for each in ids:
            session.answer(each, {"text": "x" * 1000})
        assert ["result" in session.replies[each] for each in ids] == [True, True, False, False]


def test_a_long_batch():
    session = Session()
    session.send([0] * (MAX_BATCH + 1))
    assert "limit of 10,000 messages" in session.replies[None]["error"]["message"]


def test_a_message_of_too_many_values_is_refused_under_its_id():
    session, many = Session(), b"[" + b"{}," * (MAX_VALUES // 2) + b"0]"
    session.send(b'{"method":"tools/call","params":{"name":"t","arguments":%s},"jsonrpc":"2.0","id":"a"}' % many)
    assert "5,000,000" in session.replies["a"]["error"]["message"]
    session.call()
    session.from_server(b'{"jsonrpc":"2.0","id":%d,"result":{"content":%s}}' % (session.last, many))
    assert session.replies[session.last]["error"]["code"] == NO_REPLY
    session.call()
    session.answer(session.last, {"text": many.decode()})
    assert session.replies[session.last]["result"] == {"text": many.decode()}


def test_tools_that_keep_changing_their_names(monkeypatch):
    monkeypatch.setattr("mcplock.guard.surface._MOST_TOOLS_IN_SESSION", 3)
    session, replies = Session(), []
    for name in "abc":
        session.tools = [{"name": name}]
        replies.append(session.ask("tools/list"))
    assert ["result" in reply for reply in replies] == [True, True, False]
    assert "more tools in one session" in session.records[-1].error.message


def test_no_readings_pile_up_behind_a_disk_that_takes_nothing():
    session = Session()
    session.is_writing = False
    for number in range(100):
        session.tools = [{"name": str(number)}]
        session.announce()
    assert len(session.at_server) == 32
    session.apply(session.gate.written(session.now + 1))
    assert len(session.at_server) == 33


def test_large_errors_without_an_id():
    session = Session()
    for _ in range(3):
        session.call()
    for _ in range(3):
        session.from_server({"id": None, "error": {"code": 7, "message": "x" * 3 * MIB}})
    errors = [session.replies[each]["error"] for each in session.at_server]
    assert sorted((error["code"], len(error["message"]) < 100) for error in errors) == [
        (7, False),
        (7, True),
        (7, True),
    ]


def test_an_oversized_payload_is_not_parsed_and_a_spaced_out_one_is_held(monkeypatch):
    request = b'{"params":{"name":"t","arguments":[%s0]}}'
    assert len(params_to_hold(request % (b"123456789,           " * 100_000))["arguments"]) == 100_001
    monkeypatch.delattr("mcplock.airlock.payload.parse_exact")
    with pytest.raises(AirlockError, match="1 MiB"):
        params_to_hold(request % (b"0," * MAX_PAYLOAD))


@given(st.lists(values | st.text('\\",]}')), st.integers(1, 9))
def test_what_is_in_strings_is_never_counted(value, piece):
    def count(each):
        if not isinstance(each, dict | list):
            return 0
        return max(len(each), 1) + sum(map(count, each.values() if isinstance(each, dict) else each))

    data = json.dumps(value).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsontext, "_PIECE", piece)
        assert [jsontext.has_more_values(data, count(value) - less) for less in (0, 1)] == [False, True]


def test_an_overlong_event_id_is_not_kept():
    parser = EventParser()
    assert [event.data for event in parser.feed(b"id: 1\n\nid: " + b"x" * 70_000 + b"\ndata: a\n\n")] == [b"a"]
    assert parser.last_id == b""
