"""Getting a person's signature, and saying how to give one."""

from pathlib import Path

from mcplock.airlock.control import Sign
from mcplock.commands.airlock.held import own_key
from mcplock.core.errors import UsageError
from mcplock.report.terminal import stderr
from mcplock.report.text import hint, labelled
from mcplock.report.wording import count
from mcplock.signing.keygen import Signed, sign_with
from mcplock.signing.own_keys import path_word
from mcplock.signing.signers import SignersFile
from mcplock.signing.sshsig import Signature

_MOST_WARNINGS = 20


def signature_by(key: Path, message: bytes, namespace: str) -> Signature:
    signed = sign_with(key.expanduser(), message, namespace)
    warn_if_unattended(key, signed)
    return signed.signature


def warn_if_unattended(key: Path, signed: Signed) -> None:
    if signed.unattended:
        private = path_word(str(key).removesuffix(".pub"))
        stderr().show(
            [
                labelled("warning", "yellow", "the key signed without asking here, so an agent could use it too"),
                hint(f"give it a passphrase (`ssh-keygen -p -f {private}`); in ssh-agent, load it with `ssh-add -c`"),
            ]
        )


def warn_of_lines_passed_over(file: SignersFile, shown: str) -> None:
    texts = [f"{shown}:{number} is passed over: {why}" for number, why in file.passed_over[:_MOST_WARNINGS]]
    if (more := len(file.passed_over) - _MOST_WARNINGS) > 0:
        texts.append(f"{shown} has {count(more, 'further line')} that cannot be used")
    stderr().show([labelled("warning", "yellow", text) for text in texts])


def present_signer(key: Path | None, change: str) -> Sign:
    """Returns how to sign a change that is free while nobody is enrolled, so `--key` is missed only if needed."""

    def sign(message: bytes, namespace: str) -> Signature:
        if key is None:
            raise UsageError(f"{change} needs the key of a present signer", f"add `--key {own_key()}`")
        return signature_by(key, message, namespace)

    return sign
