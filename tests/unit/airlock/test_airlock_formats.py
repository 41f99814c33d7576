"""Requests, grants and receipts as each version stored them. The fixtures are never made again."""

import json
import shutil
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.signatures import Key, armoured

from mcplock.airlock import transfer
from mcplock.airlock.archive import Receipt, check_receipt, receipt_files
from mcplock.airlock.folders import receipts_folder
from mcplock.airlock.freeze import freeze_in_force
from mcplock.airlock.grant import Grant
from mcplock.airlock.queue import Queue
from mcplock.airlock.request import ApprovalRequest
from mcplock.commands.airlock.text import call_lines
from mcplock.core.digests import digest_bytes
from mcplock.core.errors import AirlockError
from mcplock.report.terminal import plain
from mcplock.signing.enrolled import enrolled_signers, signers_file
from mcplock.signing.signers import parse_signers
from mcplock.system.folders import airlock_folder, freeze_files

FIXTURES = Path(__file__).parents[2] / "fixtures"
EXPORTED = FIXTURES / "airlock-2/granted"
# When the fixtures were made.
THEN = 1_800_000_000


@pytest.fixture
def restore(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MCPLOCK_HOME", str(tmp_path))
    monkeypatch.setattr(time, "time", lambda: THEN + 60)

    def restore(version):
        shutil.copy(FIXTURES / f"airlock-{version}/allowed_signers", signers_file())
        shutil.copytree(FIXTURES / f"airlock-{version}/airlock", airlock_folder())

    return restore


@pytest.mark.parametrize("version", [1, 2])
def test_stored_receipts_verify_and_an_approved_request_can_be_spent(restore, version):
    restore(version)
    (status,), faults = Queue().open_requests()
    assert (status.state, faults, bool(status.grant)) == ("approved", [], version == 2)
    exports = [receipt_files(each.name, with_payload=True) for each in receipts_folder().iterdir()]
    checks = [check_receipt(files, enrolled_signers()) for files in exports]
    assert sorted(check.receipt.outcome for check in checks) == ["denied", "ok"]
    assert Queue().spend(status.request).approvals.keys() == {"alice"}


@pytest.mark.parametrize(("version", "project"), [(1, "not recorded"), (2, "/shop")])
def test_an_exported_request_is_shown(version, project):
    call = transfer.call_in((FIXTURES / f"airlock-{version}/export.json").read_bytes(), THEN)
    assert f"project  {project}" in "".join(map(plain, call_lines(call, None, THEN, 100)))


def test_a_stored_freeze_and_expiry_hold(restore, monkeypatch):
    restore(2)
    shutil.copy(FIXTURES / "airlock-2/frozen.json", freeze_files()[0])
    assert freeze_in_force() == "writes"
    freeze_files()[0].write_bytes(b'{"allowReads":"yes"}')
    assert freeze_in_force() == "all"
    monkeypatch.setattr(time, "time", lambda: THEN + 3600)
    Queue().tidy()
    assert len(list(airlock_folder().rglob("payload.json"))) == 1


def faults_of(change=None, grant=None, **receipt):
    """Those of the exported receipt, once someone with the guard's key has changed it, and alice the grant."""
    files, guard, alice = {path.name: path.read_bytes() for path in EXPORTED.iterdir()}, Key(), Key()
    files["grant.json"] = Grant.decoded(files["grant.json"])._replace(**grant or {}).encoded()
    files["grant-alice.sig"] = armoured(alice.sign(files["grant.json"], "mcplock-grant"))
    files |= change or {}
    document = json.loads(files["receipt.json"])
    document["grant"]["digest"], document["approvals"]["alice"] = map(
        digest_bytes, (files["grant.json"], files["grant-alice.sig"])
    )
    files["receipt.json"] = json.dumps(document | receipt).encode()
    files["receipt.sig"] = armoured(guard.sign(files["receipt.json"], "mcplock-receipt"))
    return "\n".join(check_receipt(files, parse_signers(alice.line("alice") + guard.line("mcplock-guard"), "")).faults)


def test_a_grant_must_cover_the_call_of_its_receipt():
    text = (EXPORTED / "grant.json").read_bytes()
    subject = Grant.decoded(text).subject
    elsewhere = subject._replace(origin=subject.origin._replace(variables=("DB=test",)))
    assert faults_of() == ""
    for faults, cause in [
        (faults_of(decided="2027-01-15T08:15:00Z"), "does not cover"),
        (faults_of(grant={"subject": subject._replace(tool="other")}), "does not cover"),
        (faults_of(grant={"subject": elsewhere}), "does not cover"),
        (faults_of(grant={"request": digest_bytes(b"")}), "saw another request"),
        (faults_of(grant={"subject": subject._replace(needs=2)}), "damaged"),
        (faults_of(grant={"expires": THEN + 3601}), "damaged"),
        (faults_of(grant={"id": "0" * 12}), "not the one"),
        (faults_of({"grant.json": text.replace(b"/shop", b"/test")}), "not for this request"),
        (faults_of(approvals={}, unattended=[]), "0 of the 1"),
        (faults_of(origin=None), "different calls"),
    ]:
        assert cause in faults


def test_the_exported_receipt_verifies_and_no_edit_of_it():
    files = {path.name: path.read_bytes() for path in EXPORTED.iterdir()}
    signers = parse_signers((FIXTURES / "airlock-2/allowed_signers").read_text(), "")
    assert check_receipt(files, signers).receipt.unattended == ["alice"]
    for name, data in files.items():
        for at in range(0, len(data), 23):
            assert check_receipt(files | {name: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]}, signers).faults


KEYS = st.sampled_from(["project", "client", "runs", "variables", "id", "digest"])
VALUES = st.recursive(
    st.sampled_from([None, True, -1, 2, 1.5, "", "a"]),
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)


@given(st.data(), st.sampled_from([(Grant, "grant"), (ApprovalRequest, "request"), (Receipt, "receipt")]), VALUES)
def test_any_value_in_any_place_is_refused_or_read_as_written(data, parser, value):
    kind, name = parser
    document = json.loads((EXPORTED / f"{name}.json").read_bytes())
    members = data.draw(st.sampled_from([document, document["origin"]]))
    members[data.draw(st.sampled_from(sorted(members)))] = value
    text = json.dumps(document, indent=2).encode() + b"\n"
    try:
        read = kind.decoded(text)
    except AirlockError:
        return
    origin = read.origin if kind is Receipt else read.subject.origin
    assert json.loads(json.dumps(origin and origin._asdict())) == document["origin"]
    assert kind is Receipt or read.encoded() == text
