"""Receipts, as `mcplock receipts` and as stock tools see them."""

import hashlib
import json
import os
import shutil
import subprocess
import time

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from support.held import SECRET, Bank
from support.people import enrol, person, sign_in_place
from support.world import World

from mcplock.airlock.archive import check_receipt
from mcplock.core.digests import digest_bytes
from mcplock.signing import sshsig
from mcplock.signing.signers import parse_signers


class Made:
    """One call that was denied and one that two people approved, with the second's receipt exported."""

    def __init__(self, world):
        self.world, self.people = world, [person(world), person(world, "bob", "ecdsa")]
        enrol(world, *self.people)
        bank = Bank(world)
        self.denied, self.sent = bank.hold(), bank.hold("transfer")
        world.run("airlock", "deny", self.denied, expect=0)
        for each in self.people:
            sign_in_place(world, self.sent, each)
        assert bank.call("transfer")
        bank.client.close()
        self.folder, self.signers = world.folder / "receipt", world.folder / "signers"
        world.run("receipts", "export", self.sent, "--output", self.folder, "--with-payload", expect=0)
        self.signers.write_text(world.run("signers", "list", "--export", expect=0).out)
        self.files = {path.name: path.read_bytes() for path in self.folder.iterdir()}

    def verify(self, folder, expect, signers=None):
        return self.world.run("receipts", "verify", folder, "--signers", signers or self.signers, expect=expect)

    def faults(self, files, signers=None):
        check = check_receipt(files, parse_signers(signers or self.signers.read_text(), "signers"))
        return "\n".join(check.faults)

    def resigned(self, files=None, **changes):
        """As someone could who has the guard's key."""
        key = load_pem_private_key((self.world.state / "state/airlock/key/guard").read_bytes(), None)
        files = {name: data for name, data in (self.files | (files or {})).items() if data}
        approvals = {name[9:-4]: digest_bytes(data) for name, data in files.items() if name.startswith("approval-")}
        facts = {"approvals": approvals, "request": digest_bytes(files["request.json"])}
        text = json.dumps(json.loads(files["receipt.json"]) | facts | changes).encode()
        return files | {"receipt.json": text, "receipt.sig": sshsig.sign(key, text, "mcplock-receipt").armoured}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("receipts"))
    try:
        yield Made(world)
    finally:
        world.close()


def test_the_list(made):
    receipts = made.world.run("receipts", "list", "--format", "json", expect=0).json["receipts"]
    assert [[each[key] for key in ("id", "server", "tool", "outcome", "approvals")] for each in receipts] == [
        [made.sent, "notes", "transfer", "ok", ["alice", "bob"]],
        [made.denied, "notes", "write", "denied", []],
    ]


def test_a_damaged_receipt_is_reported_and_not_exported(made, world):
    shutil.copytree(made.world.state, world.state)
    stored = world.state / "state/airlock/receipts" / made.denied / "receipt.signed"
    stored.write_text(stored.read_text().replace('"denied"', '"ok"'))
    run = world.run("receipts", "list", expect=1)
    assert made.denied in run.err and made.denied not in run.out and made.sent in run.out
    world.run("receipts", "export", made.denied, "--output", "out", expect=2)
    assert not (world.root / "out").exists()


@pytest.mark.parametrize(
    ("name", "namespace", "signature", "message"),
    [
        ("alice", "mcplock-approval", "approval-alice.sig", "request.json"),
        ("bob", "mcplock-approval", "approval-bob.sig", "request.json"),
        ("mcplock-guard", "mcplock-receipt", "receipt.sig", "receipt.json"),
    ],
)
def test_stock_ssh_keygen_accepts_each_signature_and_no_edit(made, name, namespace, signature, message):
    def accepts(data, name=name):
        argv = [
            "ssh-keygen",
            "-Y",
            "verify",
            "-f",
            made.signers,
            "-I",
            name,
            "-n",
            namespace,
            "-s",
            made.folder / signature,
        ]
        return subprocess.run(argv, input=data, capture_output=True, check=False).returncode == 0

    data = made.files[message]
    assert accepts(data)
    assert not accepts(data, "bob" if name == "alice" else "alice")
    assert not any(accepts(data.replace(line, line + b" ", 1)) for line in data.splitlines())


def test_the_hashes_are_plain_sha256(made):
    receipt, request = (json.loads(made.files[name]) for name in ("receipt.json", "request.json"))
    named = {"request.json": receipt["request"], "payload.json": request["payload"]}
    named |= {f"approval-{name}.sig": digest for name, digest in receipt["approvals"].items()}
    assert {name: "sha256:" + hashlib.sha256(made.files[name]).hexdigest() for name in named} == named
    assert made.files.keys() - named.keys() == {"receipt.json", "receipt.sig"}


def test_without_the_payload_there_is_no_argument(made, tmp_path):
    assert SECRET.encode() in made.files["payload.json"]
    for receipt_id in (made.sent, made.denied):
        made.world.run("receipts", "export", receipt_id, "--output", tmp_path / receipt_id, expect=0)
        assert not any(SECRET in path.read_text() for path in (tmp_path / receipt_id).iterdir())
        assert "not included" in made.verify(tmp_path / receipt_id, 0).out


def test_an_export_joins_no_other_content(made):
    for receipt_id in (made.denied, made.sent):  # The second would seem to hold no payload.
        assert (
            "other content" in made.world.run("receipts", "export", receipt_id, "--output", made.folder, expect=2).err
        )
    assert {path.name: path.read_bytes() for path in made.folder.iterdir()} == made.files


def test_verify_takes_keys_from_the_given_file_alone(made, tmp_path):
    assert "approved by  alice, bob" in made.verify(made.folder, 0).out
    folder = shutil.copytree(made.folder, tmp_path / "copy")
    shutil.copy(made.signers, folder / "allowed_signers")
    (tmp_path / "nobody").write_text("")
    assert "Verified" not in made.verify(folder, 1, tmp_path / "nobody").out
    assert "proves nothing" in made.verify(folder, 0, folder / "allowed_signers").err
    made.verify(folder, 2, tmp_path / "absent")


def test_each_edit_and_each_missing_file_fails(made):
    assert made.faults(made.files) == made.faults(made.resigned()) == ""
    assert made.faults(made.resigned({"approval-bob.sig": None}, outcome="denied")) == ""
    for name, data in made.files.items():
        for at in range(0, len(data), 7):
            assert made.faults(made.files | {name: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]}), (name, at)
        assert bool(made.faults({key: made.files[key] for key in made.files if key != name})) != (
            name == "payload.json"
        )
    assert "approval-eve.sig" in made.faults(made.files | {"approval-eve.sig": made.files["approval-bob.sig"]})


def test_the_guards_key_alone_forges_nothing(made):
    alice, request = made.files["approval-alice.sig"], made.files["request.json"]
    nobody = {"approval-alice.sig": None, "approval-bob.sig": None}
    for files, cause in [
        (made.resigned({"approval-bob.sig": None}), "1 of the 2"),
        (made.resigned(nobody), "0 of the 2"),
        (made.resigned(nobody, outcome="unknown"), "0 of the 2"),
        (made.resigned({"approval-bob.sig": alice}), "gives for `bob`"),
        (made.resigned(nobody | {"request.json": request.replace(b'"needs": 2', b'"needs": 0')}), "damaged"),
        (made.resigned({"request.json": request.replace(b'"needs": 2', b'"needs": 1')}), "not for this request"),
        (made.resigned({"approval-mcplock-guard.sig": made.files["receipt.sig"]}), "another purpose"),
        (made.resigned(decided="2099-01-01T00:00:00Z"), "outside the request's life"),
        (made.resigned(decided="2001-01-01T00:00:00Z"), "outside the request's life"),
        (made.resigned(tool="read_note"), "different calls"),
    ]:
        assert cause in made.faults(files)


def test_each_part_is_held_to_the_digest_that_names_it(made):
    """Each of these is validly signed, or well formed, so no other check finds it."""
    other = "sha256:" + "0" * 64
    approvals = json.loads(made.files["receipt.json"])["approvals"]
    payload = made.files["payload.json"].replace(b'"transfer"', b'"read_note"')
    request = made.files["request.json"].replace(
        digest_bytes(made.files["payload.json"]).encode(), digest_bytes(payload).encode()
    )
    for files, cause in [
        (made.resigned(request=other), "request.json is not the one that the receipt names"),
        (made.resigned(approvals=approvals | {"bob": other}), "approval-bob.sig: it is not the one"),
        (made.resigned(approvals=approvals | {"eve": other}), "approval-eve.sig: it is missing"),
        (made.resigned(id="0" * 12), "different calls"),
        (made.resigned(server="other"), "different calls"),
        (made.resigned({"payload.json": payload, "request.json": request}), "not the payload"),
        (made.files | {"Receipt.JSON": b""}, "Receipt.JSON is not one"),
        (made.files | {"other.sig": b""}, "other.sig is not one"),
        (made.files | {"approvals.txt": b""}, "approvals.txt is not one"),
        *((made.resigned(**{key: "x"}), "damaged") for key in ("id", "outcome", "time", "request")),
        (made.resigned(server=1), "damaged"),
        (made.resigned(approvals=approvals | {"../a": other}), "damaged"),
    ]:
        assert cause in made.faults(files)


def test_a_key_is_judged_as_of_the_decision(made, monkeypatch):
    expiring = made.signers.read_text().replace("alice ", 'alice valid-before="29990101" ', 1)
    monkeypatch.setattr(time, "time", lambda: 1e11)
    assert made.faults(made.files, expiring) == ""


def test_files_too_large_for_a_receipt(made, tmp_path):
    folder = shutil.copytree(made.folder, tmp_path / "copy")
    os.truncate(folder / "receipt.json", 3 * 1024**2)
    assert "receipt.json: the receipt is damaged" in made.verify(folder, 1).out
    for number in range(5):
        (folder / f"{number}.sig").write_bytes(bytes(2 * 1024**2))
    assert "too large for a receipt" in made.verify(folder, 2).err
    (huge := tmp_path / "signers").touch()
    os.truncate(huge, 33 * 1024**2)
    assert "over the limit of 32 MiB" in made.verify(made.folder, 2, huge).err


def test_the_signers_file_decides_who_is_who(made):
    alice, bob, guard = made.signers.read_text().splitlines(keepends=True)
    twice = made.resigned({"approval-bob.sig": made.files["approval-alice.sig"]})
    assert "same person" in made.faults(twice, alice + alice.replace("alice", "bob", 1) + guard)
    assert "receipt.sig" in made.faults(made.files, alice + bob + guard.replace("mcplock-guard", "carol"))
    assert "not at this time" in made.faults(
        made.files, alice.replace(" ", ' valid-before="20010101" ', 1) + bob + guard
    )
