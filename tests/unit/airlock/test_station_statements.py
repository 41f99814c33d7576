"""The station offers to sign only what it can put into true words."""

import pytest

from mcplock.core.escaping import json_text
from mcplock.signing.signers import APPROVAL, GRANT, LOCK, SIGNERS, THAW, UNREVOKE, Signer
from mcplock.station.statements import in_words

ALICE = Signer("alice", b"key")


def words(namespace, **change):
    return in_words(namespace, json_text(change).encode(), [ALICE])


@pytest.mark.parametrize("namespace", [APPROVAL, GRANT, "git", ""])
def test_no_other_kind_of_signature_can_be_asked_for(namespace):
    assert words(namespace, add="bob", key="k") is words(namespace, servers=[]) is words(namespace) is None


@pytest.mark.parametrize("namespace", [SIGNERS, THAW, UNREVOKE, LOCK])
@pytest.mark.parametrize("statement", [b"", b"\xff", b"[" * 9999, b'{"remove":"a","remove":"b"}', b'{"a":1e999}'])
def test_a_damaged_statement_is_not_offered(namespace, statement):
    assert in_words(namespace, statement, [ALICE]) is None


def test_the_words_say_what_follows():
    assert "second person" in words(SIGNERS, add="bob", key="k")[1]
    assert "sign as alice" in words(SIGNERS, add="Alice", key="k")[1]
    assert "sign as alice" in words(SIGNERS, add="bob", key=ALICE.fingerprint)[1]
    assert "anyone may enrol" in words(SIGNERS, remove="alice")[-1]
    assert words(UNREVOKE, servers=["a\u202e"])[0] == "Lift the revocation of a\\u202e"
    assert words(UNREVOKE, servers=[])[0] == "Lift the revocation of all servers"
