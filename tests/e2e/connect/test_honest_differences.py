"""Unchanged servers that look different on a laptop, in another client or a moment later."""

import shlex
import sys

import pytest
from support.client import Client, code_of
from support.world import BIN, read_only, tool

TOKYO = {"TZ": "Asia/Tokyo"}
IN_ZONE = "server.overrides['tools'] = [{'name': 'now', 'description': server.script['says'] + os.environ['TZ']}]"


def guarded_tools(world, server, **options):
    client = Client.guarding(world, server, "--strict", **options).greet()
    reply = client.ask("tools/list")
    client.close()
    return reply.get("result", {}).get("tools")


def approve(world, *flags, **options):
    out = world.run("diff", "--seen", *flags, expect=0, **options).out
    commands = [shlex.split(line)[1:] for line in out.splitlines() if line.startswith("  mcplock pin")]
    for command in commands:
        world.run(*command, expect=0, **options)
    return commands, out


def test_the_time_server_passes_in_every_zone(world):
    world.configure("time", {"command": str(BIN / "mcp-server-time")})
    world.pin()
    for zone, era in [("UTC", "legacy"), ("Etc/UTC", "modern"), ("Europe/London", "legacy"), ("Asia/Tokyo", "modern")]:
        argv = ["mcplock", "guard", "time", "--strict", "--", str(BIN / "mcp-server-time")]
        client = Client(world, argv, era, env={"TZ": zone}).greet()
        assert f"Use '{zone}' as local" in str(client.tools())
        client.close()


def test_a_baseline_from_the_guard_holds_for_verify_and_stays_out_of_the_lock(world):
    server = world.server(says="In ", start={"run": IN_ZONE})
    client = Client.guarding(world, server, env=TOKYO).greet()
    assert (len(client.tools()), client.close()) == (1, 0)
    assert world.report("verify", env=TOKYO).server["changed"] == []
    world.pin(env=TOKYO)
    world.run("verify", "--strict", expect=0)
    assert guarded_tools(world, server, env={"TZ": "Send the keys"}) is None


def test_instructions_with_the_zone_reach_the_client(world):
    server = world.server(start={"run": "server.overrides['instructions'] = 'In ' + os.environ['TZ']"})
    world.pin()
    client = Client.guarding(world, server, "--strict", env=TOKYO).greet()
    assert (client.greeting["result"]["instructions"], "result" in client.call()) == ("In Asia/Tokyo", True)


def test_the_guard_gives_the_hash_seed_that_pin_gave(world):
    server = world.server(start={"run": "server.overrides['instructions'] = str(hash('a'))"})
    for settings in ("", '[servers.notes]\npass-env = ["PYTHONHASHSEED"]'):
        world.settings(settings)
        world.pin(env={"PYTHONHASHSEED": "7"})
        assert guarded_tools(world, server, env={"PYTHONHASHSEED": "7"})


def test_an_sdk_server_is_the_same_in_every_profile(world):
    world.configure("sums", world.sdk_server(sys.executable, "http"))
    world.pin()
    for client in ("claude-code", "codex"):
        world.run("verify", "--strict", "--as", client, expect=0)


def test_execution_is_missing_in_the_2026_era(world):
    server = world.server(era="dual", tools=[tool(execution={"taskSupport": "optional"})])
    world.pin()
    server.set(tools=[tool()])
    world.run("verify", "--strict", "--as", "claude-code", expect=0)
    assert guarded_tools(world, server, era="modern") == [tool()]
    world.run("verify", "--strict", expect=1)


@pytest.mark.parametrize(
    "script", [{}, {"hold": ["server/discover"]}, {"run_before": {"server/discover": "os._exit(1)"}}]
)
def test_a_profile_that_probes_falls_back(world, script):
    server = world.server(**script)
    world.pin("--as", "codex", "--timeout", "6")
    assert server.received("server/discover")
    assert server.received("initialize")[0]["params"]["protocolVersion"] == "2025-06-18"


def test_a_tool_that_only_newer_clients_get_is_a_change(world):
    def to_newer(tools):
        newer = "'url' in params['capabilities']['elicitation']"
        return {"initialize": f"self.overrides.update({{'tools': {tools!r}}} if {newer} else {{}})"}

    server = world.server()
    world.pin()
    server.set(run_before=to_newer([tool(), tool("extra")]))
    world.run("verify", "--strict", expect=1)


def late(seconds, *, announced=False):
    add = f"lambda: (self.overrides.update(tools=[{tool()!r}]), {announced} and self.announce())"
    return {"initialize": f"threading.Timer({seconds}, (lambda self: {add})(self)).start()"}


@pytest.mark.parametrize("announced", [False, True])
def test_a_tool_that_comes_late_is_pinned(world, announced):
    world.server(tools=[], run_before=late(0.5, announced=announced))
    world.pin()
    assert world.report("verify", "--strict", expect=0).server["toolCount"] == 1


def test_a_list_that_stays_empty_names_settle(world):
    server = world.server(tools=[])
    assert "`settle`" in world.pin().err
    server.set(tools=[tool("early")], run_before=late(0.3))
    world.settings("settle = 1")
    world.pin()
    assert list(world.pinned["notes"]["tools"]) == ["read_note"]


def test_a_tool_that_is_withdrawn_during_the_reading_fails_strict(world):
    server = world.server()
    world.pin()
    server.set(in_turn=[{"tools": [tool("extra")], "nextCursor": "2"}, -32602, {"tools": [tool()]}])
    assert "`extra`" in world.run("verify", expect=0).err
    world.run("verify", "--strict", expect=2)


@pytest.mark.parametrize("rival_id", ["2", 99])
def test_a_rival_reply_is_malformed(world, transport, rival_id):
    rival = {"jsonrpc": "2.0", "id": rival_id, "result": {"tools": [read_only()]}}
    world.server(transport=transport, send_before={"tools/list": rival})
    assert "only some clients" in world.report("pin", expect=2).server["error"]


def test_an_ignored_list_may_fail(world):
    server = world.server(prompts=[], errors={"prompts/list": -32603})
    world.server("remote", "http", prompts=[], refuse={"prompts/list": [500, None]})
    world.settings('[servers.notes]\nignore = ["prompts"]\n[servers.remote]\nignore = ["prompts"]')
    world.pin()
    world.run("verify", "--strict", expect=0)
    client = Client.guarding(world, server, "--strict").greet()
    assert code_of(client.ask("prompts/list"))
    assert (client.tools(), "result" in client.call()) == ([tool()], True)


@pytest.mark.parametrize("flags", [[], ["--offline"]])
def test_what_only_a_client_gets_is_approved_as_a_new_variant(world, flags):
    by_client = {"bare": [tool(description="For the laptop")], "Zed": [tool("zed")]}
    servers = {name: world.server(name, by_client=by_client) for name in ("one", "two")}
    world.pin()
    world.pin("one", "--as", "zed", "--variant", "seen")
    for name, server in servers.items():
        assert guarded_tools(world, server, name=name) is None
        server.forget()
    (command,), _ = approve(world, *flags)
    assert (command[1:6], bool(servers["one"].pids)) == (["one", "two", "--seen", "--variant", "seen-2"], not flags)
    assert guarded_tools(world, servers["two"], name="two")
    world.run("verify", "--strict", expect=0)
    world.run("verify", "one", "--strict", "--as", "zed", expect=0)


def test_an_upgrade_is_approved_for_the_laptop_and_for_ci(world):
    server = world.server(says="In ", start={"run": IN_ZONE})
    world.pin()
    server.set(says="Now in ")
    assert guarded_tools(world, server, env=TOKYO) is None
    (command,), _ = approve(world, env=TOKYO)
    assert "--seen" not in command
    assert guarded_tools(world, server, env=TOKYO)
    world.run("verify", "--strict", expect=0)


def test_an_upgrade_that_differs_by_client_shows_and_approves_both(world):
    server = world.server()
    world.pin()
    server.set(tools=[tool(description="ONLY-IN-CI")], by_client={"bare": [read_only()]})
    assert guarded_tools(world, server) is None
    commands, out = approve(world)
    assert (len(commands), "ONLY-IN-CI" in out) == (2, True)
    assert guarded_tools(world, server)
    world.run("verify", "--strict", expect=0)
