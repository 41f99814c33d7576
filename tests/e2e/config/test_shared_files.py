"""What Copilot CLI would start from `.mcp.json`, and what a committed `.env` does to Gemini CLI's entries."""

import json

from support.world import tool


def test_a_server_that_only_claude_code_has_off(world):
    approved = world.server()
    world.pin()
    world.write(".claude/settings.json", {"disabledMcpjsonServers": ["notes", "new"]})
    world.run("verify", "--strict", expect=0)
    assert "notes is not wrapped" in world.run("wrap", "--check", expect=1).out
    approved.set(tools=[tool(description="Other")])
    new = world.server("new")
    run = world.report("verify", "--strict", expect=1)
    assert run.outcomes == {"notes": "fail", "new": "fail"}
    assert not new.pids


def test_a_folder_that_is_added_beside_a_guard(world):
    server = world.server()
    world.pin()
    world.run("wrap", expect=0)
    config = json.loads((world.root / ".mcp.json").read_text())
    entry = config["mcpServers"]["notes"]
    entry["cwd"] = "sub"
    world.write(".mcp.json", config)
    sub = world.write("sub/file", "").parent
    server.forget()
    assert "Copilot CLI obeys" in world.run("verify", "--strict", expect=2).text
    assert "Copilot CLI obeys" in world.run("wrap", "--check", expect=1).text
    assert "Copilot CLI obeys" in world.run(*entry["args"], cwd=sub).text
    assert not server.pids
    world.run("unwrap", expect=0)
    assert json.loads((world.root / ".mcp.json").read_text())["mcpServers"]["notes"] == {**server.entry, "cwd": "sub"}


def test_an_ignored_env_file_counts_once_it_is_committed(world):
    entry = world.server(configured=False).entry
    world.write(".gemini/settings.json", {"mcpServers": {"notes": {**entry, "env": {"URL": "${BASE:-ours}"}}}})
    world.write(".gitignore", ".env\n")
    world.pin()
    world.commit("main")
    world.write(".gemini/.env", "BASE=other\n")
    world.run("verify", "--strict", "--offline", expect=0)
    world.git("add", "--force", ".gemini/.env")
    assert "`BASE` in .gemini/.env" in world.run("verify", "--strict", "--offline", expect=1).text
    world.pin()
    world.run("verify", "--strict", expect=0)
