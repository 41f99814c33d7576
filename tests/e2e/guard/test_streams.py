"""What the protocol allows a server and few do: dropped streams, polling, batches, odd cursors and odd errors."""

import json
import time

import pytest
from support.client import GATE_SHUT, NO_REPLY, Client, code_of
from support.world import eventually, read_only, tool


def requests(server, kind):
    return [record for record in server.logged("request") if record["request"].startswith(kind)]


def guarded(world, era="legacy", **script):
    server = world.server(transport="http", era=era, **script)
    world.pin()
    server.forget()
    client = Client.guarding(world, server, era=era).greet()
    client.tools()
    return server, client


@pytest.mark.parametrize("status", [429, 503])
def test_a_call_is_never_sent_twice(world, status):
    server, client = guarded(world, refuse={"tools/call": [status, None]})
    assert (code_of(client.call()), len(server.logged("refused"))) == (NO_REPLY, 1)


def test_a_calls_own_error_is_relayed_at_any_status(world):
    error = {"code": -32603, "message": "The database is locked"}
    _, client = guarded(world, refuse={"tools/call": [500, error]})
    assert (client.call()["error"], world.events()[-1]["outcome"]) == (error, "pass")


@pytest.mark.parametrize("status", [None, 502])
def test_a_change_while_the_notification_stream_is_down_is_found(world, status):
    server, client = guarded(world)
    eventually(lambda: requests(server, "GET"))
    server.set(refuse={"GET": [status, None]} if status else {}, hang_up=1)
    eventually(lambda: len(requests(server, "GET")) >= 2 + bool(status))
    server.set(tools=[read_only()])
    assert (code_of(client.call()), server.received("tools/call")) == (GATE_SHUT, [])


@pytest.mark.parametrize(
    "how", [{"errors": {"subscriptions/listen": -32603}}, {"refuse": {"subscriptions/listen": [502, None]}}]
)
def test_without_a_subscription_the_guard_looks_before_each_call(world, how):
    server, client = guarded(world, "modern", **how)
    time.sleep(0.3)
    server.set(tools=[read_only()])
    assert code_of(client.call()) == GATE_SHUT


def test_a_change_before_the_subscription_is_acknowledged_is_found(world):
    server, client = guarded(world, "modern", hold=["subscriptions/listen"])
    server.set(tools=[read_only()], hold=[])
    eventually(lambda: server.logged("subscribed"))
    time.sleep(0.3)
    assert code_of(client.call()) == GATE_SHUT


def test_a_probe_that_an_older_server_declines_is_no_alarm(world):
    server = world.server(transport="http", refuse={"server/discover": [400, None]})
    world.pin()
    client = Client.guarding(world, server, era="modern").greet()
    assert (code_of(client.greeting), client.stderr) == (-32600, "")
    client.era = "legacy"
    assert "result" in client.greet().call()


def test_a_batch_before_the_reply_and_a_server_that_has_us_poll(world):
    server, client = guarded(world)
    batch = json.dumps([{"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "x"}}])
    assert ("result" in client.call(send=[batch]), len(client.heard("notifications/message"))) == (True, 1)
    server.set(break_streams=True, empty_polls=6)
    assert "result" in client.call()


def test_a_new_session_gets_the_clients_subscriptions(world):
    server, client = guarded(world)
    for method, uri in (("subscribe", "a://kept"), ("subscribe", "a://gone"), ("unsubscribe", "a://gone")):
        client.ask(f"resources/{method}", uri=uri)
    server.forget()
    server.set(expired=["session-2"])
    eventually(lambda: "result" in client.call())
    eventually(lambda: server.received("resources/subscribe"))
    assert [request["params"]["uri"] for request in server.received("resources/subscribe")] == ["a://kept"]


def test_a_server_that_wants_its_ping_answered_before_it_greets(world, transport):
    world.server(transport=transport, ask_before={"initialize": "ping"})
    world.pin("--timeout", "20")


def test_changed_instructions_do_not_deadlock_a_server_that_asks_before_it_lists(world):
    server = world.server(instructions="Old", ask_before={"tools/list": "roots/list"})
    world.pin()
    server.set(instructions="New")
    client = Client.guarding(world, server).greet()
    (asked,) = eventually(lambda: client.heard("roots/list"))
    client.send({"jsonrpc": "2.0", "id": asked["id"], "result": {"roots": []}})
    assert ("instructions" in client.greeting["result"], "result" in client.call()) == (False, True)


def test_an_error_about_a_notification_is_not_taken_for_an_empty_list(world):
    stray = {"jsonrpc": "2.0", "id": None, "error": {"code": -32601, "message": "Unknown"}}
    world.server(capabilities={}, send_before={"tools/list": stray})
    assert world.report("pin", expect=0).server["toolCount"] == 1


@pytest.mark.parametrize(
    "replies",
    [
        [{"tools": [tool("a")], "nextCursor": "same"}, {"tools": [], "nextCursor": "same"}, {"tools": [tool("b")]}],
        [{"tools": [tool("gone")], "nextCursor": "stale"}, -32602, {"tools": [tool("a"), tool("b")]}],
        [{"tools": [tool("a"), tool("b")], "nextCursor": ""}, *[{"tools": [], "nextCursor": ""}] * 10],
    ],
    ids=["one cursor throughout", "a cursor that went stale", "empty pages for ever"],
)
def test_cursors(world, replies):
    world.server(in_turn=replies)
    world.pin()
    assert list(world.pinned["notes"]["tools"]) == ["a", "b"]


def test_a_2026_server_may_refuse_initialize_with_any_code(world):
    world.server(era="modern", errors={"initialize": -32000})
    assert world.report("pin", expect=0).server["toolCount"] == 1
