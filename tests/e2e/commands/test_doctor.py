"""`doctor` starts nothing, and each problem's command mends it."""

import shlex

import pytest
from inline_snapshot import snapshot
from support.client import GATE_SHUT, Client, code_of
from support.world import BIN, eventually, read_only, tool


def kinds(world, **options):
    report = world.report("doctor", **options)
    assert report.code == (1 if report.json["problems"] else 0)
    return [problem["kind"] for problem in report.json["problems"]]


def mend(world):
    for problem in world.report("doctor").json["problems"]:
        world.run(*shlex.split(problem["command"])[1:], expect=0)


@pytest.fixture
def notes(world):
    server = world.server()
    world.pin()
    world.run("wrap", expect=0)
    server.forget()
    return server


def wrapped_client(world, server, **options):
    return Client.guarding(world, server, "--config", ".mcp.json", "--lock", "mcp-tools.lock", **options).greet()


def test_from_nothing_to_protected(world):
    assert world.run("doctor", expect=0).out == "No client would start an MCP server here\n"
    server = world.server()
    world.write(world.home / ".cursor/mcp.json", {"mcpServers": {"mine": server.entry}})
    assert world.run("doctor", expect=1).out == snapshot("""\
Claude Code
  notes  .mcp.json:3           not pinned, not guarded

Cursor
  mine   ~/.cursor/mcp.json:3  not pinned, not guarded

problem: notes is not pinned
  run: mcplock pin notes
  hint: review it first with `mcplock trust notes --text`
problem: notes is not guarded
  run: mcplock wrap notes
problem: mine is not pinned
  run: mcplock pin mine --user
  hint: review it first with `mcplock trust mine --user --text`
problem: mine is not guarded
  run: mcplock wrap mine --user
Checked 2 servers in 2 clients: 4 problems
""")
    assert not server.pids
    mend(world)
    assert world.run("doctor", expect=0).out == snapshot("""\
Claude Code
  notes  .mcp.json:3           pinned, guarded

Cursor
  mine   ~/.cursor/mcp.json:3  pinned, guarded

Protected: 2 servers in 2 clients, each pinned and guarded
""")


def test_a_block_is_reported_while_its_guard_runs_and_for_its_client_only(world, notes):
    world.write(".cursor/mcp.json", {"mcpServers": {"notes": notes.entry}})
    world.run("wrap", expect=0)
    notes.set(tools=[read_only()])
    client = wrapped_client(world, notes, identity=("claude-code", {}))
    refusal = client.call()["error"]
    assert (refusal["code"], "`mcplock doctor`" in refusal["message"]) == (GATE_SHUT, True)
    rows = world.report("doctor").json["servers"]
    assert [(row["client"], row["blocked"]) for row in rows] == [("claude-code", True), ("cursor", False)]
    assert "run: mcplock diff notes --seen" in world.run("doctor", expect=1).out

    client.process.kill()
    client.process.wait()
    assert kinds(world) == ["changed", "changed"]
    world.pin("--allow-widening")
    assert kinds(world) == []


def test_a_guard_that_reopens_is_no_longer_reported(world, notes):
    notes.set(errors={"tools/list": -32603})
    client = wrapped_client(world, notes)
    assert code_of(client.call()) == GATE_SHUT
    assert "could not check it: answered tools/list with error -32603" in world.run("doctor", expect=1).out
    notes.set(errors={}, tools=[tool()])
    eventually(lambda: "result" in client.call())
    assert kinds(world) == []


def test_revoked_and_denied(world, notes):
    world.run("revoke", "notes", expect=0)
    assert kinds(world) == ["revoked"]
    mend(world)
    assert kinds(world) == []
    world.settings("allow = []", user=True)
    assert kinds(world) == ["denied"]


def test_a_server_that_claude_mcp_add_has_shadowed(world, notes):
    sections = {
        str(world.root): {"mcpServers": {"notes": notes.entry}},
        "/elsewhere": {"mcpServers": {"x": notes.entry}},
    }
    world.write(world.home / ".claude.json", {"projects": sections})
    report = world.report("doctor", expect=1).json
    assert [(row["scope"], row["starts"], row["guarded"]) for row in report["servers"]] == [
        ("project", False, False),
        ("folder", True, False),
    ]
    assert report["problems"][0]["command"] == "claude mcp remove --scope local notes"


def test_clients_that_cannot_find_mcplock(world, notes):
    assert str(BIN) in world.env["PATH"]
    assert kinds(world, env={"PATH": str(world.home)}) == ["no-mcplock"]


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("svc/.mcp.json", {"mcpServers": {"x": {"command": "x"}}}, "unchecked"),
        (".cursor/mcp.json", "{", "unreadable"),
        ("mcp-tools.lock", "<<<<<<<", "unreadable"),
        ("mcplock.toml", "nonsense", "unreadable"),
    ],
)
def test_what_cannot_be_checked_is_a_problem(world, notes, name, content, kind):
    world.write(name, content)
    assert kinds(world) == [kind]


def test_it_does_not_suggest_a_wrap_that_would_do_nothing(world):
    entry = world.server(configured=False).entry
    world.write(".claude/skills/x/.claude-plugin/plugin.json", {"name": "x", "mcpServers": {"a": entry}})
    world.pin()
    (problem,) = world.report("doctor", expect=1).json["problems"]
    assert "belongs to a plugin" in problem["message"]
    assert problem["command"].startswith("mcplock verify")


def test_it_sees_what_opencode_takes_from_its_variable(world):
    entry = world.server(configured=False).entry
    world.write("opencode.json", {"mcp": {"a": {"type": "local", "command": [entry["command"], *entry["args"]]}}})
    mend(world)
    assert kinds(world) == []
    env = {"OPENCODE_CONFIG_CONTENT": '{"mcp": {"a": {"type": "local", "command": ["other"]}}}'}
    assert kinds(world, env=env) == ["shadowed"]
    assert "warning: servers in OPENCODE_CONFIG_CONTENT were not checked" in world.run("doctor", env=env).out


def test_a_sub_project_gets_the_servers_of_the_project_above(world, notes):
    below = world.root / "svc"
    world.write("svc/mcplock.toml", "")
    assert kinds(world, cwd=below) == []
    world.write(".mcp.json", {"mcpServers": {"added": notes.entry}})
    world.write(".cursor/mcp.json", {"mcpServers": {"not-loaded-below": notes.entry}})
    problems = world.report("doctor", cwd=below, expect=1).json["problems"]
    assert [(each["server"], each["kind"]) for each in problems] == [("added", "unpinned"), ("added", "unguarded")]
    for problem in problems:
        world.run(*shlex.split(problem["command"])[1:], cwd=below, expect=0)
    world.write("svc/.mcp.json", {"mcpServers": {"added": notes.entry}})
    rows = world.report("doctor", cwd=below).json["servers"]
    assert [(row["starts"], row["pinned"], row["guarded"]) for row in rows] == [
        (False, True, False),
        (True, False, False),
    ]


def test_a_config_in_the_current_folder_counts_although_git_ignores_it(world, notes):
    world.write(".gitignore", "svc/")
    world.write("svc/.mcp.json", {"mcpServers": {"x": notes.entry}})
    assert kinds(world, cwd=world.root / "svc") == ["unchecked"]


def test_an_override_is_mended_where_its_server_is_declared(world):
    entry = world.server(configured=False).entry
    server = {"type": "local", "command": [entry["command"], *entry["args"]]}
    world.write(world.home / ".config/opencode/opencode.json", {"mcp": {"a": server}})
    world.write("opencode.json", {"mcp": {"a": {"enabled": True}}})
    env = {"XDG_CONFIG_HOME": str(world.home / ".config")}
    problems = world.report("doctor", env=env, expect=1).json["problems"]
    assert [each["command"] for each in problems] == ["mcplock pin a --user", "mcplock wrap a --user"]


def test_servers_that_the_user_has_switched_off_in_claude_code(world):
    world.write(".mcp.json", {"mcpServers": {name: {"command": "x"} for name in ("listed", "toggled", "on")}})
    sections = {str(world.root): {"disabledMcpServers": ["toggled"]}, "/elsewhere": {"disabledMcpServers": ["on"]}}
    world.write(world.home / ".claude.json", {"projects": sections})
    for more, starts in (({}, ["on"]), ({"model": 3}, ["listed", "on"])):
        world.write(world.home / ".claude/settings.json", {"disabledMcpjsonServers": ["listed"], **more})
        assert [row["server"] for row in world.report("doctor").json["servers"] if row["starts"]] == starts


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("settings.json", {"mcp": {"excluded": ["Notes"]}}),
        ("mcp-server-enablement.json", {"notes": {"enabled": False}}),
    ],
)
def test_servers_that_the_user_has_switched_off_in_gemini(world, name, content):
    world.write(".gemini/settings.json", {"mcpServers": {"Notes": {"command": "x"}, "other": {"command": "x"}}})
    world.write(world.home / ".gemini" / name, content)
    rows = world.report("doctor", expect=1).json["servers"]
    assert {row["server"]: row["starts"] for row in rows} == {"Notes": False, "other": True}


def test_a_guard_whose_lock_is_no_path(world):
    guards = {
        name: {"command": "mcplock", "args": ["guard", name, "--lock", path, "--", "x"]}
        for name, path in (("a", "\0"), ("b", "\ud800"))
    }
    world.write(".mcp.json", {"mcpServers": guards})
    assert kinds(world) == ["unreadable", "unreadable"]
