"""People with SSH keys that the test makes, and the requests that wait for them."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from support.world import eventually, need


class Person(NamedTuple):
    name: str
    key: Path

    @property
    def public(self):
        return self.key.with_name(self.key.name + ".pub")


def person(world, name="alice", kind="ed25519", passphrase=""):
    need(shutil.which("ssh-keygen"), "ssh-keygen")
    key = world.folder / f"key-{name}"
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-C", name, "-f", key], check=True)
    return Person(name, key)


def enrol(world, *people, into=None):
    """Straight into the file, as an administrator might, which costs no run of the command."""
    lines = [f"{each.name} {' '.join(each.public.read_text().split()[:2])}\n" for each in people]
    world.write(into or world.state / "allowed_signers", "".join(lines))


def enrol_too(world, who):
    with (world.state / "allowed_signers").open("a") as signers:
        signers.write(f"{who.name} {who.public.read_text()}")


def administer(world, text, *signers):
    world.administer(f'signers = "allowed_signers"\n{text}')
    enrol(world, *signers, into=world.folder / "admin/allowed_signers")


def request_folders(world):
    return sorted((world.state / "state/airlock/requests").glob("[0-9a-f]*"))


def held_request(world, known=()):
    """The id of a request that is not among `known`, once there is one."""
    return eventually(lambda: [folder.name for folder in request_folders(world) if folder.name not in known])[0]


def sign_in_place(world, request_id, who, namespace="mcplock-approval"):
    """Approve with stock `ssh-keygen` alone. The guard must need nothing else."""
    folder = world.state / "state/airlock/requests" / request_id
    argv = ["ssh-keygen", "-q", "-Y", "sign", "-n", namespace, "-f", who.key]
    signature = subprocess.run(
        argv, input=(folder / "request.json").read_bytes(), capture_output=True, check=True
    ).stdout
    (folder / "new").write_bytes(signature)
    (folder / "new").rename(folder / f"approval-{who.name}.sig")
    return signature
