"""An administrator's file that holds nothing is an error, since a download or a crash leaves it so."""

import pytest
from support.client import GATE_SHUT, Client, code_of
from support.people import administer, person
from support.world import eventually

from mcplock.config.settings import administrator_settings
from mcplock.core.errors import ConfigError
from mcplock.system import folders


@pytest.mark.parametrize("content", [b"", b" \r\n\t", bytes(1), bytes(4096), b"\xef\xbb\xbf", b"\xff\xfe\n\0"])
def test_the_systems_file(world, monkeypatch, content):
    monkeypatch.setattr(folders, "system_folder", lambda: world.folder / "etc")
    world.write(world.folder / "etc/mcplock.toml", content)
    with pytest.raises(ConfigError, match=r"mcplock\.toml"):
        administrator_settings()


def test_every_command_that_obeys_it_stops_and_the_kill_switch_does_not(world):
    server = world.server()
    world.pin()
    server.forget()
    world.administer("")
    for command in ("verify", "pin", "diff", "trust", "observe", "install", "outdated", "signers list"):
        assert "is empty" in world.run(*command.split(), expect=2).text
    doctor, guard = world.run("doctor"), Client.guarding(world, server)
    assert doctor.code and "is empty" in doctor.text
    assert (guard.close(), server.pids) == (2, [])
    world.run("freeze", expect=0)
    world.run("revoke", "notes", expect=0)


def test_a_running_guard_shuts_until_the_file_is_back(world):
    server = world.server()
    world.pin()
    world.administer('deny = ["npm:other"]')
    client = Client.guarding(world, server).greet()
    assert "result" in client.call()
    world.administer("")
    eventually(lambda: code_of(client.call()) == GATE_SHUT)
    world.administer("# No rules.")
    eventually(lambda: "result" in client.call())


def test_an_empty_list_of_signers_frees_nothing(world):
    alice = person(world)
    administer(world, "")
    world.run("freeze", expect=0)
    world.run("revoke", "--all", expect=0)
    for command in (["freeze", "--undo"], ["revoke", "--undo", "--all"], ["signers", "add", "alice", alice.public]):
        world.run(*command, expect=2)
        world.run(*command, "--key", alice.key, expect=2)
