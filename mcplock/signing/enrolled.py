"""Who is enrolled: the people in an administrator's list, or else in the user's own."""

import contextlib
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from mcplock.config.settings import administrator_settings
from mcplock.core.errors import AirlockError, McplockError
from mcplock.project import Project
from mcplock.system.files import is_present
from mcplock.system.folders import home, settings_folder

if TYPE_CHECKING:
    from mcplock.signing.signers import Signer


def signers_file() -> Path:
    return settings_folder() / "allowed_signers"


def administrator_lists() -> list[Path]:
    return list(dict.fromkeys(Path(each.signers) for each in administrator_settings() if each.signers))


def signers_files() -> list[Path]:
    return administrator_lists() or [signers_file()]


def administrators_way() -> str | None:
    """How a person is enrolled, where `signers add` cannot do it."""
    lists = " and ".join(map(str, administrator_lists()))
    return f"ask your administrator to add a public key to {lists}" if lists else None


def existing_lists() -> list[Path]:
    """The administrator's. Raises if one is missing."""
    lists = administrator_lists()
    if missing := [path for path in lists if not is_present(path)]:
        hint = f"have your administrator restore {missing[0]}"
        raise AirlockError("the file that `signers` names in an administrator's settings does not exist", hint)
    return lists


def enrolled_signers() -> list["Signer"]:
    """Reads who is enrolled.

    A further administrator's list only narrows the first. Without any file, `cryptography` is not loaded.
    """
    lists = existing_lists()
    if not lists and not is_present(signers_file()):
        return []
    from mcplock.signing.signers import narrowed, read_signers

    first, *further = map(read_signers, lists or [signers_file()])
    return narrowed(first, further)


def has_passkey_signer(besides: Collection[str] = ()) -> bool:
    return True in _are_passkeys(besides)


def has_ssh_signer(besides: Collection[str] = ()) -> bool:
    return False in _are_passkeys(besides)


def has_only_passkeys(besides: Collection[str] = ()) -> bool:
    return _are_passkeys(besides) == {True}


def _are_passkeys(besides: Collection[str]) -> set[bool]:
    if not (signers := enrolled_signers()):
        return set()
    from mcplock.signing.signers import GUARD
    from mcplock.signing.sshsig import is_passkey

    return {is_passkey(each.key) for each in signers if each.name not in (GUARD, *besides)}


def sign_flags() -> list[str]:
    """Gives the flags with which a hint has `pin` sign. A passkey needs no `--key`."""
    with contextlib.suppress(McplockError, OSError):  # Whoever needs the list reports a fault in it.
        if _may_hold_a_passkey(signers_files()[0]) and has_only_passkeys():
            return ["--sign"]
    return ["--sign", "--key", "KEY"]


def _may_hold_a_passkey(path: Path) -> bool:
    """Looks for a passkey's type, also in UTF-16. To parse the list would load `cryptography` for a mere hint."""
    return path.is_file() and b"sk-ecdsa" in path.read_bytes().replace(b"\0", b"")


def refuse_signers_inside(project: Project) -> None:
    """Raises if the user's own list is inside the project, which only the project can have brought about."""
    is_inside = signers_file().is_relative_to(project.root) and not (
        project.user or home().is_relative_to(project.root)
    )
    if is_inside and not administrator_lists():
        raise AirlockError("the signers file is inside the project, which may add no signer", "move MCPLOCK_HOME")
