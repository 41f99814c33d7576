"""Our reading of SSHSIG, held against stock `ssh-keygen`."""

import shutil
import subprocess

import pytest
from support.signatures import APPROVAL, Key, armoured
from support.world import need

from mcplock.core.errors import AirlockError
from mcplock.signing import sshsig
from mcplock.signing.signers import parse_file, parse_signers, signer_of
from mcplock.signing.sshsig import Signature

MESSAGE = b'{"a": "request"}\n'


def keygen(*arguments, message=b""):
    need(shutil.which("ssh-keygen"), "ssh-keygen")
    return subprocess.run(["ssh-keygen", "-q", *arguments], input=message, capture_output=True, check=False)


def we_accept(line, blob, message=MESSAGE, namespace=APPROVAL):
    try:
        return bool(signer_of(Signature.read(armoured(blob)), message, namespace, parse_signers(line, "signers")))
    except AirlockError:
        return False


def keygen_accepts(folder, line, blob, message=MESSAGE, namespace=APPROVAL):
    (folder / "signers").write_text(line)
    (folder / "sig").write_bytes(armoured(blob))
    files = ("-f", folder / "signers", "-s", folder / "sig")
    return keygen("-Y", "verify", "-I", "alice", "-n", namespace, *files, message=message).returncode == 0


def check_both(folder, line, blob):
    assert we_accept(line, blob) and keygen_accepts(folder, line, blob)
    assert Signature.parse(blob).blob == blob
    flipped = [blob[:at] + bytes([blob[at] ^ 1]) + blob[at + 1 :] for at in range(len(blob))]
    assert not any(we_accept(line, edited) for edited in flipped)
    assert not any(we_accept(line, blob[:length]) for length in range(len(blob)))
    for edit in (
        (line, blob, MESSAGE + b" "),
        (line, blob, MESSAGE, "mcplock-thaw"),
        (line, flipped[-5]),
        (line, blob + b"\0"),
        (Key().line("alice"), blob),
    ):
        assert not we_accept(*edit) and not keygen_accepts(folder, *edit)


@pytest.mark.parametrize(
    ("kind", "bits", "hashed"),
    [
        ("ed25519", 256, "sha512"),
        ("ed25519", 256, "sha256"),
        ("rsa", 2048, "sha512"),
        *(("ecdsa", bits, "sha512") for bits in (256, 384, 521)),
    ],
)
def test_what_ssh_keygen_signs(tmp_path, kind, bits, hashed):
    keygen("-t", kind, "-b", str(bits), "-N", "", "-f", tmp_path / "key")
    signed = keygen("-Y", "sign", "-n", APPROVAL, "-O", f"hashalg={hashed}", "-f", tmp_path / "key", message=MESSAGE)
    signature = Signature.read(signed.stdout)
    assert signature.armoured == signed.stdout
    check_both(tmp_path, f"alice {(tmp_path / 'key.pub').read_text()}", signature.blob)


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        ("sk-ed25519", {"flags": 1}),
        ("sk-ecdsa", {}),
        ("passkey", {"flags": 0x1D}),
        ("passkey", {"flags": 0x85, "extensions": b"\xa0"}),
    ],
)
def test_what_security_keys_and_browsers_sign(tmp_path, kind, how):
    key = Key(kind)
    check_both(tmp_path, key.line("alice"), key.sign(MESSAGE, **how))


def test_what_we_sign(tmp_path):
    key = Key()
    check_both(tmp_path, key.line("alice"), sshsig.sign(key.private, MESSAGE, APPROVAL).blob)


def test_a_short_rsa_key_is_refused(tmp_path):
    keygen("-t", "rsa", "-b", "1024", "-N", "", "-f", tmp_path / "key")
    signers, ((_, why),) = parse_file(f"alice {(tmp_path / 'key.pub').read_text()}", "signers")
    assert not signers and "2048 bits" in why


def test_armour_that_ssh_keygen_refuses(tmp_path):
    key = Key()
    (tmp_path / "signers").write_text(key.line("alice"))
    good = armoured(key.sign(MESSAGE))
    for text in (b" " + good, good.replace(b"-\n", b"- ", 1), good.replace(b"\n-", b"-")):
        (tmp_path / "sig").write_bytes(text)
        files = ("-f", tmp_path / "signers", "-s", tmp_path / "sig")
        assert keygen("-Y", "verify", "-I", "alice", "-n", APPROVAL, *files, message=MESSAGE).returncode
        with pytest.raises(AirlockError, match="damaged"):
            Signature.read(text)
