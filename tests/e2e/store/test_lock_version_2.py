"""A version 2 lock with its native files, which every later release must open whole. Never regenerate it."""

import re
import shutil
from pathlib import Path

import pytest

from mcplock.store.lockfile import parse_lock, render_lock

PROJECT = Path(__file__).parents[2] / "fixtures/version-2/project"
SIGNED = PROJECT.with_name("signed")


@pytest.fixture
def laid_out(world):
    shutil.copytree(PROJECT, world.root, dirs_exist_ok=True)
    (world.root / "wrapped.json").rename(world.root / ".mcp.json")


def test_its_signatures_count(world, laid_out):
    world.administer(f"require = ['guard', 'release', 'signature']\nsigners = '{SIGNED / 'allowed_signers'}'")
    world.run("verify", "--offline", expect=1)
    shutil.copy(SIGNED / "mcp-tools.lock", world.lock)
    world.run("verify", "--offline", expect=0)


def test_its_releases_agree_with_their_files_and_launches(world, laid_out):
    rows = world.report("verify", "--strict", "--offline", expect=0).json["servers"]
    releases = [(row["release"]["package"], row["release"]["version"], row["release"]["scripts"]) for row in rows]
    assert releases == [("npm:srv", "1.0.0", ["dep"]), ("pypi:srv", "1.0", ["dep"])]

    world.lock.write_text(world.lock.read_text().replace("version = 2", "version = 1"))
    assert "needs `version = 2`" in world.run("verify", "--offline", expect=2).err


@pytest.mark.parametrize(
    ("words", "flags", "enforced"),
    [
        ("", [], True),
        ('"--user",', [], False),
        ("", ["--lock", "other.lock"], False),
        ('"--config", "part/.mcp.json",', [], False),
    ],
)
def test_a_guard_without_a_lock_enforces_the_one_that_it_would_find(world, words, flags, enforced):
    shutil.copytree(PROJECT, world.root, dirs_exist_ok=True)
    shutil.copytree(PROJECT / "mcp-tools.d", world.root / "other.d")
    shutil.copy(world.lock, world.root / "other.lock")
    world.write("part/mcp-tools.lock", "version = 1\n")
    wrapped = world.root / "wrapped.json"
    world.write(".mcp.json", re.sub(r'"--config".*lock",', words, wrapped.read_text()))
    wrapped.unlink()
    row = world.report("verify", "notes", "--offline", *flags).server
    assert row["reason"] == ("not-read" if enforced else "unenforced")


def test_a_remote_launch_of_the_same_server_is_not_said_to_have_the_release(world):
    shutil.copytree(PROJECT, world.root, dirs_exist_ok=True)
    (world.root / "wrapped.json").rename(world.root / ".mcp.json")
    world.write(".cursor/mcp.json", {"mcpServers": {"notes": {"url": "http://127.0.0.1:9/mcp"}}})
    rows = world.report("verify", "notes", "--offline").json["servers"]
    assert {row["sources"][0].partition(":")[0]: bool(row["release"]) for row in rows} == {
        ".mcp.json": True,
        ".cursor/mcp.json": False,
    }


@pytest.mark.parametrize("folder", [PROJECT, SIGNED], ids=lambda folder: folder.name)
def test_it_is_written_again_byte_for_byte(folder):
    text = (folder / "mcp-tools.lock").read_text()
    assert render_lock(parse_lock(text, "lock")) == text
