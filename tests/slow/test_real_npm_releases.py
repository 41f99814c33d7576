"""Public npm servers, from this machine's own registry: locked, wrapped and called through the real command."""

import json

import pytest
from support.client import Client

pytestmark = [pytest.mark.registry, pytest.mark.timeout(900), pytest.mark.usefixtures("own_npm_registry")]

OFFICIAL = "@modelcontextprotocol/server-"
THOUGHT = {"thought": "a", "thoughtNumber": 1, "totalThoughts": 1, "nextThoughtNeeded": False}
# Its launch after `npx -y`, a tool that contacts nothing, the arguments, and a part of the result.
SERVERS = {
    "filesystem": (f"{OFFICIAL}filesystem@2026.8.31 .", "list_directory", {"path": "."}, "mcp-tools.lock"),
    "memory": (f"{OFFICIAL}memory@2026.8.31", "read_graph", {}, "entities"),
    "everything": (f"{OFFICIAL}everything@2026.8.31", "echo", {"message": "locked"}, "locked"),
    "thinking": (f"{OFFICIAL}sequential-thinking@2026.8.31", "sequentialthinking", THOUGHT, "thoughtNumber"),
    "commands": ("mcp-server-commands@0.5.0", "run_command", {"command": "ls"}, "mcp-tools.d"),
    # It runs `ast-grep` from PATH. An install script takes that from an optional package for this platform.
    "syntax": (
        "-p @notprolands/ast-grep-mcp@1.1.1 -p @ast-grep/cli@0.51.3 ast-grep-mcp",
        "dump_syntax_tree",
        {"code": "f(1)", "language": "javascript", "format": "cst"},
        "call_expression",
    ),
}


def configure(world, name, launch):
    world.configure(name, {"command": "npx", "args": ["-y", *launch.split()]})


def guarded(world, name):
    """With no registry to reach. The client offers no roots, since it would not answer for them."""
    entry = json.loads((world.root / ".mcp.json").read_text())["mcpServers"][name]
    offline = {"npm_config_offline": "true", "npm_config_cache": str(world.folder / "empty-cache")}
    return Client(world, [entry["command"], *entry["args"]], identity=("bare", {}), env=offline).greet()


@pytest.mark.parametrize("name", SERVERS)
def test_a_real_server_is_locked_wrapped_and_called(world, name):
    launch, tool, arguments, expected = SERVERS[name]
    scripts = ["@ast-grep/cli"] if name == "syntax" else []
    configure(world, name, launch)
    world.write("a.js", "f(1)")  # ast-grep fails where nothing matches.
    world.pin("--release", *(f"--allow-scripts={package}" for package in scripts))
    release = world.pinned[name]["release"]
    assert f"{release['package'].removeprefix('npm:')}@{release['version']}" in launch.split()
    assert release.get("scripts", []) == scripts
    assert "://" not in (world.root / "mcp-tools.d" / name / "package-lock.json").read_text()

    world.run("wrap", expect=0)
    client = guarded(world, name)
    result = client.call(tool, **arguments)["result"]
    assert not result.get("isError") and expected in json.dumps(result), result
    client.close()


def test_the_memory_servers_graph_is_never_lost(world):
    def remember(name):
        """Returns the names that the graph had."""
        entry = json.loads((world.root / ".mcp.json").read_text())["mcpServers"]["memory"]
        client = Client(world, [entry["command"], *entry["args"]], identity=("bare", {})).greet()
        graph = json.loads(client.call("read_graph")["result"]["content"][0]["text"])
        client.call("create_entities", entities=[{"name": name, "entityType": "step", "observations": []}])
        client.close()
        return [entity["name"] for entity in graph["entities"]]

    world.env["npm_config_cache"] = str(world.folder / "npm-cache")
    configure(world, "memory", f"{OFFICIAL}memory")
    steps = ["pin --release --as-of 2026-07-10", "wrap", "pin --upgrade --allow-widening", "install --reinstall"]
    steps += ["verify --strict", "unwrap", "wrap", "pin --no-release"]
    world.spawn(["npx", "-y", "--ignore-scripts", f"{OFFICIAL}memory"]).wait()  # Longer than a client waits.
    assert remember("first") == []
    for number, step in enumerate(steps):
        world.run(*step.split(), expect=0)
        assert remember(f"{number}") == ["first", *map(str, range(number))], step


def test_a_lock_as_of_its_own_time_keeps_an_old_release_working(world):
    def tools_with_parameters():
        client = guarded(world, "files")
        tools = client.tools()
        client.close()
        return sum(bool(tool["inputSchema"].get("properties")) for tool in tools), len(tools)

    configure(world, "files", f"{OFFICIAL}filesystem@2025.8.21 .")
    world.pin("--release")
    world.run("wrap", expect=0)
    assert tools_with_parameters() == (0, 14)
    world.lock.unlink()
    world.pin("--release", "--as-of", "2025-08-22")
    assert tools_with_parameters() == (13, 14)
