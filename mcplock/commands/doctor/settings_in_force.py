"""Each settings file that bears on some projects, and where an administrator's rule is hollow. For `doctor`."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mcplock.commands.doctor.rules_in_force import Rule, rests_on_signers, rules_of
from mcplock.config.layers import administrator_settings, user_settings
from mcplock.core.errors import McplockError
from mcplock.core.policy import Layer, Settings
from mcplock.project import Project
from mcplock.signing.enrolled import signers_file


class SettingsFile(NamedTuple):
    layer: Layer
    shown: str
    rules: list[Rule]


class InForce(NamedTuple):
    files: list[SettingsFile]
    warnings: list[str]
    faults: list[McplockError]
    needs_signers: bool


def settings_in_force(projects: Iterable[Project], folder: Path) -> InForce:
    """Read each layer of settings. A project's file is shown from `folder`. A fault in one hides no other."""
    admins: list[Settings] = []
    others: list[Settings] = []
    faults = []
    try:
        admins += administrator_settings()
    except McplockError as fault:
        faults.append(fault)
    try:
        user, further = user_settings()
        others += [user, *further]
    except McplockError as fault:
        faults.append(fault)
    for project in projects:
        with contextlib.suppress(McplockError):  # It is reported with the project's configs or servers.
            settings, place = project.own_settings
            others.append(settings._replace(source=Path(os.path.relpath(place / settings.source, folder)).as_posix()))
            admins += [each for each in project.policy.admins if each not in admins]
    files = {
        (each.layer, each.source): SettingsFile(each.layer, each.source, rules)
        for each in (*admins, *others)
        if (rules := rules_of(each, admins))
    }
    needs_signers = any(each.signers or "signature" in each.require for each in (*admins, *others))
    return InForce(list(files.values()), list(dict.fromkeys(_hollow_rules(admins))), faults, needs_signers)


def _hollow_rules(admins: Sequence[Settings]) -> Iterator[str]:
    for each in admins:
        if not any(other.signers for other in admins) and (rules := " and ".join(rests_on_signers(each))):
            yield (
                f"{each.source} {rules}, but no administrator's file sets `signers`, "
                f"so any program of yours can enrol a key in {signers_file()}"
            )
        for path in (Path(name) for name in (each.source, each.signers) if name):
            if weak := _weak_point(path):
                through = "" if weak == path else f", through {weak}"
                yield f"any program of yours can change {path}{through}; only an administrator should be able to"


def _weak_point(path: Path) -> Path | None:
    """Find the file, or a folder above it, that this user can change. None for root, who can change anything."""
    if sys.platform == "win32":
        import ctypes

        # `os.access` knows nothing of access control lists, and a folder cannot be tried without writing to it.
        with contextlib.suppress(OSError):
            if not ctypes.windll.shell32.IsUserAnAdmin():
                os.close(os.open(path, os.O_WRONLY))
                return path
        return None
    user = os.geteuid()
    for each in (Path(os.path.realpath(path)), path) if user else ():
        for place, inside in zip((each, *each.parents), (None, each, *each.parents), strict=False):
            with contextlib.suppress(OSError):
                found = place.stat()
                # In a sticky folder, such as /tmp, only its owner can replace an entry.
                is_kept = inside and found.st_mode & stat.S_ISVTX and inside.lstat().st_uid != user
                is_ours = found.st_uid == user and not os.statvfs(place).f_flag & os.ST_RDONLY
                if is_ours or (os.access(place, os.W_OK) and not is_kept):
                    return place
    return None
