"""Locked releases in `trust`, `doctor`, `audit show` and `observe`."""

import json
import os
import shutil
import sys

import pytest
from support.client import HELLO, Client
from support.npm_registry import WHOAMI
from support.world import BIN, SCRIPTED, WINDOWS, eventually, need

from mcplock.observe.strace import strace_command

pytestmark = pytest.mark.skipif(WINDOWS, reason="uses POSIX programs")

NPX = {"command": "npx", "args": ["-y", "srv"]}
HARMLESS = WHOAMI | {"annotations": {"readOnlyHint": True, "openWorldHint": False}}


@pytest.fixture
def registry(world, npm_registry):
    """`notes` is locked at srv 1.0.0 and installed, but not wrapped."""
    npm_registry.publish("dep", "1.0.0", scripts={"postinstall": "true"})
    npm_registry.publish_server("srv", "1.0.0", [HARMLESS], dependencies={"dep": "^1"})
    world.configure("notes", NPX)
    world.pin("--release")
    return npm_registry


def words(run):
    return " ".join(run.out.split())


def problems(world, **options):
    return [(each["kind"], each["command"]) for each in world.report("doctor", **options).json["problems"]]


def uninstall(world, registry):
    shutil.rmtree(world.state / "state/installs")
    registry.clear_cache()


def guard(world, *flags, **options):
    entry = json.loads((world.root / ".mcp.json").read_text())["mcpServers"]["notes"]
    return Client(world, [str(BIN / "mcplock"), "guard", *flags, *entry["args"][1:]], **options)


def test_from_unenforced_to_enforced_to_another_release(world, registry):
    page = words(world.run("trust", "--offline", expect=0))
    assert "locked npm:srv 1.0.0, 2 packages; not enforced install scripts: off for dep" in page
    assert "floating package: srv" in page and "mcplock wrap" in page and "pin --release" not in page
    assert problems(world) == [("unenforced", "mcplock wrap notes")]

    world.run("wrap", expect=0)
    row = world.report("trust", expect=0).server
    assert (row["reason"], row["floating"], row["wouldLock"]) == ("matched", None, None)
    facts = {"version": "1.0.0", "packages": 2, "scripts": [], "scriptsOff": ["dep"], "enforced": True}
    assert row["lockedRelease"].items() >= facts.items()
    assert world.report("doctor", expect=0).server["release"] == row["lockedRelease"] | {"install": "installed"}
    assert "notes trust matched pass release npm:srv 1.0.0" in world.run("audit", "show", expect=0).out

    registry.publish_server("srv", "2.0.0", [HARMLESS])
    config = world.root / ".mcp.json"
    config.write_text(config.read_text().replace('"srv"', '"srv@2"'))
    page = words(world.run("trust", expect=0))
    assert "not enforced" in page and "`pin` would lock npm:srv 2.0.0, 1 package dependencies: 1 removed" in page
    doctor = world.report("doctor", expect=1)
    assert (doctor.server["problems"], doctor.server["release"]["enforced"]) == (["new-launch"], False)
    assert "npm:srv 1.0.0" in doctor.json["problems"][0]["message"]


def test_a_variable_in_a_clients_settings_that_loads_other_code_is_no_enforcement(world, registry):
    world.run("wrap", expect=0)
    world.write(".claude/settings.json", {"env": {"NODE_OPTIONS": "--max-old-space-size=4096", "PYTHONPATH": "src"}})
    world.run("verify", "--strict", "--offline", expect=0)

    world.write(".claude/settings.json", {"env": {"NODE_OPTIONS": "--require ./own.js"}})
    world.write("own.js", "")
    cause, remedy = "into which `NODE_OPTIONS` in .claude/settings.json loads other code", "in its own `env`"
    for command in (("verify", "--strict"), ("verify", "--strict", "--offline"), ("trust",), ("doctor",)):
        said = words(world.run(*command, expect=0 if command == ("trust",) else 1))
        assert cause in said and remedy in said and "mcplock wrap" not in said, command
    assert world.report("verify", expect=0).server["reason"] == "unenforced"
    assert not world.report("trust").server["lockedRelease"]["enforced"]
    assert not world.report("doctor").server["release"]["enforced"]

    world.run("unwrap", expect=0)
    world.configure("notes", NPX | {"env": {"NODE_OPTIONS": ""}})
    world.pin()
    world.run("wrap", expect=0)
    world.run("verify", "--strict", expect=0)


def test_trust_advises_a_release_only_where_one_can_be_locked(world):
    advised = {
        "npx -y srv": "floating package: srv names no exact version",
        "uvx srv==1.0": "its version is exact, but its dependencies float",
        "docker run -i srv:1.2": "its image's tag can be moved",
    }
    others = [f"docker run -i srv@sha256:{'a' * 64}", "dnx srv", "npx ./folder", "npx --brand-new srv", "node a.js"]
    for number, line in enumerate([*advised, *others]):
        world.configure(f"s{number}", {"command": line.split()[0], "args": line.split()[1:]})
    page = words(world.run("trust", "--offline", expect=0))
    assert all(f"{note}; lock it with `mcplock pin --release`" in page for note in advised.values())
    assert page.count("pin --release") == len(advised)


def test_doctor_on_what_keeps_the_locked_code_from_starting(world, registry):
    world.run("wrap", expect=0)
    (programs := world.folder / "only-node").mkdir()
    (node := programs / "node").write_text(f"#!/bin/sh\n: > '{world.folder}/ran'\n")
    node.chmod(0o755)
    without_npm = {"PATH": f"{BIN}{os.pathsep}{programs}"}
    assert problems(world, env=without_npm) == []
    assert not (world.folder / "ran").exists()
    assert problems(world, env={"PATH": str(BIN)}) == [("no-package-manager", "mcplock install notes")]

    uninstall(world, registry)
    page = world.run("doctor", expect=0).out
    assert "not installed yet" in page and "`mcplock install notes`" in page and "Protected" in page
    assert "`npm` is not on its PATH" in world.run("doctor", env=without_npm, expect=1).out
    assert not (world.state / "state/installs").exists()

    config = world.root / ".mcp.json"
    wrapped = config.read_text()
    assert '"mcp-tools.lock"' in wrapped
    world.write("other.lock", "version = 1\n")
    config.write_text(wrapped.replace('"mcp-tools.lock"', '"other.lock"'))
    assert ("unenforced", "mcplock wrap notes") in problems(world)
    world.run("wrap", "notes", expect=0)

    native = world.root / "mcp-tools.d/notes/package-lock.json"
    native.write_text(native.read_text().replace("1.0.0", "1.0.1"))
    assert problems(world) == [("damaged-release", "mcplock diff notes --upgrade")]


def test_doctor_knows_why_an_install_failed_after_the_guard_has_gone(world, registry):
    world.run("wrap", expect=0)
    uninstall(world, registry)
    registry.refused[registry.tarball_path("dep", "1.0.0")] = 403
    assert guard(world).process.wait(60) == 2
    (problem,) = world.report("doctor", expect=1).json["problems"]
    assert (problem["kind"], problem["command"]) == ("cannot-start", "mcplock install notes")
    assert problem["message"].endswith("its registry refused access")

    # This time the client gives up first.
    registry.refused.clear()
    registry.clear_cache()
    registry.requests.clear()
    registry.stall()
    client = guard(world)
    client.begin("initialize", **HELLO)
    eventually(lambda: registry.downloads)
    client.close()
    assert world.report("doctor", expect=0).server["release"]["install"] == "installing"
    original = registry.packages["dep"]["1.0.0"]
    registry.tamper("dep", "1.0.0")
    registry.release()
    eventually(lambda: world.notifications)
    assert "served other bytes" in world.run("doctor", expect=1).out

    registry.packages["dep"]["1.0.0"] = original
    world.run("install", expect=0)
    assert problems(world) == []
    assert "mcp_release_install notes install release npm:srv 1.0.0" in world.run("audit", "show", expect=0).out


def test_a_locked_file_is_partial_and_doctor_sees_it_change(world):
    script = shutil.copy(SCRIPTED, world.folder / "server.py")
    server = world.server(configured=False)
    world.configure("notes", {"command": sys.executable, "args": ["-S", str(script), str(server.path)]})
    world.pin("--release")
    world.run("wrap", expect=0)
    assert "partial: only that file is locked" in world.run("doctor", expect=0).out
    assert "partial: only that file is locked" in words(world.run("trust", "--offline", expect=0))
    script.write_text(script.read_text() + "\n")
    assert problems(world) == [("cannot-start", "mcplock diff notes --upgrade")]


def assert_only_the_server_is_seen(world, installed_file, *flags):
    row = world.report("observe", "--strict", "--all", *flags, expect=0).server
    seen = row["observation"]
    assert (row["findings"], seen["contacted"], seen["wrote"], seen["folded"]["launcher"]) == ([], [], [], 0)
    assert not any(os.path.basename(program) in ("npm", "npx", "uv", "uvx") for program in seen["ran"])
    assert not any("/installs/" in path for path in seen["read"])
    assert any("/installs/" in path and path.endswith(installed_file) for path in seen["runtime"]["read"])


def test_observing_watches_the_server_and_not_its_install(world, registry):
    need(not isinstance(strace_command(), str), "strace")
    world.run("wrap", expect=0)
    uninstall(world, registry)
    client = guard(world, "--observe").greet()
    assert "1.0.0" in client.call("whoami")["result"]["content"][0]["text"]
    client.close()
    assert_only_the_server_is_seen(world, "/node_modules/srv/index.js", "--seen")
    assert world.report("trust", "--offline").server["observed"]

    uninstall(world, registry)
    assert_only_the_server_is_seen(world, "/node_modules/srv/index.js")


def test_a_python_environment_is_the_runtimes(world, python_index):
    need(not isinstance(strace_command(), str), "strace")
    need(shutil.which("uvx", path=world.env["PATH"]), "uv")
    world.env |= python_index.env
    python_index.publish_server("srv", "1.0")
    world.configure("notes", {"command": "uvx", "args": ["srv"]})
    world.pin("--release")
    assert_only_the_server_is_seen(world, "/pyvenv.cfg")
    assert world.report("doctor").server["release"]["install"] == "installed"
