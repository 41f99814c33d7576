"""People's keys stay with `ssh-keygen`, which knows passphrases, agents and security keys."""

import base64
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mcplock.core.errors import AirlockError, McplockError, cause_of
from mcplock.signing.sshsig import Signature, key_type
from mcplock.signing.unattended import lies_open, own_key_files
from mcplock.system import native
from mcplock.system.folders import state_folder

# An agent that signs sooner has asked nobody. Its question, as after `ssh-add -c`, cannot be seen in any other way.
_QUICKER_THAN_A_PERSON = 0.5


class Signed(NamedTuple):
    signature: Signature
    # The key signed without asking for anything, so any program of this user's could use it too.
    unattended: bool


def require_key(key: Path) -> None:
    if not os.path.isfile(key):
        raise AirlockError(f"there is no key at {key}", "give --key the file of an SSH key")


def sign_with(key: Path, message: bytes, namespace: str) -> Signed:
    return sign_all(key, [message], namespace)[0]


def sign_all(key: Path, messages: Sequence[bytes], namespace: str) -> list[Signed]:
    """Asks for a passphrase once. The messages pass through files, so they must hold no secret.

    They cannot go to stdin: `ssh-keygen` asks at the terminal only if that is its stdin, or there is no display.
    """
    require_key(key)
    try:
        with _scratch_folder() as folder:
            files = [Path(folder, str(number)) for number in range(len(messages))]
            for file, message in zip(files, messages, strict=True):
                file.write_bytes(message)
            at_once = _sign(key, namespace, files)
            signatures = [Signature.read(file.with_suffix(".sig").read_bytes()) for file in files]
            unattended = at_once or lies_open(_private_half(key), signatures[0].key)
            return [Signed(signature, unattended) for signature in signatures]
    except OSError as fault:
        raise AirlockError(f"cannot use the temporary folder: {cause_of(fault)}", "check its free space") from None


def signs_unasked(public_file: Path, key: bytes) -> bool:
    """Whether this user can sign with the key unasked: from beside its public file, from ~/.ssh or from ssh-agent."""
    if any(lies_open(file, key) for file in (_private_half(public_file), *own_key_files())):
        return True
    if key_type(key).startswith("sk-"):
        return False
    with contextlib.suppress(OSError, AirlockError, subprocess.TimeoutExpired), _scratch_folder() as folder:
        # A copy has no private half beside it, so only an agent can sign.
        copy, message = Path(folder, "key.pub"), Path(folder, "message")
        copy.write_text(f"{key_type(key)} {base64.b64encode(key).decode()}\n")
        message.touch()
        arguments = ["-q", "-Y", "sign", "-n", "mcplock-trial", "-f", str(copy), str(message)]
        return _silently(arguments, timeout=_QUICKER_THAN_A_PERSON).returncode == 0
    return False


def _private_half(file: Path) -> Path:
    return Path(str(file).removesuffix(".pub"))


def _scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    """Makes a temporary folder, in the state folder if there is one.

    A message is read only after the passphrase, and an agent's sandbox often lets it write the system's folder.
    """
    with contextlib.suppress(OSError, McplockError):
        return tempfile.TemporaryDirectory(prefix="sign-", dir=os.path.abspath(state_folder()))
    return tempfile.TemporaryDirectory(prefix="mcplock-sign-")


def _sign(key: Path, namespace: str, files: Sequence[Path]) -> bool:
    """Returns whether the key signed at once and unasked, which a first try with no way to ask finds out.

    A security key gets no such try: it would wait for a touch that nobody was asked for, or fail for want of its PIN.
    """
    arguments = ["-q", "-Y", "sign", "-n", namespace, "-f", os.path.abspath(key), *map(str, files)]
    failure = f"ssh-keygen could not sign with {key}"
    if not _silently(["-l", "-f", os.path.abspath(key)]).stdout.rstrip().endswith((b"-SK)", b"-SK-CERT)")):
        started = time.monotonic()
        silent = _silently(arguments)
        if silent.returncode == 0:
            return time.monotonic() - started < _QUICKER_THAN_A_PERSON
        cause = silent.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if "passphrase" not in cause:  # As when a person has told their agent no: they are not asked again.
            raise AirlockError(failure, f"it said: {cause}" if cause else None)
    with _keyboard() as stdin:
        if _run(arguments, stdin=stdin).returncode:
            hint = "give its passphrase, PIN or touch when asked; without a terminal, use ssh-agent or SSH_ASKPASS"
            raise AirlockError(failure, hint)
    return False


@contextlib.contextmanager
def _keyboard() -> Iterator[int | None]:
    """The stdin on which `ssh-keygen` can ask. Piped input is never taken for a passphrase or a PIN."""
    if sys.stdin is not None and native.is_terminal(sys.stdin):
        yield None
        return
    with contextlib.ExitStack() as stack:
        stdin = subprocess.DEVNULL
        if sys.platform != "win32" and not os.environ.get("SSH_ASKPASS"):
            with contextlib.suppress(OSError):
                stdin = stack.enter_context(open("/dev/tty", "rb", 0)).fileno()
        yield stdin


def _silently(arguments: Sequence[str], timeout: float | None = None) -> subprocess.CompletedProcess[bytes]:
    # Before 8.4, OpenSSH knows no SSH_ASKPASS_REQUIRE, and asks at the terminal unless there is a display.
    env = {**os.environ, "DISPLAY": "none", "SSH_ASKPASS_REQUIRE": "force", "SSH_ASKPASS": os.devnull}
    return _run(arguments, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, env=env, timeout=timeout)


def _run(arguments: Sequence[str], **how: Any) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            [native.own_program("ssh-keygen"), *arguments], stdout=subprocess.PIPE, check=False, **how
        )
    except OSError:
        raise AirlockError(
            "ssh-keygen could not be run", "install OpenSSH 8.2 or later, or use `mcplock station`"
        ) from None
