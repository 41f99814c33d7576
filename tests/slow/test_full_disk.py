"""`freeze`, `revoke` and `airlock deny` stop the calls although nothing can be written."""

import contextlib
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.client import Client
from support.people import enrol, person
from support.station import Station
from support.world import eventually, is_running, read_only, tool
from test_faults import no_room

WHY_NOT = "from mcplock.commands.doctor.starting import state_fault; print(getattr(state_fault(), 'message', 'usable'))"


class SmallDisk:
    """A tmpfs for the state folder, in a namespace that every process of the world then joins."""

    def __init__(self, world, lacking):
        (folder := world.state / "state").mkdir(parents=True)
        script = f"mount -t tmpfs -o size=1m,nr_inodes=200,mode=700 none '{folder}' && echo mounted && exec cat"
        if not (shutil.which("unshare") and shutil.which("nsenter")):
            pytest.skip("needs unshare and nsenter")
        holder = world.spawn(["unshare", "-rm", "sh", "-c", script], stdin=subprocess.PIPE)
        if not holder.stdout.readline():
            pytest.skip("may not mount a file system")
        join, spawn = ["nsenter", "-t", str(holder.pid), "-U", "-m", "--preserve-credentials"], world.spawn
        world.spawn = lambda argv, **options: spawn([*join, f"--wd={world.root}", *argv], **options)
        self.folder, self._lacking, self.options = Path(f"/proc/{holder.pid}/root{folder}"), lacking, {}
        self._names = (f"filler-{number}" for number in itertools.count())

    def fill(self):
        with contextlib.suppress(OSError), open(self.folder / "filler-blocks", "ab", 0) as filler:
            while "blocks" in self._lacking:
                filler.write(bytes(4096))
        with contextlib.suppress(OSError):
            while "inodes" in self._lacking:
                (self.folder / next(self._names)).touch()

    def clear(self):
        for filler in self.folder.glob("filler-*"):
            filler.unlink()


class NoWrites:
    """Where nothing can be mounted. Not even a byte can be overwritten, as on a copy-on-write file system."""

    def __init__(self, world):
        self.folder, self.options = world.state / "state", {}

    def fill(self):
        self.options = no_room(0)

    def clear(self):
        self.options = {}


@pytest.fixture(params=["blocks", "inodes", "blocks and inodes", "writes"])
def disk(request, world):
    return NoWrites(world) if request.param == "writes" else SmallDisk(world, request.param)


def refusal(reply):
    return reply["error"]["message"] if "error" in reply else reply["result"].get("isError") and str(reply["result"])


def test_revoke(world, disk):
    server, other = world.server(), world.server("other")
    world.pin()
    running, bystander = Client.guarding(world, server).greet(), Client.guarding(world, other, name="other").greet()
    assert not refusal(running.call())
    disk.fill()
    assert "Revoked notes" in world.run("revoke", "notes", expect=0, **disk.options).out
    assert "revoked" in refusal(running.call())
    eventually(lambda: not any(map(is_running, server.pids)))
    assert not refusal(bystander.call())

    world.configure("notes", None)  # So that only the revocation itself knows the launch.
    world.lock.unlink()
    shutil.rmtree(disk.folder / "launches")
    disk.fill()
    for name in ("notes", "renamed"):
        assert "revoked" in refusal(Client.guarding(world, server, name=name).greet().call())
    world.run("revoke", "--undo", "notes", expect=2, **disk.options)
    disk.fill()
    world.run("revoke", "--all", expect=0, **disk.options)
    assert "revoked" in refusal(bystander.call())

    disk.clear()
    world.run("revoke", "--undo", "--all", expect=0)
    assert not refusal(Client.guarding(world, server).greet().call())


def test_revoke_kills_the_tokens(world, disk):
    server = world.server(transport="http", oauth={})
    world.run("login", "notes", env=world.browser(), expect=0)
    world.pin()
    disk.fill()
    world.run("revoke", "notes", "--logout", expect=0, **disk.options)
    assert {each["revoked"] for each in server.logged("revoked")} == set(server.logged("issued")[0]["issued"])


@pytest.mark.parametrize("way", ["command", "station"])
def test_deny_and_freeze(world, disk, way):
    server, alice = world.server(tools=[read_only(), tool("write"), tool("free")]), person(world)
    enrol(world, alice)
    world.settings('airlock = true\nhold = 0\n[servers.notes]\nairlock-exempt = ["free"]')
    world.pin()
    client = Client.guarding(world, server).greet()
    assert refusal(client.call("write", id="1")) and refusal(client.call("write", id="2"))
    first, second = (each["id"] for each in world.run("airlock", "list", "--format", "json").json["requests"])
    for request in (first, second):
        world.run("airlock", "approve", request, "--key", alice.key, "--yes", expect=0)
    disk.fill()
    station = Station(world, **disk.options).connect() if way == "station" else None

    if station:
        assert station.ask("/api/deny", {"id": first}).status == 200
    else:
        assert "has no receipt" in world.run("airlock", "deny", first, expect=0, **disk.options).err
    disk.clear()  # With room, an approved call would run.
    for guard in (client, Client.guarding(world, server).greet()):
        assert "denied" in refusal(guard.call("write", id="1"))

    assert not refusal(client.call("free"))
    disk.fill()
    if station:
        assert station.ask("/api/freeze", {}).json == {"voided": 1}
    else:
        assert "voided 1 open request" in world.run("freeze", expect=0, **disk.options).out
    disk.fill()
    for guard in (client, Client.guarding(world, server).greet()):
        assert "frozen" in refusal(guard.call("free"))
    assert [call["params"]["name"] for call in server.received("tools/call")] == ["free"]


def test_a_state_folder_without_room_is_named(world, disk):
    def said():
        return world.spawn([sys.executable, "-c", WHY_NOT], **disk.options).communicate()[0].decode()

    assert (said(), list(disk.folder.glob("*"))) == ("usable\n", [])
    disk.fill()
    assert f"a guard cannot write to {world.state / 'state'}" in said()
    assert not list(world.folder.rglob("*.tmp"))


def test_without_any_spare_file_nothing_is_claimed(world):
    SmallDisk(world, "blocks and inodes").fill()
    for command in (["revoke", "notes"], ["freeze"]):
        failed = world.run(*command, expect=2)
        assert ("no space left" in failed.err, failed.out) == (True, "")


def test_the_station_sees_that_a_client_waits(world):
    disk = SmallDisk(world, "blocks and inodes")
    server = world.server(tools=[tool("write")])
    enrol(world, person(world))
    world.settings("airlock = true\n")
    world.pin()
    client, station = Client.guarding(world, server).greet(), Station(world).connect()

    def awaited():
        return [each["awaited"] for each in station.ask("/api/state").json["requests"]]

    first = client.begin("tools/call", name="write")
    eventually(lambda: awaited() == [True])
    client.notify("notifications/cancelled", requestId=first)
    eventually(lambda: awaited() == [False])
    disk.fill()
    client.begin("tools/call", name="write")
    eventually(lambda: awaited() == [True])
