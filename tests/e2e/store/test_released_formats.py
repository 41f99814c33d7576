"""Files that a release wrote, which every later one must open whole. Never regenerate them; add a folder."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from support.world import SCRIPTED, read_only

VERSION_1 = Path(__file__).parents[2] / "fixtures/version-1"


@pytest.fixture(autouse=True)
def laid_out(world):
    shutil.copytree(VERSION_1 / "project", world.root, dirs_exist_ok=True)
    shutil.copytree(VERSION_1 / "state", world.state / "state")
    shutil.copy(SCRIPTED, world.root / "server.py")
    (world.root / "wrapped.json").rename(world.root / ".mcp.json")
    for path in list(world.state.glob("state/*/*.json")):
        key = json.dumps([str(world.lock.resolve()), path.stem])
        path.rename(path.with_stem(hashlib.sha256(key.encode()).hexdigest()))


def test_the_lock_with_its_variant_verifies_and_is_not_rewritten(world):
    variants = [world.report("verify", "notes", "--strict", *flags, expect=0) for flags in ((), ("--as", "vscode"))]
    assert [run.server["variant"] for run in variants] == [None, "vscode"]
    world.pin("notes")
    assert world.lock.read_bytes() == (VERSION_1 / "project/mcp-tools.lock").read_bytes()


def test_the_audit_log_is_read_and_continued(world):
    records = len(world.audit_log.read_text().splitlines())
    world.run("verify", "notes")
    assert f"{records + 1} records" in world.run("audit", "verify", expect=0).out
    assert "read_note" in world.run("audit", "show", expect=0).out


def test_the_baseline_and_the_revocation_still_block(world):
    world.write("draft.json", {"tools": [read_only("save")]})
    assert world.report("verify", expect=3).outcomes == {"draft": "block", "far": "block", "notes": "pass"}


def test_what_guards_saw_and_observed(world):
    assert world.report("diff", "notes", "--seen", expect=0).server["pinState"] == "matched"
    (finding,) = world.report("observe", "notes", "--seen", expect=0).server["findings"]
    assert finding["evidence"] == ["/example/project/.env"]
    assert world.report("trust", "notes", "--offline", expect=0).server["egress"] == "none seen"


def test_a_wrapped_config_is_unwrapped(world):
    world.run("unwrap", expect=0)
    servers = json.loads((world.root / ".mcp.json").read_text())["mcpServers"]
    assert servers["far"] == {"type": "http", "url": "http://127.0.0.1:9/mcp", "headers": {"X-Team": "docs"}}
    assert servers["notes"] == {"command": "python", "args": ["-S", "server.py", "notes.json"]}
