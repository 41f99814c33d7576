"""Resolving an unapproved launch runs no program that its project chooses."""

import subprocess

import pytest
from support.python_machine import PYTHON
from support.world import BIN


@pytest.mark.parametrize(("launcher", "manager"), [("npx", "npm"), ("uvx", "uv")])
def test_no_package_manager_is_taken_from_beside_a_launcher_in_the_project(world, launcher, manager):
    ran = world.folder / "ran"
    (world.root / "tools").mkdir()
    (program := world.root / "tools" / manager).write_text(f"#!/bin/sh\ntouch '{ran}'\nexit 1\n")
    program.chmod(0o755)
    world.configure("notes", {"command": f"./tools/{launcher}", "args": ["srv"]})
    said = world.run("diff", "--release", expect=2).text
    assert not ran.exists() and "run a program from the project" in " ".join(said.split())


def test_no_python_is_taken_from_a_cache_in_the_project(world, index):
    ran = world.folder / "ran"
    world.env |= index.env | {"UV_PYTHON": PYTHON}
    fill = [BIN / "uvx", "--cache-dir=cache", "--isolated", "python", "-c", ""]
    subprocess.run(fill, cwd=world.root, env=world.env, check=True)
    (python,) = world.root.glob("cache/archive-*/*/bin/python")
    python.unlink()
    python.write_text(f"#!/bin/sh\n: > '{ran}'\nexit 1\n")
    python.chmod(0o755)
    world.configure("notes", {"command": "uvx", "args": ["--cache-dir=cache", "srv"]})
    world.run("diff", "--release")
    assert not ran.exists() and index.requests


def test_a_projects_settings_do_not_say_where_python_is_downloaded_from(world, index):
    world.env |= index.env | {"UV_PYTHON_DOWNLOADS": "never"}
    world.write("own.toml", f'python-downloads-json-url = "{index.url}pythons.json"\n')
    world.configure("notes", {"command": "uvx", "args": ["--config-file=own.toml", "--managed-python", "srv"]})
    said = world.run("diff", "--release", expect=2).text
    assert not index.requests and "no Python" in said
