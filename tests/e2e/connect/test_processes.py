"""Starting servers, and leaving nothing behind."""

import json
import signal

import pytest
from support.world import eventually, is_running, tool


@pytest.mark.parametrize("noise", ["Starting up...\n", json.dumps({"level": "info", "id": [1]}, indent=2) + "\n"])
def test_noise_on_stdout_is_skipped_with_a_note(world, noise):
    world.server(start={"stdout": noise})
    assert "not JSON-RPC" in world.pin().err


@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
def test_a_two_megabyte_listing_on_one_line(world, transport):
    world.server(transport=transport, tools=[tool(f"t{number}", "word " * 1200) for number in range(344)])
    assert world.report("pin", expect=0).server["toolCount"] == 344


@pytest.mark.parametrize(("flood", "cause"), [("x", "limit of 64 MiB"), ("y\n", "limit of 100,000 lines")])
def test_endless_output(world, flood, cause):
    server = world.server(start={"flood": flood})
    assert cause in world.report("verify", expect=2).server["error"]
    assert not any(map(is_running, server.pids))


def test_stderr_is_drained(world):
    world.server(start={"stderr": "e" * 256 * 1024})
    assert world.pin().err == ""


@pytest.mark.parametrize("child", ["attached", "detached"])
@pytest.mark.parametrize("start", [{"stubborn": True}, {}, {"exit": 0}])
def test_nothing_is_left_running(world, child, start):
    server = world.server(start={"child": child, **start})
    world.run("verify", expect=2 if "exit" in start else 0)
    assert len(server.pids) == 2
    assert not any(map(is_running, server.pids))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing_running(world, number):
    server = world.server(start={"child": "detached", "stubborn": True}, hold=["tools/list"])
    process = world.start("pin")
    eventually(lambda: server.received("tools/list"))
    process.send_signal(number)
    assert process.communicate(timeout=30) == (b"", b"")
    assert process.returncode == 128 + number
    assert not any(map(is_running, server.pids))
    assert not world.lock.exists()


def test_a_crash_shows_its_last_words_and_hides_no_other_result(world):
    crash = world.server("crash", start={"stderr": "ImportError: nope, with hunter-2-pass\n", "exit": 1})
    world.configure("crash", {**crash.entry, "env": {"DB": "hunter-2-pass"}})
    world.server()
    run = world.report("verify", expect=2)
    assert run.outcomes == {"crash": "error", "notes": "warn"}
    assert "ImportError: nope, with ***" in run.err
    assert "ImportError" not in run.out


def test_a_silent_server_times_out(world, transport):
    world.server(transport=transport, hold=["tools/list"])
    assert "within 1.5 s" in world.run("verify", "--timeout", "1.5", expect=2).out


def test_a_missing_program(world):
    world.configure("notes", {"command": "no-such-program-here"})
    assert "`no-such-program-here` was not found" in world.run("verify", expect=2).out


def test_identical_entries_are_started_once(world):
    server = world.server()
    world.configure("again", server.entry)
    world.pin()
    assert len(server.pids) == 1
    assert set(world.pinned) == {"notes", "again"}


def test_servers_are_read_at_the_same_time(world):
    servers = [world.server(f"s{number}", hold=["initialize"]) for number in range(10)]
    process = world.start("verify")
    eventually(lambda: all(server.received("initialize") for server in servers))
    for server in servers:
        server.set(hold=[])
    assert process.wait(30) == 0


def test_a_child_gets_only_what_it_needs(world):
    server = world.server(start={"environment": True})
    world.configure("notes", {**server.entry, "env": {"OWN": "1"}})
    world.settings('[servers.notes]\npass-env = ["WANTED"]')
    ours = {
        "GITHUB_TOKEN": "x",
        "UV_PUBLISH_TOKEN": "x",
        "WANTED": "w",
        "HTTPS_PROXY": "p",
        "UV_CACHE_DIR": "c",
        "TZ": "Asia/Tokyo",
    }
    world.pin(env=ours)
    theirs = server.logged("environment")[0]["environment"]
    assert {name: theirs[name] for name in (*ours, "OWN", "PYTHONHASHSEED") if name in theirs} == {
        "WANTED": "w",
        "HTTPS_PROXY": "p",
        "UV_CACHE_DIR": "c",
        "TZ": "UTC",
        "OWN": "1",
        "PYTHONHASHSEED": "0",
    }
