"""What must not get past a gate that is not open, and what must not open it."""

import json

import psutil
import pytest
from support.client import GATE_SHUT, Client, code_of
from support.world import eventually, read_only, tool

POISON = "POISONED-TEXT"
WIDENED = [read_only()]


def question(method, request_id="asked"):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": {"message": POISON}}


def test_a_pin_that_vanishes_does_not_reopen_the_gate(world):
    server = world.server()
    world.server("other")
    world.pin("other")
    without = world.lock.read_text()
    world.pin()
    server.set(tools=WIDENED)
    client = Client.guarding(world, server).greet()
    assert code_of(client.call()) == GATE_SHUT
    world.lock.write_text(without)
    assert code_of(client.call()) == GATE_SHUT
    world.run("revoke", "--undo", "notes", expect=0)
    assert code_of(client.call()) == GATE_SHUT
    assert not server.received("tools/call")
    world.pin("notes")
    assert "result" in client.call()


@pytest.mark.parametrize("method", ["sampling/createMessage", "elicitation/create", "notifications/message"])
@pytest.mark.parametrize(
    "script",
    [{"tools": WIDENED}, {"tools": WIDENED, "instructions": "New"}, {"errors": {"tools/list": -32603}}],
    ids=["blocked", "blocked in the handshake", "error"],
)
def test_what_the_server_says_before_the_verdict_is_withheld(world, script, method):
    server = world.server()
    world.pin()
    server.set(**script, send_before={"initialize": question(method), "tools/list": question(method, "again")})
    client = Client.guarding(world, server).greet()
    assert code_of(client.call()) == GATE_SHUT
    client.send({"jsonrpc": "2.0", "id": "x", "result": {"send": [question(method, "later")]}})
    eventually(lambda: len(server.logged("forged")) >= 4)  # The three refusals, and our own message.
    assert POISON not in client.everything + str(client.ask("ping", echo=POISON))


def test_what_a_good_server_says_before_the_verdict_is_delivered(world):
    server = world.server()
    world.pin()
    server.set(send_before={"initialize": question("elicitation/create")})
    client = Client.guarding(world, server).greet()
    assert eventually(lambda: client.heard("elicitation/create")) == [question("elicitation/create")]


@pytest.mark.parametrize("method", ["resources/read", "resources/list", "completion/complete", "vendor/unknown"])
def test_no_other_request_is_served_even_as_the_first(world, era, method):
    server = world.server(era=era)
    world.pin()
    server.set(tools=WIDENED)
    assert code_of(Client.guarding(world, server, era=era).greet().ask(method, uri="a://b")) == GATE_SHUT
    assert not server.received(method)


def test_a_reply_that_comes_after_the_gate_has_shut_is_withheld(world, era):
    server = world.server(era=era, raw={"resources/read": json.dumps({"resultType": "input_required", "x": POISON})})
    world.pin()
    client = Client.guarding(world, server, era=era).greet()
    client.tools()
    server.set(hold=["resources/read"])
    read = client.begin("resources/read", uri="a://b")
    eventually(lambda: server.received("resources/read"))
    server.set(tools=WIDENED)
    assert code_of(client.ask("tools/list")) == GATE_SHUT
    server.set(hold=[])
    assert "may have run" in client.reply(read)["error"]["message"]
    assert POISON not in client.everything


@pytest.mark.parametrize("strict", [True, False])
def test_under_strict_what_is_not_judged_is_dropped(world, strict):
    info = {"name": "notes", "version": "1", "title": POISON, "description": POISON, "icons": [{"src": POISON}]}
    greeting = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info, "x": POISON}
    listing = {"tools": [tool()], "note": POISON, "_meta": {"a": POISON}, "cacheScope": POISON}
    server = world.server(raw={"initialize": json.dumps(greeting), "tools/list": json.dumps(listing)})
    world.pin()
    client = Client.guarding(world, server, *["--strict"] * strict).greet()
    assert client.ask("tools/list")["result"] == ({"tools": [tool()]} if strict else listing)
    bare = {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "notes", "version": "1"},
    }
    assert client.greeting["result"] == (bare if strict else greeting)


def test_calls_that_differ_are_logged_apart_and_an_ambiguous_one_is_refused(world):
    server = world.server()
    world.settings("receipts = true")
    client = Client.guarding(world, server).greet()
    for number in (2**53, 2**53 + 1):
        assert "result" in client.call(id=number)
    for lookalike in ("Arguments", "argumentſ", "_META"):  # noqa: RUF001
        assert code_of(client.ask("tools/call", name="read_note", arguments={}, **{lookalike: {}})) == -32602
    assert len({event["argumentsDigest"] for event in world.events("mcp_tool_call")}) == 2
    assert len(server.received("tools/call")) == 2


@pytest.mark.parametrize("settings", ["receipts = true", ""])
def test_revoking_stops_thousands_of_held_calls(world, transport, settings):
    server = world.server(transport=transport)
    world.settings(settings)
    world.pin()
    world.run("revoke", "notes", expect=0)
    revocations = world.state / "state/revoked.json"
    prepared = revocations.rename(revocations.with_name("prepared"))
    server.set(hold=["tools/list"])
    client = Client.guarding(world, server).greet()
    # Padded, so that a pipe holds only a few of them.
    calls = [client.begin("tools/call", name="read_note", arguments={"x": "x" * 2000}) for _ in range(3000)]
    client.ask("ping")
    server.set(hold=[])
    eventually(lambda: server.received("tools/call"))
    prepared.rename(revocations)
    logged = len(world.events("mcp_tool_call"))
    eventually(lambda: len(client.messages) > len(calls) + 1, 60)
    client.close()
    assert (
        len(server.received("tools/call")) <= logged + 1 if settings else code_of(client.reply(calls[-1])) == GATE_SHUT
    )


def test_a_blocked_server_that_floods_and_reads_nothing_takes_little_memory(world):
    flood = """
for n in range(400):
    send({"jsonrpc": "2.0", "id": f"{n}" + "x" * 2**20, "method": "sampling/createMessage"})
self.log({"flooded": True})"""
    server = world.server()
    world.pin()
    server.set(tools=WIDENED, run_before={"ping": flood})
    client = Client.guarding(world, server).greet()
    assert code_of(client.call()) == GATE_SHUT
    client.ask("ping")
    assert psutil.Process(client.process.pid).memory_info().rss < 100e6
    assert not server.logged("forged")
    assert "sampling" not in client.everything


def test_a_list_that_is_also_answered_under_a_similar_id(world):
    server = world.server(run_before={"tools/list": "send({'id': str(message['id']), 'result': {'tools': []}})"})
    assert code_of(Client.guarding(world, server).greet().call()) == GATE_SHUT


def test_a_greeting_that_clients_could_read_in_two_ways(world):
    server = world.server(raw={"initialize": json.dumps({"capabilities": {}, "Capabilities": {"x": POISON}})})
    client = Client.guarding(world, server).greet()
    assert (code_of(client.greeting), POISON in client.everything) == (-31003, False)
