"""People's keys stay with `ssh-keygen`, which knows passphrases, agents and security keys."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mcplock.airlock.sshsig import Signature
from mcplock.core.errors import AirlockError, cause_of
from mcplock.system import native


class Signed(NamedTuple):
    signature: Signature
    # The key signed without asking for anything, so any program of this user's could use it too.
    unattended: bool


def sign_with(key: Path, message: bytes, namespace: str) -> Signed:
    output, silent = _sign(key, namespace, message)
    return _signed(output, silent=silent)


def sign_all(key: Path, messages: Sequence[bytes], namespace: str) -> list[Signed]:
    """Asks for a passphrase once. The messages pass through files, so they must hold no secret."""
    try:
        with tempfile.TemporaryDirectory(prefix="mcplock-sign-") as folder:
            files = [Path(folder, str(number)) for number in range(len(messages))]
            for file, message in zip(files, messages, strict=True):
                file.write_bytes(message)
            _, silent = _sign(key, namespace, b"", files)
            return [_signed(file.with_suffix(".sig").read_bytes(), silent=silent) for file in files]
    except OSError as fault:
        raise AirlockError(f"cannot use the temporary folder: {cause_of(fault)}", "check its free space") from None


def _signed(armoured: bytes, *, silent: bool) -> Signed:
    signature = Signature.read(armoured)
    return Signed(signature, silent and not signature.key[4:].startswith(b"sk-"))


def _sign(key: Path, namespace: str, message: bytes, files: Sequence[Path] = ()) -> tuple[bytes, bool]:
    """First with no way to ask for a passphrase, to learn whether one is needed. Also returns whether that worked."""
    if not os.path.isfile(key):
        raise AirlockError(f"there is no key at {key}", "give --key the file of an SSH key")
    silent = _run(key, namespace, message, files, may_ask=False)
    done = silent if silent.returncode == 0 else _run(key, namespace, message, files, may_ask=True)
    if done.returncode:
        cause = silent.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise AirlockError(f"ssh-keygen could not sign with {key}", f"it said: {cause}" if cause else None)
    return done.stdout, done is silent


def _run(
    key: Path, namespace: str, message: bytes, files: Sequence[Path], *, may_ask: bool
) -> subprocess.CompletedProcess[bytes]:
    for file in files:  # It would ask whether to overwrite what a first try has left.
        file.with_suffix(".sig").unlink(missing_ok=True)
    no_prompt = {} if may_ask else {"SSH_ASKPASS_REQUIRE": "force", "SSH_ASKPASS": os.devnull}
    try:
        return subprocess.run(
            [native.own_program("ssh-keygen"), "-q", "-Y", "sign", "-n", namespace, "-f", os.path.abspath(key), *files],
            input=message,
            stdout=subprocess.PIPE,
            stderr=None if may_ask else subprocess.PIPE,
            env={**os.environ, **no_prompt},
            check=False,
        )
    except OSError:
        raise AirlockError(
            "ssh-keygen could not be run", "install OpenSSH 8.2 or later, or use `mcplock station`"
        ) from None
