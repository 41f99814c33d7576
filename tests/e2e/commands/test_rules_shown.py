"""What `doctor`, `trust` and the hints about enrolling say under an administrator's settings, `deny` and `require`."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest
from support.client import Client
from support.people import administer, enrol, person
from support.world import BIN, WINDOWS, need

NPX = {"command": "npx", "args": ["-y", "srv"]}


def problems(world, **options):
    return {each["kind"]: each for each in world.report("doctor", expect=1, **options).json["problems"]}


def mend(world, problem, key="KEY"):
    for command in problem["command"].replace("KEY", shlex.quote(str(key))).split(" && "):
        world.run(*shlex.split(command)[1:], expect=0)


def test_doctor_says_where_each_rule_is_from_and_what_is_overruled(world):
    world.administer('posture = "strict"\nairlock = true\nexclude = ["a"]\n[servers.free]\nignore = ["title"]')
    world.settings('deny = ["npm:x"]', user=True)
    world.write("own.json", {"mcpServers": {}})
    top = 'configs = ["own.json"]\nexclude = ["*"]\nrecheck = 60\nsettle = 0\n'
    world.settings(
        f'{top}[servers.notes]\nignore = ["title"]\nairlock-exempt = ["*"]\n[servers.free]\nignore = ["title"]'
    )
    policy, report = world.env["MCPLOCK_POLICY"], world.report("doctor", expect=0).json
    admin, user, project = report["settings"]
    assert (admin["layer"], admin["file"], project["file"]) == ("administrator", policy, "mcplock.toml")
    assert user["rules"] == [{"key": "deny", "value": ["npm:x"], "server": None, "overruled": None}]
    assert {
        (each["server"], each["key"]): each["overruled"] and each["overruled"]["by"] for each in project["rules"]
    } == {
        **{(None, key): policy for key in ("configs", "exclude", "recheck")},
        **{("notes", key): policy for key in ("ignore", "airlock-exempt")},
        (None, "settle"): None,
        ("free", "ignore"): None,
    }
    assert "turns the airlock on, but no administrator's file sets `signers`" in report["warnings"][0]
    text = world.run("doctor", expect=0).out
    assert f'    servers.notes.ignore = ["title"]\n      overruled by {policy}: title is compared' in text
    assert f'Settings\n  administrator  {policy}\n    exclude = ["a"]\n    posture = "strict"\n' in text


def test_each_requirement_has_a_command_that_meets_it(world):
    alice = person(world)
    world.server()
    administer(world, 'require = ["guard", "signature"]', alice)
    found = problems(world)
    assert list(found) == ["unsigned", "unwrapped"]
    for problem in found.values():
        mend(world, problem, alice.key)
    assert "Protected" in world.run("doctor", expect=0).out

    shutil.copy(world.lock, world.root / "other.lock")
    config = world.root / ".mcp.json"
    config.write_text(config.read_text().replace("mcp-tools.lock", "other.lock"))
    (astray,) = problems(world).values()
    assert astray["kind"] == "unwrapped" and "another lock" in astray["message"]
    mend(world, astray)
    administer(world, 'require = ["guard", "signature"]', person(world, "bob"))
    (unsigned,) = problems(world).values()
    assert "a key that is not enrolled" in unsigned["message"]


def test_doctor_holds_a_floating_launch_and_a_locked_tree_to_the_rules(world, npm_project):
    world.pin()
    world.run("wrap", expect=0)
    world.administer('require = ["release"]')
    assert problems(world)["unlocked"]["command"] == "mcplock diff notes --release"
    world.administer('deny = ["npm:srv@0.9.0"]')
    assert problems(world)["denied"]["command"] == "mcplock diff notes --release --yes"
    world.pin("--release")
    world.run("doctor", expect=0)
    world.administer('deny = ["npm:dep@1.0.0"]')
    denied = problems(world)["denied"]
    assert "its release holds dep 1.0.0" in denied["message"] and denied["command"] == "mcplock diff notes --yes"


def test_doctor_applies_a_policy_that_only_the_declaration_names(world):
    server = world.server()
    policy = world.write("policy.toml", "allow = []")
    world.configure("notes", server.entry | {"env": {"MCPLOCK_POLICY": str(policy)}})
    world.pin()
    world.run("wrap", expect=0)
    assert str(policy) in problems(world)["denied"]["message"]


def test_what_cannot_be_read_is_a_problem_with_no_server_too(world):
    world.administer("deny = 1")
    assert "`deny` must be" in problems(world)["unreadable"]["message"]
    world.administer('signers = "allowed_signers"')
    assert "does not exist" in problems(world)["unreadable"]["message"]
    world.write(world.folder / "admin/allowed_signers", "alice\n")
    assert "allowed_signers:1" in problems(world)["unreadable"]["message"]


@pytest.mark.skipif(WINDOWS, reason="needs user ids")
def test_doctor_warns_of_an_administrators_file_that_the_user_can_write(world):
    administer(world, "")
    as_user = [] if os.geteuid() else ["unshare", "--map-user=1000"]
    if as_user:
        assert "warning" not in world.run("doctor", expect=0).out
        need(shutil.which("unshare") and not subprocess.run([*as_user, "true"]).returncode, "user namespaces")
    out = world.spawn([*as_user, BIN / "mcplock", "doctor"]).communicate()[0].decode()
    for name in ("mcplock.toml", "allowed_signers"):
        assert f"can change {os.path.realpath(world.folder / 'admin' / name)}" in out


def test_no_hint_says_to_enrol_where_an_administrator_does_that(world):
    server, listed = world.server(), str(world.folder / "admin/allowed_signers")
    world.pin()
    enrol(world, person(world))
    assert "Your own list" in world.run("signers", "list", expect=0).out
    administer(world, "airlock = true")
    for command in (["wrap", "--airlock"], ["doctor"], ["signers", "list"]):
        out = world.run(*command).out
        assert f"ask your administrator to add a public key to {listed}" in out and "signers add" not in out
    report = world.run("signers", "list", "--format", "json").json
    assert (report["layer"], report["files"]) == ("administrator", [listed])
    refusal = str(Client.guarding(world, server).greet().call())
    assert "Only an administrator can enrol" in refusal and "signers add" not in refusal and listed not in refusal


def test_trust_says_who_signed_or_why_it_does_not_count(world):
    alice = person(world)
    world.server()
    world.pin()
    administer(world, 'require = ["signature", "guard"]', alice)
    run = world.spawn([sys.executable, "-X", "importtime", "-m", "mcplock", "trust"], stderr=subprocess.PIPE)
    out, imported = (" ".join(each.decode().split()) for each in run.communicate())
    assert "state has no signature" in out and "also is not wrapped" in out
    assert "mcplock.core" in imported and "cryptography" not in imported

    world.pin("--sign", "--key", alice.key)
    row = world.report("trust", "--offline").server
    key = row["signature"]["key"]
    assert (row["signature"]["signer"], row["unmet"]) == ("alice", ["unwrapped"])
    assert key in subprocess.run(["ssh-keygen", "-lf", alice.public], capture_output=True, text=True).stdout
    assert "signed by alice" in world.run("trust", "--offline").out
    administer(world, "", person(world, "bob"))
    assert "does not count: it is signed with a key that is not enrolled" in world.run("trust", "--offline").out
    world.lock.write_text(world.lock.read_text().replace('signature = "', 'signature = "AAAA'))
    signature = world.report("trust", "--offline").server["signature"]
    assert signature["signer"] is signature["key"] is None and "not valid" in signature["fault"]


def test_trusts_columns_under_deny(world):
    world.administer('deny = ["npm:srv@0.9.0", "url:http://127.0.0.1/bad"]')
    world.configure("floating", NPX)
    world.configure("exact", NPX | {"args": ["-y", "srv@1.0.0"]})
    for name, path in (("bad", "bad"), ("good", "good"), ("unknown", "${UNSET}")):
        world.configure(name, {"type": "http", "url": f"http://127.0.0.1:9/{path}"})
    assert {
        row["server"]: (row["policy"], row["egress"]) for row in world.report("trust", "--offline").json["servers"]
    } == {
        "floating": ("denied", "local"),
        "exact": ("allowed", "local"),
        "bad": ("denied", "denied"),
        "good": ("allowed", "allowed"),
        "unknown": ("-", "-"),
    }
