"""The signers file, who counts as one person, and what `ssh-keygen` leaves for us to check."""

import pytest
from support.signatures import APPROVAL, Key

from mcplock.core.errors import AirlockError
from mcplock.signing.signers import (
    RECEIPT,
    approvers,
    narrowed,
    parse_file,
    parse_signers,
    read_signers,
    signer_of,
    without_name,
)
from mcplock.signing.sshsig import Signature

A, B, C = Key(), Key(), Key("passkey")


def signed_by(text, key=A, namespace=APPROVAL, **how):
    signature = Signature.parse(key.sign(b"message", namespace, **how))
    return signer_of(signature, b"message", namespace, parse_signers(text, "signers")).name


@pytest.mark.parametrize(
    ("lines", "people"),
    [
        ([], []),
        (
            ["# a comment\r\n\r\n", A.line("alice").replace("\n", " her laptop\r\n"), C.line("b@c.d")],
            ["alice", "b@c.d"],
        ),
        ([A.line("alice"), A.line("bob")], ["alice"]),
        ([A.line('"alice,bob"')], ["alice"]),
        ([A.line("alice"), B.line("Alice")], ["alice"]),
        ([A.line("alice"), B.line("bob"), A.line("carol"), B.line("carol")], ["alice"]),
        ([A.line("alice"), Key("sk-ed25519", A.private).line("bob")], ["alice"]),
        ([A.line("alice"), B.line("mcplock-guard")], ["alice"]),
        # A pattern is nobody, and so is an authority.
        ([A.line("alice"), B.line("*"), C.line("*@example.com")], ["alice"]),
        ([A.line("alice,*"), B.line("bob,*")], ["alice", "bob"]),
        ([A.line("alice"), B.line("bob"), C.line("alice,bob", "cert-authority")], ["alice", "bob"]),
        # What is passed over still shows that two keys are one person's.
        ([A.line("alice"), B.line("bob"), B.line("alice", "unknown")], ["alice"]),
        ([A.line("alice,José"), B.line("bob"), B.line("José")], ["alice"]),
        ([A.line("alice"), B.line("bob"), "alice,bob ssh-future AAAAAAAA\n"], ["alice"]),
    ],
)
def test_how_many_people_a_file_names(lines, people):
    assert approvers(parse_signers("".join(lines), "signers")) == people


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ('namespaces="git,mcplock-*"', True),
        ('NAMESPACES="mcplock-approva?",valid-after="20200101",valid-before="29990101000000Z"', True),
        ('namespaces="git"', False),
        ('namespaces=""', False),
        ('namespaces="*,!mcplock-approval"', False),
        ('namespaces="mcplock-[a]pproval"', False),
        ('valid-before="202001010000"', False),
        ('valid-after="29990101Z"', False),
    ],
)
def test_a_lines_limits(options, allowed):
    if allowed:
        assert signed_by(A.line("alice", options)) == "alice"
    else:
        with pytest.raises(AirlockError, match="may not sign"):
            signed_by(A.line("alice", options))


@pytest.mark.parametrize(
    "line",
    [
        "alice",
        "alice ssh-ed25519 AAAA",
        "alice ssh-ed25519 not*base64",
        A.line("alice").replace("ssh-ed25519", "ssh-rsa"),
        *(A.line(name) for name in ("*", "a?", "!a", "../a", "a,!a", "a" * 65)),
        *(A.line("a", each) for each in ("cert-authority", 'valid-after="soon"', 'namespaces="a",namespaces="*"')),
    ],
    ids=lambda line: line.partition("AAAA")[0],
)
def test_a_line_that_cannot_be_used_is_passed_over_but_never_leaves_the_list_open(line, tmp_path):
    signers, passed_over = parse_file(B.line("bob") + line, "signers")
    assert ([each.name for each in signers], [number for number, _ in passed_over]) == (["bob"], [2])
    (tmp_path / "signers").write_text(B.line("mcplock-guard") + line)
    with pytest.raises(AirlockError, match="signers:2"):
        read_signers(tmp_path / "signers")


def test_a_further_list_only_narrows():
    first = parse_signers(A.line("alice") + B.line("bob") + C.line("carol"), "first")
    second = A.line("x", 'namespaces="git"') + A.line("y") + B.line("z", 'namespaces="git"')
    assert approvers(narrowed(first, [parse_signers(second, "second")])) == ["alice"]
    assert approvers(narrowed(first, [parse_signers(second, "second"), first[1:]])) == []


@pytest.mark.parametrize(
    ("names", "left"), [("a,b", "b"), ('"a,b,c d"', '"b,c d"'), ("b,a,*,!c", "b,*,!c"), ("a,#,b", '"#,b"')]
)
def test_removing_a_name_leaves_the_rest_of_its_line(names, left):
    assert without_name(A.line(names).strip(), "a") == A.line(left).strip()


@pytest.mark.parametrize("text", ["\n" * 100_001, A.line("a," * 30_000 + "a") * 4], ids=["lines", "names"])
def test_too_many_signers(text):
    with pytest.raises(AirlockError, match="limit of 100,000"):
        parse_signers(text, "signers")


def test_the_guards_key_and_a_persons_never_stand_in_for_each_other():
    text = A.line("alice") + B.line("bob") + B.line("mcplock-guard")
    assert signed_by(text, B, RECEIPT) == "mcplock-guard"
    for key, namespace in ((B, APPROVAL), (A, RECEIPT), (C, APPROVAL)):
        with pytest.raises(AirlockError):
            signed_by(text, key, namespace)


@pytest.mark.parametrize(
    ("kind", "how", "cause"),
    [
        ("sk-ecdsa", {"flags": 0}, "without a touch"),
        ("sk-ed25519", {"flags": 4}, "without a touch"),
        ("passkey", {"flags": 1}, "without a touch"),
        ("passkey", {"origin": "http://localhost.example"}, "another page"),
        ("passkey", {"origin": "http://a.localhost"}, "another page"),
        ("passkey", {"crossOrigin": True}, "another page"),
        ("passkey", {"type": "webauthn.create"}, "not for this request"),
        ("passkey", {"challenge": "AAAA"}, "not for this request"),
        ("passkey", {"raw": b"[]"}, "damaged"),
        ("passkey", {"flags": 0x45}, "damaged"),
        ("passkey", {"extensions": b"\xa0"}, "damaged"),
    ],
)
def test_a_true_signature_that_does_not_show_a_persons_consent(kind, how, cause):
    key = Key(kind)
    assert signed_by(key.line("alice"), key) == "alice"
    with pytest.raises(AirlockError, match=cause):
        signed_by(key.line("alice"), key, **how)


@pytest.mark.parametrize("first", ["# People", "alice ssh-ed25519 KEY"])
def test_a_carriage_return_alone_hides_no_signer(first):
    with pytest.raises(AirlockError, match="carriage return"):
        parse_signers(f"{first} laptop\rbob ssh-ed25519 KEY\r", "allowed_signers")
