"""A version 3 lock, with a sandbox, a skill, a page and an extension. Every later release must open it whole.

Never regenerate it.
"""

import shutil
from pathlib import Path

import pytest
from support.world import SCRIPTED, need_sandbox

from mcplock.core.errors import LockError
from mcplock.store.lockfile import parse_lock, render_lock

PROJECT = Path(__file__).parents[2] / "fixtures/version-3/project"
TEXT = (PROJECT / "mcp-tools.lock").read_bytes().decode()


def test_it_is_written_again_byte_for_byte():
    assert render_lock(parse_lock(TEXT, "lock")) == TEXT


def test_its_server_and_its_grants_still_match(world):
    need_sandbox()
    shutil.copytree(PROJECT, world.root, dirs_exist_ok=True)
    shutil.copy(SCRIPTED, world.root)
    (world.root / "script.json.log").touch()
    (world.root / "config.json").rename(world.root / ".mcp.json")
    row = world.report("verify").server
    assert (row["pinState"], row["changed"]) == ("matched", [])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("version = 3", "version = 2"),
        ('["com.example/own"]', "[1]"),
        ('"csp sha256', '"tool sha256'),
        ("fields.frontmatter", "fields.content"),
        ("fields.content", "files.content"),
        ('files."SKILL.md" = "sha256', 'files."SKILL.md" = "md5'),
    ],
)
def test_damage_is_an_error(old, new):
    with pytest.raises(LockError):
        parse_lock(TEXT.replace(old, new), "lock")
