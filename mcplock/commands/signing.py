"""Getting a person's signature, and saying how to give one."""

from collections.abc import Sequence
from pathlib import Path

from mcplock.airlock.control import Sign
from mcplock.commands.airlock.held import own_key
from mcplock.commands.common import at_terminal, confirm
from mcplock.commands.pin import signatures as signing
from mcplock.core.errors import UsageError
from mcplock.core.pinning import PinResult
from mcplock.report.terminal import stderr
from mcplock.report.text import hint, labelled
from mcplock.report.wording import count
from mcplock.signing.keygen import Signed, sign_all, sign_with
from mcplock.signing.own_keys import path_word
from mcplock.signing.signers import LOCK, SignersFile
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


def signed_pins(key: Path, planned: PinResult) -> signing.Signed:
    def sign_entries(messages: Sequence[bytes]) -> list[Signature]:
        signed = sign_all(key.expanduser(), messages, LOCK)
        warn_if_unattended(key, signed[0])
        return [each.signature for each in signed]

    entries, unconfirmed = signing.to_sign(planned)
    for server, variants, launches, ignored in unconfirmed:
        parts = [
            *(f"variant {name}" for name in variants),
            *([count(launches, "further launch digest")] * bool(launches)),
            *(f"the ignored {part}" for part in ignored),
        ]
        text = f"the signature on {server} also approves what this run did not read: {', '.join(parts)}"
        stderr().show([labelled("warning", "yellow", text)])
    if unconfirmed and at_terminal() and not confirm("Sign that too?"):
        raise UsageError("nothing was signed or pinned", "`mcplock diff --base REF` shows what the lock has gained")
    signed = signing.sign(entries, sign_entries)
    if signed.fingerprint and signed.signer is None:
        text = "that key is not enrolled to sign pins here, so its signature counts only where it is"
        stderr().show([labelled("warning", "yellow", text)])
    return signed
