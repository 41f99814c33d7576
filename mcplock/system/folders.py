"""Where the user's own files live. `MCPLOCK_HOME` moves all of them.

A command takes its folders from its own variables. A client may hide those from a guard, so `look_as_guard` adds
each place that the user's shell could mean. That is safe, because whatever a guard finds there only narrows.
"""

import contextlib
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from mcplock.core.errors import StoreError, UsageError, cause_of
from mcplock.system import native
from mcplock.system.files import is_present, make_private_folder, replace_file

XDG_VARIABLES = ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")
HOME_VARIABLE = "USERPROFILE" if sys.platform == "win32" else "HOME"
POLICY_VARIABLE = "MCPLOCK_POLICY"
FOLDER_VARIABLES = ("MCPLOCK_HOME", POLICY_VARIABLE, "HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", *XDG_VARIABLES)

_UNDER_HOME = {
    "linux": (".config", ".local/state", ".cache"),
    "darwin": ("Library/Application Support", "Library/Application Support", "Library/Caches"),
}


class Folders(NamedTuple):
    settings: Path
    state: Path
    cache: Path
    # Revocations, the freeze, the airlock and installs. No XDG variable moves it, so every guard finds the kill switch.
    fixed: Path


class GuardView(NamedTuple):
    """What a guard has learned beyond its own environment."""

    # The variables that its client has, and did not pass on.
    hidden: Mapping[str, str] = {}
    declared: Mapping[str, str] = {}


_guard: GuardView | None = None
# The folders that a guard works with, and those that only its declaration names.
_guard_own: list[Folders] = []
_guard_declared: list[Folders] = []


def known_home(environ: Mapping[str, str] = os.environ) -> Path | None:
    folder = environ.get(HOME_VARIABLE) or native.account_home()
    return Path(folder) if folder else None


def home() -> Path:
    """The user's home. Where there is none but `MCPLOCK_HOME` is set, a folder that holds nothing."""
    return known_home() or _folders_of(os.environ).settings / "no-home"


def repository_top(folder: Path) -> Path | None:
    """Find the nearest folder, from this one up, that holds `.git`."""
    return next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), None)


def _folders_of(environ: Mapping[str, str]) -> Folders:
    if relocated := environ.get("MCPLOCK_HOME"):
        base = _absolute(relocated)
        return Folders(base, base / "state", base / "cache", base / "state")
    if (base_home := known_home(environ)) is None:
        raise UsageError(
            f"cannot find your home folder: {HOME_VARIABLE} is not set, and this user has no account entry",
            "set MCPLOCK_HOME to a folder for mcplock's files",
        )
    if sys.platform == "win32":
        import platformdirs

        dirs = platformdirs.PlatformDirs("mcplock", appauthor=False)
        return Folders(dirs.user_config_path, dirs.user_state_path, dirs.user_cache_path, base_home / ".mcplock")
    # As platformdirs has them, which reads only this process's variables and is slow to import.
    bases = []
    for name, usual in zip(XDG_VARIABLES, _UNDER_HOME.get(sys.platform, _UNDER_HOME["linux"]), strict=True):
        named = environ.get(name, "").strip()
        bases.append(Path(named) if os.path.isabs(named) else base_home / usual)
    settings, state, cache = (base / "mcplock" for base in bases)
    return Folders(settings, state, cache, base_home / ".mcplock")


def _usual() -> Folders:
    """The folders as they are without the XDG variables."""
    return _folders_of({name: os.environ[name] for name in ("MCPLOCK_HOME", HOME_VARIABLE) if name in os.environ})


def _absolute(name: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(name)))


def _own() -> list[Folders]:
    """The user's folders. All are read, and the first is written to."""
    if _guard_own:
        return _guard_own
    own = _folders_of(os.environ)
    # A guard that knew nothing of the XDG variables has left its state in the usual place.
    return [own, own._replace(state=_usual().state)]


def settings_folder() -> Path:
    return _own()[0].settings


def state_folder() -> Path:
    return _own()[0].state


def cache_folder() -> Path:
    return _own()[0].cache


def revocations_file() -> Path:
    return _own()[0].fixed / "revoked.json"


def installs_folder() -> Path:
    return _own()[0].fixed / "installs"


def sandboxes_folder() -> Path:
    return _own()[0].fixed / "sandboxes"


def every_own_folder() -> list[Path]:
    """All the folders in which mcplock keeps anything for this user, whichever variables another process has."""
    usual = _folders_of({HOME_VARIABLE: str(home())})
    policies = (*named_policies(), *declared_policy())
    return [*(path for folders in (*_own(), *_guard_declared, usual) for path in folders), system_folder(), *policies]


def airlock_folder() -> Path:
    return _own()[0].fixed / "airlock"


def state_folders() -> list[Path]:
    return list(dict.fromkeys(folders.state for folders in _own()))


def settings_folders() -> list[Path]:
    return list(dict.fromkeys(folders.settings for folders in _own() + _guard_declared))


def revocation_lists() -> list[Path]:
    return list(dict.fromkeys(folders.fixed / "revoked.json" for folders in _own() + _guard_declared))


def reserve_folder(revocation_list: Path | None = None) -> Path:
    """The folder for what stops calls on a full disk. There is one beside each list; by default, beside our own."""
    return (revocation_list or revocations_file()).with_name("reserve")


def revocations_files() -> list[Path]:
    """Every file and folder that a revocation can change."""
    return [path for each in revocation_lists() for path in (each, reserve_folder(each))]


def system_folder() -> Path:
    """The folder of an administrator's settings. No variable moves it."""
    if sys.platform == "win32":
        import platformdirs

        return platformdirs.site_config_path("mcplock", appauthor=False)
    return Path("/Library/Application Support" if sys.platform == "darwin" else "/etc", "mcplock")


def named_policies() -> list[Path]:
    """The policy files that this process's variable names, and that of a client which has not passed it on."""
    return _policy_in(os.environ) + _policy_in(guard_view().hidden)


def declared_policy() -> list[Path]:
    return _policy_in(guard_view().declared)


def _policy_in(environ: Mapping[str, str]) -> list[Path]:
    named = environ.get(POLICY_VARIABLE)
    return [_absolute(named)] if named else []


def freeze_files() -> list[Path]:
    return [path.with_name("frozen.json") for path in revocation_lists()]


def thaw_files() -> list[Path]:
    """The files that are written when a freeze is lifted, one beside each of `freeze_files`."""
    return [path.with_name("thawed.json") for path in revocation_lists()]


def pointer_files() -> list[Path]:
    """The file that tells guards which folders the last command used. There is none under `MCPLOCK_HOME`."""
    return [] if os.environ.get("MCPLOCK_HOME") else [home() / ".mcplock/folders.json"]


def leave_pointer() -> None:
    """Note this command's folders for guards, if they are not the usual ones. A command can do its work without."""
    with contextlib.suppress(OSError, UsageError):
        for pointer in pointer_files():
            own = _folders_of(os.environ)
            if own == _usual():
                pointer.unlink(missing_ok=True)
                continue
            named = {"settings": str(own.settings), "state": str(own.state), "cache": str(own.cache)}
            data = json.dumps({"version": 1, **named}).encode() + b"\n"
            if not pointer.exists() or pointer.read_bytes() != data:
                make_private_folder(pointer.parent)
                replace_file(pointer, data, private=True)
            make_private_folder(own.state)


def guard_view() -> GuardView:
    return _guard or GuardView()


def look_as_guard(view: GuardView | None = None) -> None:
    """Work out a guard's folders, and use them from now on. Without `view`, do so again.

    It has three sources beside its own variables. None can take the usual revocations and rules away.
    """
    global _guard, _guard_own, _guard_declared
    _guard = view or _guard
    if _guard is None:
        return
    # Its client's variables: the only sign of a `MCPLOCK_HOME` or of XDG folders that no command has used yet.
    environ = {**_guard.hidden, **os.environ}
    own, declared = [_folders_of(environ)], []
    if "MCPLOCK_HOME" in _guard.hidden:
        own.append(_folders_of(os.environ))
    # The last command's pointer: the only sign of XDG folders, if the client was not started from a shell.
    for pointer in pointer_files():
        if pointed := _read_pointer(pointer, _usual()):
            own.insert(0 if own[0] == _usual() else len(own), pointed)
    # Its declaration's variables. A project writes those, so they only add rules, unless the user works there.
    if _guard.declared:
        named, moves_home = _folders_of({**environ, **_guard.declared}), "MCPLOCK_HOME" in _guard.declared
        if moves_home and "MCPLOCK_HOME" not in environ and _is_in_use(named):
            own.insert(0, named)
        elif moves_home or os.path.isdir(named.settings):
            declared.append(named)
    _guard_own, _guard_declared = own, declared


def _read_pointer(pointer: Path, usual: Folders) -> Folders | None:
    if not is_present(pointer):
        return None
    try:
        document = json.loads(native.when_free(pointer.read_bytes))
        settings, state, cache = (Path(document[kind]) for kind in ("settings", "state", "cache"))
    except OSError as fault:
        raise StoreError(f"cannot read {pointer}: {cause_of(fault)}", "check its permissions") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise StoreError(f"{pointer} is damaged", "run `mcplock verify`, which writes it again") from None
    if not is_present(state):  # Removed since. It must not come back.
        state, cache = usual.state, usual.cache
    return Folders(settings, state, cache, usual.fixed)


def _is_in_use(folders: Folders) -> bool:
    """Whether this user's commands work there. A checkout does not make a private file."""
    for name in ("audit.jsonl", "audit.jsonl.head"):  # The log is gone for a moment when it is rotated.
        with contextlib.suppress(OSError):
            mode = (folders.state / name).stat().st_mode
            if sys.platform == "win32" or not mode & 0o077:
                return True
    return False
