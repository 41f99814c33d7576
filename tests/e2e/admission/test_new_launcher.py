"""A row in `LAUNCHERS` is all that a new launcher needs."""

import shutil
import subprocess
import sys

import pytest
from support.world import WINDOWS

pytestmark = pytest.mark.skipif(WINDOWS, reason="the launcher is a shell script")

WITH_ROW = """
import runpy
from mcplock.core.launchers import LAUNCHERS, Flags, Launcher, Syntax
syntax = Syntax({ecosystem!r}, Flags(switches="-y", valued="--colour"))
LAUNCHERS["newx"] = Launcher("newx", None, syntax=syntax, locked_as={locked_as!r})
runpy.run_module("mcplock", run_name="__main__")
"""


def with_row(world, ecosystem, locked_as=None):
    """Return a way to run the real command with a row for `newx`."""

    def run(*arguments, expect):
        program = WITH_ROW.format(ecosystem=ecosystem, locked_as=locked_as)
        process = world.spawn([sys.executable, "-c", program, *arguments], stderr=subprocess.STDOUT)
        text = process.communicate(timeout=200)[0].decode()
        assert process.returncode == expect, text
        return " ".join(text.split())

    return run


@pytest.fixture
def newx(world):
    """A launcher that starts a scripted server whatever it is asked for."""
    entry = world.server(configured=False).entry
    script = f"#!/bin/sh\nexec {entry['command']} {' '.join(entry['args'])}\n"
    world.write(world.folder / "programs/newx", script).chmod(0o755)
    world.configure("notes", {"command": "newx", "args": ["-y", "--colour", "red", "srv@1.0.0"]})


@pytest.mark.parametrize("ecosystem", ["npm", "pypi"])
def test_it_is_called_not_lockable_with_a_reason(world, newx, ecosystem):
    assert "mcplock cannot lock what newx starts" in with_row(world, ecosystem)("pin", "--release", expect=0)
    assert "release" not in world.pinned["notes"]


def test_it_is_denied_and_revoked(world, newx):
    run = with_row(world, "npm")
    run("pin", expect=0)
    world.settings('deny = ["npm:srv"]')
    assert "npm:srv" in run("verify", expect=3)
    world.settings("")
    run("revoke", "notes", expect=0)
    world.configure("renamed", {"command": "newx", "args": ["srv@2.0.0"]})
    assert "revoked" in run("verify", "renamed", expect=3)


def test_it_is_locked_as_the_manager_that_its_row_names(world, npm_project):
    (world.folder / "programs/newx").symlink_to(shutil.which("npx", path=world.env["PATH"]))
    world.configure("notes", npm_project.entry("srv") | {"command": "newx"})
    with_row(world, "npm", locked_as="npm")("pin", "--release", expect=0)
    assert (npm_project.release["package"], npm_project.release["version"]) == ("npm:srv", "1.0.0")
