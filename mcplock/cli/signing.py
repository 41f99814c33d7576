"""What the airlock's commands share: getting a person's signature, and saying how to give one."""

from pathlib import Path

from mcplock.airlock.control import Sign
from mcplock.airlock.keygen import sign_with
from mcplock.airlock.own_keys import path_word
from mcplock.airlock.sshsig import Signature
from mcplock.core.errors import UsageError
from mcplock.ops.held import own_key
from mcplock.report.terminal import stderr
from mcplock.report.text import hint, labelled


def signature_by(key: Path, message: bytes, namespace: str) -> Signature:
    signed = sign_with(key.expanduser(), message, namespace)
    if signed.unattended:
        private = path_word(str(key).removesuffix(".pub"))
        stderr().show(
            [
                labelled("warning", "yellow", "the key signed without asking here, so an agent could use it too"),
                hint(f"give it a passphrase (`ssh-keygen -p -f {private}`); in ssh-agent, load it with `ssh-add -c`"),
            ]
        )
    return signed.signature


def present_signer(key: Path | None, change: str) -> Sign:
    """For a change that is free while nobody is enrolled, so that `--key` is missed only when it is needed."""

    def sign(message: bytes, namespace: str) -> Signature:
        if key is None:
            raise UsageError(f"{change} needs the key of a present signer", f"add `--key {own_key()}`")
        return signature_by(key, message, namespace)

    return sign
