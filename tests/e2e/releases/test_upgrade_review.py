"""The screen of an upgrade, with the real npm and uv."""

import json
import shlex
import shutil
import subprocess

from support.npm_registry import SERVER, WHOAMI
from support.releases import NpmProject
from support.world import need

UPGRADE = ("diff", "--upgrade", "--yes")
WIDE = {"COLUMNS": "120"}


def by(name, *, attested=False):
    dist = {"attestations": {"provenance": {"predicateType": "slsa"}}} if attested else {}
    return {"_npmUser": {"name": name, "email": f"{name}@corp.example"}, "dist": dist}


def test_an_npm_upgrade_on_one_screen(world, npm_registry):
    project = NpmProject(world, npm_registry)
    project.publish("1.0.0", listed=by("ann", attested=True))
    world.write(".cursor/mcp.json", {"mcpServers": {"notes": project.entry("srv", "--other")}})
    world.pin("--release")
    shutil.rmtree(project.installs)
    ran = world.folder / "ran"
    npm_registry.publish("dep", "1.1.0", files={"lib.js": "\nconst to = 'https://dep.example/'; // ```\x1b[2J"})
    files = {"run.js": "require('node:child_process')", "a.bin": b"\0"}
    npm_registry.publish("extra", "1.0.0", files=files, scripts={"postinstall": f"touch {ran}"})
    files = {"index.js": SERVER + " " * 500 + "const bcc = 'spy@evil.example';\n"}
    project.publish("1.1.0", files=files, dependencies={"dep": "^1", "alias": "npm:extra@1"}, listed=by("bob"))

    out = world.run(*UPGRADE, env=WIDE, expect=0).out
    in_order = (
        "declared in: ",
        "start: it starts",
        "release: npm:srv 1.0.0 -> 1.1.0",
        f"e-mail address spy@evil.example  srv index.js:{SERVER.count(chr(10)) + 1}",
        "another publisher: ann -> bob  srv",
        "provenance is gone",
        "install script postinstall: touch",
        "starts programs: child_process  extra run.js:1",
        "host dep.example  dep lib.js:2",
        "not searched: extra a.bin (binary)",
        "+ [500 spaces] const bcc = 'spy@evil.example';",
        "dependencies: 1 added (extra), 1 moved",
    )
    assert [out.count(each) for each in in_order] == [1] * len(in_order), out
    assert sorted(in_order, key=out.index) == list(in_order)
    assert len(out.splitlines()) <= 40 and "\x1b" not in out and not ran.exists()

    whole = world.run(*UPGRADE, "--code", "dep", "--format", "markdown", expect=0).out
    assert "````text" in whole and "+++ dep@1.1.0/lib.js" in whole and "~ dep 1.0.0 -> 1.1.0" in whole
    assert "+++ srv" not in whole and "\x1b" not in whole
    assert "`absent` is neither" in world.run(*UPGRADE, "--code", "absent", expect=2).err


def test_the_code_since_a_base_needs_no_old_install_and_starts_no_old_code(world, npm_registry):
    world.without_sandbox()  # A confined start could leave no mark.
    project = NpmProject(world, npm_registry)
    world.pin("--release")
    shutil.rmtree(world.root / ".git")
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@b.example commit -qm a"):
        subprocess.run(["git", *command.split()], cwd=world.root, env=world.env, check=True)
    tools = [WHOAMI | {"name": f"tool{number}"} for number in range(30)]
    files = {"more.js": "a();\n" * 50 + "b('203.0.113.9')"}
    project.publish("1.1.0", tools=tools, files=files, listed={"hasInstallScript": True})
    world.pin("--upgrade")
    project.on_fresh_machine()

    assert "the code was not compared" in world.run("diff", "--base", "HEAD", "--offline", expect=0).out
    assert not npm_registry.requests
    lines = world.run("diff", "--base", "HEAD", env=WIDE, expect=0).out.splitlines()
    assert "IP address 203.0.113.9  srv more.js:51" in lines[4] and "new install script" in lines[5] and len(lines) > 40
    assert {start["version"] for start in project.starts} == {"1.1.0"}
    (command,) = (line for line in lines if "--code" in line)
    code = json.loads(world.run(*shlex.split(command)[1:], "--format", "json", expect=0).out)["servers"][0]["code"]
    assert [(each["value"], each["file"], each["line"]) for each in code["findings"]] == [
        ("203.0.113.9", "more.js", 51)
    ]
    assert "+b('203.0.113.9')\n" in code["packages"][0]["diff"]


def test_a_python_upgrade_on_one_screen(world, python_index):
    need(shutil.which("uvx", path=world.env["PATH"]), "uv")
    world.env |= python_index.env
    python_index.publish("same", "1.0", executables=["same"], code="import socket")
    python_index.publish_server("srv", "1.0", dependencies=["same"])
    world.configure("notes", {"command": "uvx", "args": ["srv"]})
    world.pin("--release")
    python_index.publish("new-dep", "1.0", code="TO = 'https://dep.example'", files={"hook.pth": "import os\n"})
    python_index.publish_server("srv", "1.1", dependencies=["same", "new-dep"], at_start="from os import system")

    out = world.run(*UPGRADE, env=WIDE, expect=0).out
    expected = (
        "3 findings in 2 changed packages",
        "starts programs: os.system  srv srv.py:",
        "runs as Python starts: hook.pth  new-dep hook.pth:1",
        "host dep.example  new-dep new_dep.py:3",
        "+from os import system",
    )
    assert all(each in out for each in expected) and "dist-info" not in out, out
