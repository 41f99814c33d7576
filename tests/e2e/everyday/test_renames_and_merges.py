import json
import subprocess
import tomllib

import pytest
from support.hints import files_of, follow, hinted, to_green
from support.npm_registry import WHOAMI
from support.releases import session
from support.world import read_only, tool

RULES = "\n# Why.\n[servers.{}]\nreceipts = true\n"


def edit(world, old, new, name=".mcp.json"):
    text = (world.root / name).read_text()
    assert old in text
    world.write(name, text.replace(old, new))


@pytest.mark.parametrize("way", ["hints", "pin, wrap", "wrap, pin", "with a bump"])
def test_a_rename_carries_the_pin_the_release_the_data_the_guard_and_the_settings(world, npm_project, way):
    world.configure("notes", None)
    npm_project.configure("srv@1.0.0", name="old")
    world.settings("timeout = 99\n" + RULES.format("old"))
    world.run("init", "--yes", expect=0)
    world.run("wrap", "--strict", expect=0)
    session(world, name="old", write={"memory.json": "kept"})
    release = world.pinned["old"]["release"]
    npm_project.publish("1.1.0")
    edit(world, '"old": {', '"notes": {')

    if way == "with a bump":
        edit(world, "srv@1.0.0", "srv@1.1.0")
    if "," in way:
        for command in way.split(", "):
            world.run(command, "notes", expect=0)
        world.run("verify", "--strict", expect=0)
    else:
        assert to_green(world) == ["add", "add"]
    assert list(world.pinned) == [path.name for path in (world.root / "mcp-tools.d").iterdir()] == ["notes"]
    assert (npm_project.release == release) == (way != "with a bump")
    assert (world.root / "mcplock.toml").read_text().endswith(RULES.format("notes"))
    world.run("wrap", "--check", "--strict", expect=0)
    assert session(world, read=["memory.json"])["read"] == ["kept"]


def test_a_rename_where_nothing_is_wrapped_shows_what_else_changed(world):
    server = world.server()
    world.pin()
    edit(world, '"notes"', '"memo"')
    server.set(tools=[tool(description="Drifted.")])
    (_, review), _ = follow(world, world.run("verify", "--strict"))
    assert "renamed from notes" in review.out and "Drifted." in review.out
    assert list(world.pinned) == ["memo"]
    world.run("verify", "--strict", expect=0)


def test_a_renamed_server_that_widens_keeps_its_old_pin_and_settings(world):
    server = world.server()
    world.settings("[servers.notes]\ntimeout = 99\n")
    world.run("init", "--yes", expect=0)
    edit(world, '"notes": {', '"memo": {')
    server.set(tools=[read_only()])
    before = files_of(world)
    world.pin("--dry-run", "--allow-widening")
    world.run("pin", expect=3)
    world.run("add", "memo", "--yes", expect=3)
    assert files_of(world) == before


def test_a_rename_with_another_launch_and_a_widening(world):
    server = world.server()
    world.settings('allow = ["notes"]\n' + RULES.format("notes"))
    world.settings("[servers.notes]\ntimeout = 99", user=True)
    world.run("init", "--yes", expect=0)
    edit(world, '"notes": {', '"memo": {"env": {"MODE": "other"},')
    server.set(tools=[read_only()])
    (_, review), (approval, _) = follow(world, world.run("verify", "--strict"))
    assert "--allow-widening" in approval and "has settings for `notes`, which is now called `memo`" in review.err
    world.run("verify", "--strict", expect=0)
    assert "notes" not in (settings := (world.root / "mcplock.toml").read_text())
    assert settings.endswith(RULES.format("memo"))


def test_a_rename_in_one_config_after_the_other_keeps_the_rules(world):
    world.write(".cursor/mcp.json", {"mcpServers": {"notes": world.server().entry}})
    world.settings(RULES.format("notes"))
    world.run("init", "--yes", expect=0)
    for name in (".mcp.json", ".cursor/mcp.json"):
        edit(world, '"notes": {', '"memo": {', name)
        to_green(world)
    assert tomllib.loads((world.root / "mcplock.toml").read_text())["servers"] == {"memo": {"receipts": True}}


def test_a_remote_server_renamed_in_codex(world):
    url = world.server(transport="http", configured=False).url
    world.write(".codex/config.toml", f'[mcp_servers.docs]\nurl = "{url}"\n')
    world.run("init", "--yes", expect=0)
    edit(world, "\n[mcp_servers.docs", "\n[mcp_servers.manual", ".codex/config.toml")
    edit(world, "[mcp_servers.docs]\n# Keep", "[mcp_servers.manual]\n# Keep", ".codex/config.toml")
    assert to_green(world) == ["add", "add"]
    world.run("unwrap", expect=0)
    assert (world.root / ".codex/config.toml").read_text() == f'[mcp_servers.manual]\nurl = "{url}"\n'


def test_wrap_updates_a_guard_in_place_and_takes_nothing_away(world, transport):
    world.server(transport=transport)
    original = files_of(world)[".mcp.json"]
    world.pin()
    for flags in ((), ("--strict",), ("--airlock",), ()):
        world.run("wrap", *flags, expect=0)
    world.run("wrap", "--check", "--strict", "--airlock", expect=0)
    world.run("unwrap", expect=0)
    assert files_of(world)[".mcp.json"] == original


class Branches:
    """Two servers with releases, on `main`, and the means to change them on two branches."""

    def __init__(self, world, registry):
        self.world, self.registry = world, registry
        self.starts = world.folder / "starts"
        world.env["STARTS_FILE"] = str(self.starts)
        for name in "amnz":
            registry.publish_server(name, "1.0.0")
        for name in "az":
            world.configure(name, {"command": "npx", "args": ["-y", name], "env": {"STARTS_FILE": "${STARTS_FILE}"}})
        world.run("init", "--yes", expect=0)
        world.commit("main")

    def on(self, branch, *command):
        self.world.git("checkout", "--quiet", "-B", branch, "main")
        self.world.run(*command, expect=0)
        self.world.commit(branch)
        return self.world.pinned

    def merge(self, branch, *flags, how="merge"):
        """A person keeps the servers of both configs, and leaves the rest to mcplock."""
        world = self.world
        configs = [json.loads(world.git("show", f"{each}:.mcp.json"))["mcpServers"] for each in ("HEAD", branch)]
        with pytest.raises(subprocess.CalledProcessError):
            world.git(*flags, how, branch)
        world.write(".mcp.json", {"mcpServers": configs[0] | configs[1]})
        self.starts.unlink(missing_ok=True)
        self.registry.requests.clear()


@pytest.fixture
def branches(world, npm_registry):
    return Branches(world, npm_registry)


def adding(name):
    return "add", name, "--yes", "--", "npx", "-y", name


@pytest.mark.parametrize("how", ["merge", "rebase", "added with its markers", "diff3 with no git"])
def test_pin_merges_by_server_and_starts_nothing(world, branches, how):
    theirs, ours = branches.on("theirs", *adding("m")), branches.on("ours", *adding("n"))
    branches.merge(
        "theirs",
        "-c",
        f"merge.conflictStyle={'diff3' if 'diff3' in how else 'merge'}",
        how="rebase" if how == "rebase" else "merge",
    )
    if how == "added with its markers":
        world.git("add", "--all")
    if "no git" in how:
        (world.root / ".git").rename(world.folder / "git")
    before = files_of(world)
    world.pin("--dry-run")
    world.run("pin", "m", expect=2)
    assert files_of(world) == before
    (mend,) = hinted(world.run("verify", "--strict", expect=2).err)
    assert world.run(*mend, expect=0).out == "Merged both sides of mcp-tools.lock (4 servers, 4 releases)\n"
    assert (world.pinned, branches.starts.exists(), branches.registry.requests) == (ours | theirs, False, [])
    world.run("verify", "--strict", expect=0)


@pytest.mark.parametrize("with_index", [True, False])
def test_only_a_server_that_both_sides_changed_is_reviewed(world, branches, with_index):
    branches.registry.publish_server("a", "1.1.0")
    ours = branches.on("ours", "pin", "a", "--upgrade")
    branches.registry.publish_server("a", "1.2.0", [WHOAMI | {"description": "Newer."}])
    branches.on("theirs", "pin", "a", "--upgrade")
    world.git("checkout", "--quiet", "ours")
    branches.merge("theirs")
    if not with_index:
        world.git("add", "--all")
    run = world.run("pin", expect=1)
    assert "keeps the release npm:a 1.2.0; the other side's, 1.1.0, gives way" in run.out
    assert (world.pinned["z"], branches.starts.exists()) == (ours["z"], False)
    world.run("verify", "--strict", "--offline", expect=1)
    world.run("init", "--yes", expect=1)
    assert [arguments[:2] for arguments, _ in follow(world, run)] == [["diff", "a"], ["pin", "a"]]
    assert world.pinned["a"]["release"]["version"] == "1.2.0"
    world.run("verify", "--strict", expect=0)


def test_taking_one_side_loses_no_release_of_the_other(world, branches):
    theirs, _ = branches.on("theirs", *adding("m")), branches.on("ours", *adding("n"))
    branches.merge("theirs")
    branches.registry.publish_server("m", "2.0.0")
    world.git("checkout", "--ours", "--", "mcp-tools.lock")
    world.pin()
    assert world.pinned["m"] == theirs["m"]
