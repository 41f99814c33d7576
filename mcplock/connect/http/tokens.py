"""Whether a server has a login, answered without the second that importing the SDK takes."""

import hashlib
from pathlib import Path

from mcplock.core.errors import StoreError, cause_of
from mcplock.core.launch import Target
from mcplock.system.files import is_present
from mcplock.system.folders import state_folders


def folder_name(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()


def login_folders() -> list[Path]:
    """Of every stored login."""
    found = []
    for logins in (folder / "logins" for folder in state_folders()):
        try:
            found += sorted(filter(Path.is_dir, logins.iterdir())) if is_present(logins) else []
        except OSError as fault:
            raise StoreError(f"cannot read {logins}: {cause_of(fault)}", "check its permissions") from None
    return found


def token_folder(url: str) -> Path:
    folders = [folder / "logins" / folder_name(url) for folder in state_folders()]
    return next((folder for folder in folders if folder.is_dir()), folders[0])


def has_own_credentials(target: Target) -> bool:
    return "authorization" in map(str.lower, target.headers)


def has_login(target: Target) -> bool:
    """A header in the config wins, then client credentials, then a stored login."""
    return not has_own_credentials(target) and bool(target.oauth.issuer or token_folder(target.url).is_dir())
