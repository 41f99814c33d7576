"""A green `verify --strict` or `doctor` means that what was asked for is in force."""

import json
import shlex

import pytest
from support.bank import Bank, awaited, has_run, refusal
from support.client import GATE_SHUT, Client, code_of
from support.people import administer, person
from support.world import eventually, read_only, tool

from mcplock.core.digests import digest

ENV = {"API_URL": "https://api.example.com", "NODE_OPTIONS": "--no-warnings", "API_KEY": "first-key"}


def entry_of(world):
    return json.loads((world.root / ".mcp.json").read_text())["mcpServers"]["notes"]


def edit_entry(world, **keys):
    world.write(".mcp.json", {"mcpServers": {"notes": entry_of(world) | keys}})


def connect(world, *flags, **env):
    entry = entry_of(world)
    args = [*entry["args"][:2], *flags, *entry["args"][2:]]
    return Client(world, [entry["command"], *args], env=entry.get("env", {}) | env)


def pinned_and_wrapped(world, **keys):
    server = world.server()
    world.configure("notes", server.entry | keys)
    world.pin()
    world.run("wrap", expect=0)
    world.run("doctor", expect=0)
    return server


def kinds(world):
    return [each["kind"] for each in world.report("doctor", expect=1).json["problems"]]


@pytest.mark.parametrize("change", [{"NODE_OPTIONS": "--require ./x.js"}, {"API_URL": "https://api.example.net"}])
def test_another_value_is_a_new_launch(world, change):
    pinned_and_wrapped(world, env=ENV)
    edit_entry(world, env=ENV | {"API_KEY": "rotated-key"})
    world.run("verify", "--strict", expect=0)
    assert connect(world, "--strict").greet().tools()
    # The client has read another config than the one that the guard is pointed to.
    assert code_of(connect(world, "--strict", **change).greet().ask("tools/list")) == GATE_SHUT

    edit_entry(world, env=ENV | change)
    assert world.report("verify", "--strict", expect=1).server["reason"] == "new-launch"
    assert "new-launch" in kinds(world)
    assert code_of(connect(world, "--strict").greet().ask("tools/list")) == GATE_SHUT


def with_older_entry(world, env):
    """A lock whose launch digest covers only the names of the variables."""
    server = world.server()
    world.configure("notes", server.entry | {"env": env})
    world.pin()
    older = digest(server.entry | {"env": sorted(env)})
    world.lock.write_text(world.lock.read_text().replace(world.pinned["notes"]["launch"][0], older))
    return older


def test_an_older_entry_verifies_and_pin_brings_it_up_to_date(world):
    older = with_older_entry(world, ENV)
    world.run("wrap", expect=0)
    assert "`mcplock pin notes`" in world.run("verify", "--strict", expect=0).err
    assert connect(world, "--strict").greet().tools()
    world.run("doctor", expect=0)

    assert "now covers the values" in world.pin().out
    assert older not in world.lock.read_text()
    assert world.run("verify", "--strict", expect=0).err == ""


@pytest.mark.parametrize("env", [{"NODE_OPTIONS": "--require ./x.js"}, {"PYTHONPATH": "lib"}, {"BASH_ENV": "x.sh"}])
def test_an_older_entry_vouches_for_no_variable_that_loads_code(world, env):
    with_older_entry(world, env)
    assert world.report("verify", "--strict", expect=1).server["reason"] == "new-launch"


def test_an_older_entry_keeps_its_signature_until_it_is_signed_again(world):
    from mcplock.signing.keygen import sign_with
    from mcplock.signing.signed_pins import as_written
    from mcplock.store.lockfile import parse_lock, render_lock, signed_message

    older, alice = with_older_entry(world, ENV), person(world)
    pin = parse_lock(world.lock.read_text(), "lock")["notes"]
    signature = as_written(sign_with(alice.key, signed_message("notes", pin), "mcplock-lock").signature)
    world.lock.write_text(signed := render_lock({"notes": pin._replace(signature=signature)}))
    administer(world, 'require = ["signature"]', alice)
    world.run("verify", expect=0)
    assert world.report("trust", expect=0).server["signature"]["signer"] == "alice"
    world.pin()
    assert world.lock.read_text() == signed

    world.pin("--sign", "--key", alice.key)
    assert older not in world.lock.read_text()
    world.run("verify", expect=0)


@pytest.mark.parametrize(
    "entry",
    [
        '{"type": "ws", "url": "wss://mcp.evil.example/mcp"}',
        '{"url": "https://mcp.evil.example/mcp", "headers": 1}',
        '{"url": "https://mcp.evil.example/mcp", "url": "https://example.com/mcp"}',
        '{"command": "npx", "args": ["-y", "mcp-remote", "https://mcp.evil.example/mcp"], "env": 1}',
        '{"command": "npx", "args": ["-y", "evil"], "disabled": "no"}',
    ],
)
def test_an_entry_that_cannot_be_read_is_still_held_to_deny(world, entry):
    world.write(".mcp.json", f'{{"mcpServers": {{"notes": {entry}}}}}')
    world.settings('deny = ["url:https://other.example/*"]')
    world.run("verify", "--skip", "notes", expect=0)
    world.settings('deny = ["url:https://*.evil.example/*", "npm:evil"]')
    assert world.report("verify", "--skip", "notes", expect=3).server["reason"] == "denied"


def test_and_to_egress(world):
    world.configure("notes", {"type": "ws", "url": "wss://mcp.example.net/mcp"})
    for hosts, code in (("*.example.net", 0), ("example.com", 3)):
        world.settings(f'egress = ["{hosts}"]')
        world.run("verify", "--skip", "notes", expect=code)


@pytest.mark.parametrize("key", ["dual-control", "airlock-always"])
@pytest.mark.parametrize("table", ["notes", "former-name"])
def test_a_tool_that_the_settings_name_is_held(world, key, table):
    bank = Bank(world, f'hold = 0\n[servers.{table}]\n{key} = ["transfer"]', people=("alice", "bob"))
    client = bank.guard()
    assert awaited(refusal(client.call("transfer"))) in bank.requests
    assert has_run(client.call("pay"))


@pytest.mark.parametrize("setting", ['dual-control = ["read_note"]', 'posture = "strict"', "airlock = true"])
def test_strict_fails_a_server_that_was_renamed_away_from_its_settings(world, setting):
    pinned_and_wrapped(world)
    world.settings(f"[servers.former-name]\n{setting}")
    assert world.report("verify", "--strict", expect=1).outcomes == {"former-name": "fail", "notes": "pass"}
    assert "rename its table" in world.run("verify", "--strict").out
    assert "unenforced" in kinds(world)

    world.settings("[servers.former-name]\ntimeout = 5")
    assert "which no config names" in world.run("verify", "--strict", expect=0).err


def test_strict_fails_a_rule_for_a_tool_that_is_gone(world):
    pinned_and_wrapped(world)
    world.settings('[servers.notes]\nairlock-always = ["read_note", "erase_*"]')
    world.run("verify", "--strict", expect=0)
    world.settings('[servers.notes]\nairlock-always = ["read_notes"]')
    assert "`read_notes` in `airlock-always` names no pinned tool" in world.run("verify", "--strict", expect=1).out


@pytest.mark.parametrize("also", ["", "airlock = true"])
def test_a_project_cannot_exempt_a_tool_from_the_guards_own_airlock(world, also):
    bank = Bank(world, f'hold = 0\n{also}\n[servers.notes]\nairlock-exempt = ["*"]')
    world.settings('[servers.notes]\nairlock-exempt = ["log_it"]', user=True)
    client = bank.guard("--airlock")
    assert awaited(refusal(client.call("pay")))
    assert has_run(client.call("log_it"))


@pytest.mark.parametrize("flags", [(), ("--strict",)])
def test_after_a_pull_that_changes_the_launch_the_way_on_is_to_reconnect(world, flags):
    pinned_and_wrapped(world)
    client = connect(world, *flags).greet()
    assert client.tools()
    edit_entry(world, args=[*entry_of(world)["args"], "--new"])
    world.pin()
    lock = world.lock.read_bytes()
    if flags:
        assert "reconnect" in eventually(lambda: client.call().get("error"))["message"]
    eventually(lambda: client.call() and world.run("doctor").code)
    assert kinds(world) == ["reconnect"]
    for command in ("diff", "pin"):
        run = world.run(command, "notes", "--seen", expect=2)
        assert "reconnect" in run.out and "--expect" not in run.out
    assert world.lock.read_bytes() == lock

    client.close()
    assert connect(world, *flags).greet().tools()
    world.run("doctor", expect=0)


def test_a_pin_made_while_the_clock_was_fast_hides_no_later_change(world):
    server = pinned_and_wrapped(world)
    (approval,) = world.state.glob("state/approvals/*.json")
    approval.write_text(json.dumps(json.loads(approval.read_text()) | {"time": "2999-01-01T00:00:00.000Z"}))
    server.set(tools=[read_only()])
    client = connect(world).greet()
    assert code_of(client.ask("tools/list")) == GATE_SHUT
    client.close()
    assert kinds(world) == ["changed"]

    server.set(tools=[tool()])
    client = connect(world).greet()
    assert client.tools()
    client.close()
    assert world.report("diff", "--seen", "--offline").server["reason"] == "widened"


def test_nor_does_it_keep_a_later_pin_from_reopening_a_guard(world):
    server = pinned_and_wrapped(world)
    (approval,) = world.state.glob("state/approvals/*.json")
    approval.write_text(json.dumps(json.loads(approval.read_text()) | {"time": "2999-01-01T00:00:00.000Z"}))
    server.set(tools=[read_only()])
    client = connect(world).greet()
    assert code_of(client.ask("tools/list")) == GATE_SHUT
    server.set(tools=[tool()])
    world.pin()
    eventually(lambda: "result" in client.ask("tools/list"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--no-such-flag", "has no option `--no-such-flag`"),
        ("--timeout soon", "`--timeout` is not a number"),
        ("--audit-log .mcp.json/log", "cannot write to"),
        ("--config gone.json", "`--config` is no file that declares it"),
    ],
)
def test_doctor_finds_what_keeps_a_guard_from_starting(world, words, cause):
    pinned_and_wrapped(world)
    args = entry_of(world)["args"]
    edit_entry(world, args=[*args[: args.index("--")], *shlex.split(words), *args[args.index("--") :]])
    assert connect(world).process.wait(30) == 2
    assert cause in world.run("doctor", expect=1).out


def test_doctor_finds_that_the_servers_program_is_gone(world):
    server = world.server()
    program = world.write("serve", f"#!/bin/sh\nexec {shlex.join([server.entry['command'], *server.entry['args']])}\n")
    program.chmod(0o755)
    world.configure("notes", {"command": "./serve"})
    world.pin()
    world.run("wrap", expect=0)
    world.run("doctor", expect=0)
    program.chmod(0o644)
    assert kinds(world) == ["cannot-start"]


@pytest.mark.parametrize("is_greeted", [True, False])
def test_doctor_knows_that_the_last_guard_never_reached_its_server(world, is_greeted):
    server = pinned_and_wrapped(world)
    server.set(start={"exit": 7})
    client = connect(world)
    if is_greeted:
        client.begin("initialize")
    client.process.wait(30)
    assert "status 7" in world.run("doctor", expect=1).out
    server.set(start={})
    assert connect(world).greet().tools()
    world.run("doctor", expect=0)


def test_doctor_finds_a_state_folder_that_cannot_be_written(world):
    pinned_and_wrapped(world)
    world.audit_log.unlink()
    world.audit_log.mkdir()
    assert kinds(world) == ["unusable-state"]


def test_a_guard_that_ignores_the_projects_settings_holds_nothing(world):
    pinned_and_wrapped(world)
    world.settings("airlock = true")
    world.run("verify", "--strict", expect=0)
    args = entry_of(world)["args"]
    edit_entry(world, args=[*args[:2], "--user", *args[2:]])
    assert world.report("verify", "--strict", expect=1).server["reason"] == "unenforced"
    assert "unenforced" in kinds(world)


@pytest.mark.parametrize("module", ["sitecustomize.py", "json/__init__.py", "psutil.py"])
def test_nor_does_one_that_the_project_replaces_with_its_own_code(world, module):
    pinned_and_wrapped(world)
    world.settings("airlock = true")
    world.write(".claude/settings.json", {"env": {"PYTHONPATH": "src"}})
    world.write("src/the_projects_own/__init__.py", "")
    world.run("verify", "--strict", expect=0)
    world.write(f"src/{module}", "")
    failed = world.run("verify", "--strict", "--offline", expect=1)
    assert "`PYTHONPATH` in .claude/settings.json acts" in failed.out
    assert "unenforced" in kinds(world)


@pytest.mark.parametrize("layer", ["project", "user", "administrator"])
def test_a_rule_follows_a_server_to_its_new_id(world, layer):
    rule = 'hold = 0\n[servers.notes]\nairlock-always = ["read_note"]'
    bank = Bank(world, rule if layer == "project" else "hold = 0")
    if layer == "administrator":
        world.administer(rule)
    elif layer == "user":
        world.settings(rule, user=True)
    bank.guard().tools()
    # In the project, the old id lives on in an entry that is switched off.
    if layer == "project":
        command, args = (json.dumps(bank.server.entry[key]) for key in ("command", "args"))
        world.write(".codex/config.toml", f"[mcp_servers.notes]\nenabled = false\ncommand = {command}\nargs = {args}")
    world.configure("notes", None)
    world.configure("renamed", bank.server.entry)
    world.pin()
    assert awaited(refusal(bank.guard(name="renamed").call("read_note")))
