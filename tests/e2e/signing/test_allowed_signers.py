"""Our reading of `allowed_signers`, held against stock `ssh-keygen`."""

import base64
import os
import shutil
import subprocess
import time

import pytest
from support.people import person
from support.signatures import APPROVAL, Key, armoured
from support.world import WINDOWS, need

from mcplock.signing.signers import read_signers

KEY, OTHER = Key("sk-ed25519"), Key()
TYPE, BLOB = KEY.type.decode(), base64.b64encode(KEY.public).decode()
K = f"{TYPE} {BLOB}"
WHEN, AS_OPTION = 1_909_137_600, "verify-time=20300701120000Z"

NAMES = [
    *("alice", "Alice", "alice,", ",alice", "bob,,alice", "alice,*", "*,alice,!bob", "alice,!alice", "alice,!a*"),
    *("!?lice,alice", "alice,![a]*", "alice,José", '"alice"', '"alice,b c"', 'al"ice"', '"al"ice', '"alice', 'alice"'),
    *('""alice', "'alice'", "#alice", " \talice", "\valice", "\u00a0alice", "alice\u00a0", "alice\0", "alice=", "!bob"),
    *("alice," + "b" * 1022, "alice," + "b" * 1023),
]
OPTIONS = [
    *("cert-authority", "Cert-Authority", 'namespaces="*",cert-authority', "no-touch-required", "verify-required"),
    *('namespaces="*"', 'NameSpaces="git,mcplock-a*"', 'namespaces=""', "namespaces", "namespaces=*", "namespaces='*'"),
    *('namespaces="*,!mcplock-*"', 'namespaces="!git"', 'namespaces="a b,*"', 'namespaces="a, mcplock-approval"'),
    *('namespaces="MCPLOCK-*"', 'namespaces="a\\",*"', 'namespaces="*\\"', 'namespaces="*', 'namespaces="*"x'),
    *('namespaces="*",', ',namespaces="*"', 'namespaces="*",,valid-after="20200101"', ",", 'namespaces ="*"'),
    *('namespaces="*" valid-after="20200101"', 'namespaces="*"valid-after="20200101"', 'namespaces="*",namespaces="*"'),
    *('namespaces="*,cert-authority,"', f'namespaces="*,{"b" * 1023}"', 'name\u017fpaces="*"', 'namespaces="[m]*"'),
    *(
        f'valid-{side}="{moment}"'
        for side in ("after", "before")
        for moment in (
            *("20300701115959Z", "20300701120000z", "20300701120001UTC", "203007011200utc", "20300701", "20300702"),
            *("203007011259", "203007011301", "20300631Z", "20300632Z", "20301301", "203007011160Z", "20300701115961Z"),
            *("19700101Z", "00000101Z", "2030070112Z", "", "\u0662\u0660\u0662\u06600101"),
        )
    ),
    'valid-after="20300701120000Z",valid-before="20300701120000Z"',
    'valid-before="20300701120001Z",valid-after="20300701120000Z"',
]
SPARE_BIT = BLOB.rstrip("=")[:-1] + chr(ord(BLOB.rstrip("=")[-1]) + 1) + "=" * BLOB.count("=")
KEYS = [
    *(f"{K}{end}" for end in ("\r", " \r", "\tcomment", " # c", ' "c', " caf\udce9", "\0x", "#c", "=", "\u00a0c")),
    *(f"{TYPE}\t {BLOB}", f"{TYPE}\v{BLOB}", f"{TYPE.upper()} {BLOB}", f"ssh-ed25519 {BLOB}", f'"{TYPE}" {BLOB}'),
    *(f"{TYPE} {BLOB.rstrip('=')}", f"{TYPE} {SPARE_BIT}", BLOB, TYPE, f"{TYPE} \\\n{BLOB}"),
]
NEIGHBOURS = [
    *(
        "",
        "# comment",
        "\t# caf\udce9\r",
        "alice",
        'alice "',
        "alice ssh-dss AAAAB3NzaC1kc3M=",
        "alice ssh-future AAAA",
    ),
    *(OTHER.line(name, "cert-authority") for name in ("*@example.com", "alice")),
    *(f"alice {options} {K}" for options in ("unknown", 'valid-before="20200101"', "cert-authority")),
    f"!alice {K}",
]
FILES = [
    *(f"{names} {K}" for names in NAMES),
    *(f"alice {options} {K}" for options in OPTIONS),
    *(f"alice {key}" for key in KEYS),
    *(f"{line}\nalice {K}\n{line}" for line in NEIGHBOURS),
    f'"alice"{K}',
]


@pytest.fixture
def summer_time():
    """A zone that is one hour ahead, and two in July."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.skipif(WINDOWS, reason="sets the time zone")
def test_we_accept_what_ssh_keygen_accepts_and_nothing_else(tmp_path, summer_time):
    need(shutil.which("ssh-keygen"), "ssh-keygen")
    (signature := tmp_path / "sig").write_bytes(armoured(KEY.sign(b"message")))
    file, differences, accepted = tmp_path / "signers", [], 0

    def keygen(*arguments):
        argv = ["ssh-keygen", "-Y", *arguments, "-f", file, "-s", signature, "-O", AS_OPTION]
        return subprocess.run(argv, input=b"message", capture_output=True, check=False, env=os.environ)

    for text in FILES:
        file.write_bytes(f"{OTHER.line('zoe')}{text}\n".encode(errors="surrogateescape"))
        ours = [each.name for each in read_signers(file) if each.key == KEY.public and each.may_sign(APPROVAL, WHEN)]
        theirs = keygen("verify", "-I", "alice", "-n", APPROVAL).returncode == 0
        if ("alice" in ours) != theirs or (ours and keygen("find-principals").returncode):
            differences.append((text, theirs))
        accepted += theirs
    assert differences == []
    assert len(FILES) / 3 < accepted < len(FILES) * 2 / 3


def test_a_list_that_git_uses_too(world):
    alice, bob = person(world), person(world, "bob")
    others = OTHER.line("*@example.com", "cert-authority").encode() + b"# caf\xe9\r\n" + OTHER.line("*").encode()
    file = world.write(world.state / "allowed_signers", others)
    assert "allowed_signers:1" in world.run("signers", "add", "bob", bob.public, "--unattended", expect=2).err

    file.write_bytes(before := others + b"alice " + alice.public.read_bytes())
    world.run("signers", "add", "bob", bob.public, "--unattended", "--key", alice.key, expect=0)
    listed = world.run("signers", "list", expect=0)
    assert "2 people may approve" in listed.out
    assert "allowed_signers:1 is passed over: certificates" in listed.err and "allowed_signers:3 is" in listed.err
    assert "mcplock-guard" in world.run("signers", "list", "--export", expect=0).out
    world.run("signers", "remove", "bob", "--key", alice.key, expect=0)
    assert file.read_bytes() == before
