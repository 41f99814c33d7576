"""What a person sees and types while the real `ssh-keygen` signs."""

import os
import shutil
import subprocess
import sys

import pytest
from support.people import Person, enrol, person
from support.world import REPOSITORY, WINDOWS, need

pytestmark = pytest.mark.skipif(WINDOWS, reason="needs a pseudo-terminal")

DESKTOP = {"DISPLAY": ":no-such-display", "WAYLAND_DISPLAY": "no-such-display"}
CHIP = """
import sys
from hashlib import sha256
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(SEED))
if len(sys.argv) == 1:
    sys.stdout.buffer.write(key.public_key().public_bytes_raw())
else:
    flags, pin, data = int(sys.argv[1]), sys.argv[2], bytes.fromhex(sys.argv[3])
    with open(sys.argv[0] + ".tries", "a") as tries:
        print(repr(pin), file=tries)
    if pin == "1234" or not flags & 4:
        sys.stdout.buffer.write(key.sign(sha256(b"ssh:").digest() + bytes([flags, 0, 0, 0, 0]) + sha256(data).digest()))
"""
# It ignores SSH_ASKPASS_REQUIRE, and has the command's terminal as its /dev/tty, as it would under a shell.
OLDER = """
import os, sys
os.environ.pop("SSH_ASKPASS_REQUIRE", None)
os.setsid()
os.open(f"/proc/{os.getppid()}/fd/0", os.O_RDWR)
os.execv(REAL, [REAL, *sys.argv[1:]])
"""


def removal(world, who):
    enrol(world, who)
    return "signers", "remove", who.name, "--key", who.key


@pytest.fixture
def carol(world):
    return person(world, "carol", passphrase="open sesame")


def test_a_passphrase_is_asked_for_at_the_terminal_of_a_desktop(world, carol):
    wrong = world.at_terminal(*removal(world, carol), answers=[("Enter passphrase", "no")], env=DESKTOP)
    assert wrong.code == 2 and "incorrect passphrase" in wrong.out
    run = world.at_terminal(*removal(world, carol), answers=[("Enter passphrase", "open sesame")], env=DESKTOP)
    assert run.code == 0 and "without asking" not in run.out
    assert not list(world.state.glob("state/sign-*"))


@pytest.mark.skipif(sys.platform != "linux", reason="finds the terminal through /proc")
def test_a_key_that_asks_is_not_called_unattended_by_an_openssh_before_8_4(world, carol):
    script = f"#!{sys.executable}\nREAL = {shutil.which('ssh-keygen')!r}{OLDER}"
    (older := world.write(world.folder / "older/ssh-keygen", script)).chmod(0o755)
    env = {"PATH": f"{older.parent}{os.pathsep}{os.environ['PATH']}", "DISPLAY": "", "WAYLAND_DISPLAY": ""}
    run = world.at_terminal(*removal(world, carol), answers=[("Enter passphrase", "open sesame")], env=env)
    assert run.code == 0 and "without asking" not in run.out


def test_without_a_terminal_the_askpass_is_used_and_piped_input_is_not(world, carol):
    askpass = world.write(world.folder / "askpass", "#!/bin/sh\necho open sesame\n")
    askpass.chmod(0o755)
    with world.write("typed", "open sesame\n").open() as piped:
        assert "SSH_ASKPASS" in world.run(*removal(world, carol), stdin=piped, start_new_session=True, expect=2).err
    world.run(*removal(world, carol), env=DESKTOP | {"SSH_ASKPASS": str(askpass)}, start_new_session=True, expect=0)


@pytest.mark.parametrize(("options", "pin"), [((), ""), (("-O", "verify-required"), "1234")], ids=["touch", "pin"])
def test_a_security_key_asks_in_sight_and_only_once(world, options, pin):
    need(shutil.which("ssh-keygen") and shutil.which("cc"), "ssh-keygen and a C compiler")
    provider, key = world.folder / "provider.so", world.folder / "key"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", provider, REPOSITORY / "tests/support/security_key.c"], check=True)
    chip = world.write(world.folder / "chip", f"#!{sys.executable}\nSEED = {os.urandom(32).hex()!r}{CHIP}")
    chip.chmod(0o755)
    world.env |= DESKTOP | {"SSH_SK_PROVIDER": str(provider), "TEST_KEY": str(chip)}
    assert world.spawn(["ssh-keygen", "-q", "-t", "ed25519-sk", "-N", "", *options, "-f", key]).wait(60) == 0
    command = removal(world, dave := Person("dave", key))
    dave.public.unlink()

    run = world.at_terminal(*command, answers=[("Enter PIN", pin)] * bool(pin))
    assert run.code == 0 and run.out.count("Confirm user presence") == 1 and "without asking" not in run.out
    assert chip.with_suffix(".tries").read_text() == f"{pin!r}\n"
