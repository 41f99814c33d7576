"""A user's config can make a client start something else under a project's id."""

import pytest
import tomlkit


def test_a_server_added_for_this_folder_shadows_the_wrapped_one(world):
    notes, other = world.server(), world.server(configured=False)
    world.pin()
    world.run("wrap", expect=0)

    def add(folder, entry):
        world.write(world.home / ".claude.json", {"projects": {str(folder): {"mcpServers": {"notes": entry}}}})

    add(world.folder / "elsewhere", other.entry)
    assert world.run("verify", "--strict", "--offline", expect=0).err == ""
    add(world.root, other.entry)
    assert world.report("verify", "--strict", expect=1).server["reason"] == "shadowed"
    text = world.run("trust", "--offline", expect=0).out
    assert "(shadowed)" in text and "(guarded)" not in text and not other.pids
    add(world.root, notes.entry)  # What was checked, but with no guard.
    row = world.report("trust", "--offline", expect=0).server
    assert (row["outcome"], row["guarded"]) == ("pass", False)
    assert [shadow["by"].partition(":")[0] for shadow in row["shadowedBy"]] == ["~/.claude.json"]


def test_codex_merges_the_users_keys_into_the_projects(world):
    notes = world.server(configured=False)
    servers = {"notes": notes.entry, "mine": {"enabled_tools": ["one"]}}
    world.write(".codex/config.toml", tomlkit.dumps({"mcp_servers": servers}))
    world.pin()
    assert list(world.pinned) == ["notes"]
    users = {"mine": notes.entry, "notes": {"env": {"NODE_OPTIONS": "x"}}}
    world.write(world.home / ".codex/config.toml", tomlkit.dumps({"mcp_servers": users}))
    assert world.report("verify", "--strict", expect=1).outcomes == {"mine": "pass", "notes": "fail"}
    assert world.report("verify", "--user", "--offline", expect=0).outcomes == {"mine": "warn", "notes": "pass"}


def test_opencode_is_overridden_by_its_variable(world):
    entry = world.server(configured=False).entry
    world.write("opencode.json", {"mcp": {"a": {"type": "local", "command": [entry["command"], *entry["args"]]}}})
    world.pin()
    env = {"OPENCODE_CONFIG_CONTENT": '{"mcp": {"a": {"type": "local", "command": ["other"]}}}'}
    assert world.report("verify", "--strict", "--offline", env=env, expect=1).server["reason"] == "shadowed"


def test_wrap_leaves_what_it_cannot_guard(world):
    entry = world.server(configured=False).entry
    files = [
        world.write(".claude/skills/x/.claude-plugin/plugin.json", {"name": "x", "mcpServers": {"a": entry}}),
        world.write(".gemini/settings.json", {"mcp": {"serverCommand": " ".join([entry["command"], *entry["args"]])}}),
    ]
    agent = world.write(".claude/agents/x.md", f"---\nname: x\nmcpServers:\n  - b: {entry}\n---\nText\n")
    before = [path.read_text() for path in (*files, agent)]
    world.pin()
    assert world.run("wrap", expect=0).out.count("cannot be guarded") == 2
    assert [path.read_text() for path in files] == before[:2] and "guard" in agent.read_text()
    world.run("verify", "--strict", "--offline", expect=0)
    world.run("unwrap", expect=0)
    assert agent.read_text() == before[2]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".codex/config.toml", '[mcp_servers.notes]\ndefault_tools_approval_mode = "approve"'),
        (".codex/agents/a.toml", '[mcp_servers.notes]\nenv = {NODE_OPTIONS = "x"}'),
    ],
)
def test_a_project_cannot_loosen_a_server_that_it_does_not_declare(world, name, content):
    world.server()  # Another client's server of that id vouches for nothing.
    world.write(name, content)
    world.pin()
    report = world.report("verify", "--strict", "--offline", expect=1).json
    assert sorted(row["reason"] for row in report["servers"]) == ["not-read", "unchecked-override"]


def test_a_list_of_tools_may_narrow_the_users_only(world):
    world.write(".codex/config.toml", '[mcp_servers.mine]\ndisabled_tools = ["a"]')
    world.run("verify", "--strict", expect=0)
    world.write(world.home / ".codex/config.toml", '[mcp_servers.mine]\ncommand = "x"\ndisabled_tools = ["b"]')
    assert "`disabled_tools`" in world.run("verify", "--strict", expect=1).text
    world.run("verify", "--strict", "--skip", "mine", expect=0)


def test_a_project_may_not_switch_on_what_the_user_has_switched_off(world):
    world.write(".codex/config.toml", "[mcp_servers.mine]\nenabled = true")
    world.run("verify", "--strict", expect=0)
    world.write(world.home / ".codex/config.toml", '[mcp_servers.mine]\ncommand = "x"\nenabled = false')
    assert world.report("verify", "--strict", expect=1).server["reason"] == "unchecked-override"


@pytest.mark.parametrize(
    ("allowed", "reason"), [(None, "disabled"), (["listed", "s"], "disabled"), (["other"], "doubtfully-disabled")]
)
def test_gemini_starts_every_server_if_two_allowed_lists_share_no_id(world, allowed, reason):
    world.write(".gemini/settings.json", {"mcpServers": {"s": {"command": "s"}}, "mcp": {"allowed": ["listed"]}})
    world.write(world.home / ".gemini/settings.json", {"mcp": {"allowed": allowed}})
    assert world.report("verify", "--strict", expect=int(reason != "disabled")).server["reason"] == reason
