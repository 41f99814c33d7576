"""Where the user's own files live. `MCPLOCK_HOME` moves all of them.

A guard may not have the variables of the user's shell, so it looks in each place that the shell could mean.
That is safe, because whatever it finds there only narrows.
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
    # Not under an XDG folder, so that no guard depends on the pointer for the kill switch.
    revocations: Path


class Places(NamedTuple):
    # All are read, and the first is written to.
    own: tuple[Folders, ...]
    # Named by a declaration. Only settings and revocations are read there.
    declared: tuple[Folders, ...] = ()


class GuardView(NamedTuple):
    """What a guard has learned beyond its own environment."""

    # The variables that its client has, and did not pass on.
    hidden: Mapping[str, str] = {}
    declared: Mapping[str, str] = {}


_guard: GuardView | None = None
_guard_places: Places | None = None


def known_home(environ: Mapping[str, str] = os.environ) -> Path | None:
    folder = environ.get(HOME_VARIABLE) or native.account_home()
    return Path(folder) if folder else None


def home() -> Path:
    """Where there is no home but `MCPLOCK_HOME` is set, a folder that holds nothing."""
    return known_home() or folders_of(os.environ).settings / "no-home"


def repository_top(folder: Path) -> Path | None:
    """Find the nearest folder, from this one up, that holds `.git`."""
    return next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), None)


def folders_of(environ: Mapping[str, str]) -> Folders:
    if relocated := environ.get("MCPLOCK_HOME"):
        base = Path(os.path.abspath(os.path.expanduser(relocated)))
        return Folders(base, base / "state", base / "cache", base / "state/revoked.json")
    if (base_home := known_home(environ)) is None:
        raise UsageError(
            f"cannot find your home folder: {HOME_VARIABLE} is not set, and this user has no account entry",
            "set MCPLOCK_HOME to a folder for mcplock's files",
        )
    if sys.platform == "win32":
        import platformdirs

        dirs = platformdirs.PlatformDirs("mcplock", appauthor=False)
        settings, state, cache = dirs.user_config_path, dirs.user_state_path, dirs.user_cache_path
    else:  # As platformdirs has them, which reads only this process's variables and is slow to import.
        usual = _UNDER_HOME.get(sys.platform, _UNDER_HOME["linux"])
        settings, state, cache = (
            Path(named if os.path.isabs(named := environ.get(name, "").strip()) else base_home / default, "mcplock")
            for name, default in zip(XDG_VARIABLES, usual, strict=True)
        )
    return Folders(settings, state, cache, base_home / ".mcplock/revoked.json")


def places() -> Places:
    if _guard_places:
        return _guard_places
    own = folders_of(os.environ)
    # A guard that knew nothing of the XDG variables has left its state in the usual place.
    return Places((own, own._replace(state=_usual(os.environ).state)))


def settings_folder() -> Path:
    return places().own[0].settings


def state_folder() -> Path:
    return places().own[0].state


def cache_folder() -> Path:
    return places().own[0].cache


def revocations_file() -> Path:
    return places().own[0].revocations


def state_folders() -> list[Path]:
    return list(dict.fromkeys(folders.state for folders in places().own))


def settings_folders() -> list[Path]:
    return list(dict.fromkeys(folders.settings for group in places() for folders in group))


def revocation_lists() -> list[Path]:
    return list(dict.fromkeys(folders.revocations for group in places() for folders in group))


def reserve_folder(revocation_list: Path | None = None) -> Path:
    """Holds what stops calls on a full disk. There is one beside each list; by default, beside our own."""
    return (revocation_list or revocations_file()).with_name("reserve")


def installs_folder() -> Path:
    return revocations_file().with_name("installs")


def revocations_files() -> list[Path]:
    """Every file and folder that a revocation can change."""
    return [path for each in revocation_lists() for path in (each, reserve_folder(each))]


def system_folder() -> Path:
    """An administrator's. No variable moves it."""
    if sys.platform == "win32":
        import platformdirs

        return platformdirs.site_config_path("mcplock", appauthor=False)
    return Path("/Library/Application Support" if sys.platform == "darwin" else "/etc", "mcplock")


def named_policies() -> list[Path]:
    """By this process's variable, and by that of a client which has not passed it on."""
    return _policy_in(os.environ) + _policy_in(_guard.hidden if _guard else {})


def declared_policy() -> list[Path]:
    return _policy_in(_guard.declared if _guard else {})


def _policy_in(environ: Mapping[str, str]) -> list[Path]:
    named = environ.get(POLICY_VARIABLE)
    return [Path(os.path.abspath(os.path.expanduser(named)))] if named else []


def airlock_folder() -> Path:
    """Beside the revocations, where a guard finds it whatever variables its client hides."""
    return revocations_file().with_name("airlock")


def freeze_files() -> list[Path]:
    return [path.with_name("frozen.json") for path in revocation_lists()]


def thaw_files() -> list[Path]:
    """Written when a freeze is lifted, one beside each of `freeze_files`."""
    return [path.with_name("thawed.json") for path in revocation_lists()]


def pointer_files() -> list[Path]:
    """The file that tells guards which folders the last command used. There is none under `MCPLOCK_HOME`."""
    return [] if os.environ.get("MCPLOCK_HOME") else [home() / ".mcplock/folders.json"]


def leave_pointer() -> None:
    """A command can do its work without it."""
    with contextlib.suppress(OSError, UsageError):
        for pointer in pointer_files():
            own = folders_of(os.environ)
            if own == _usual(os.environ):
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
    """Work out a guard's places, and use them from now on. Without `view`, do so again."""
    global _guard, _guard_places
    _guard = view or _guard
    if _guard is None:
        return
    environ = {**_guard.hidden, **os.environ}
    own = [folders_of(environ), folders_of(os.environ)] if "MCPLOCK_HOME" in _guard.hidden else [folders_of(environ)]
    for pointer in pointer_files():
        if pointed := _read_pointer(pointer, _usual(os.environ)):
            own.insert(0 if own[0] == _usual(os.environ) else len(own), pointed)
    declared = []
    if _guard.declared:
        named = folders_of({**environ, **_guard.declared})
        if "MCPLOCK_HOME" not in _guard.declared:
            declared += [named] if os.path.isdir(named.settings) else []
        elif "MCPLOCK_HOME" not in environ and _is_in_use(named):
            own.insert(0, named)
        else:
            declared.append(named)
    _guard_places = Places(tuple(own), tuple(declared))


def _usual(environ: Mapping[str, str]) -> Folders:
    return folders_of({name: environ[name] for name in ("MCPLOCK_HOME", HOME_VARIABLE) if name in environ})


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
    return Folders(settings, state, cache, usual.revocations)


def _is_in_use(folders: Folders) -> bool:
    """Whether this user's commands work there. A checkout does not make a private file."""
    for name in ("audit.jsonl", "audit.jsonl.head"):  # The log is gone for a moment when it is rotated.
        with contextlib.suppress(OSError):
            mode = (folders.state / name).stat().st_mode
            if sys.platform == "win32" or not mode & 0o077:
                return True
    return False
