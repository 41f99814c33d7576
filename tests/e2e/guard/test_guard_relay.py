"""Everything that the guard leaves alone."""

import json
import signal
import sys

import pytest
from support.client import MODERN, Client, code_of
from support.world import REPOSITORY, eventually, is_running, npm_server, read_only, sdk1, tool


@pytest.mark.parametrize(
    ("transport", "era"),
    [("stdio", "legacy"), ("stdio", "modern"), ("http", "legacy"), ("http", "modern"), ("sse", "legacy")],
)
def test_other_traffic_passes_unchanged(world, transport, era):
    server = world.server(transport=transport, era=era)
    client = Client.guarding(world, server, era=era).greet()
    for method in ("vendor/unknown", "resources/read", "tasks/get"):
        assert client.ask(method, uri="a://é", taskId="t")["result"]["echo"]["uri"] == "a://é"
    assert code_of(client.ask("prompts/list")) == -32601

    spoken = [
        '{"jsonrpc":"2.0", "method":"notifications/progress","params":{"progress":1e2,"n":18446744073709551615},"x":1}',
        '{"jsonrpc":"2.0","method":"notifications/message","params":{"data":NaN}}',
        '{"jsonrpc":"2.0","method":"notifications/resources/updated"}',
        *(
            f'{{"jsonrpc":"2.0","id":"{name}","method":"{name}"}}'
            for name in ("roots/list", "elicitation/create", "sampling/createMessage")
        ),
    ]
    slow = client.begin("tools/call", name="read_note", arguments={"send": spoken, "await": "sampling/createMessage"})
    assert client.call(result={"resultType": "input_required", "requestState": "s"})["result"]["requestState"] == "s"
    eventually(lambda: client.heard("sampling/createMessage"))
    assert all(line.encode() + b"\n" in client.lines for line in spoken)
    client.send({"jsonrpc": "2.0", "id": "sampling/createMessage", "result": {"model": "ours"}})
    assert "ours" in client.reply(slow)["result"]["content"][0]["text"]

    assert len(client.call(size=30 * 2**20, padding="y" * 11 * 2**20)["result"]["content"][0]["text"]) == 30 * 2**20
    own = server.received("tools/list")[0]["params"]
    assert own == ({"_meta": MODERN} if era == "modern" else {})


def test_cancellation_in_each_era(world, transport, era):
    server = world.server(transport=transport, era=era)
    client = Client.guarding(world, server, era=era).greet()
    method = "subscriptions/listen" if era == "modern" else "tools/call"
    request = client.begin(method, name="read_note", arguments={"await": "never"}, notifications={})
    eventually(lambda: server.received(method))
    client.notify("notifications/cancelled", requestId=request)
    by_hanging_up = (transport, era) == ("http", "modern")
    eventually(lambda: server.logged("hung_up") if by_hanging_up else server.received("notifications/cancelled"))
    assert bool(server.received("notifications/cancelled")) != by_hanging_up


def test_the_server_gets_the_clients_environment_and_nothing_before_it_speaks(world):
    server = world.server(
        start={"environment": True, "stderr": "its own words\n", "stdout": "banner\n", "exit_at_end": 5}
    )
    client = Client.guarding(world, server, env={"ANY_TOKEN": "kept"})
    eventually(lambda: "dropped a message" in client.stderr)
    assert server.logged("environment")[0]["environment"]["ANY_TOKEN"] == "kept"
    assert (client.close(), client.lines, server.logged("received")) == (5, [], [])
    assert "its own words\n" in client.stderr


@pytest.mark.parametrize("ending", ["eof", signal.SIGTERM, signal.SIGINT])
def test_when_the_client_goes_so_does_the_whole_tree(world, ending):
    server = world.server(start={"child": "detached", "stubborn": True})
    client = Client.guarding(world, server).greet()
    client.process.stdin.close() if ending == "eof" else client.process.send_signal(ending)
    client.process.wait(30)
    assert len(server.pids) == 2
    assert not any(map(is_running, server.pids))


@pytest.mark.quick
def test_a_probe_of_a_legacy_server_leaves_the_client_free_to_fall_back(world, transport):
    server = world.server(transport=transport)
    client = Client.guarding(world, server, era="modern").greet()
    assert code_of(client.greeting) == -32601
    client.era = "legacy"
    assert client.greet().tools() == [tool()]


def test_a_modern_client_may_call_first_and_its_headers_are_sent(world):
    schema = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    invalid = {"type": "object", "properties": {"a": {"type": "object", "x-mcp-header": "A"}}}
    server = world.server(
        transport="http", era="modern", tools=[tool("café", inputSchema=schema), tool("bad", inputSchema=invalid)]
    )
    client = Client.guarding(world, server, era="modern")
    assert "result" in client.call("café", region="north")
    (headers,) = (
        record["headers"] for record in server.logged("request") if record["headers"].get("mcp-method") == "tools/call"
    )
    assert (headers["mcp-name"], headers["mcp-param-region"]) == ("=?base64?Y2Fmw6k=?=", "north")
    assert [item["name"] for item in client.tools()] == ["café"]


def test_an_expired_session_is_opened_again_and_judged_again(world):
    server = world.server(transport="http")
    world.pin()
    client = Client.guarding(world, server).greet()
    client.call()
    server.set(expired=["session-2"])
    assert "result" in client.call()
    server.set(expired=["session-3"], tools=[read_only()])
    assert code_of(client.call()) == -31001
    assert len(server.received("tools/call")) == 2


def test_a_url_gets_its_own_entrys_headers_and_login(world):
    server, signed = world.server(transport="http", bearer="sesame"), world.server("signed", "http", oauth={})
    world.configure("notes", {**server.entry, "headers": {"Authorization": "Bearer ${WORD}"}})
    assert Client.guarding(world, server, env={"WORD": "sesame"}).greet().tools() == [tool()]
    stranger = Client.guarding(world, signed, env={"WORD": "sesame"}).greet()
    assert "mcplock login notes" in stranger.stderr
    assert "sesame" not in json.dumps(signed.logged("request"))
    world.run("login", "signed", env=world.browser(), expect=0)
    assert Client.guarding(world, signed, name="signed").greet().tools() == [tool()]


@pytest.mark.parametrize("sdk", ["python-1", "python-2", "typescript"])
def test_real_clients_get_the_same_results_through_the_guard(world, sdk):
    server = npm_server("everything")
    direct = [server["command"], *server["args"]]
    programs = REPOSITORY / "tests/third_party"
    client = {
        "python-1": lambda: [sdk1(), programs / "sdk_client.py"],
        "python-2": lambda: [sys.executable, programs / "sdk_client.py"],
        "typescript": lambda: ["node", programs / "sdk_client.cjs"],
    }[sdk]()

    def results(argv):
        process = world.spawn([*client, *argv], env={"NODE_PATH": str(REPOSITORY / ".tools/node/node_modules")})
        return json.loads(process.communicate(timeout=120)[0])

    expected = results(direct)
    assert len(expected["tools"]["tools"]) > 13
    assert "from the client" in json.dumps(expected["sampling"])
    assert results(["mcplock", "guard", "everything", "--", *direct]) == expected
    world.pin("everything", "--seen")
    strict = results(["mcplock", "guard", "everything", "--strict", "--", *direct])
    assert "Everything Reference Server" in json.dumps(expected.pop("greeting")), "its title, which no pin covers"
    assert "Everything Reference Server" not in json.dumps(strict.pop("greeting"))
    assert strict == expected
