"""Who is enrolled: the people in an administrator's list, or else in the user's own."""

from pathlib import Path
from typing import TYPE_CHECKING

from mcplock.config.settings import administrator_settings
from mcplock.core.errors import AirlockError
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


def refuse_signers_inside(project: Project) -> None:
    """Raises if the user's own list is inside the project, which only the project can have brought about."""
    is_inside = signers_file().is_relative_to(project.root) and not (
        project.user or home().is_relative_to(project.root)
    )
    if is_inside and not administrator_lists():
        raise AirlockError("the signers file is inside the project, which may add no signer", "move MCPLOCK_HOME")
