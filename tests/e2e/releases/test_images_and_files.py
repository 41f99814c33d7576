"""Releases that are one digest: an image, with a stand-in for a docker that lacks buildx, and a single file."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support.world import REPOSITORY, SCRIPTED

from mcplock.core.digests import digest_bytes
from mcplock.core.launch import Target
from mcplock.core.release import NotLockableError, ReleaseError
from mcplock.releases.manager import Resolution
from mcplock.releases.managers import manager_for

NAME, OLD, NEW = "registry.example/team/notes", "sha256:" + "a" * 64, "sha256:" + "b" * 64


class Docker:
    def __init__(self, world):
        stand_in = REPOSITORY / "tests/support/stand_in_docker.py"
        self.program = world.folder / "programs/docker"
        entry = world.server(configured=False).entry
        state = {"registry": {}, "store": {}, "server": [entry["command"], *entry["args"]]}
        self._path = world.write(world.folder / "engine.json", state)
        self.variables = world.folder / "engine-variables.txt"
        noting = f'[ "$1" = run ] || env >> "{self.variables}"'
        script = f'#!/bin/sh\n{noting}\nENGINE="{self._path}" exec "{sys.executable}" -S "{stand_in}" "$@"\n'
        world.write(self.program, script).chmod(0o755)
        args = ["run", "-i", f"{NAME}:1", "argument"]
        env = {"API_TOKEN": "the-servers", "DOCKER_CONFIG": "plugins", "DOCKER_CONTEXT": "chosen"}
        world.configure("notes", {"command": str(self.program), "args": args, "env": env})

    def __getitem__(self, key):
        return json.loads(self._path.read_text())[key]

    def set(self, **state):
        self._path.write_text(json.dumps(json.loads(self._path.read_text()) | state))

    def publish(self, digest):
        self.set(registry=self["registry"] | {f"{NAME}:1": digest, f"{NAME}@{digest}": digest})


def test_the_engine_gets_its_own_settings_and_none_of_the_servers_variables(world):
    docker = Docker(world)
    docker.publish(OLD)
    world.pin("--release")
    world.run("outdated", expect=0)
    given = docker.variables.read_text()
    assert "DOCKER_CONTEXT=chosen" in given and "the-servers" not in given and "DOCKER_CONFIG" not in given


def test_an_image_is_started_by_its_digest(world):
    docker = Docker(world)
    docker.publish(OLD)
    world.pin("--release")
    assert world.pinned["notes"]["release"] == {"package": "oci:team/notes", "version": "1", "tree": OLD}
    assert "registry.example" not in world.lock.read_text()
    docker.publish(NEW)
    assert world.report("outdated").server["outdated"]
    assert docker["store"][f"{NAME}:1"] == OLD
    docker.set(store={}, ran=None)
    world.run("verify", expect=0)
    assert docker["ran"] == ["-i", f"{NAME}@{OLD}", "argument"]
    world.pin("--upgrade")
    assert docker["ran"] == ["-i", f"{NAME}@{NEW}", "argument"]
    docker.program.unlink()
    assert "was not found" in world.run("install", expect=2).err


def test_a_local_build_has_no_release(world):
    docker = Docker(world)
    docker.publish(NEW)
    docker.set(store={f"{NAME}:1": OLD})
    assert "built or loaded on this machine" in world.run("pin", "--release").text
    assert docker["store"] == {f"{NAME}:1": OLD}


def test_a_changed_file_is_not_started(world):
    server, file = world.server(configured=False), Path(shutil.copy(SCRIPTED, world.folder))
    world.configure("notes", {"command": sys.executable, "args": ["-S", "../scripted.py", str(server.path)]})
    world.pin("--release")
    tree = digest_bytes(file.read_bytes())
    assert world.pinned["notes"]["release"] == {"package": "file:scripted.py", "version": tree[7:19], "tree": tree}
    file.write_text(file.read_text() + "# Changed.\n")
    server.forget()
    assert "mcplock diff --upgrade notes" in world.run("verify", expect=2).text
    assert not server.pids
    world.pin("--upgrade")
    world.run("verify", expect=0)


def test_which_files_are_gits(world):
    outside, inside = world.write(world.folder / "outside.js", ""), world.write("inside.js", "")
    (world.root / "out.js").symlink_to(outside)
    (world.folder / "in.js").symlink_to(inside)

    def resolve(file, root=world.root / "below"):
        return manager_for(Target(argv=("node", file), cwd=str(world.root)), root).resolve(Resolution()).release

    assert resolve("out.js").tree == resolve("../outside.js").tree == digest_bytes(b"")
    assert resolve("inside.js", root=world.folder).package == "file:inside.js"  # In no repository.
    for file in ("inside.js", "../in.js", "../home"):
        with pytest.raises(NotLockableError):
            resolve(file)
    with pytest.raises(ReleaseError, match="not found"):
        resolve("../outside")
