"""Keys that sign without asking: `signers add` refuses them, and `doctor` and receipts name them."""

import shutil
import subprocess

import pytest
from support.held import Bank
from support.people import enrol, person, sign_in_place
from support.world import WINDOWS, eventually, need


def into_own_keys(world, who):
    (world.home / ".ssh").mkdir(exist_ok=True)
    for file in (who.key, who.public):
        shutil.copy(file, world.home / ".ssh" / f"id_ed25519{file.suffix}")


@pytest.mark.parametrize("place", ["beside", "beside, as PEM", "~/.ssh"])
def test_a_key_without_a_passphrase_is_refused(world, place):
    alice = person(world, kind="ecdsa")
    if place == "~/.ssh":
        into_own_keys(world, alice)
        alice.key.unlink()
        assert "ssh-keygen -t ed25519" in world.run("signers", "list").out
    elif "PEM" in place:
        subprocess.run(["ssh-keygen", "-q", "-p", "-m", "PEM", "-N", "", "-f", alice.key], check=True)
    assert "--unattended" in world.run("signers", "add", "alice", alice.public, expect=2).err
    assert not (world.state / "allowed_signers").exists()


def test_a_key_with_a_passphrase_or_of_another_machine_is_enrolled(world):
    alice, bob = person(world, passphrase="open sesame"), person(world, "bob")
    bob.key.unlink()
    for who in (alice, bob):
        world.run("signers", "add", who.name, who.public, expect=0)
        assert "unattended" not in world.run("doctor").text.replace(world.folder.name, "")
        (world.state / "allowed_signers").unlink()


@pytest.mark.skipif(WINDOWS, reason="needs an agent of its own")
@pytest.mark.parametrize(("flags", "code"), [([], 2), (["-c"], 0)], ids=["plain", "confirming"])
def test_a_key_in_an_agent(world, flags, code):
    need(shutil.which("ssh-agent"), "ssh-agent")
    alice, socket = person(world), world.folder / "agent"
    (slow_yes := world.write(world.folder / "askpass", "#!/bin/sh\nsleep 1\n")).chmod(0o755)
    world.spawn(["ssh-agent", "-D", "-a", socket], env={"SSH_ASKPASS": str(slow_yes), "SSH_ASKPASS_REQUIRE": "force"})
    eventually(socket.exists)
    world.env["SSH_AUTH_SOCK"] = str(socket)
    assert world.spawn(["ssh-add", "-q", *flags, alice.key]).wait(30) == 0
    alice.key.unlink()
    world.run("signers", "add", "alice", alice.public, expect=code)
    if flags:
        assert world.run("signers", "remove", "alice", "--key", alice.public, expect=0).err == ""


@pytest.mark.parametrize("known_by", ["its enrolment", "its file", "its last signature", None])
def test_doctor_and_receipts_name_one(world, known_by):
    alice, bank = person(world), Bank(world)
    if known_by == "its enrolment":
        world.run("signers", "add", "alice", alice.public, "--unattended", expect=0)
    else:
        enrol(world, alice)
    if known_by == "its file":
        into_own_keys(world, alice)
    if known_by == "its last signature":
        world.run("airlock", "approve", bank.hold(), "--key", alice.key, "--yes", expect=0)
    else:
        sign_in_place(world, bank.hold(), alice)
    assert bank.call()
    assert ("alice (unattended)" in world.run("receipts", "list", expect=0).out) == bool(known_by)
    assert ("`alice` is unattended" in world.run("doctor").text) == bool(known_by)
    assert world.run("signers", "list", "--format", "json").json["signers"][0]["unattended"] == bool(known_by)
