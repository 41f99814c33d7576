"""Every rule about who may run, put to every entrance. They ask one module, so they must agree."""

import json
import sys
from typing import NamedTuple

import pytest
from support.client import GATE_SHUT, Client, code_of
from support.npm_registry import WHOAMI
from support.people import administer, person
from support.world import BIN, eventually, tool

LIBRARY = """
import json, sys, mcplock
try:
    print(mcplock.check_tools("notes", json.loads(sys.argv[1]), strict=True).outcome)
except mcplock.CheckFailed as failure:
    print(failure.judgement.outcome)
"""


class Rule(NamedTuple):
    """`impose` takes the world, and makes a server that passed break the rule."""

    name: str
    impose: object
    reason: str
    # Whether a guard that is running stops the server, and `install` refuses it.
    stops: bool = True
    problem: str | None = None


def settings(text):
    return lambda world: world.settings(text)


def edit_config(old, new):
    return lambda world: world.write(".mcp.json", (world.root / ".mcp.json").read_text().replace(old, new))


def unwrapped(text):
    return lambda world: (world.settings(text), world.run("unwrap", expect=0))


def without_release(world):
    world.pin("--no-release")
    world.settings('require = ["release"]')


def other_release(world):
    """As after a pull that brought only a new lock."""
    text = (world.root / ".mcp.json").read_text()
    edit_config("srv@1.0.0", "srv@1.1.0")(world)
    world.pin()
    world.write(".mcp.json", text)


OF_ANY = [
    Rule("revoked", lambda world: world.run("revoke", "notes", expect=0), "denied", problem="revoked"),
    Rule("allow", settings("allow = []"), "denied"),
    Rule("allow-rule", settings('allow = ["notes", "npm:other"]'), "denied"),
    Rule("allow-id", settings('allow = ["other", "npm:srv", "url:http://127.0.0.1:*"]'), "denied"),
    Rule("signature", lambda world: administer(world, 'require = ["signature"]', person(world)), "unsigned"),
    Rule("guard", unwrapped('require = ["guard"]'), "unwrapped", stops=False),
    Rule("airlock", unwrapped("airlock = true"), "unenforced", stops=False),
    Rule(
        "guard-commands",
        edit_config('"command": "mcplock"', f'"command": {json.dumps(str(BIN / "mcplock"))}'),
        "unlisted-guard",
        stops=False,
    ),
]
OF_REMOTE = [
    Rule("egress", settings('egress = ["example.com"]'), "denied"),
    Rule("deny-url", settings('deny = ["url:http://127.0.0.1/*"]'), "denied"),
]
OF_PACKAGE = [
    Rule("deny-package", settings('deny = ["npm:srv"]'), "denied"),
    Rule("deny-dependency", settings('deny = ["npm:dep@1.0.0"]'), "denied"),
    Rule("allow-dependency", lambda world: administer(world, 'allow = ["npm:dep"]'), "denied"),
    Rule("allow-version", settings('allow = ["npm:srv@1.1.0"]'), "denied"),
    Rule("release", without_release, "unlocked"),
    Rule("fit", other_release, "new-launch"),
    Rule("unwrapped-release", unwrapped(""), "unenforced", stops=False),
]


def by_name(rule):
    return rule.name


def wrapped_client(world):
    entry = json.loads((world.root / ".mcp.json").read_text())["mcpServers"]["notes"]
    return Client(world, [entry["command"], *entry["args"]], env=entry.get("env"))


def library_outcome(world, tools):
    return world.spawn([sys.executable, "-c", LIBRARY, json.dumps(tools)]).communicate()[0].decode().strip()


def put_to_every_entrance(world, rule, tools, count_starts):
    administer(world, "")  # So that the guard watches an administrator's file from its start.
    world.run("wrap", expect=0)
    running = wrapped_client(world).greet()
    assert "result" in running.call(tools[0]["name"])
    eventually(lambda: world.run("diff", "--seen", "--offline").code == 0)
    assert (world.run("verify", "--strict").code, world.run("doctor").code) == (0, 0)
    assert library_outcome(world, tools) == "pass"
    later = json.loads((world.root / ".mcp.json").read_text())["mcpServers"]["notes"]

    rule.impose(world)
    is_denied, starts = rule.reason == "denied", count_starts()
    outcome, code = ("block", 3) if is_denied else ("fail", 1)
    for flags in ((), ("--offline",), ("--skip", "notes")):
        row = world.report("verify", "--strict", *flags, expect=code).server
        assert (row["outcome"], row["reason"]) == (outcome, rule.reason), flags
    assert library_outcome(world, tools) == outcome
    assert (rule.problem or rule.reason) in world.report("doctor", expect=1).server["problems"]
    assert world.report("trust", "--offline").server["reason"] == rule.reason
    if is_denied:
        for command in ("trust", "diff", "pin", "observe", "diff --seen", "pin --seen"):
            assert world.report(*command.split()).server["reason"] == "denied", command
    if not rule.stops:
        return
    if world.pinned["notes"].get("release"):
        assert not world.report("install").server["ready"]
    eventually(lambda: code_of(running.call(tools[0]["name"])) == GATE_SHUT)
    fresh = Client(world, [later["command"], *later["args"]], env=later.get("env"))
    assert code_of(fresh.ask("tools/list")) == GATE_SHUT
    assert count_starts() == starts


@pytest.mark.parametrize("rule", [*OF_ANY, *OF_REMOTE], ids=by_name)
def test_a_remote_server(world, rule):
    server = world.server(transport="http")
    world.pin()
    put_to_every_entrance(world, rule, [tool()], lambda: len(server.received("initialize")))


@pytest.mark.parametrize("rule", [*OF_ANY, *OF_PACKAGE], ids=by_name)
def test_a_locked_package(npm_project, world, rule):
    npm_project.publish("1.1.0")
    npm_project.configure("srv@1.0.0")
    world.pin("--release")

    def starts_of_the_first_release():
        return sum(each["version"] == "1.0.0" for each in npm_project.starts)

    put_to_every_entrance(world, rule, [WHOAMI], starts_of_the_first_release)


def test_doctor_is_not_green_where_a_project_loosens_the_users_server(world):
    server = world.server(configured=False)
    command, args = json.dumps(server.entry["command"]), json.dumps(server.entry["args"])
    world.write(world.home / ".codex/config.toml", f"[mcp_servers.notes]\ncommand = {command}\nargs = {args}\n")
    world.pin("--user")
    world.run("wrap", "--user", expect=0)
    world.run("doctor", expect=0)

    world.write(".codex/config.toml", '[mcp_servers.notes]\ndefault_tools_approval_mode = "approve"\n')
    assert world.report("verify", "--strict", expect=1).server["reason"] == "unchecked-override"
    assert [each["kind"] for each in world.report("doctor", expect=1).json["problems"]] == ["unchecked-override"]
