"""Rules in `allow`, through the commands and the guard. test_admission.py puts their denials to every entrance."""

import json
import sys

from support.client import GATE_SHUT, Client, code_of


def wrapped_client(world):
    entry = json.loads((world.root / ".mcp.json").read_text())["mcpServers"]["notes"]
    return Client(world, [entry["command"], *entry["args"]], env=entry.get("env"))


def test_a_listed_package_runs_with_its_dependencies(npm_project, world):
    world.administer('allow = ["notes", "npm:srv@1.0.0"]')
    assert "with no locked release it may be any version" in world.run("verify", "--offline", expect=3).out
    assert world.report("doctor").json["problems"][0]["command"] == "mcplock diff notes --release --yes"
    world.pin("--release")
    world.run("wrap", expect=0)
    world.run("verify", "--strict", expect=0)
    assert "result" in wrapped_client(world).greet().call("whoami")
    assert 'allow = ["notes", "npm:srv@1.0.0"]' in world.run("doctor", expect=0).out

    npm_project.publish("1.1.0")
    assert "its release is npm:srv 1.1.0" in world.run("pin", "--upgrade", expect=3).text
    world.run("pin", "--no-release", expect=3)
    assert {each["version"] for each in npm_project.starts} == {"1.0.0"}


def test_a_registry_that_the_project_chooses_needs_a_rule(world):
    entry = {"command": "npx", "args": ["-y", "srv"]}
    world.configure("notes", entry)
    world.settings('allow = ["npm:srv"]')
    world.write(".npmrc", "@other:registry=http://127.0.0.1:1/\n")
    world.run("verify", "--offline", expect=0)
    world.write(".npmrc", "registry=http://127.0.0.1:1/\n")
    assert ".npmrc names a registry" in world.run("verify", "--offline", expect=3).out
    world.settings('allow = ["npm:srv", "url:http://127.0.0.1:1"]')
    world.run("verify", "--offline", expect=0)

    env = {"npm_config_registry": "http://127.0.0.1:2/"}
    world.configure("notes", entry | {"env": env})
    assert "`NPM_CONFIG_REGISTRY` names a registry" in world.run("verify", "--offline", expect=3).out
    guard = Client(world, ["mcplock", "guard", "notes", "--", "npx", "-y", "srv"], env=env)
    assert code_of(guard.ask("tools/list")) == GATE_SHUT


def test_a_listed_url_runs_and_may_not_redirect_out_of_its_rule(world):
    server = world.server(transport="http", redirect="/mcp")
    world.configure("notes", {"type": "http", "url": f"{server.origin}/moved"})
    world.settings(f'allow = ["url:{server.origin}/m*"]')
    world.pin()
    world.run("wrap", expect=0)
    assert "result" in wrapped_client(world).greet().call()
    world.settings(f'allow = ["url:{server.origin}/moved"]')
    assert "redirected to another address; no rule of `allow`" in world.run("verify", expect=3).out
    assert "error" in wrapped_client(world).ask("initialize")


def test_an_unset_variable_after_the_host_is_no_denial(world):
    world.configure("notes", {"type": "http", "url": "http://127.0.0.1:1/${KEY}/mcp"})
    world.settings('allow = ["url:http://127.0.0.1:1/*"]')
    assert world.report("verify", "--offline", expect=0).server["reason"] == "unpinned"


def test_the_library_denies_an_id_that_no_config_explains(world):
    world.settings('allow = ["npm:srv"]')
    check = "import mcplock\ntry: mcplock.check_tools('notes', [])\nexcept mcplock.Blocked as error: print(error)"
    assert b"no config that mcplock can read" in world.spawn([sys.executable, "-c", check]).communicate()[0]


def test_an_administrators_rules_reach_sub_projects_and_bound_a_projects(world):
    world.write("sub/mcplock.toml", "")
    own = world.server(configured=False)
    world.write("sub/.mcp.json", {"mcpServers": {"notes": own.entry}})
    world.pin(cwd=world.root / "sub")
    world.configure("notes", {"command": "npx", "args": ["srv"]})
    world.settings('allow = ["npm:*"]')
    world.administer('allow = ["npm:srv"]')
    assert "since it starts no package" in world.run("verify", "--offline", expect=2).out
    assert "only what both allow may run" in world.run("doctor").out
