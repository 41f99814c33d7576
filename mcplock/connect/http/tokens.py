"""Where logins are stored, and whose each is. Answered without the second that importing the SDK takes.

A login belongs to one owner and one URL. One from before logins had owners stays in the folder of its URL, and
serves only the heirs that are listed there. They share its one store, whose lock lets one at a time refresh it.
"""

import hashlib
import json
import os
from pathlib import Path

from mcplock.core.errors import StoreError, cause_of
from mcplock.core.launch import Owner, Target
from mcplock.system.files import is_present
from mcplock.system.folders import state_folders

# Written once a login has succeeded, and renamed when a logout could not revoke its tokens.
SIGNED_IN, SIGNED_OUT = "issuer.json", "signed-out.json"

_HEIRS = "heirs"
_HAS_LEFT = ".left"


def signs_in(target: Target) -> bool:
    """Whether OAuth is used. A header in the config wins, then client credentials, then a stored login."""
    return not has_own_credentials(target) and bool(target.oauth.issuer or folder_in_use(target))


def has_own_credentials(target: Target) -> bool:
    return "authorization" in map(str.lower, target.headers)


def folder_in_use(target: Target) -> Path | None:
    """The folder of the login that the target signs in with, if it has one."""
    if target.owner is None:
        return None
    inherited = (folder for folder in ownerless_folders(target.url) if is_heir(target.owner, folder))
    for folder in (*_own_folders(target.owner, target.url), *inherited):
        if is_present(folder / SIGNED_IN):
            return folder
    return None


def own_folder(owner: Owner, url: str) -> Path:
    """Where a new login goes."""
    folders = _own_folders(owner, url)
    return next(filter(os.path.isdir, folders), folders[0])


def login_folders() -> list[Path]:
    """The folder of every stored login."""
    found = []
    for logins in (folder / "logins" for folder in state_folders()):
        try:
            found += sorted(filter(Path.is_dir, logins.iterdir())) if is_present(logins) else []
        except OSError as fault:
            raise StoreError(f"cannot read {logins}: {cause_of(fault)}", "check its permissions") from None
    return found


def belongs_to(owner: Owner, folder: Path) -> bool:
    """Whether the folder holds a login of this owner, for any URL."""
    return folder.name.startswith(_owner_name(owner)) or is_heir(owner, folder)


def is_for_id(server: str, folder: Path) -> bool:
    """Whether the folder holds a login that was made under this id, in any project."""
    return folder.name.startswith(f"{_digest(server)[:16]}-")


def is_for_url(url: str, folder: Path) -> bool:
    return folder.name == _digest(url) or folder.name.endswith(f"-{_digest(url)[:32]}")


def ownerless_folders(url: str) -> list[Path]:
    """Those in which an earlier release has stored a login for this URL."""
    return [path for folder in state_folders() if os.path.isdir(path := folder / "logins" / _digest(url))]


def is_heir(owner: Owner, folder: Path) -> bool:
    return os.path.exists(_heir_file(owner, folder))


def has_heirs(folder: Path) -> bool:
    return any((folder / _HEIRS).glob("*"))


def add_heir(owner: Owner, folder: Path) -> None:
    """Lets the owner use an ownerless login, unless it has left that for one of its own."""
    path = _heir_file(owner, folder)
    if not path.with_suffix(_HAS_LEFT).exists():
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.touch(mode=0o600)


def leave_to_other_heirs(owner: Owner, url: str) -> None:
    """Gives up a shared login, so that this owner's logout spares it. The last heir keeps it, to revoke it."""
    for folder in ownerless_folders(url):
        heirs = [path for path in (folder / _HEIRS).glob("*") if path.suffix != _HAS_LEFT]
        if (own := _heir_file(owner, folder)) in heirs and len(heirs) > 1:
            own.replace(own.with_suffix(_HAS_LEFT))


def remembered(folder: Path | None, key: str) -> str | None:
    """What `login` has noted beside the tokens."""
    for path in (folder / SIGNED_IN, folder / SIGNED_OUT) if folder else ():
        try:
            value = json.loads(path.read_bytes())[key]
        except (OSError, ValueError, LookupError, TypeError):
            continue
        return value if isinstance(value, str) else None
    return None


def _own_folders(owner: Owner, url: str) -> list[Path]:
    name = f"{_owner_name(owner)}-{_digest(url)[:32]}"
    return [folder / "logins" / name for folder in state_folders()]


def _heir_file(owner: Owner, folder: Path) -> Path:
    return folder / _HEIRS / _owner_name(owner)


def _owner_name(owner: Owner) -> str:
    """The same by whichever link the project is reached."""
    project = os.path.normcase(os.path.realpath(owner.folder))
    return f"{_digest(owner.server)[:16]}-{_digest(json.dumps([project, owner.server]))[:32]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
