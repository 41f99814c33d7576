"""Settings, policy and variants."""

import pytest
from support.world import read_only, tool


@pytest.mark.parametrize(
    ("project", "user", "flags", "code"),
    [
        ('posture = "strict"', "", [], 1),
        ('posture = "strict"\n[servers.notes]\nposture = "warn"', "", [], 0),
        ('[servers.notes]\nposture = "warn"', "", ["--strict"], 1),
        ('[servers.notes]\nposture = "warn"', 'posture = "strict"', [], 1),
        ('posture = "strict"', 'posture = "warn"', [], 1),
        ('allow = ["notes"]', 'allow = ["other"]', [], 3),
        ("allow = []", 'allow = ["notes"]', [], 3),
        ('allow = ["notes"]', "", [], 0),
    ],
)
def test_the_stricter_setting_wins(world, project, user, flags, code):
    world.server()
    world.settings(project)
    world.settings(user, user=True)
    world.run("verify", *flags, expect=code)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("mcplock.toml", "\nposter = 1", "mcplock.toml:2: unknown key `poster`"),
        ("mcplock.toml", 'posture = "off"', "`posture` must be"),
        ("mcplock.toml", 'allow = "notes"', "`allow` must be"),
        ("mcplock.toml", 'egress = ["https://example.com"]', "no scheme"),
        ("mcplock.toml", '[servers.notes]\nignore = ["description"]', ":2: `ignore` must be"),
        ("mcplock.toml", "timeout = true", "`timeout` must be"),
        ("mcplock.toml", "[servers", "mcplock.toml:1:"),
        ("pyproject.toml", "[tool.mcplock]\nalow = []", "pyproject.toml:2: unknown key `alow`"),
        ("../home/mcplock/mcplock.toml", '[servers.notes]\nignore = ["title"]', "for a project to set"),
    ],
)
def test_bad_settings(world, name, text, message):
    server = world.server()
    world.write(name, text)
    assert message in world.run("verify", expect=2).text
    assert not server.pids


def test_settings_in_two_places_are_ambiguous(world):
    world.settings("")
    world.write("pyproject.toml", "[tool.mcplock]\nallow = []")
    assert "keep one" in world.run("verify", expect=2).err


def test_another_lock_is_no_way_round_the_policy(world):
    world.server()
    world.settings("allow = []")
    world.run("verify", "--lock", world.folder / "elsewhere.lock", expect=3)


@pytest.mark.parametrize(
    ("rules", "url", "allowed"),
    [
        ('["*.example.test"]', "https://a.b.EXAMPLE.test./mcp", True),
        ('["*.example.test"]', "https://example.test/mcp", False),
        ('["*.example.test"]', "https://badexample.test/mcp", False),
        ('["example.test"]', "https://example.test@other.test/mcp", False),
        ('["example.test"]', "https://example.test:8443/${NOT_SET}", True),
        ('["example.test"]', "https://example.test${SUFFIX}/mcp", False),
        ("[]", "https://example.test/mcp", False),
    ],
)
def test_egress_rules(world, rules, url, allowed):
    world.configure("far", {"type": "http", "url": url})
    world.settings(f"egress = {rules}")
    world.run("verify", "--offline", env={"SUFFIX": ".other.test"}, expect=0 if allowed else 3)


def test_a_host_outside_egress_is_never_contacted(world):
    server = world.server(transport="http")
    world.settings('egress = ["localhost"]')
    for command in (["verify"], ["pin"], ["login", "notes"]):
        world.run(*command, expect=3)
    assert not server.logged("request")


def test_a_redirect_obeys_egress(world):
    other = world.server(transport="http", configured=False)
    server = world.server(transport="http", redirect=other.url.replace("127.0.0.1", "localhost"))
    world.configure("notes", {"type": "http", "url": f"{server.origin}/moved"})
    assert "redirect" in world.run("verify", expect=2).out
    world.settings('egress = ["127.0.0.1"]')
    world.run("verify", expect=3)
    assert not other.logged("request")
    server.set(redirect="/mcp")
    world.run("verify", expect=0)


def test_ignored_parts_are_named_in_every_report(world):
    server = world.server(instructions="one")
    world.settings('[servers.notes]\nignore = ["instructions", "title"]')
    world.pin()
    server.set(instructions="two", tools=[tool(title="New")])
    for command in ("verify", "diff", "trust", "pin"):
        assert "instructions, title" in world.run(command, expect=0).out
    assert world.report("verify", "--strict", expect=0).server["ignored"] == ["instructions", "title"]


def test_offline_and_skip_start_nothing(world):
    notes, other = world.server(), world.server("other")
    world.run("verify", "--offline", "--strict", expect=1)
    world.pin()
    notes.set(tools=[read_only()])
    assert "not read: notes, other" in world.run("verify", "--offline", "--strict", expect=0).out
    skipped = world.report("verify", "--skip", "notes", "--strict", expect=0).json["servers"]
    assert [(row["read"], row["pinState"]) for row in skipped] == [(False, None), (True, "matched")]
    world.configure("notes", {**notes.entry, "env": {"ADDED": "1"}})
    world.run("verify", "--offline", "--strict", expect=1)
    assert (len(notes.pids), len(other.pids)) == (1, 2)


def test_a_servers_own_timeout(world):
    world.server(hold=["initialize"])
    world.settings("[servers.notes]\ntimeout = 0.5")
    assert "within 0.5 s" in world.run("verify", expect=2).out


@pytest.fixture
def two_launches(world):
    main, second = world.server(), world.server(configured=False, tools=[tool("other")])
    world.write(".cursor/mcp.json", {"mcpServers": {"notes": second.entry}})
    world.pin()
    return main, second


def test_launches_with_different_surfaces_become_variants(world, two_launches):
    main, second = two_launches
    assert list(world.pinned["notes"]["variants"]["cursor"]["tools"]) == ["other"]
    world.run("verify", "--strict", expect=0)
    second.set(tools=main.script["tools"])  # Approved, but for another launch.
    assert [row["outcome"] for row in world.report("verify", "--strict", expect=1).json["servers"]] == ["pass", "fail"]
    second.set(tools=[read_only("other")])
    assert "notes (.cursor/mcp.json:3) widened" in world.run("verify", expect=3).out


def test_pinning_one_config_keeps_the_other_launchs_form(world, two_launches):
    two_launches[1].set(tools=[tool("other", "new")])
    world.pin("--config", ".cursor/mcp.json")
    world.run("verify", "--strict", expect=0)


def test_values_of_variables_can_make_a_variant(world):
    server = world.server(by_variable={"b": [tool("b")]})
    for name, flavour in ((".mcp.json", "a"), (".cursor/mcp.json", "b")):
        world.write(name, {"mcpServers": {"notes": {**server.entry, "env": {"FLAVOUR": flavour}}}})
    assert world.run("verify", expect=0).out.count("recorded a baseline") == 2
    assert not any(row["changed"] for row in world.report("verify").json["servers"])
    world.pin()
    world.run("verify", "--strict", expect=0)


def test_a_variant_for_a_client_and_what_repinning_does_to_it(world):
    server = world.server(era="dual", by_client={"Visual Studio Code": [tool(), tool("extra")]})
    world.pin()
    world.run("verify", "--strict", "--as", "vscode", expect=1)
    world.pin("notes", "--as", "vscode", "--variant", "editor", "--protocol", "2026-07-28")
    assert server.received("server/discover")
    assert world.report("verify", "--strict", "--as", "vscode", expect=0).server["variant"] == "editor"
    assert "up to date" in world.pin().out
    server.set(tools=[tool(description="new")])
    assert "dropped variant editor" in world.pin().out
    assert "variants" not in world.pinned["notes"]


def test_a_variant_is_no_way_round_widening(world):
    server = world.server()
    world.pin()
    server.set(tools=[read_only()])
    world.run("pin", "notes", "--variant", "wide", expect=3)


def test_a_skipped_server_needs_no_url(world):
    server = world.server(transport="http")
    world.configure("notes", {"type": "http", "url": "${NOTES_URL}"})
    world.settings('egress = ["127.0.0.1"]')
    world.pin(env={"NOTES_URL": server.url})
    assert "`egress` was not checked" in world.run("verify", "--strict", "--skip", "notes", expect=0).err
    assert "pinned 0 read, 1 execute; sha256:" in world.run("trust", "--skip", "notes", expect=0).out
    world.run("verify", "--offline", expect=2)
