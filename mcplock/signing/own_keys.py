"""Finds this user's SSH keys, so that a hint can be pasted as it stands."""

import base64
import contextlib
import getpass
import re
import shlex
import sys
from collections.abc import Collection

from mcplock.core.errors import McplockError
from mcplock.signing.unattended import lies_open
from mcplock.system.folders import home

LARGEST_PUBLIC_KEY = 64 * 1024

_NEW_KEY = "mcplock"
_USUAL = (_NEW_KEY, "id_ed25519_sk", "id_ecdsa_sk", "id_ed25519", "id_ecdsa", "id_rsa")


def enrolled_key(enrolled: Collection[bytes]) -> str | None:
    """Finds a key of this user's among the enrolled ones, and gives its path as a word for a shell."""
    return next((_key_word(name) for name, key in _own_keys().items() if key in enrolled), None)


def first_enrolment() -> str:
    """The command that makes this user a signer. It makes a key first if there is none that asks before it signs."""
    keys, adding = _own_keys(), f"mcplock signers add {_user_name()}"
    if key := next((name for name in keys if not lies_open(home() / ".ssh" / name, keys[name])), None):
        return f"{adding} {_key_word(f'{key}.pub')}"
    if _on_windows() and "id_ed25519" in keys:  # Left to itself, `ssh-keygen` asks which file is meant.
        return f'cmd /c "ssh-keygen -p && {adding} ~/.ssh/id_ed25519.pub"'
    if _NEW_KEY in keys and not _on_windows():
        return f"ssh-keygen -p -f ~/.ssh/{_NEW_KEY} && {adding} ~/.ssh/{_NEW_KEY}.pub"
    if _on_windows():
        # Windows PowerShell has no `&&`, and no shell there expands `~`. Left to itself, `ssh-keygen` makes the folder.
        return f'cmd /c "ssh-keygen -t ed25519 && {adding} ~/.ssh/id_ed25519.pub"'
    return f"mkdir -p ~/.ssh && ssh-keygen -t ed25519 -f ~/.ssh/{_NEW_KEY} && {adding} ~/.ssh/{_NEW_KEY}.pub"


def path_word(path: str) -> str:
    """Quotes a path for this system's shells. To `cmd.exe`, a single quote is part of the name."""
    if not _on_windows():
        return shlex.quote(path)
    return path if re.fullmatch(r"[\w~:./\\-]+", path) else f'"{path}"'


def _key_word(name: str) -> str:
    return path_word(f"~/.ssh/{name}") if _on_windows() else f"~/.ssh/{path_word(name)}"


def _on_windows() -> bool:
    return sys.platform == "win32"


def _own_keys() -> dict[str, bytes]:
    keys = {}
    with contextlib.suppress(OSError):
        folder = home() / ".ssh"
        for name in dict.fromkeys([*_USUAL, *sorted(path.stem for path in folder.glob("*.pub"))]):
            with contextlib.suppress(OSError, ValueError, McplockError):
                if (folder / name).is_file() and (public := folder / f"{name}.pub").is_file():
                    with public.open("rb") as file:
                        kind, encoded = file.read(LARGEST_PUBLIC_KEY).split()[:2]
                    if kind != b"ssh-dss":
                        keys[name] = base64.b64decode(encoded)
    return keys


def _user_name() -> str:
    with contextlib.suppress(OSError, KeyError, ImportError):
        if re.fullmatch(r"\w[\w.-]{0,63}", name := getpass.getuser(), re.A):
            return name
    return "me"
