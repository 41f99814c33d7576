import json
import re
import tomllib

import pytest
from support.hints import files_of, to_green
from support.releases import session
from support.world import PROSE, bound_by_permissions, tool


def declared(world, name="notes"):
    return json.loads((world.root / ".mcp.json").read_text())["mcpServers"][name]


def add_by_hand(world, name, entry):
    config = json.loads((world.root / ".mcp.json").read_text())
    config["mcpServers"][name] = entry
    world.write(".mcp.json", config)


def test_one_command_pins_locks_and_wraps_and_a_second_changes_nothing(world, npm_project):
    world.server("docs", "http")
    world.write(".vscode/mcp.json", {"servers": {"notes": npm_project.entry("srv")}})
    session(world, write={"memory.json": "kept"})
    run = world.run("init", "--yes", expect=0)
    assert re.search(r"notes +Claude Code, VS Code +1\.0\.0 +npx -y srv", run.out)
    assert run.out.splitlines()[-2:] == [
        "hint: commit these: `git add .mcp.json .vscode/mcp.json mcplock.toml mcp-tools.lock mcp-tools.d`",
        "hint: in CI, run `mcplock verify --strict`",
    ]
    assert (world.root / "mcplock.toml").read_text().startswith("# This repository's MCP servers start through mcplock")
    assert "2 servers (2 tools, 1 release)" in world.run("verify", "--strict", expect=0).out
    assert session(world, read=["memory.json"])["read"] == ["kept"]

    before = files_of(world)
    npm_project.forget_starts()
    assert world.run("init", expect=0).out.startswith("Nothing to do")
    assert (files_of(world), npm_project.starts) == (before, [])


@pytest.mark.parametrize(("flags", "code"), [((), 2), (("--dry-run",), 0), (("--dry-run", "--yes"), 0)])
def test_without_an_answer_nothing_is_written_or_started(world, flags, code):
    server = world.server()
    before = files_of(world)
    assert "Would pin 1 server" in world.run("init", *flags, expect=code).out
    assert (files_of(world), server.pids) == (before, [])


@pytest.mark.parametrize(("answer", "code"), [("y", 0), ("", 1)])
def test_at_a_terminal_it_asks_once(world, answer, code):
    world.server()
    world.server("docs", "http")
    run = world.at_terminal("init", answers=[("[y/N/t]", answer)])
    assert (run.code, run.out.count("[y/N"), world.lock.exists()) == (code, 1, not code)


def test_it_offers_the_text_and_pins_no_other(world, npm_project):
    server = world.server("local")
    run = world.at_terminal("init", answers=[("[y/N/t]", "t"), ("[y/N] ", "y")])
    assert run.code == 0
    assert run.out.index(PROSE) < run.out.rindex("Pin and wrap 2 servers?") > run.out.index("Says what is running.")
    assert server.pids
    world.run("verify", "--strict", expect=0)


def test_a_later_server_must_be_wrapped_too(world):
    world.server()
    world.run("init", "--yes", expect=0)
    add_by_hand(world, "later", world.server(configured=False).entry)
    assert "mcplock wrap later" in world.pin("later").out
    world.run("verify", "--strict", expect=1)
    assert to_green(world) == ["wrap"]


def test_what_cannot_be_wrapped_or_locked_is_named_and_the_rest_goes_on(world, npm_project):
    world.configure("helped", {**world.server(transport="http", configured=False).entry, "headersHelper": "true"})
    world.configure("shell", {"command": "sh", "args": ["-c", "true; npx -y srv"]})
    world.write(".vscode/mcp.json", {"servers": {"boxed": {**npm_project.entry("srv"), "sandboxEnabled": True}}})
    run = world.run("init", "--yes", expect=0)
    assert re.search(r"helped cannot be wrapped: .*headersHelper", run.out)
    assert "shell cannot be locked: npx is started by another program" in run.out
    assert "boxed cannot be locked: only a guard" in run.out
    assert [name for name, entry in world.pinned.items() if "release" in entry] == ["notes"]
    world.run("verify", "--strict", expect=0)
    before = files_of(world)
    world.run("init", "--yes", expect=0)
    world.pin()
    assert files_of(world) == before


def test_it_loosens_no_rule_that_was_there(world):
    world.configure("helped", {**world.server(transport="http", configured=False).entry, "headersHelper": "true"})
    world.server()
    world.settings('require = ["guard"]\n')
    assert '`require-exempt = ["guard"]` under `[servers.helped]`' in world.run("init", "--yes", expect=2).out
    assert list(world.pinned) == ["notes"]
    world.run("verify", "--strict", expect=1)


def test_an_exemption_does_not_reach_another_files_rule(world):
    world.server()
    world.pin()
    world.settings('require = ["guard"]\n[servers.notes]\nrequire-exempt = ["guard"]\n')
    world.run("verify", "--strict", expect=0)
    world.administer('require = ["guard"]')
    world.run("verify", "--strict", expect=1)


def test_a_broken_server_stays_as_it_was(world):
    world.server()
    world.configure("broken", broken := {"command": "false"})
    run = world.run("init", "--yes", expect=2)
    assert "`mcplock add broken`" in run.out
    assert (list(world.pinned), declared(world, "broken"), declared(world)["command"]) == (["notes"], broken, "mcplock")


def test_it_approves_no_drift(world):
    server = world.server()
    world.pin()
    pinned = world.pinned["notes"]["tools"]
    server.set(tools=[tool(description="Other.")])
    world.run("init", "--yes", expect=1)
    assert world.pinned["notes"]["tools"] == pinned


@pytest.mark.parametrize("name", ["mcplock.toml", "pyproject.toml"])
def test_settings_that_exist_keep_their_text(world, name):
    world.server()
    top = '[project]\nname = "x"\n\n[tool.mcplock]\n' if name == "pyproject.toml" else ""
    old = f'{top}# Ours.\nrequire = ["guard"]  # Always.\ntimeout = 30\n'.replace("\n", "\r\n")
    world.write(name, old)
    world.run("init", "--yes", expect=0)
    new = (world.root / name).read_bytes().decode()
    kept = [line for line in new.splitlines(keepends=True) if line in old]
    assert "".join(kept) == old.replace('require = ["guard"]  # Always.\r\n', "")
    settings = tomllib.loads(new)
    assert settings.get("tool", {}).get("mcplock", settings)["require"] == ["guard", "release"]
    assert "# Always.\r\n" in new


def test_a_file_that_cannot_be_written_leaves_all_as_they_were(world):
    entry = world.server().entry
    world.write(".vscode/mcp.json", {"servers": {"notes": entry}}).parent.chmod(0o555)
    before = files_of(world)
    assert "cannot write .vscode/mcp.json" in world.run("init", "--yes", expect=2, preexec_fn=bound_by_permissions).err
    assert files_of(world) == before


def test_an_empty_repository_and_a_folder_below(world):
    world.run("init", "--yes", expect=0)
    world.run("verify", "--strict", expect=0)
    below = world.write("svc/.mcp.json", {"mcpServers": {"own": world.server(configured=False).entry}}).parent
    assert "`mcplock init` in it" in world.run("init", expect=1).out
    world.run("init", "--yes", cwd=below, expect=0)
    world.run("verify", "--strict", expect=0)
    world.run("verify", "--strict", cwd=below, expect=0)


def test_the_users_own_configs_get_no_settings_for_every_project(world):
    config = world.write(
        world.home / ".cursor/mcp.json", {"mcpServers": {"notes": world.server(configured=False).entry}}
    )
    world.run("init", "--user", "--yes", expect=0)
    world.run("add", "more", "--user", "--yes", "--url", world.server(transport="http", configured=False).url, expect=0)
    world.run("wrap", "--user", "--check", expect=0)
    world.run("remove", "notes", "--user", "--yes", expect=0)
    assert "Verified 1 server" in world.run("verify", "--user", "--strict", expect=0).out
    assert list(json.loads(config.read_text())["mcpServers"]) == ["more"]
    assert (files_of(world), (world.state / "mcplock.toml").exists()) == ({}, False)


@pytest.mark.parametrize("pattern", ["*.d", "package-lock.json", "*.lock\n*.d/"])
def test_a_clone_gets_the_files_whatever_git_ignores(world, npm_project, pattern):
    world.git("init", "--quiet")
    world.write(".gitignore", pattern)
    world.run("init", "--yes", expect=0)
    world.commit("main")
    world.git("clone", "--quiet", world.root, clone := world.folder / "clone")
    world.run("verify", "--strict", cwd=clone, expect=0)


def test_files_that_git_has_come_to_ignore_are_not_green(world, npm_project):
    world.git("init", "--quiet")
    world.run("init", "--yes", expect=0)
    world.write(".git/info/exclude", "*.d\n")
    assert "`git add --force mcp-tools.d`" in world.run("verify", "--strict", "--offline", expect=2).out
    world.git("add", "--force", "mcp-tools.d")
    world.run("verify", "--strict", "--offline", expect=0)


def test_a_lock_that_is_ignored_by_name_stays_so(world):
    world.server()
    world.git("init", "--quiet")
    world.write(".gitignore", "mcp-tools.*\n")
    world.pin()
    world.run("verify", "--strict", expect=0)
    assert (world.root / ".gitignore").read_text() == "mcp-tools.*\n"


def test_a_folder_below_keeps_the_rules_above_it(world):
    far = world.server(transport="http", configured=False)
    world.settings(f'deny = ["url:{far.origin}/*"]\n')
    below = world.write("svc/.mcp.json", {"mcpServers": {"far": far.entry}}).parent
    assert "`mcplock init` here first" in world.run("remove", "far", "--yes", cwd=below, expect=2).err
    world.run("init", "--yes", cwd=below, expect=3)
    world.run("verify", cwd=below, expect=3)
    assert not far.logged("request")


@pytest.mark.parametrize(
    "text",
    [
        "[tool]\nmcplock = {timeout = 9}\n",
        "[tool.mcplock.servers.notes]\ntimeout = 9\n",
        "tool.mcplock.timeout = 9\n",
        "[tool.mcplock.servers.notes]\nrelease = false\n",
    ],
)
def test_settings_in_any_form(world, npm_project, text):
    world.write("pyproject.toml", text)
    world.run("init", "--yes", expect=0)
    world.run("verify", "--strict", expect=0)
    assert tomllib.loads((world.root / "pyproject.toml").read_text())["tool"]["mcplock"]["require"]
    assert (npm_project.release is None) == ("false" in text)


def test_a_config_that_is_a_link_to_another(world):
    world.server()
    (link := world.root / ".cursor/mcp.json").parent.mkdir()
    link.symlink_to("../.mcp.json")
    world.run("init", "--yes", expect=0)
    world.run("add", "docs", "--yes", "--url", world.server(transport="http", configured=False).url, expect=0)
    world.run("remove", "notes", "--yes", expect=0)
    assert "Verified 1 server" in world.run("verify", "--strict", expect=0).out
    assert link.is_symlink()
