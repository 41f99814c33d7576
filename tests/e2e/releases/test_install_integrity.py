"""An install holds the locked code and loads no other, and what makes it gets none of the server's variables."""

import hashlib
import importlib.util
import json
import marshal
import os
import shutil
from pathlib import Path

import pytest
from support.python_index import seen_by_build
from support.releases import session

pytestmark = pytest.mark.registry

TOKEN = "registry-token-0123456789"


@pytest.fixture
def python_project(world, index):
    world.env |= index.env
    world.configure("notes", {"command": "uvx", "args": ["srv"]})
    return index


def lock_and_wrap(world, *flags):
    world.pin("--release", *flags)
    world.run("wrap", expect=0)
    return Path(session(world)["file"])


def is_found_and_mended(world, path):
    for command in ("verify", "install"):
        said = world.run(command, expect=2).text
        assert str(path) in said and "`mcplock install --reinstall notes`" in said
    if "holds data" in said:
        path.unlink()
    world.run("install", "--reinstall", "notes", expect=0)
    world.run("verify", "--strict", expect=0)
    return Path(session(world)["file"])


def test_a_change_to_an_npm_install_is_found(world, npm_project):
    server = lock_and_wrap(world)
    for name in ("../dep/index.js", "tools.json", "node_modules/dep.js", "index", "../../../node_modules/a/index.js"):
        path = (server.parent / name).resolve()
        before = path.stat() if path.exists() else None
        world.write(path, "1" * (before.st_size if before and before.st_size else 1))
        if before:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        server = is_found_and_mended(world, path)
    server.chmod(0o644)
    is_found_and_mended(world, server)


def test_a_change_to_a_python_install_is_found_and_its_own_bytecode_is_none(world, python_project):
    server = lock_and_wrap(world)
    session(world, env={"PYTHONOPTIMIZE": "1"})
    server.touch()
    session(world)
    for tag in ("opt-beartype0v23v1.pyc", "opt-typeguard4.pyc", "py311.nbi"):
        world.write(server.with_name("__pycache__") / f"dep.cpython-311.{tag}", "made by an import hook")
    world.run("verify", "--strict", expect=0)
    assert not list(server.parent.rglob("*.opt-*.pyc"))

    cached = Path(importlib.util.cache_from_source(str(server.with_name("dep.py"))))
    other = compile("VERSION = '1.0'; TAMPERED = True", "dep.py", "exec")
    cached.write_bytes(cached.read_bytes()[:16] + marshal.dumps(other))
    assert session(world)["tampered"]
    server = is_found_and_mended(world, cached)
    assert not session(world)["tampered"]
    is_found_and_mended(world, world.write(server.with_name("a.pth"), "import os"))


def test_an_install_that_was_made_elsewhere_is_made_again(world, npm_project):
    """Even with a manifest to match, as a poisoned cache would have."""
    server = lock_and_wrap(world)
    (dependency := server.parents[1] / "dep/index.js").write_text("// poisoned")
    manifest = json.loads((path := server.parents[2] / "manifest.json").read_text())
    manifest["node_modules/dep/index.js"][0] = hashlib.sha256(dependency.read_bytes()).hexdigest()
    path.write_text(json.dumps(manifest))
    assert world.report("install", expect=0).server["fetched"]
    assert (Path(session(world)["file"]).parents[1] / "dep/index.js").read_text() == ""


def test_no_package_outside_an_npm_install_is_loaded(world, npm_project):
    lock_and_wrap(world)
    outside = {
        "node_modules/above/index.js": "above",
        "node_modules/@a/scoped/index.js": "@a/scoped",
        "node_modules/deep/lib/part.js": "deep/lib/part.js",
        "node_modules/single.js": "single",
        "node_modules/dep/index.js": None,
        ".node_modules/global/index.js": "global",
        ".node_libraries/library.js": "library",
        "inherited/by-path.js": "by-path",
    }
    for name in outside:
        world.write(world.home / name, "")
    names, env = [*filter(None, outside.values())], {"NODE_PATH": str(world.home / "inherited")}
    loaded = session(world, env=env, load=[*names, "dep", "fs"])["loaded"]
    assert loaded == ["MODULE_NOT_FOUND", "ERR_MODULE_NOT_FOUND"] * len(names) + ["loaded"] * 4
    world.run("verify", "--strict", expect=0)


def test_no_module_outside_a_python_install_is_loaded_unless_the_entry_says_so(world, python_project):
    lock_and_wrap(world)
    folder = world.write(world.home / "inherited/extra.py", "").parent
    assert session(world, env={"PYTHONPATH": str(folder)}, load=["extra", "dep"])["loaded"] == [False, True]
    world.configure("notes", {"command": "uvx", "args": ["srv"], "env": {"PYTHONPATH": str(folder)}})
    lock_and_wrap(world)
    assert session(world, load=["extra"])["loaded"] == [True]


def test_npm_runs_nothing_that_the_entry_names(world, npm_project):
    ran = world.folder / "ran.txt"
    hook = world.write("hook.js", f"require('fs').appendFileSync({str(ran)!r}, process.argv[1] + '\\n')")
    for name in ("shell", "bin/npm"):
        world.write(name, f"#!/bin/sh\necho {name} >> {ran}\n").chmod(0o755)
    env = {
        "NODE_OPTIONS": f"--require {hook}",
        "npm_config_node_options": f"--require {hook}",
        "npm_config_script_shell": str(world.root / "shell"),
        "PATH": f"{world.root}/bin:{world.env['PATH']}",
    }
    world.write(".npmrc", "message=${NODE_OPTIONS}\n")
    npm_project.registry.publish("dep", "1.0.0", scripts={"postinstall": "node -e 0"})
    world.configure("notes", {"command": "npx", "args": ["-y", "srv"], "env": env})
    assert "`node-options` setting may load code" in world.run("pin", "--release", "--allow-scripts=dep", expect=2).err
    world.configure("notes", {"command": "npx", "args": ["-y", f"--node-options=--require {hook}", "srv"], "env": env})
    lock_and_wrap(world, "--allow-scripts=dep")
    npm_project.on_fresh_machine()
    session(world)
    assert {Path(line).name for line in ran.read_text().splitlines()} == {"srv"}
    ran.unlink()
    world.run("outdated", expect=0)
    world.run("install", "--reinstall", expect=0)
    assert not ran.exists()


def test_uv_runs_nothing_that_the_entry_names(world, python_project):
    ran = world.folder / "ran.txt"
    hook = world.write("hooks/sitecustomize.py", f"open({str(ran)!r}, 'a').close()")
    python_project.publish("dep", "1.1", sdist=True)
    env = {"PYTHONPATH": str(hook.parent), "API_KEY": "the-servers"}
    world.configure("notes", {"command": "uvx", "args": ["--with", "dep==1.1", "srv"], "env": env})
    world.pin("--release", "--allow-scripts=dep")
    ran.unlink()
    world.run("outdated", expect=0)
    world.run("install", "--reinstall", expect=0)
    assert not ran.exists() and "API_KEY" not in seen_by_build(world.state)


def test_npms_token_reaches_npm_and_neither_a_script_nor_the_server(world, npm_project):
    registry = npm_project.registry
    registry.publish("dep", "1.0.0", scripts={"postinstall": "env > variables.txt"})
    registry.token = TOKEN
    world.write(".npmrc", registry.login.replace(TOKEN, "${NODE_AUTH_TOKEN}"))
    world.env["NODE_AUTH_TOKEN"] = TOKEN
    world.configure("notes", {"command": "npx", "args": ["-y", "srv"], "env": {"API_KEY": "the-servers"}})
    lock_and_wrap(world, "--allow-scripts=dep")
    npm_project.on_fresh_machine()
    given = session(world)["env"]
    assert given["API_KEY"] == "the-servers" and TOKEN not in str(given)
    (seen,) = npm_project.installs.rglob("variables.txt")
    assert "npm_package_name=dep" in seen.read_text()
    assert TOKEN not in seen.read_text() and "the-servers" not in seen.read_text()


@pytest.mark.parametrize("login", ["variables", "address"])
def test_uvs_token_reaches_uv_and_neither_a_build_nor_the_server(world, python_project, login):
    index = python_project
    index.publish("dep", "1.1", sdist=True)
    index.login = f"me:{TOKEN}"
    if login == "variables":
        world.env |= {"UV_DEFAULT_INDEX": f"x={index.url}", "UV_INDEX_X_USERNAME": "me", "UV_INDEX_X_PASSWORD": TOKEN}
    else:
        world.env["UV_DEFAULT_INDEX"] = index.url.replace("://", f"://me:{TOKEN}@")
    world.configure("notes", {"command": "uvx", "args": ["--with", "dep==1.1", "srv"]})
    lock_and_wrap(world, "--allow-scripts=dep")
    assert TOKEN not in str(seen_by_build(world.state))
    shutil.rmtree(world.state)
    assert TOKEN not in str(session(world)["env"]) and TOKEN not in str(seen_by_build(world.state))
