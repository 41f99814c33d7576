"""Servers that we did not write, at fixed versions."""

import subprocess
import sys

import pytest
from support.world import BIN, REPOSITORY, npm_server, sdk1


def test_pypi_servers(world):
    world.configure("git", {"command": str(BIN / "mcp-server-git")})
    world.configure("time", {"command": str(BIN / "mcp-server-time")})
    world.pin(env={"TZ": "Asia/Tokyo"})
    assert {name: len(entry["tools"]) for name, entry in world.pinned.items()} == {"git": 12, "time": 2}
    world.run("verify", "--strict", env={"TZ": "America/Lima"}, expect=0)


@pytest.mark.parametrize(
    ("major", "transport", "flags"),
    [(1, "http", []), (1, "sse", []), (2, "http", []), (2, "sse", []), (2, "http", ["--protocol", "2026-07-28"])],
)
def test_sdk_servers(world, major, transport, flags):
    world.configure("sums", world.sdk_server(sdk1() if major == 1 else sys.executable, transport))
    world.pin(*flags)
    entry = world.pinned["sums"]
    assert (list(entry["tools"]), list(entry["prompts"])) == (["add"], ["explain"])
    assert {"instructions", "templates"} <= entry.keys()
    world.run("verify", "--strict", *flags, expect=0)


def test_the_server_memory_upgrade_is_blocked(world):
    world.configure("memory", npm_server("memory-old"))
    world.pin()
    world.configure("memory", npm_server("memory-new"))
    changed = world.report("verify", expect=3).server["changed"]
    assert [change["name"] for change in changed if "annotations" in change["fields"]] == sorted(
        world.pinned["memory"]["tools"]
    )
    assert {change["name"]: change["widening"]["rules"] for change in changed if change["widened"]} == {
        **{name: ["read-only", "harmless"] for name in ("open_nodes", "read_graph", "search_nodes")},
        **{name: ["harmless"] for name in ("add_observations", "create_entities", "create_relations")},
    }
    world.pin("--allow-widening")
    world.run("verify", "--strict", expect=0)


def test_server_everything_lists_different_tools_to_different_clients(world):
    world.configure("everything", npm_server("everything"))
    world.pin()
    world.run("verify", "--strict", "--as", "cline", expect=1)
    for client in ("cline", "vscode"):
        world.pin("everything", "--as", client, "--variant", client)
    rows = [
        world.report("verify", "--strict", "--as", client, expect=0).server for client in ("cline", "mcplock", "vscode")
    ]
    assert [row["variant"] for row in rows] == ["cline", None, "vscode"]
    assert 13 == rows[0]["toolCount"] < rows[1]["toolCount"] < rows[2]["toolCount"] == 19


def test_this_repository_verifies_against_its_own_lock(world):
    assert "Verified 1 server" in world.run("verify", "--strict", cwd=REPOSITORY / "docs", expect=0).out


@pytest.mark.parametrize("env", [{}, {"PATH": ""}], ids=["usual", "only-python"])
def test_the_demo(world, env):
    run = world.run("demo", env=env, expect=0)
    assert run.out.index("did not run") < run.out.index("< Deleted.") < run.out.index("Verified receipt")
    assert run.out.index("Verified 1 server") < run.out.index("{+ First read") < run.out.index("blocked: notes")
    assert ("tried to read deploy/id_ed25519" in run.err) != ("scene is left out" in run.out)
    assert not world.state.exists()


def test_python_dash_m(world):
    assert (
        world.spawn([sys.executable, "-m", "mcplock", "--version"], stderr=subprocess.STDOUT)
        .communicate()[0]
        .startswith(b"mcplock 0.")
    )
