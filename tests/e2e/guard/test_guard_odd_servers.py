"""What works with a client directly works through the guard."""

import json
import sys

import pytest
from support.client import Client, code_of
from support.world import eventually, is_running, tool

NULL_ID = '{"jsonrpc":"2.0","id":null,"error":{"code":-32603,"message":"It broke"}}'


def test_a_server_that_takes_only_integer_ids(world, era):
    server = world.server(era=era, integer_ids=True)
    world.pin()
    assert "result" in Client.guarding(world, server, "--strict", era=era).greet().call()


def test_a_client_may_use_an_id_that_the_guard_has_used(world):
    server = world.server()
    client = Client.guarding(world, server).greet()
    client.tools()
    server.set(hold=["tools/list"])
    listing = client.begin("tools/list")
    taken = eventually(lambda: server.received("tools/list")[1:])[0]["id"]
    client.send({"jsonrpc": "2.0", "id": taken, "method": "vendor/unknown", "params": {"a": 1}})
    assert client.reply(taken)["result"] == {"echo": {"a": 1}}
    server.set(hold=[])
    assert client.reply(listing)["result"]["tools"] == [tool()]


def test_a_result_that_is_not_utf_8_is_delivered(world, transport):
    client = Client.guarding(world, world.server(transport=transport)).greet()
    reply = '{"jsonrpc":"2.0","id":@ID@,"result":{"content":[{"type":"text","text":"caf\udce9"}]}}'
    assert client.call(instead=reply)["result"]["content"][0]["text"] == "caf\ufffd"


def test_an_error_with_a_null_id_answers_its_call(world, transport):
    client = Client.guarding(world, world.server(transport=transport)).greet()
    assert client.call(instead=NULL_ID)["error"] == {"code": -32603, "message": "It broke"}


def test_an_error_with_a_null_id_fails_no_other_call(world):
    server = world.server()
    client = Client.guarding(world, server).greet()
    slow = client.begin("tools/call", name="read_note", arguments={"await": "go"})
    eventually(lambda: server.received("tools/call"))
    broken = client.begin("tools/call", name="read_note", arguments={"instead": NULL_ID})
    eventually(lambda: len(server.received("tools/call")) == 2)
    client.ask("ping")
    client.send({"jsonrpc": "2.0", "id": "go", "result": {}})
    assert (code_of(client.reply(slow)), code_of(client.reply(broken))) == (None, -32603)


def test_an_error_about_a_notification_fails_no_call(world):
    server = world.server()
    client = Client.guarding(world, server).greet()
    client.tools()
    client.notify("notifications/unknown")
    assert "result" in client.call(send=[NULL_ID])


@pytest.mark.parametrize(("delay", "settings"), [(0.5, ""), (2, "settle = 30")])
def test_tools_that_come_after_the_handshake_are_in_the_first_list(world, delay, settings):
    server = world.server()
    world.pin()
    world.settings(settings)
    late = f"threading.Timer({delay}, self.overrides.update, kwargs={{'tools': {[tool()]!r}}}).start()"
    server.set(tools=[], run_before={"initialize": late})
    client = Client.guarding(world, server, "--strict").greet()
    assert (client.tools(), client.stderr) == ([tool()], "")


def test_an_idle_legacy_stream_that_closes_is_opened_again(world):
    server = world.server(transport="sse")
    client = Client.guarding(world, server).greet()
    client.call()
    server.set(hang_up=1)
    eventually(lambda: "result" in client.call() and len(server.received("initialize")) == 2)


def test_when_the_client_leaves_a_server_that_reads_nothing_both_end(world):
    replies = [
        {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
        {"tools": [tool()]},
    ]
    program = f"""
import json, os, sys, time
print(os.getpid(), file=sys.stderr, flush=True)
for result in json.loads({json.dumps(replies)!r}):
    request = next(message for message in map(json.loads, sys.stdin) if "id" in message)
    print(json.dumps({{"jsonrpc": "2.0", "id": request["id"], "result": result}}), flush=True)
time.sleep(600)
"""
    client = Client(world, ["mcplock", "guard", "notes", "--", sys.executable, "-c", program]).greet()
    client.tools()
    client.begin("tools/call", name="read_note", arguments={"padding": "x" * 9 * 2**20})
    client.close()
    assert not is_running(int(client.stderr.split()[0]))


def test_an_ignored_list_may_fail_in_the_transport(world):
    server = world.server(transport="http", prompts=[], refuse={"prompts/list": [500, None]})
    world.settings('[servers.notes]\nignore = ["prompts"]')
    world.pin()
    client = Client.guarding(world, server, "--strict").greet()
    assert ("error" in client.ask("prompts/list"), code_of(client.call())) == (True, None)
