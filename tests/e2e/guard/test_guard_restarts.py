"""A guard whose server is restarted again and again, as on branch switches, keeps nothing of the earlier starts."""

import contextlib

import psutil
import pytest
from support.client import Client
from support.releases import whoami
from support.world import eventually

SWITCHES = 4
# It is slow to end, and leaves a process outside its group that holds its pipes.
UNTIDY = {
    "stubborn": True,
    "run": "import subprocess as s; s.Popen(['sleep', '60'], start_new_session=True)",
}


def held_by(client):
    """Zombies are among the processes."""
    guard = psutil.Process(client.process.pid)
    return {"threads": guard.num_threads(), "descriptors": guard.num_fds(), "processes": len(guard.children(True))}


def assert_settles_at(client, most):
    def excess():
        return {what: count - most[what] for what, count in held_by(client).items() if count > most[what]}

    with contextlib.suppress(AssertionError):
        eventually(lambda: not excess(), 10)
        return
    assert not excess()


@pytest.mark.parametrize(
    ("transport", "start"),
    [("stdio", {}), ("stdio", UNTIDY), ("http", {}), ("sse", {})],
    ids=["stdio", "untidy", "http", "sse"],
)
def test_a_branch_that_denies_the_server(world, transport, start):
    server = world.server(transport=transport, start=start)
    world.pin()
    client = Client.guarding(world, server).greet()
    assert "result" in client.call()
    before = held_by(client)
    for _ in range(SWITCHES):
        world.settings("allow = []")
        eventually(lambda: "error" in client.call())
        world.settings("")
        eventually(lambda: "result" in client.call())
    # From its first verdict other than a pass, a guard keeps one file locked for `doctor`.
    assert_settles_at(client, before | {"descriptors": before["descriptors"] + 1})


def test_branches_that_lock_different_releases(world, npm_project):
    world.pin("--release")
    world.run("wrap", expect=0)
    branches = {"1.0.0": npm_project.committed}
    npm_project.publish("1.1.0")
    world.pin("--upgrade")
    branches["1.1.0"] = npm_project.committed
    npm_project.on_fresh_machine()
    client = npm_project.client().greet()
    whoami(client)
    before = held_by(client)

    def switch(version):
        for name, data in reversed(branches[version].items()):
            world.write(name, data)
        client.begin("ping")

    def wait_for(version):
        eventually(lambda: version in str(client.call("whoami").get("result")))

    npm_project.registry.stall()
    for number in range(SWITCHES):
        switch("1.0.0")
        eventually(lambda: not psutil.pid_exists(npm_project.starts[number]["pid"]))  # noqa: B023
        switch("1.1.0")
        wait_for("1.1.0")
    # One thread waits for the one install, on its pipe.
    assert_settles_at(
        client, {"threads": before["threads"] + 1, "descriptors": before["descriptors"] + 2, "processes": 3}
    )
    npm_project.registry.release()
    for version in list(branches) * SWITCHES:
        switch(version)
        wait_for(version)
    assert_settles_at(client, before | {"descriptors": before["descriptors"] + 1})
