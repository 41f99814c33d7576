"""Power cuts, stopped processes, folders that cannot be written, and servers that crash."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from support.releases import connect, session, whoami
from support.world import bound_by_permissions, eventually, need

MCPLOCK = [sys.executable, "-m", "mcplock"]


def system_calls(world, *arguments):
    """The flushes and renames of a command, as (call, the last path in it)."""
    need(shutil.which("strace"), "strace")
    log = world.folder / "calls"
    traced = ["strace", "-fy", "--seccomp-bpf", "-o", log, "-e", "trace=/^(fsync|syncfs|rename.*)$"]
    assert world.spawn([*map(str, traced), *MCPLOCK, *arguments]).wait(120) == 0
    calls = re.findall(r'(?m)^\d+ +(fsync|syncfs|rename)\w*\(.*[<"](/[^>"]*)[>"]', log.read_text())
    return [(call, re.sub(r"/\.([^/]+)\.\w+\.tmp$", r"/\1", path)) for call, path in calls]


def in_order(calls, *wanted):
    remaining = iter(calls)
    return all((call, str(path)) in remaining for call, path in wanted)


def test_nothing_is_marked_complete_before_it_is_flushed(world, npm_project):
    calls = system_calls(world, "pin", "--release")
    (staged,) = {path for call, path in calls if re.search(r"/\.staged/\w+$", path)}
    lock = [("fsync", world.lock), ("rename", world.lock), ("fsync", world.root)]
    assert in_order(calls, ("fsync", staged), ("fsync", npm_project.folder.parent), *lock)

    npm_project.on_fresh_machine()
    calls = system_calls(world, "install")
    (ready,) = npm_project.installs.glob("*/ready")
    attempt = ready.with_name(ready.read_text().split()[1])
    assert in_order(calls, ("syncfs", attempt), ("fsync", ready), ("rename", ready), ("fsync", ready.parent))


def test_carried_data_is_flushed_before_the_ledger_names_it(world, npm_project):
    session(world, write={"kept/notes.json": "mine"})
    calls = system_calls(world, "pin", "--release") + system_calls(world, "install")
    carried = [(at, path) for at, (call, path) in enumerate(calls) if call == "rename" and path.endswith("/notes.json")]
    assert carried
    for at, path in carried:
        ledger = next(later for later in range(at, len(calls)) if calls[later][1].endswith("ledger.json"))
        assert ("fsync", os.path.dirname(path)) in calls[at:ledger]


def test_a_server_goes_on_through_a_reinstall_and_pruning(world, npm_project):
    """It renames its process, so no command line shows where it runs from."""
    world.pin("--release")
    world.run("wrap", expect=0)
    client = connect(world, TITLE="notes").greet()
    running = whoami(client)["file"]

    def prune():
        for manifest in npm_project.installs.glob("*/*/manifest.json"):
            os.utime(manifest, (0, 0))
        world.run("install", cwd=empty, expect=0)

    (empty := world.folder / "empty").mkdir()
    world.run("install", "--reinstall", expect=0)
    prune()
    assert whoami(client, load=["dep"], read=["tools.json"])["read"] != [None]
    client.close()
    prune()
    assert not os.path.exists(running)


@pytest.mark.parametrize("folder", ["mcp-tools.d", "mcp-tools.d/notes"])
def test_a_release_folder_that_cannot_be_written_leaves_the_lock(world, npm_project, folder):
    need(sys.platform == "linux" or os.geteuid(), "a user other than root")
    world.pin("--release")
    before = npm_project.committed
    npm_project.publish("1.1.0")
    (world.root / folder).chmod(0o500)
    said = world.run("pin", "--upgrade", expect=2, preexec_fn=bound_by_permissions).text
    (world.root / folder).chmod(0o700)
    assert f"cannot write to {folder}: permission denied" in said and "the lock is as it was" in said
    assert npm_project.committed == before


def test_a_fault_after_the_lock_was_replaced_says_so(world, npm_project):
    world.pin("--release")
    npm_project.publish("1.1.0")
    (blocked := npm_project.folder / "requirements.txt").mkdir()
    said = world.run("pin", "--upgrade", expect=2).text
    assert "mcp-tools.lock was written, but mcp-tools.d could not be updated" in said and "as it was" not in said
    assert npm_project.release["version"] == world.events()[-1]["release"]["version"] == "1.1.0"
    blocked.rmdir()
    world.pin()
    assert not (world.root / "mcp-tools.d/.staged").exists()


def test_the_wait_for_a_stopped_install_ends_and_names_it(world, npm_project, npm_registry):
    world.pin("--release")
    npm_project.on_fresh_machine()
    npm_registry.stall()
    first = world.start("install")
    eventually(lambda: npm_registry.downloads)
    waiting = world.start("install", stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    with pytest.raises(subprocess.TimeoutExpired):  # One that is only slow is waited for.
        waiting.wait(13)
    first.send_signal(signal.SIGSTOP)
    said = waiting.communicate(timeout=60)[0].decode()
    first.send_signal(signal.SIGCONT)
    npm_registry.release()
    assert waiting.returncode == 2 and f"mcplock process {first.pid}" in said and "Ctrl-Z" in said
    assert first.wait(60) == 0


def test_a_crash_for_want_of_an_install_script_names_the_flag(world, npm_project, npm_registry):
    build = {"install": "node -e \"require('fs').writeFileSync('built.js', '')\""}
    npm_registry.publish("dep", "1.1.0", files={"index.js": "require('./built.js')"}, scripts=build)
    world.configure("notes", {"command": "npx", "args": ["-y", "srv"]})
    assert "`mcplock diff notes --release --allow-scripts dep`" in world.run("pin", "--release", expect=2).text
    assert "whoami" in world.run("diff", "notes", "--release", "--allow-scripts", "dep", "--yes", expect=0).text


def test_a_crash_in_a_call_names_the_script_too(world, npm_project, npm_registry):
    npm_registry.publish("dep", "1.1.0", files={"late.js": "process.exit(3)"}, scripts={"install": "true"})
    world.pin("--release")
    world.run("wrap", expect=0)
    client = connect(world).greet()
    assert "error" in client.ask("tools/call", name="whoami", arguments={"load": ["dep/late.js"]})
    client.close()
    assert "--allow-scripts dep" in client.stderr


def test_a_crash_from_a_newer_dependency_names_the_day_to_go_back_to(world, npm_project, npm_registry):
    npm_registry.publish("dep", "1.1.0", files={"index.js": "throw 1"}, age=timedelta(days=5))
    world.configure("notes", {"command": "npx", "args": ["-y", "srv"]})
    said = world.run("pin", "--release", expect=2).text
    day = re.search(r"`mcplock diff notes --release --as-of ([\d-]+)`", said)[1]
    assert (datetime.now(UTC).date() - datetime.fromisoformat(day).date()).days in (30, 31)
    assert "by hand" not in said
    world.pin("--as-of", day)


def test_a_script_that_prints_without_measure_does_not_fill_memory(tmp_path):
    code = """
import resource, sys
from mcplock.releases.running import run
loud = "import os\\nfor _ in range(600): os.write(1, bytes(2**20))\\nprint('end')"
assert run([sys.executable, "-c", loud], None, {}).out.endswith("end\\n")
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""
    assert int(subprocess.check_output([sys.executable, "-c", code])) < 400e6


@pytest.mark.parametrize(
    ("key", "good", "bad", "shown"),
    [
        ("deny", "npm:p{}", "npm:left-pad@^1", "`npm:left-pad@^1`"),
        ("deny", "npm:p{}", "url:https://me:hunter2@h.test/?key=hunter2", "`url:https://h.test/?…`"),
        ("egress", "h{}.test", "https://h.test", "`https://h.test`"),
        ("allow", "s{}", 7, "an entry that is not a text in quotes"),
    ],
)
def test_one_bad_entry_among_many_is_named_with_its_line(world, key, good, bad, shown):
    entries = [bad if number == 317 else good.format(number) for number in range(500)]
    world.settings(f"{key} = {json.dumps(entries, indent=2)}")
    world.server()
    said = world.run("verify", expect=2).text
    assert "mcplock.toml:319:" in said and f"and has {shown}" in said and "hunter2" not in said
