"""The lock file, `pin`, and first-use baselines."""

import re

import pytest
from inline_snapshot import snapshot
from support.client import Client
from support.world import read_only, tool


def test_the_layout(world):
    hints = {"readOnlyHint": True, "destructiveHint": False, "openWorldHint": False}
    server = world.server(tools=[tool(annotations=hints)], instructions="Hi", prompts=[{"name": "summarise"}])
    world.configure("my.notes", server.entry)
    world.pin("my.notes")
    assert re.sub("[0-9a-f]{64}", "…", world.lock.read_text()) == snapshot("""\
# Written by `mcplock pin`. Review it like code; `mcplock diff` shows the text behind a digest.
version = 1

[servers."my.notes"]
surface = "sha256:…"
launch = ["sha256:…"]
instructions = "sha256:…"

[servers."my.notes".tools.read_note]
digest = "sha256:…"
tier = "read"
hints = ["closed-world", "non-destructive"]
fields.annotations = "sha256:…"
fields.description = "sha256:…"
fields.inputSchema = "sha256:…"

[servers."my.notes".prompts]
summarise = "sha256:…"
""")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text.replace("\n[servers", "\n<<<<<<< HEAD\n[servers", 1), ":4: unresolved merge conflict"),
        (lambda text: text.replace("version = 1\n", ""), "`version` is missing"),
        (lambda text: text.replace("version = 1", "version = 4"), ":2: lock version 4 is newer"),
        (lambda text: text.replace("tools.read_note", "tools.other"), ":4: `surface` is not what its tools add up to"),
        (lambda text: text.replace('"execute"', '"root"'), ":8: `tier`"),
        (lambda text: text.replace("fields.description", "fields.descripton"), "unknown key `descripton`"),
        (lambda text: text[:-30], "not valid TOML"),
        (lambda text: "", "`version` is missing"),
    ],
)
def test_a_damaged_lock_is_refused_and_kept(world, damage, cause):
    world.server()
    world.pin()
    world.lock.write_text(damaged := damage(world.lock.read_text()))
    for command in ("verify", "pin"):
        run = world.run(command, expect=2)
        assert cause in run.text
        assert "hint:" in run.text
    assert world.lock.read_text() == damaged


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_lock_checked_out_on_windows_verifies(world, encoding):
    world.server()
    world.pin()
    world.lock.write_bytes(data := world.lock.read_text().replace("\n", "\r\n").encode(encoding))
    world.run("verify", "--strict", expect=0)
    world.pin()
    assert world.lock.read_bytes() == data


def test_widening_needs_consent_and_other_servers_are_still_pinned(world):
    notes, other = world.server(), world.server("other")
    world.pin()
    before = world.pinned
    notes.set(tools=[read_only()])
    other.set(tools=[tool(description="new")])
    assert "--allow-widening" in world.run("pin", expect=3).out
    assert (world.pinned["notes"] == before["notes"], world.pinned["other"] == before["other"]) == (True, False)
    world.pin("--allow-widening")
    assert world.pinned["notes"]["tools"]["read_note"]["tier"] == "read"


@pytest.mark.parametrize(("answer", "code", "tier"), [("y", 0, "read"), ("", 3, "execute")])
def test_at_a_terminal_pin_shows_a_widening_and_asks(world, answer, code, tier):
    server = world.server()
    world.pin()
    server.set(tools=[read_only()])
    run = world.at_terminal("pin", answers=[("[y/N]", answer)])
    assert "execute -> read" in run.out.partition("[y/N]")[0]
    assert (run.code, world.pinned["notes"]["tools"]["read_note"]["tier"]) == (code, tier)


def test_dry_run_writes_nothing(world):
    world.server()
    assert "Would pin 1 server" in world.pin("--dry-run").out
    assert not world.lock.exists()


def test_an_unreachable_server_keeps_its_entry(world):
    server = world.server()
    world.pin()
    before = world.lock.read_bytes()
    server.set(start={"exit": 1})
    world.run("pin", expect=2)
    assert world.lock.read_bytes() == before


def test_an_entry_that_no_config_names(world):
    world.server()
    world.server("gone")
    world.pin()
    world.configure("gone", None)
    gone = world.report("verify", expect=0).json["servers"][0]
    assert (gone["server"], gone["pinState"], gone["outcome"]) == ("gone", None, "warn")
    world.run("verify", "--strict", expect=1)
    world.pin("notes")
    world.pin("--config", ".mcp.json")
    assert "gone" in world.pinned
    assert "Dropped gone" in world.pin().out
    assert "gone" not in world.pinned


def test_a_config_that_does_not_parse_drops_nothing(world):
    world.server()
    world.pin()
    world.write(".mcp.json", "{")
    world.run("pin", expect=2)
    assert "notes" in world.pinned


def test_renaming_a_server_does_not_launder_a_widening(world):
    server = world.server()
    world.pin()
    server.set(tools=[read_only()])
    world.configure("notes", None)
    world.configure("renamed", server.entry)
    for _ in range(2):
        world.run("pin", expect=3)
        assert list(world.pinned) == ["notes"]
    world.pin("--allow-widening")
    assert list(world.pinned) == ["renamed"]


def test_a_new_launch_with_the_same_surface(world):
    server = world.server()
    world.pin()
    old = world.pinned["notes"]["launch"]
    world.configure("notes", {**server.entry, "env": {"NODE_OPTIONS": "x"}})
    row = world.report("verify", expect=0).server
    assert (row["pinState"], row["outcome"]) == ("matched", "warn")
    world.run("verify", "--strict", expect=1)
    world.pin()
    assert len(world.pinned["notes"]["launch"]) == 1
    assert world.pinned["notes"]["launch"] != old
    world.configure("notes", {**server.entry, "env": {"NODE_OPTIONS": "another value"}})
    world.run("verify", "--strict", expect=1)


def test_a_baseline_catches_change_and_never_moves(world):
    server = world.server()
    world.run("verify", expect=0)
    server.set(tools=[tool(description="new")])
    for _ in range(2):
        row = world.report("verify", expect=0).server
        assert (row["pinState"], row["changed"][0]["fields"]) == ("unpinned", ["description"])
    server.set(tools=[read_only()])
    world.run("verify", expect=3)
    world.run("verify", "--lock", "other.lock", expect=0)
    world.run("pin", expect=3)
    world.pin("--allow-widening")
    world.lock.unlink()
    assert world.report("verify", expect=0).server["baselineRecorded"]


def test_a_damaged_baseline_is_an_error_not_a_first_use(world):
    world.server()
    world.run("verify")
    next((world.state / "state/baselines").iterdir()).write_text("{")
    assert "is damaged" in world.run("verify", expect=2).out


def test_pins_at_the_same_time_lose_no_entry(world):
    servers = {f"s{number}": world.server(f"s{number}", hold=["tools/list"]) for number in range(6)}
    processes = [world.start("pin", name) for name in servers]
    for server in servers.values():
        server.set(hold=[])
    assert [process.wait(60) for process in processes] == [0] * 6
    assert set(world.pinned) == set(servers)
    assert sorted(path.name for path in world.root.iterdir()) == [".git", ".mcp.json", "mcp-tools.lock"]


@pytest.mark.parametrize("route", ["seen", "broken config"])
def test_no_route_lets_a_renamed_server_widen(world, route):
    server = world.server()
    world.pin()
    server.set(tools=[read_only()])
    world.configure("notes", None)
    world.configure("renamed", server.entry)
    if route == "seen":
        client = Client.guarding(world, server, name="renamed").greet()
        assert (len(client.tools()), client.close()) == (1, 0)
    else:
        world.write(".cursor/mcp.json", "{")
    world.run("pin", *["--seen"] * (route == "seen"), expect=3)
    assert list(world.pinned) == ["notes"]
    if route == "seen":
        assert "no guard has read" in world.run("pin", "--seen", "--allow-widening", "--skip", "renamed", expect=2).err


def test_an_edited_tier_is_found_and_pin_mends_it(world):
    world.server()
    world.pin()
    pinned = world.lock.read_text()
    world.lock.write_text(pinned.replace('"execute"', '"read"'))
    assert world.report("verify", "--strict", expect=1).server["changed"][0]["fields"] == ["annotations"]
    world.pin()
    assert world.lock.read_text() == pinned


def test_a_mistyped_lock_or_id_in_the_settings_is_pointed_out(world):
    world.server()
    world.settings('[servers.note]\nposture = "strict"')
    assert world.pin().err.count("settings for `note`, which no config names") == 1
    assert "there is no lock at nope" in world.run("verify", "--lock", "nope").err


def test_approving_what_a_smaller_client_saw_keeps_the_main_entry(world):
    server = world.server(tools=[tool(), tool("more")], by_client={"bare": [tool()]})
    world.pin()
    client = Client.guarding(world, server).greet()
    assert (len(client.tools()), client.close()) == (1, 0)
    world.run(*world.run("diff", "--seen").out.splitlines()[-1].split()[1:], expect=0)
    assert list(world.pinned["notes"]["variants"]) == ["1-tools"]
    world.run("verify", "--strict", expect=0)
